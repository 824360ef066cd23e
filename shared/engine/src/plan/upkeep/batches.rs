//! Counts batches' failures, and takes the record of a batch out of the state once no member is queued or runs.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::basics::time::{MINUTE, Time};
use crate::model::batch::Batch;
use crate::plan::Change;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;
use crate::table::{Expected, MAX_WRITES, Versioned, Write};

/// So that a batch whose members trickle in is not taken out and brought back for each.
const LINGER: Duration = MINUTE.saturating_mul(2);

pub(in crate::plan) fn keep(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    if snapshot.batches.is_empty() {
        return Vec::new();
    }
    let queued = snapshot.queues.values().filter_map(|queue| queue.entries.values().next()?.batch.as_deref());
    let running = snapshot.all_workers().flat_map(|worker| &worker.attempts).filter_map(|held| held.batch.as_deref());
    let in_use: BTreeSet<&str> = queued.chain(running).collect();
    let change = |stored: &Versioned<Batch>| {
        let batch = &stored.value;
        let is_spent = batch.is_set_apart && !in_use.contains(&*batch.name) && now.since(batch.touched_at) >= LINGER;
        count_failures(snapshot, stored, now).or_else(|| is_spent.then(|| retire(snapshot, stored, now)))
    };
    snapshot.batches.values().filter_map(change).collect()
}

fn count_failures(snapshot: &Snapshot, stored: &Versioned<Batch>, now: Time) -> Option<Change> {
    let own = snapshot.batch_failures.iter().filter(|(_, failure)| failure.batch == stored.value.name);
    let deletes = Vec::from_iter(own.take(MAX_WRITES - 1).map(|(name, _)| Write::delete(Key::batch_failure(name))));
    deletes.first()?;
    let batch = stored.value.clone().after_failures(deletes.len() as u32, now);
    let put = Write::put(Key::active_batch(&batch.name), Record::Batch(batch));
    let mut change = Change::of(put.expecting(Expected::Version(stored.version)));
    change.writes.extend(deletes);
    Some(change)
}

fn retire(snapshot: &Snapshot, stored: &Versioned<Batch>, now: Time) -> Change {
    let batch = &stored.value;
    let mut change =
        Change::of(Write::delete(Key::active_batch(&batch.name)).expecting(Expected::Version(stored.version)));
    let kept = Write::put(Key::batch(&batch.name), Record::Batch(batch.clone()));
    change.writes.push(kept.expiring(now + snapshot.config.retention.0));
    change
}
