//! Launches that give no worker: back off, then pause the pool, and resume when there is reason to.

use std::time::Duration;

use crate::basics::text::clip;
use crate::basics::time::{MINUTE, SECOND, Span, Time};
use crate::model::decision::{Action, Decision};
use crate::model::group::{Group, Launch};
use crate::model::group_state::{GroupState, LaunchBackoff};
use crate::model::news::ProviderNews;
use crate::model::reason::Cause;
use crate::model::switch::PoolMode;
use crate::model::worker::{BootFailure, Worker, WorkerState};
use crate::plan::provider::ec2::refusal::{self, Verdict};
use crate::table::snapshot::Snapshot;

const FIRST_BACK_OFF: Duration = SECOND.saturating_mul(30);
const LONGEST_BACK_OFF: Duration = MINUTE.saturating_mul(15);
/// A withdrawn request holds its share of the cap over all pools for a while. Another try before the cap is free, and a
/// pass has seen that, would keep the demand from the next pool.
const GIVING_WAY: Duration = MINUTE.saturating_mul(3);
/// A request that has brought neither a machine nor an error for this long has failed.
const STALLED: Duration = MINUTE.saturating_mul(5);
/// Failures that may pass are forgotten when no trial has needed the pool for this long.
const LAPSE: Duration = MINUTE.saturating_mul(30);
/// For this long after the target falls, a pending machine may be the group's own choice of victim.
const SCALING_IN: Duration = MINUTE.saturating_mul(5);
const MAX_CAUSE_BYTES: usize = 4000;
/// A machine that ends this soon after its launch has hardly begun to boot.
const AT_ONCE: Duration = MINUTE.saturating_mul(2);
/// How long the group gets to try its other zones, since withdrawing the request would stop it.
const OTHER_ZONES: Duration = SECOND.saturating_mul(90);

struct Failure {
    cause: Cause,
    lasting: bool,
    /// The machine, if nothing says yet what went wrong with it.
    unexplained: Option<String>,
}

impl Failure {
    fn of_message(message: &str, disk_key: Option<&str>) -> Failure {
        let lasting = refusal::verdict(message) == Verdict::Lasting;
        let (said, advice) = (clip(message, MAX_CAUSE_BYTES).to_owned(), refusal::advice(message, disk_key));
        Failure { cause: Cause::LaunchRefused { said, advice }, lasting, unexplained: None }
    }
}

pub(in crate::plan) fn judge(
    state: &mut GroupState,
    snapshot: &Snapshot,
    group: Option<&Group>,
    workers: &[&Worker],
    now: Time,
) -> Option<Decision> {
    if let Some(group) = group {
        let asked = group.desired.max(state.target.min(group.max));
        // The scaler lifts AWS's own suspension at once. If that ended the wait, failing launches would never count.
        let may_launch = group.suspension("Launch").is_none_or(|suspension| suspension.by_aws);
        let owed = asked > group.size() && may_launch && !snapshot.config.observe_only;
        state.refusal.take_if(|_| group.desired == asked);
        state.refusal = snapshot
            .refusals
            .get(&state.name)
            .map(|said| clip(said, MAX_CAUSE_BYTES).to_owned())
            .or(state.refusal.take());
        let last_delivery = workers.iter().map(|worker| worker.came_at).max().unwrap_or_default();
        state.owed_since = owed.then(|| state.owed_since.unwrap_or(now).max(last_delivery));
    }
    let (action, cause) = if let Some(cause) = recovery(state, snapshot, group, workers, now) {
        state.backoff = None;
        state.judged_until = state.judged_until.min(now);
        (Action::Resume, cause)
    } else if let Some(failure) = new_failure(state, snapshot, group, workers, now) {
        back_off(state, failure, snapshot, now)
    } else if let Some(decision) = explain_early_end(state, snapshot, group) {
        decision
    } else {
        return keep_console(state, snapshot, now);
    };
    Some(Decision { at: now, pool: state.pool.clone(), action, worker: None, desired: None, reason: cause.into() })
}

