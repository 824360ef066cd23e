//! DynamoDB's documented limits, and the units that it bills.
//!
//! AWS may split a hot partition key over several partitions, but promises nothing, so here each key has only one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use spillway_control::memory::MemoryStore;
use spillway_engine::basics::time::Time;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Item, Op, Write};

/// A second, for one partition key of the table or of its index.
const WRITE_UNITS: f64 = 1000.0;
const READ_UNITS: f64 = 3000.0;
const WRITE_UNIT_BYTES: usize = 1024;
const READ_UNIT_BYTES: usize = 4096;
/// The attributes' names, and the values of the small ones.
const OVERHEAD_BYTES: usize = 65;
/// How long a transaction holds its items. AWS documents no figure, so these are an assumption.
const TRANSACTION: Duration = Duration::from_millis(15);
const FOR_EACH_ITEM: Duration = Duration::from_micros(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Read,
    Write,
}

/// What one call asks of the table.
#[derive(Debug)]
pub struct Demand {
    unit: Unit,
    by_partition: BTreeMap<String, f64>,
    written: Vec<Key>,
    pub is_transaction: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Throttled,
    /// A transaction that is in flight has one of its items.
    Conflict,
}

/// All that has been used since it was last taken.
#[derive(Clone, Debug, Default)]
pub struct Used {
    /// By caller and partition key.
    pub units: BTreeMap<(Unit, &'static str, String), f64>,
    pub table_calls: u64,
    pub throttled: u64,
    pub conflicts: u64,
    /// By function: its runs, and how long they waited for their calls.
    pub runs: BTreeMap<&'static str, (u64, Duration)>,
    pub event_batches: u64,
}

#[derive(Default)]
pub struct Capacity {
    /// What each partition had left, and when. It saves up a second's worth at most.
    left: BTreeMap<(Unit, String), (f64, Time)>,
    held_until: BTreeMap<Key, Time>,
    pub used: Used,
}

fn bytes(key: &Key, record: &Record) -> usize {
    let listing = record.listing(key).map_or(0, |(list, order)| list.len() + order.len());
    key.pk.len() + key.sk.len() + listing + record.encode().len() + OVERHEAD_BYTES
}

fn units(bytes: usize, unit_bytes: usize) -> f64 {
    bytes.div_ceil(unit_bytes).max(1) as f64
}

impl Demand {
    fn new(unit: Unit) -> Demand {
        Demand { unit, by_partition: BTreeMap::new(), written: Vec::new(), is_transaction: false }
    }

    fn add(&mut self, partition: &str, units: f64) {
        *self.by_partition.entry(partition.to_owned()).or_default() += units;
    }

    /// Each item is rounded up by itself, and one that is absent costs a unit too.
    pub fn of_keys(table: &MemoryStore, keys: &[Key]) -> Demand {
        let mut demand = Demand::new(Unit::Read);
        for key in BTreeSet::from_iter(keys) {
            demand.add(&key.pk, units(table.peek(key, |record| bytes(key, record)).unwrap_or(0), READ_UNIT_BYTES));
        }
        demand
    }

    pub fn of_page(partition: &str, items: &[Item]) -> Demand {
        let mut demand = Demand::new(Unit::Read);
        demand.add(partition, units(items.iter().map(|item| bytes(&item.key, &item.record)).sum(), READ_UNIT_BYTES));
        demand
    }

    pub fn eventually_consistent(mut self) -> Demand {
        self.by_partition.values_mut().for_each(|units| *units /= 2.0);
        self
    }

