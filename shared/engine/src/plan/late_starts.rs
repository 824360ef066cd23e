//! A start whose commit gave no answer may land yet. If its place under a limit went to a trial on another worker
//! meanwhile, both would run. So the first worker's record is written again as it is, and the late start fails on its version.

use std::collections::BTreeSet;

use super::change::{Change, Step};
use crate::model::worker::Worker;
use crate::table::Versioned;
use crate::table::key::Key;
use crate::table::snapshot::Snapshot;
use crate::transition::put_worker;

/// Whether it takes a place under a limit that is counted over all workers.
pub fn starts_under_a_limit(change: &Change, snapshot: &Snapshot) -> bool {
    change.steps.iter().any(|step| {
        let Step::Start(start) = step else { return false };
        let tenant = snapshot.tenant(&start.entry.tenant);
        let batch = start.entry.batch.as_ref().and_then(|name| snapshot.batches.get(name));
        tenant.max_running.or(tenant.max_workers).or(batch.and_then(|batch| batch.value.max_running)).is_some()
    })
}

/// One for each worker among these records.
pub fn rewrites(snapshot: &Snapshot, in_doubt: &BTreeSet<Key>) -> Vec<Change> {
    let workers = snapshot.workers.iter().map(|(name, stored)| (Key::worker(name), stored));
    let rewrite = |(subject, stored): (Key, &Versioned<Worker>)| Change {
        subject,
        writes: put_worker(Some(stored), stored.value.clone()),
        steps: Vec::new(),
    };
    workers.filter(|(key, _)| in_doubt.contains(key)).map(rewrite).collect()
}