fn recovery(
    state: &GroupState,
    snapshot: &Snapshot,
    group: Option<&Group>,
    workers: &[&Worker],
    now: Time,
) -> Option<Cause> {
    let backoff = state.backoff.as_ref()?;
    let switch = snapshot.pool_switches.get(&state.pool);
    let live = workers.iter().filter(|worker| worker.state.is_live()).count() as u32;
    let trying = state.target > live || probes(backoff, workers.iter().copied()) > 0;
    if workers.iter().any(|worker| worker.came_at > backoff.at && worker.first_ready_at.is_some()) {
        Some(Cause::LaunchSucceeded)
    } else if switch.is_some_and(|switch| switch.mode == PoolMode::Running && switch.at > backoff.at) {
        Some(Cause::ResumedByHand)
    } else if snapshot.config_pushed_at > backoff.at {
        Some(Cause::ConfigPushed)
    } else if group.is_some_and(|group| group.template != state.template) {
        Some(Cause::TemplateChanged)
    } else if !trying && backoff.next_try().is_some_and(|at| now.since(at) >= LAPSE) {
        Some(Cause::FailuresLapsed)
    } else {
        None
    }
}

/// Machines that were started since the last failure and may yet come good.
pub(in crate::plan) fn probes<'a>(backoff: &LaunchBackoff, workers: impl Iterator<Item = &'a Worker>) -> u32 {
    let is_probe =
        |worker: &&Worker| matches!(worker.state, WorkerState::Booting { .. }) && worker.came_at > backoff.at;
    workers.filter(is_probe).count() as u32
}

fn new_failure(
    state: &GroupState,
    snapshot: &Snapshot,
    group: Option<&Group>,
    workers: &[&Worker],
    now: Time,
) -> Option<Failure> {
    // A launch that a clock ahead of ours has dated after `now` waits, or it would count again and again.
    let unjudged = |began: Time| (state.judged_until..=now).contains(&began);
    let boot_failure = |worker: &&Worker| {
        let parting = worker.state.parting().filter(|_| unjudged(worker.came_at))?;
        let boot_failure = parting.boot_failure.filter(|boot_failure| {
            *boot_failure != BootFailure::EndedEarly || parting.at.since(state.lowered_at) > SCALING_IN
        })?;
        let mut advice = None;
        if boot_failure == BootFailure::EndedEarly {
            if let Some(failure) = reported_failure(state, snapshot, group, &worker.name) {
                return Some(failure);
            }
            let is_reclaimed = worker.machine.as_ref().is_some_and(|machine| machine.spot_warning);
            if worker.session.is_none() && !is_reclaimed && parting.at.since(worker.came_at) < AT_ONCE {
                advice = Some(refusal::early_end_advice(disk_key(state, snapshot)));
            }
        }
        let cause =
            Cause::NeverAWorker { machine: worker.name.clone(), because: Box::new(parting.reason.cause()), advice };
        let unexplained = (boot_failure != BootFailure::Unfit).then(|| worker.name.clone());
        Some(Failure { cause, lasting: boot_failure != BootFailure::EndedEarly, unexplained })
    };
    let no_zone_gave_one = |failed_at: Time| {
        let owed_since = state.owed_since.filter(|since| group.is_some() && since.since(failed_at) <= OTHER_ZONES);
        owed_since.is_some_and(|since| now.since(since.max(failed_at)) >= OTHER_ZONES)
    };
    let refused = |launch: &Launch| {
        let message = launch.failure.as_ref().filter(|_| unjudged(launch.started_at))?;
        (refusal::verdict(message) != Verdict::OfOneZone || no_zone_gave_one(launch.started_at))
            .then(|| Failure::of_message(message, disk_key(state, snapshot)))
    };
    let stalled = || {
        state.owed_since.filter(|since| group.is_some() && now.since(*since.max(&state.judged_until)) >= STALLED)?;
        let cause = match &state.refusal {
            Some(said) => Cause::CallsRefused { said: said.clone() },
            None => Cause::LaunchStalled { waited: Span(STALLED) },
        };
        Some(Failure { cause, lasting: false, unexplained: None })
    };
    let has_console =
        |failure: &Failure| failure.unexplained.as_ref().is_some_and(|id| console(snapshot, id).is_some());
    (workers.iter().filter_map(boot_failure).min_by_key(|failure| !has_console(failure)))
        .or_else(|| launches(state, snapshot, group).find_map(refused))
        .or_else(stalled)
}

