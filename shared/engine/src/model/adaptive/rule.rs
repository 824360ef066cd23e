//! Whether one more machine pays. Machines are ranked by when they can take a trial (idle, booting, not yet asked
//! for), and each is judged by the chance that a trial would wait without it. All costs are in seconds of a machine.

use std::cell::LazyCell;

use super::forecast::{Forecast, Model};
use super::{Learnt, Load};
use crate::basics::time::Time;

/// A boot that is put off can still be made later, so only this part of the wait that it would save is counted.
const WAIT_SAVED: f64 = 0.6;
/// A spare is a bet on a forecast, so the case for one grows more slowly than `wait_cost` does.
const SPARE_EXPONENT: f64 = 0.65;
/// A new machine must still be needed when the waiting that it has saved comes to this part of its boot.
const BOOT_REPAID: f64 = 0.4;
/// A notice asks that its trial not wait at all, so that wait is weighed this many times over.
const NOTICED_WAIT: f64 = 20.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    pub keep_idle: u32,
    /// The earliest ones.
    pub keep_booting: u32,
    pub add: u32,
}

impl Advice {
    pub fn total(self) -> u32 {
        self.keep_idle + self.keep_booting + self.add
    }
}

pub fn advise(learnt: &Learnt, load: &Load) -> Advice {
    let boot = learnt.boot_time().as_secs_f64();
    // By now an idle machine has cost several times what its absence would, so the forecast is not to be trusted.
    let patience = 3.0 * (1.0 + load.wait_cost) * boot;
    let expects_arrivals =
        load.spares && learnt.arrivals.quiet_for(load.now).is_some_and(|quiet| quiet.as_secs_f64() < patience);
    let model = Model::new(learnt, load, expects_arrivals);
    let usual = Judge { model: &model, load, boot, wait_cost: load.wait_cost, unannounced: true };
    let mut advice = usual.advise();
    if !load.notices.is_empty() {
        let strict = Judge { wait_cost: load.wait_cost.max(1.0) * NOTICED_WAIT, unannounced: false, ..usual }.advise();
        advice = std::cmp::max_by_key(advice, strict, |advice| advice.total());
    }

    // However cheap waiting is, some worker must run what waits.
    let has_slots = !load.running.is_empty() || load.free_slots > 0;
    if !load.waiting.is_empty() && !has_slots && advice.total() == 0 {
        let keep_idle = load.idle.min(1);
        let keep_booting = u32::from(keep_idle == 0 && !load.booting.is_empty());
        return Advice { keep_idle, keep_booting, add: 1 - keep_idle - keep_booting };
    }
    advice
}

#[derive(Clone, Copy)]
struct Judge<'a> {
    model: &'a Model,
    load: &'a Load<'a>,
    boot: f64,
    wait_cost: f64,
    unannounced: bool,
}

/// The chance that a machine is needed, and the number of its slots that are expected to be.
struct Need {
    chance: f64,
    slots: f64,
}

