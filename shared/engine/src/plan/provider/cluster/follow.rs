//! Keeps each cluster pool's record in step with the config, its allocator's report and its workers.

use std::time::Duration;

use super::record::ClusterEdit;
use super::{failures, learning, offer};
use crate::basics::text::clip;
use crate::basics::time::{DAY, SECOND, Time};
use crate::config::Pool;
use crate::model::allocator::{JobEnd, JobState, MAX_SAID_BYTES, Request};
use crate::model::cluster::{Allocation, AllocationEnd, ClusterState};
use crate::model::decision::Action;
use crate::model::reason::Cause;
use crate::model::worker::{Parting, Worker};
use crate::plan::change::Change;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;
use crate::table::{Expected, Versioned, Write};

/// An agent that was dismissed exits within this, and its job with it.
const TIME_TO_EXIT: Duration = SECOND.saturating_mul(15);
/// For this long a removed pool waits for its allocator to say that its jobs have ended.
const FORGET_REMOVED: Duration = DAY;

fn request_of(snapshot: &Snapshot, pool: &str) -> Option<Request> {
    Request::of(snapshot.config.pools.get(pool)?)
}

pub(in crate::plan) fn discover(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    let new = snapshot.config.pools.iter().filter(|(name, _)| !snapshot.clusters.contains_key(*name));
    new.filter_map(|(name, pool)| ClusterEdit::new(ClusterState::new(name, Request::of(pool)?), now).finish()).collect()
}

pub(in crate::plan) fn observe(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    let changes = snapshot.clusters.iter().filter_map(|(pool, before)| {
        let mut edit = ClusterEdit::of(before, now);
        follow_config(&mut edit, request_of(snapshot, pool));
        let is_troubled = snapshot.allocator(pool).is_some_and(|report| report.trouble.is_some());
        edit.state.troubled_since = is_troubled.then(|| edit.state.troubled_since.unwrap_or(now));
        failures::recover(&mut edit, snapshot);
        let mut index = 0;
        while index < edit.state.allocations.len() && !edit.is_full() {
            index += usize::from(follow(&mut edit, index, snapshot));
        }
        learning::learn_run_times(&mut edit.state, snapshot);
        edit.finish().or_else(|| forget(before, snapshot, now))
    });
    changes.collect()
}

fn follow_config(edit: &mut ClusterEdit, request: Option<Request>) {
    let state = &mut edit.state;
    state.closed_at = request.is_none().then(|| state.closed_at.unwrap_or(edit.now));
    let Some(request) = request else { return };
    if !request.gives_the_same_as(&state.request) {
        state.allocations.iter_mut().for_each(|allocation| allocation.is_outdated = true);
        (state.sample, state.cap, state.grants) = (None, None, Vec::new());
    }
    state.request = request;
}

/// False if the allocation at `index` is over, and was taken out.
fn follow(edit: &mut ClusterEdit, index: usize, snapshot: &Snapshot) -> bool {
    let (name, now) = (edit.state.allocations[index].name.clone(), edit.now);
    let job = snapshot.job(&edit.state.pool, &name);
    let worker = snapshot.workers.get(&name).map(|stored| &stored.value);
    let is_unattended = offer::allocator_block(snapshot, &edit.state.pool, now).is_some();
    let allocation = &mut edit.state.allocations[index];
    allocation.is_untimed |= is_unattended && job.is_none_or(|job| job.id.is_none());
    if worker.is_some() || job.is_some_and(|job| job.state == JobState::Running) {
        allocation.started_at.get_or_insert(now);
    }
    if let Some(end) = &mut allocation.end {
        end.cancel_at.take_if(|at| *at <= now);
    }
    let (ending, id) = (job.map(|job| &job.state), job.and_then(|job| job.id.as_deref()));
    let is_taken = matches!(ending, Some(JobState::Ended { how: JobEnd::Preempted | JobEnd::NodeFailed, .. }));
    if let Some(worker) = worker {
        follow_worker(edit, index, worker, snapshot);
        if let Some(parting) = worker.state.parting().filter(|_| edit.state.allocations[index].end.is_none()) {
            release(edit, index, parting, id, is_taken);
        }
    }
    match ending {
        Some(JobState::Ended { how, said, output }) if worker.is_none_or(|worker| worker.state.is_gone()) => {
            let allocation = edit.state.allocations.remove(index);
            let said = clip(said, MAX_SAID_BYTES);
            if allocation.end.is_none() {
                ended_unbidden(edit, &allocation, id, *how, said, snapshot);
            }
            failures::add_output(edit, &allocation, output.as_deref());
            return false;
        }
        _ if worker.is_none() && edit.state.allocations[index].end.is_none() => {
            judge_coming(edit, index, ending, id, snapshot);
        }
        _ => {}
    }
    true
}

