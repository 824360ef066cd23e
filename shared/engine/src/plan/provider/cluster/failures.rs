//! Allocations that give no worker, and the site's cap on jobs: when to try again, and when to stop trying.

use std::time::Duration;

use super::record::ClusterEdit;
use crate::basics::text::{clip, tail};
use crate::basics::time::{MINUTE, SECOND};
use crate::model::allocator::{JobState, MAX_OUTPUT_BYTES, MAX_SAID_BYTES};
use crate::model::cluster::{Allocation, SubmitCap};
use crate::model::decision::Action;
use crate::model::group_state::LaunchBackoff;
use crate::model::reason::Cause;
use crate::model::switch::PoolMode;
use crate::table::snapshot::Snapshot;

const FIRST_BACK_OFF: Duration = SECOND.saturating_mul(30);
const LONGEST_BACK_OFF: Duration = MINUTE.saturating_mul(15);
/// What may pass is forgotten when nothing has been tried for this long.
const LAPSE: Duration = MINUTE.saturating_mul(30);

fn pause_after(tries: u32) -> Duration {
    FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(tries.saturating_sub(1))).min(LONGEST_BACK_OFF)
}

pub(super) fn no_worker(job: Option<&str>, because: Cause) -> Cause {
    let job = job.map(|id| clip(id, MAX_SAID_BYTES).to_owned());
    Cause::JobGaveNoWorker { job, because: Box::new(because), output: None }
}

/// Allocations that were ordered together count once.
pub(super) fn back_off(edit: &mut ClusterEdit, allocation: &Allocation, failure: Cause, lasting: bool) {
    let before = edit.state.backoff.as_ref();
    if allocation.is_outdated || before.is_some_and(|backoff| allocation.ordered_at < backoff.retry_at) {
        return;
    }
    let failures = before.map_or(0, |backoff| backoff.failures) + 1;
    let backoff = LaunchBackoff {
        failures,
        cause: failure.to_string(),
        failure: Some(Box::new(failure)),
        lasting,
        at: edit.now,
        retry_at: edit.now + pause_after(failures),
        instance: Some(allocation.name.clone()),
        console: None,
    };
    let action = if backoff.pauses() { Action::Pause } else { Action::BackOff };
    edit.decide(action, None, backoff.of_pool(&edit.state.pool));
    edit.state.backoff = Some(backoff);
}

/// A job's output is known only once it has ended, which may be after it was given up.
pub(super) fn add_output(edit: &mut ClusterEdit, allocation: &Allocation, output: Option<&str>) {
    let said = output.map(|output| tail(output.trim(), MAX_OUTPUT_BYTES)).filter(|output| !output.is_empty());
    let backoff = edit.state.backoff.as_mut().filter(|backoff| backoff.instance.as_ref() == Some(&allocation.name));
    let Some((said, backoff)) = said.zip(backoff) else { return };
    let Cause::JobGaveNoWorker { job, because, .. } = backoff.last_failure() else { return };
    let failure = Cause::JobGaveNoWorker { job, because, output: Some(said.to_owned()) };
    (backoff.cause, backoff.failure) = (failure.to_string(), Some(Box::new(failure.clone())));
    edit.decide(Action::BackOff, Some(&allocation.name), failure);
}

pub(super) fn note_success(edit: &mut ClusterEdit) {
    if edit.state.backoff.take().is_some() {
        edit.decide(Action::Resume, None, Cause::LaunchSucceeded);
    }
}

/// The pool's jobs that the scheduler has.
fn submitted(edit: &ClusterEdit, snapshot: &Snapshot) -> u32 {
    let jobs = snapshot.allocator(&edit.state.pool).into_iter().flat_map(|report| &report.jobs);
    jobs.filter(|job| matches!(job.state, JobState::Queued { .. } | JobState::Running)).count() as u32
}

/// A limit, and no failure: the pool keeps to the jobs that it has, and now and then tries one more.
pub(super) fn note_cap(edit: &mut ClusterEdit, said: &str, snapshot: &Snapshot) {
    let refusals = edit.state.cap.as_ref().map_or(0, |cap| cap.refusals).saturating_add(1);
    let (jobs, retry_at) = (submitted(edit, snapshot), edit.now + pause_after(refusals));
    if refusals == 1 {
        edit.decide(Action::ScaleIn, None, Cause::SubmitCapReached { said: said.to_owned() });
    }
    edit.state.cap = Some(SubmitCap { jobs, said: said.to_owned(), refusals, retry_at });
}

pub(super) fn recover(edit: &mut ClusterEdit, snapshot: &Snapshot) {
    let (now, jobs) = (edit.now, submitted(edit, snapshot));
    let state = &mut edit.state;
    state.cap.take_if(|cap| jobs > cap.jobs || now.since(cap.retry_at) >= LAPSE);
    let Some(backoff) = &state.backoff else { return };
    let switch = snapshot.pool_switches.get(&state.pool);
    let is_trying = !snapshot.coming_allocations(&state.pool).is_empty();
    let cause = if switch.is_some_and(|switch| switch.mode == PoolMode::Running && switch.at > backoff.at) {
        Cause::ResumedByHand
    } else if snapshot.config_pushed_at > backoff.at {
        Cause::ConfigPushed
    } else if !is_trying && backoff.next_try().is_some_and(|at| now.since(at) >= LAPSE) {
        Cause::FailuresLapsed
    } else {
        return;
    };
    state.backoff = None;
    edit.decide(Action::Resume, None, cause);
}