impl Judge<'_> {
    fn advise(&self) -> Advice {
        let Load { idle, booting, .. } = *self.load;
        let at_boot = self.forecast(self.boot);
        let add = self.machines_to_add(&at_boot);
        if add > 0 {
            return Advice { keep_idle: idle, keep_booting: booting.len() as u32, add };
        }

        let soon = LazyCell::new(|| self.forecast(self.boot / 4.0));
        for (rank, asked_at) in booting.iter().enumerate().rev() {
            let left = self.boot_left(*asked_at);
            let pays = |forecast: &Forecast| self.pays_to_keep(forecast, self.supply(forecast, idle, rank), left);
            if pays(&at_boot) || if left > self.boot / 4.0 { pays(&self.forecast(left)) } else { pays(&soon) } {
                return Advice { keep_idle: idle, keep_booting: rank as u32 + 1, add: 0 };
            }
        }
        let pays = |forecast: &Forecast, rank: u32| self.pays_to_keep(forecast, self.supply(forecast, rank, 0), 0.0);
        let keep_idle = count_while(idle, |rank| pays(&at_boot, rank) || pays(&soon, rank));
        Advice { keep_idle, keep_booting: 0, add: 0 }
    }

    /// Two things must hold. Starting now must beat starting a moment later, which it does if the wait that it saves
    /// outweighs the chance of booting for nothing. And the need must last long enough to repay the boot.
    fn machines_to_add(&self, at_boot: &Forecast) -> u32 {
        let Load { idle, booting, slots, .. } = *self.load;
        let (slots, known) = (f64::from(slots), self.known_within(f64::MAX));
        let on_its_way = self.supply(at_boot, idle, booting.len());
        let later = LazyCell::new(|| {
            let forecast = self.forecast(self.boot + self.payback_time());
            (self.supply(&forecast, idle, booting.len()), forecast)
        });
        count_while(u32::MAX / 2, |rank| {
            let added = f64::from(rank) * slots;
            let exponent = if on_its_way + added < known { 1.0 } else { SPARE_EXPONENT };
            let saved = WAIT_SAVED * self.wait_cost.powf(exponent);
            let beats = |need: Need, saved: f64| saved * need.slots > (1.0 - need.chance).max(1e-6);
            beats(self.need(at_boot, on_its_way + added), saved) && {
                let (supply, forecast) = &*later;
                beats(self.need(forecast, supply + added * forecast.starts_after(self.boot)), 2.0 * saved)
            }
        })
    }

    /// How long a new slot must work to repay its boot. The more trials it starts meanwhile, the sooner.
    fn payback_time(&self) -> f64 {
        let for_one = BOOT_REPAID * self.boot / self.wait_cost.max(1e-3);
        (0..2).fold(for_one, |guess, _| (guess * for_one / self.model.starts(guess / 2.0)).sqrt())
    }

    /// Holding a machine until the forecast's time costs the rest of its boot, and then its idleness. If it is needed,
    /// that saves a new boot and the wait for it.
    fn pays_to_keep(&self, forecast: &Forecast, supply_before: f64, boot_left: f64) -> bool {
        let need = self.need(forecast, supply_before);
        let cost = boot_left + (forecast.seconds - boot_left) * (1.0 - need.chance);
        self.boot * (need.chance + self.wait_cost * need.slots) > cost
    }

    fn need(&self, forecast: &Forecast, supply_before: f64) -> Need {
        let chance = forecast.shortage(supply_before);
        let others = (1..self.load.slots).map(|slot| forecast.shortage(supply_before + f64::from(slot)));
        Need { chance, slots: chance + others.take_while(|chance| *chance > 1e-3).sum::<f64>() }
    }

    /// The starts of the slots that stay, and of the first `idle` and `booting` machines.
    fn supply(&self, forecast: &Forecast, idle: u32, booting: usize) -> f64 {
        let slots = f64::from(self.load.slots);
        let booted = self.load.booting[..booting].iter().map(|at| forecast.starts_after(self.boot_left(*at)));
        (f64::from(self.load.free_slots) + f64::from(idle) * slots) * forecast.starts_after(0.0)
            + booted.sum::<f64>() * slots
    }

    fn boot_left(&self, asked_at: Time) -> f64 {
        (self.boot - self.load.now.since(asked_at).as_secs_f64()).max(0.0)
    }

    fn forecast(&self, seconds: f64) -> Forecast {
        let notices_until = if seconds < self.boot { seconds } else { f64::MAX };
        self.model.forecast(seconds, self.known_within(notices_until), self.unannounced)
    }

    fn known_within(&self, seconds: f64) -> f64 {
        let due = self.load.notices.iter().filter(|(_, due)| due.since(self.load.now).as_secs_f64() <= seconds);
        self.load.waiting.iter().map(|(_, count)| f64::from(*count)).sum::<f64>() + due.count() as f64
    }
}

/// The first rank below `limit` that fails `holds`, which must hold for all before it and none after.
fn count_while(limit: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, 0);
    while high < limit && holds(high) {
        (low, high) = (high + 1, (high * 2 + 1).min(limit));
    }
    while low < high {
        let middle = low + (high - low) / 2;
        if holds(middle) { low = middle + 1 } else { high = middle }
    }
    low
}