    /// A write pays for the larger of the old item and the new, and twice in a transaction. The index pays once for
    /// an item that keeps its place there, and for a delete and a put if it moves.
    pub fn of_writes(table: &MemoryStore, writes: &[Write], is_transaction: bool) -> Demand {
        let mut demand = Demand { is_transaction, ..Demand::new(Unit::Write) };
        for Write { key, op, .. } in writes {
            let look = |record: &Record| (units(bytes(key, record), WRITE_UNIT_BYTES), record.listing(key));
            let old = table.peek(key, look).unwrap_or((1.0, None));
            let new = match op {
                Op::Put { record, .. } => look(record),
                Op::Delete => (1.0, None),
                Op::Check | Op::Expire(_) => old.clone(),
            };
            demand.add(&key.pk, old.0.max(new.0) * if is_transaction { 2.0 } else { 1.0 });
            let moved_from = Some(&old).filter(|old| old.1 != new.1);
            for (units, listing) in [Some(&new).filter(|_| *op != Op::Check), moved_from].into_iter().flatten() {
                listing.iter().for_each(|(list, _)| demand.add(list, *units));
            }
            demand.written.push(key.clone());
        }
        demand
    }
}

impl Capacity {
    /// Returns how long the call takes beyond an ordinary one. Its effect must follow within `slack` of that.
    pub fn admit(
        &mut self,
        caller: &'static str,
        demand: &Demand,
        now: Time,
        slack: Duration,
    ) -> Result<Duration, Refusal> {
        self.used.table_calls += 1;
        let rate = if demand.unit == Unit::Read { READ_UNITS } else { WRITE_UNITS };
        let left = |partition: &String| {
            let (left, at) = self.left.get(&(demand.unit, partition.clone())).copied().unwrap_or((rate, now));
            rate.min(left + rate * now.since(at).as_secs_f64())
        };
        let after = Vec::from_iter(demand.by_partition.iter().map(|(name, units)| left(name) - units.min(rate)));
        if after.iter().any(|left| *left < 0.0) {
            self.used.throttled += 1;
            return Err(Refusal::Throttled);
        }
        // A transaction that is cancelled for a conflict is paid for all the same.
        for ((partition, units), left) in demand.by_partition.iter().zip(after) {
            self.left.insert((demand.unit, partition.clone()), (left, now));
            *self.used.units.entry((demand.unit, caller, partition.clone())).or_default() += units;
        }
        if demand.written.iter().any(|key| self.held_until.get(key).is_some_and(|until| now < *until)) {
            self.used.conflicts += 1;
            return Err(Refusal::Conflict);
        }
        if !demand.is_transaction {
            return Ok(Duration::ZERO);
        }
        let takes = TRANSACTION + FOR_EACH_ITEM * demand.written.len() as u32;
        self.held_until.retain(|_, until| now < *until);
        self.held_until.extend(demand.written.iter().map(|key| (key.clone(), now + takes + slack)));
        Ok(takes)
    }
}

impl Used {
    pub fn total(&self, unit: Unit) -> f64 {
        self.units.iter().filter(|((of, ..), _)| *of == unit).map(|(_, units)| units).sum()
    }

    /// The partition key that came nearest to its limit, and the share of it that it used over this long.
    pub fn hottest(&self, over: Duration) -> (String, f64) {
        let mut shares = BTreeMap::<_, f64>::new();
        for ((unit, _, partition), units) in &self.units {
            let rate = if *unit == Unit::Read { READ_UNITS } else { WRITE_UNITS };
            *shares.entry((*unit, partition)).or_default() += units / rate / over.as_secs_f64();
        }
        let hottest = shares.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        hottest.map(|((_, partition), share)| (partition.clone(), share)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use spillway_engine::basics::time::SECOND;
    use spillway_engine::model::trial::{Trial, TrialState};

    use super::*;

    fn put(sk: usize, bytes: usize) -> Write {
        Write::put(Key { pk: "p".into(), sk: sk.to_string() }, Record::Member("x".repeat(bytes)))
    }

    #[test]
    fn a_partition_takes_a_thousand_units_a_second_and_a_transaction_pays_double() {
        let (table, mut capacity) = (MemoryStore::new(), Capacity::default());
        let mut admitted = |now: Time, is_transaction| {
            let demands = (0..2000).map(|n| Demand::of_writes(&table, &[put(n, 1500)], is_transaction));
            demands.filter(|demand| capacity.admit("test", demand, now, Duration::ZERO).is_ok()).count()
        };
        assert_eq!([admitted(Time(0), false), admitted(Time(500), false), admitted(Time(9000), true)], [500, 250, 250]);
    }

    #[test]
    fn an_item_is_held_while_its_transaction_is_in_flight() {
        let (table, mut capacity) = (MemoryStore::new(), Capacity::default());
        let mut admit = |writes: &[Write], now| {
            capacity.admit("test", &Demand::of_writes(&table, writes, writes.len() > 1), now, Duration::ZERO).err()
        };
        assert_eq!(admit(&[put(1, 0), put(2, 0)], Time(0)), None);
        assert_eq!([2, 3].map(|n| admit(&[put(n, 0)], Time(5))), [Some(Refusal::Conflict), None]);
        assert_eq!(admit(&[put(2, 0)], Time(0) + SECOND), None);
    }

    #[test]
    fn a_trial_that_changes_its_state_writes_to_two_lists() {
        let put =
            |state| Write::put(Key::trial("t"), Record::Trial(Trial { id: "t".into(), state, ..Trial::default() }));
        let table = MemoryStore::new();
        table.commit_now(&[put(TrialState::Waiting)]).unwrap();
        let units = Demand::of_writes(&table, &[put(TrialState::Running)], true).by_partition;
        let expected = [("trial#t", 2.0), ("trials#running", 1.0), ("trials#waiting", 1.0)];
        assert_eq!(units, expected.map(|(partition, units)| (partition.to_owned(), units)).into());
    }
}
