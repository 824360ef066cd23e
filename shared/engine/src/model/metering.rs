//! How a worker's meter divides its time and cost among the tenants on it.

use std::time::Duration;

use crate::basics::needs::Resources;
use crate::basics::time::Time;
use crate::basics::units::Dollars;
use crate::model::ledger::{Usage, cost_between};
use crate::model::worker::{Held, Tenancy, Worker};

/// The parts into which a machine is divided when trials share it.
const WHOLE: u64 = 1_000_000;

/// A trial uses one slot's part of a machine, or its largest part of any resource if that is more.
fn parts(share: Resources, whole: Resources, slots: u32) -> u64 {
    let of = |held: u64, all: u64| (held.min(all) * WHOLE).checked_div(all).unwrap_or(0);
    (WHOLE / u64::from(slots.max(1)))
        .max(of(share.cpus.thousandths, whole.cpus.thousandths))
        .max(of(share.memory.mib, whole.memory.mib))
        .max(of(share.gpus.into(), whole.gpus.into()))
}

impl Worker {
    /// Charges the time since the last reading. It must be called before the attempts change.
    pub fn read_meter(&mut self, now: Time) {
        let mut from = self.meter.read_at.unwrap_or(self.came_at);
        while from < now && !self.state.is_gone() {
            let to = now.min(from.next_midnight());
            self.charge(from, to);
            from = to;
        }
        self.meter.read_at = Some(from);
    }

    /// Each attempt's parts of the machine, and how many there are in all.
    fn division(&self) -> (Vec<u64>, u64) {
        let whole = self.hardware.resources();
        let of = |(index, held): (usize, &Held)| u64::from(self.has_slot(index)) * parts(held.share, whole, self.slots);
        let each: Vec<u64> = self.attempts.iter().enumerate().map(of).collect();
        let all = each.iter().sum::<u64>().max(WHOLE);
        (each, all)
    }

    /// Moves what this much time in a slot costs from one attempt to another of the same tenant.
    pub(crate) fn move_cost(&mut self, from: usize, to: usize, time: Duration) {
        let parts = parts(self.attempts[from].share, self.hardware.resources(), self.slots);
        let whole = cost_between(self.meter.price_per_hour, Time(0), Time(0) + time).micros;
        let micros = (u128::from(whole) * u128::from(parts) / u128::from(self.division().1)) as u64;
        let micros = micros.min(self.attempts[from].cost.micros);
        self.attempts[from].cost.micros -= micros;
        self.attempts[to].cost += Dollars { micros };
    }

    fn charge(&mut self, from: Time, to: Time) {
        let day = from.day();
        let (all_ms, all_cost) = (to.0 - from.0, cost_between(self.meter.price_per_hour, from, to).micros);
        let (held_parts, all_parts) = self.division();
        let line = |tenant, machine_ms, micros| {
            let (day, pool) = (day.clone(), self.pool.clone());
            Usage { day, pool, tenant, machine_ms, cost: Dollars { micros }, attempts: 0 }
        };
        if self.meter.unbilled.is_empty() {
            self.meter.unbilled_since = from;
        }
        let (mut rest_ms, mut rest_cost) = (all_ms, all_cost);
        for (held, parts) in self.attempts.iter_mut().zip(held_parts).filter(|(_, parts)| *parts > 0) {
            let part_of = |all: u64| (u128::from(all) * u128::from(parts) / u128::from(all_parts)) as u64;
            let (ms, micros) = (part_of(all_ms), part_of(all_cost));
            (rest_ms, rest_cost) = (rest_ms - ms, rest_cost - micros);
            held.cost += Dollars { micros };
            line(Some(held.tenant.clone()), ms, micros).add_to(&mut self.meter.unbilled);
        }
        // Nobody pays for an idle base worker.
        if self.machine.is_some() && (rest_ms > 0 || rest_cost > 0) {
            let owner = if let Tenancy::Dedicated(tenant) = &self.tenancy { Some(tenant.clone()) } else { None };
            line(owner, rest_ms, rest_cost).add_to(&mut self.meter.unbilled);
        }
    }

    pub(crate) fn count_attempt(&mut self, tenant: &str, now: Time) {
        if self.meter.unbilled.is_empty() {
            self.meter.unbilled_since = now;
        }
        let (day, pool, tenant) = (now.day(), self.pool.clone(), Some(tenant.to_owned()));
        Usage { day, pool, tenant, attempts: 1, ..Usage::default() }.add_to(&mut self.meter.unbilled);
    }

    /// All that it has used up to `now` and the ledger does not have yet.
    pub fn unbilled_at(&self, now: Time) -> Vec<Usage> {
        let mut copy = self.clone();
        copy.read_meter(now);
        copy.meter.unbilled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::basics::time::{DAY, HOUR, MINUTE};
    use crate::model::ledger::Meter;
    use crate::model::worker::Machine;

    fn worker(slots: u32, tenants: &[&str]) -> Worker {
        Worker {
            machine: Some(Machine::default()),
            slots,
            came_at: Time(0) + DAY - HOUR,
            attempts: tenants.iter().map(|tenant| Held { tenant: tenant.to_string(), ..Held::default() }).collect(),
            meter: Meter { price_per_hour: Dollars { micros: 1_212_000 }, ..Meter::default() },
            ..Worker::default()
        }
    }

    fn lines(worker: &Worker, now: Time) -> Vec<String> {
        let show = |line: Usage| format!("{} {:?} {}", line.day, line.tenant, line.cost.micros);
        worker.unbilled_at(now).into_iter().map(show).collect()
    }

    #[test]
    fn a_shared_machine_is_split_by_slot_and_by_day() {
        let worker = worker(4, &["a", "a", "b"]);
        let expected = [
            r#"1970-01-01 Some("a") 606000"#,
            r#"1970-01-01 Some("b") 303000"#,
            "1970-01-01 None 303000",
            r#"1970-01-02 Some("a") 303000"#,
            r#"1970-01-02 Some("b") 151500"#,
            "1970-01-02 None 151500",
        ];
        assert_eq!(lines(&worker, worker.came_at + MINUTE * 90), expected);
    }

    #[test]
    fn a_dedicated_machine_is_charged_whole() {
        let worker = Worker { tenancy: Tenancy::Dedicated("a".into()), ..worker(4, &["a"]) };
        assert_eq!(lines(&worker, worker.came_at + HOUR), [r#"1970-01-01 Some("a") 1212000"#]);
    }

    #[test]
    fn many_short_readings_add_up_to_one_long_one() {
        let mut worker = worker(3, &["a", "b"]);
        let (start, end) = (worker.came_at, worker.came_at + HOUR * 2);
        (start.0..end.0).step_by(977).for_each(|now| worker.read_meter(Time(now)));
        assert_eq!(worker.unbilled_at(end).iter().map(|line| line.cost.micros).sum::<u64>(), 2_424_000);
    }
}
