//! Deadlines inside the schedule's minute. One agent is told when to report, and that report wakes the scaler.
//! If it never comes, the schedule is at most a minute late.

use std::time::Duration;

use crate::basics::time::{SECOND, Span, Time};
use crate::model::mailbox::WakeTimer;
use crate::model::worker::{SetWakeTimer, Worker, WorkerState};
use crate::plan::Change;
use crate::plan::change::Edit;
use crate::plan::observe::worker_state;
use crate::plan::provider::ec2::{actuate, groups};
use crate::table::snapshot::Snapshot;

/// A later deadline is left to the next scheduled pass to set.
const HORIZON: Duration = SECOND.saturating_mul(75);
/// A timer never goes off at once, so the scaler and an agent cannot drive each other round in a tight loop.
const SHORTEST: Duration = Duration::from_millis(250);
/// A timer that is this late is taken for lost.
const LATE: Duration = SECOND.saturating_mul(5);

/// The next deadline of any machine or group that is not a matter of demand.
pub(in crate::plan) fn next_deadline(snapshot: &Snapshot, now: Time) -> Option<Time> {
    let of_worker = |worker: &Worker| match &worker.state {
        WorkerState::Booting { since } if worker.machine.is_some() => {
            let pool = snapshot.config.pools.get(&worker.pool)?;
            Some(worker_state::start_deadline(pool, worker, snapshot.status(worker), *since))
        }
        WorkerState::Leaving(parting) if groups::takes_room(worker) => Some(parting.at + actuate::LINGER),
        _ => None,
    };
    let of_groups = snapshot.group_states.values().flat_map(|stored| {
        let state = &stored.value;
        let room_frees = state.withdrawn_at.filter(|_| snapshot.config.max_workers.is_some());
        [state.backoff.as_ref().and_then(|backoff| backoff.next_try()), room_frees.map(|at| at + groups::IN_FLIGHT)]
    });
    let admission = snapshot.all_workers().any(|worker| groups::awaits_admission(snapshot, worker));
    let deadlines =
        snapshot.all_workers().map(of_worker).chain(of_groups).chain([admission.then(|| now + groups::SOON)]);
    deadlines.flatten().filter(|at| *at > now).min()
}

pub(in crate::plan) fn set(snapshot: &Snapshot, wake_at: Option<Time>, now: Time) -> Vec<Change> {
    let Some(due) = wake_at.filter(|at| at.since(now) <= HORIZON).map(|at| at.max(now + SHORTEST)) else {
        return Vec::new();
    };
    let listens = |worker: &Worker| {
        worker.session.is_some() && matches!(worker.state, WorkerState::Ready | WorkerState::Booting { .. })
    };
    let will_ring = |worker: &Worker| {
        let rung = || snapshot.status(worker).and_then(|status| status.wake_timer);
        worker
            .wake_timer
            .is_some_and(|set| set.due <= due && now < set.due + LATE && rung() != Some(set.wake_timer.token))
    };
    if snapshot.all_workers().any(|worker| listens(worker) && will_ring(worker)) {
        return Vec::new();
    }
    // The worker that was last idle is the last to be released, and an idle one's record is not contended.
    let listeners = snapshot.workers.values().filter(|stored| listens(&stored.value));
    let chosen = listeners.max_by_key(|stored| (stored.value.attempts.is_empty(), stored.value.idle_since));
    let change = chosen.and_then(|before| {
        let mut edit = Edit::of(before, now);
        let token = before.value.wake_timer.map_or(0, |set| set.wake_timer.token + 1).max(now.0);
        edit.worker.wake_timer =
            Some(SetWakeTimer { wake_timer: WakeTimer { token, after: Span(due.since(now)) }, due });
        edit.finish()
    });
    change.into_iter().collect()
}
