//! What a cluster pool learns from workers: how long a grant takes, what it gives, and how long tasks run.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::basics::time::{MINUTE, Span, Time};
use crate::model::cluster::{Allocation, ClusterState, Sample};
use crate::model::mailbox::Status;
use crate::model::release::Features;
use crate::model::run_time::RunTime;
use crate::model::worker::Worker;
use crate::table::snapshot::Snapshot;

const MOST_TASKS: usize = 64;
/// What a worker saw this long before another did counts no more.
const RECENT: Duration = MINUTE.saturating_mul(10);

/// From an allocation whose worker has just become ready.
pub(super) fn learn_from(
    state: &mut ClusterState,
    allocation: &Allocation,
    worker: &Worker,
    snapshot: &Snapshot,
    now: Time,
) {
    let Some(ready_at) = worker.first_ready_at.filter(|_| !allocation.is_outdated) else { return };
    if !allocation.is_untimed {
        state.note_grant(ready_at.since(allocation.ordered_at), now);
    }
    let supported = snapshot.status(worker).map_or(Features::ALL, Status::supported);
    state.sample = worker.leaves_at.map(|leaves_at| Sample {
        at: now,
        hardware: worker.hardware.clone(),
        usable: Span(leaves_at.since(ready_at)),
        agent_lacks: Features::ALL.without(supported),
    });
}

/// Each worker's record has the times of what ran there, so that a trial's end costs no further write. The pool keeps
/// the most cautious of the recent ones, for when those workers have gone.
pub(super) fn learn_run_times(state: &mut ClusterState, snapshot: &Snapshot) {
    let mut seen: BTreeMap<&str, Vec<RunTime>> = BTreeMap::new();
    for (task, time) in snapshot.all_workers().flat_map(|worker| &worker.record.run_times) {
        seen.entry(task).or_default().push(*time);
    }
    for (task, times) in seen {
        let latest = times.iter().map(|time| time.at).max().unwrap_or_default();
        let recent = times.into_iter().filter(|time| latest.since(time.at) < RECENT);
        let Some(time) = recent.max_by_key(|time| time.longest) else { continue };
        if state.run_times.get(task).is_none_or(|known| known.at <= latest && time.differs_from(known)) {
            state.run_times.insert(task.to_owned(), RunTime { at: latest, ..time });
        }
    }
    state.run_times.retain(|task, _| snapshot.config.tasks.contains_key(task));
    while state.run_times.len() > MOST_TASKS {
        let oldest = state.run_times.iter().min_by_key(|(_, time)| time.at).map(|(task, _)| task.clone());
        state.run_times.retain(|task, _| Some(task) != oldest.as_ref());
    }
}
