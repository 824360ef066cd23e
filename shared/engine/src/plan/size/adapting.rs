//! Sizes an adaptive pool: puts each demand set to the policy, and holds its advice to the pool's limits.

use std::time::Duration;

use crate::basics::time::{DAY, Span, Time};
use crate::model::adaptive::{self, Learnt, Load, MINIMUM_BILLED, RECHECK};
use crate::model::reason::Cause;
use crate::model::worker::Worker;
use crate::plan::place::{DemandSet, Placement, PoolSupply};
use crate::plan::size::sizing::{Sizing, why_add};

/// A forecast can be wrong in ways that it never notices. So a trial gets its machine, whatever the forecast, once it
/// has waited this many times as long as the policy would ever mean it to.
const PATIENCE: f64 = 3.0;

pub(super) fn size<'a>(placement: &Placement<'a>, pool: &PoolSupply<'a>, now: Time) -> Sizing<'a> {
    let blank = Learnt::default();
    let learnt = pool.learnt.unwrap_or(&blank);
    let (boot, wait_cost) = (learnt.boot_time(), pool.settings.wait_cost.unwrap_or(1.0));
    let boots = |count: f64| Duration::from_secs_f64((boot.as_secs_f64() * count).min(DAY.as_secs_f64()));
    // Machines that were asked for, and that have not been seen yet, are as good as booting.
    let mut requested = pool.offer.asked_for.saturating_sub(pool.live);
    let mut spares = placement.room_for_spares();

    let mut sizing = Sizing::default();
    for set in placement.demand_sets(pool, boots(PATIENCE * (1.0 + 1.0 / wait_cost))).into_iter().rev() {
        let most = set.called_for.saturating_add(if set.takes_spares { spares } else { 0 });
        let on_request = requested.min(most);
        let (existing, wanted) = (set.idle.len() + set.booting.len(), wanted(learnt, &set, on_request, wait_cost, now));
        let add = wanted.saturating_sub(existing as u32).min(most);
        sizing.add += add;
        requested -= on_request;
        spares -= add.saturating_sub(set.called_for);

        let unwanted = set.idle.iter().chain(&set.booting).rev().take(existing.saturating_sub(wanted as usize));
        for &worker in unwanted.filter(|_| pool.live > pool.floor) {
            // Where no arrivals are forecast, idling for about as long as a boot takes is the best guess.
            let is_unforecast = !set.gets_arrivals && worker.first_ready_at.is_some();
            let hold = if is_unforecast { boots(wait_cost.sqrt()) } else { Duration::ZERO };
            let release_at =
                (worker.came_at + MINIMUM_BILLED).max(worker.idle_since + hold.min(adaptive::LONGEST_HOLD));
            if release_at <= now {
                sizing.release.push((worker, why_release(worker, now)));
            } else {
                sizing.kept.push((worker, Cause::HeldAWhile { until: release_at }));
                sizing.wake_by(release_at);
            }
        }
        if add < set.called_for || existing > 0 && pool.live > pool.floor {
            sizing.wake_by(now + RECHECK);
        }
    }
    let for_the_floor = pool.floor.saturating_sub(pool.live).min(pool.new);
    sizing.add = sizing.add.max(for_the_floor).min(pool.cap.saturating_sub(pool.live));
    if sizing.add > 0 {
        sizing.why_add = Some(match sizing.add.checked_sub(pool.new) {
            _ if pool.new == 0 => Cause::MoreForecast,
            Some(0) => why_add(placement, pool),
            Some(_) => Cause::AndMoreForecast { because: Box::new(why_add(placement, pool)) },
            None => Cause::LessFreedSlots { because: Box::new(why_add(placement, pool)) },
        });
    }
    sizing
}

/// How many machines the set should have that run nothing: idle, booting or new.
fn wanted(learnt: &Learnt, set: &DemandSet, on_request: u32, wait_cost: f64, now: Time) -> u32 {
    let with_a_place = set.claimed + set.called_for;
    if with_a_place == 0 && !set.gets_arrivals {
        return 0;
    }
    let booting: Vec<Time> =
        set.booting.iter().map(|worker| worker.came_at).chain((0..on_request).map(|_| now)).collect();
    let load = Load {
        now,
        wait_cost,
        slots: set.slots,
        waiting: &set.waiting,
        notices: &set.notices,
        running: &set.running,
        free_slots: set.free_slots,
        idle: set.idle.len() as u32,
        booting: &booting,
        spares: set.gets_arrivals,
    };
    // The trials behind make the wait longer, but they are no reason for a machine on which they could have no place.
    let for_backlog = if set.bottomless {
        with_a_place
    } else if set.behind.is_empty() || with_a_place == 0 {
        0
    } else {
        let waiting = [set.waiting.as_slice(), &set.behind].concat();
        adaptive::advise(learnt, &Load { waiting: &waiting, spares: false, ..load }).total().min(with_a_place)
    };
    adaptive::advise(learnt, &load).total().max(for_backlog).max(set.overdue)
}

fn why_release(worker: &Worker, now: Time) -> Cause {
    match worker.first_ready_at {
        None => Cause::BootingUnneeded,
        Some(_) => Cause::IdleUnneeded { idle: Span(now.since(worker.idle_since)) },
    }
}
