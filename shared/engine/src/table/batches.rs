//! How the batches that have records stand in a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use crate::basics::time::Time;
use crate::model::batch::Batch;
use crate::model::reason::Cause;
use crate::table::snapshot::Snapshot;

impl Snapshot {
    /// With the failures that it has yet to count.
    pub fn batch(&self, name: &str, now: Time) -> Option<Batch> {
        let uncounted = self.batch_failures.values().filter(|failure| failure.batch == name).count();
        Some(self.batches.get(name)?.value.clone().after_failures(uncounted as u32, now))
    }

    pub fn batch_hold(&self, name: &str) -> Option<Cause> {
        self.batch(name, self.heartbeats.at)?.held()
    }

    /// Members that came into a shared queue just as their batch got its record, by batch.
    pub fn stragglers(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut found: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        let queues = self.queues.values().take_while(|_| !self.batches.is_empty());
        for entry in queues.flat_map(|queue| queue.entries.values().take_while(|entry| !entry.is_set_apart)) {
            let batch = entry.batch.as_ref().and_then(|name| self.batches.get(name)).filter(|it| it.value.is_set_apart);
            batch.into_iter().for_each(|batch| found.entry(&batch.value.name).or_default().push(&entry.id));
        }
        found
    }

    /// The batches whose records must be brought back into the state before their members may start.
    pub fn dormant_batches(&self) -> BTreeSet<&str> {
        let heads = self.queues.values().filter_map(|queue| queue.entries.values().next());
        let queued = heads.filter(|entry| entry.is_set_apart).filter_map(|entry| entry.batch.as_deref());
        let failed = self.batch_failures.values().map(|failure| failure.batch.as_str());
        queued.chain(failed).filter(|name| !self.batches.contains_key(*name)).collect()
    }
}