fn follow_worker(edit: &mut ClusterEdit, index: usize, worker: &Worker, snapshot: &Snapshot) {
    let allocation = &mut edit.state.allocations[index];
    if worker.first_ready_at.is_some() && !allocation.was_ready {
        allocation.was_ready = true;
        let allocation = allocation.clone();
        learning::learn_from(&mut edit.state, &allocation, worker, snapshot, edit.now);
        failures::note_success(edit);
    }
}

fn release(edit: &mut ClusterEdit, index: usize, parting: &Parting, id: Option<&str>, is_taken: bool) {
    let allocation = &mut edit.state.allocations[index];
    allocation.end = Some(AllocationEnd { cancel_at: Some(edit.now + TIME_TO_EXIT), reason: parting.reason.clone() });
    if parting.boot_failure.is_some() && !is_taken {
        let allocation = allocation.clone();
        failures::back_off(edit, &allocation, failures::no_worker(id, parting.reason.cause()), true);
    }
}

/// Its job has ended, or was never made, before it had a worker and though it was still wanted.
fn ended_unbidden(
    edit: &mut ClusterEdit,
    allocation: &Allocation,
    id: Option<&str>,
    how: JobEnd,
    said: &str,
    snapshot: &Snapshot,
) {
    let ended = Cause::JobEnded { said: said.to_owned() };
    match how {
        JobEnd::Refused => failures::back_off(edit, allocation, Cause::SubmitRefused { said: said.to_owned() }, true),
        JobEnd::Capped => failures::note_cap(edit, said, snapshot),
        JobEnd::NotSubmitted => {}
        JobEnd::Withdrawn | JobEnd::Preempted | JobEnd::NodeFailed => {
            edit.decide(Action::Leave, Some(&allocation.name), ended);
        }
        JobEnd::Exited | JobEnd::TimeLimit | JobEnd::Cancelled | JobEnd::Forgotten => {
            failures::back_off(edit, allocation, failures::no_worker(id, ended), how != JobEnd::Forgotten);
        }
    }
}

/// Gives up one that will give no worker, or none of use.
fn judge_coming(edit: &mut ClusterEdit, index: usize, job: Option<&JobState>, id: Option<&str>, snapshot: &Snapshot) {
    let (allocation, pool) = (edit.state.allocations[index].clone(), edit.state.pool.clone());
    let Some(settings) = snapshot.config.pools.get(&pool).filter(|_| edit.state.closed_at.is_none()) else {
        return edit.withdraw(index, Cause::PoolRemoved { pool });
    };
    let failure = match job {
        _ if allocation.is_outdated => return edit.withdraw(index, Cause::AllocationOutdated),
        Some(JobState::Queued { reason, is_hopeless: true }) => {
            Cause::NeverStarts { said: clip(reason, MAX_SAID_BYTES).to_owned() }
        }
        _ if join_deadline(&allocation, settings).is_some_and(|deadline| deadline <= edit.now) => {
            Cause::NeverReported { boot_timeout: settings.boot_timeout }
        }
        _ => return,
    };
    edit.withdraw(index, failure.clone());
    failures::back_off(edit, &allocation, failures::no_worker(id, failure), true);
}

/// The set-up runs before the agent does.
fn join_deadline(allocation: &Allocation, pool: &Pool) -> Option<Time> {
    let setup = pool.setup.as_ref().map_or(Duration::ZERO, |_| pool.setup_timeout.0);
    Some(allocation.started_at? + pool.boot_timeout.0 + setup)
}

/// The orders stay a while, so that its allocator learns why it has nothing to do.
fn forget(stored: &Versioned<ClusterState>, snapshot: &Snapshot, now: Time) -> Option<Change> {
    let state = &stored.value;
    let has_worker = state.allocations.iter().any(|allocation| snapshot.workers.contains_key(&allocation.name));
    let is_over = state.allocations.is_empty() || !has_worker && now.since(state.closed_at?) >= FORGET_REMOVED;
    state.closed_at.filter(|_| is_over)?;
    let orders = ClusterState { allocations: Vec::new(), wake_timer: None, ..state.clone() }.orders();
    let mut change = Change::of(Write::delete(Key::cluster(&state.pool)).expecting(Expected::Version(stored.version)));
    change
        .writes
        .push(Write::put(Key::allocator_orders(&state.pool), Record::AllocatorOrders(orders)).expiring(now + DAY));
    Some(change)
}

/// When this stage will next have something to do, unless something happens.
pub(in crate::plan) fn deadlines(snapshot: &Snapshot) -> impl Iterator<Item = Time> {
    snapshot.clusters.iter().flat_map(move |(pool, stored)| {
        let settings = snapshot.config.pools.get(pool);
        stored.value.allocations.iter().filter_map(move |allocation| match &allocation.end {
            Some(end) => end.cancel_at,
            None if snapshot.workers.contains_key(&allocation.name) => None,
            None => join_deadline(allocation, settings?),
        })
    })
}