/// Those that events told of come first, since `lifecycle` may have added to their messages.
fn launches<'a>(
    state: &'a GroupState,
    snapshot: &'a Snapshot,
    group: Option<&'a Group>,
) -> impl Iterator<Item = &'a Launch> {
    let told = snapshot.provider_news.values().filter_map(|news_item| match news_item {
        ProviderNews::Launch { group, launch } if *group == state.name => Some(launch),
        _ => None,
    });
    told.chain(group.into_iter().flat_map(|group| &group.launches))
}

fn disk_key<'a>(state: &GroupState, snapshot: &'a Snapshot) -> Option<&'a str> {
    snapshot.config.pools.get(&state.pool)?.disk_key.as_deref()
}

/// What Auto Scaling says of a machine that it launched and that then ended.
fn reported_failure(state: &GroupState, snapshot: &Snapshot, group: Option<&Group>, id: &str) -> Option<Failure> {
    let own = launches(state, snapshot, group).filter(|launch| launch.instance.as_deref() == Some(id));
    let message = own.filter_map(|launch| launch.failure.as_ref()).next()?;
    Some(Failure::of_message(message, disk_key(state, snapshot)))
}

/// EC2 tells of a machine's end well before Auto Scaling gives the cause.
fn explain_early_end(state: &mut GroupState, snapshot: &Snapshot, group: Option<&Group>) -> Option<(Action, Cause)> {
    let failure = reported_failure(state, snapshot, group, state.backoff.as_ref()?.unexplained_end()?)?;
    let backoff = state.backoff.as_mut()?;
    (backoff.cause, backoff.failure) = (failure.cause.to_string(), Some(Box::new(failure.cause)));
    (backoff.lasting, backoff.instance) = (failure.lasting, None);
    Some((backoff.action(), backoff.of_pool(&state.pool)))
}

fn back_off(state: &mut GroupState, failure: Failure, snapshot: &Snapshot, now: Time) -> (Action, Cause) {
    let failures = state.backoff.as_ref().map_or(0, |backoff| backoff.failures) + 1;
    let pause = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(failures - 1)).min(LONGEST_BACK_OFF);
    let has_rival = snapshot.group_states.values().any(|other| other.value.pool != state.pool);
    let pause = if has_rival && snapshot.config.max_workers.is_some() { pause.max(GIVING_WAY) } else { pause };
    let backoff = LaunchBackoff {
        failures,
        cause: failure.cause.to_string(),
        failure: Some(Box::new(failure.cause)),
        lasting: failure.lasting,
        at: now,
        retry_at: now + pause,
        instance: failure.unexplained,
        console: None,
    };
    // Whatever fails before the next try belongs to this one.
    state.judged_until = backoff.retry_at;
    let decision = (backoff.action(), backoff.of_pool(&state.pool));
    state.backoff = Some(backoff);
    decision
}

fn console<'a>(snapshot: &'a Snapshot, id: &str) -> Option<&'a String> {
    snapshot.provider_news.values().find_map(|news_item| match news_item {
        ProviderNews::Console { instance, tail } if instance == id => Some(tail),
        _ => None,
    })
}

fn keep_console(state: &mut GroupState, snapshot: &Snapshot, now: Time) -> Option<Decision> {
    let backoff = state.backoff.as_mut().filter(|backoff| backoff.console.is_none())?;
    let tail = console(snapshot, backoff.instance.as_ref()?)?;
    backoff.console = Some(tail.clone());
    let reason = Cause::ConsoleEnded { said: tail.clone() }.into();
    let (pool, worker) = (state.pool.clone(), backoff.instance.clone());
    Some(Decision { at: now, pool, action: Action::BackOff, worker, desired: None, reason })
}

impl LaunchBackoff {
    /// The machine, if it ended before it became a worker and AWS has not said why.
    pub(in crate::plan) fn unexplained_end(&self) -> Option<&str> {
        self.instance.as_deref().filter(|_| !self.lasting)
    }

    fn action(&self) -> Action {
        if self.pauses() { Action::Pause } else { Action::BackOff }
    }
}
