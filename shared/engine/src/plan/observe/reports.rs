//! Brings each worker's record up to date with its agent's report: results, a restart, silence, departure.

use std::time::Duration;

use crate::basics::time::{MINUTE, SECOND, Span, Time};
use crate::model::mailbox::{AttemptReport, Condition, Ending, Farewell, Status};
use crate::model::news::ProviderNews;
use crate::model::reason::Cause;
use crate::model::worker::{BootFailure, Held, Worker, WorkerState};
use crate::plan::Change;
use crate::plan::change::Edit;
use crate::plan::observe::heartbeats::{self, Silence};
use crate::plan::observe::{false_starts, lanes, run_times, services, worker_state};
use crate::plan::provider::{self, Presence};
use crate::table::key::Key;
use crate::table::snapshot::Snapshot;
use crate::table::{Expected, Versioned, Write};
use crate::transition::AttemptEnd;

/// How long an agent that is otherwise heard may leave an order unanswered.
const PATIENCE: Duration = MINUTE.saturating_mul(10);
/// The agent enforces timeouts. The scaler steps in only well after, as the attempt may first have pulled an image.
const OVERRUN: Duration = MINUTE.saturating_mul(60);

pub(in crate::plan) fn observe(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    let provider_news = provider::news_by_worker(snapshot);
    let change = |before: &Versioned<Worker>| {
        let mut edit = Edit::of(before, now);
        update(&mut edit, snapshot, provider_news.get(before.value.name.as_str()).map_or(&[], Vec::as_slice));
        edit.finish()
    };
    let changes: Vec<Change> = snapshot.workers.sampled().filter_map(change).collect();
    // Lookalikes are as they were if their samples are, unless one of them is named somewhere.
    let changed = changes.iter().filter_map(|change| change.subject.worker_name());
    let mut named = (changed.chain(provider_news.keys().copied()).chain(snapshot.drains.keys().map(String::as_str)))
        .chain(heartbeats::in_doubt(snapshot));
    let samples_suffice = snapshot.workers.lookalikes().next().is_none()
        || !named.any(|name| snapshot.workers.is_a_lookalike(name)) && provider::has_no_news_of_lookalikes(snapshot);
    drop(named);
    if samples_suffice { changes } else { snapshot.workers.values().filter_map(change).collect() }
}

pub(in crate::plan) fn update(edit: &mut Edit, snapshot: &Snapshot, provider_news: &[&ProviderNews]) {
    if edit.worker.state.is_gone() {
        return provider::exhume(edit, snapshot, provider_news);
    }
    let presence = provider::presence(edit, snapshot, provider_news);
    let status = snapshot.status(&edit.worker);
    worker_state::refresh_facts(edit, snapshot, status);
    if status.is_some_and(tells_of_a_reclaim)
        && let Some(machine) = &mut edit.worker.machine
    {
        machine.spot_warning = true;
    }
    if !edit.worker.state.is_live() {
        // Even a fenced worker's agent is answered, or it would go on asking to join.
        edit.worker.session = status.map(|status| status.session.clone()).or(edit.worker.session.take());
        if presence == Presence::Ended {
            edit.bury(provider::why_ended(&edit.worker, snapshot), None);
        }
        return;
    }
    if status.is_some_and(|status| !take_results(edit, snapshot, status)) {
        return;
    }
    let silence = heartbeats::silence(snapshot, &edit.worker);
    if let Some(cause) = doom(edit, snapshot, status, presence, silence) {
        return part(edit, snapshot, presence, cause);
    }
    if let Some(status) = status {
        if !follow_session(edit, status) || !give_up_on_restarts(edit) {
            return;
        }
        if silence == Silence::Heard && heartbeats::is_calm(snapshot) {
            enforce_orders(edit, status, snapshot.heartbeats.excused_at);
        }
    }
    worker_state::judge(edit, snapshot, status, silence, presence);
}

/// The agent may hear of a reclaim before the scaler does, and EC2's event may never come.
fn tells_of_a_reclaim(status: &Status) -> bool {
    status.farewell == Some(Farewell::Interrupted)
        || status.attempts.iter().any(|report| report.ending == Some(Ending::Interrupted))
}

fn report_of<'a>(status: &'a Status, held: &Held) -> Option<&'a AttemptReport> {
    status.attempts.iter().find(|report| report.attempt == held.attempt)
}

/// Only attempts that the worker holds are looked for, so a report of an old one counts for nothing. False if more
/// are left than one transaction takes.
fn take_results(edit: &mut Edit, snapshot: &Snapshot, status: &Status) -> bool {
    let ended = |(index, held): (usize, &Held)| {
        report_of(status, held).and_then(|report| Some((index, report, report.ending.as_ref()?)))
    };
    while let Some((index, report, ending)) = edit.worker.attempts.iter().enumerate().find_map(ended) {
        if edit.is_full() {
            return false;
        }
        lanes::pass_on(edit, index, status);
        let held = edit.worker.attempts[index].clone();
        edit.settle(index, AttemptEnd::Reported(ending.clone()), Some(report));
        let is_up_to_sender = report.files.bad_input || false_starts::is_senders_own(snapshot, &held);
        if *ending == Ending::Exited(0) || !is_up_to_sender {
            worker_state::track(&mut edit.worker.record, &held, ending, edit.now);
        }
        false_starts::track(&mut edit.worker.record, snapshot, &held, report, edit.now);
        if false_starts::is_spared(snapshot, &held, report) {
            edit.spare();
        }
        run_times::track(&mut edit.worker.record, snapshot, &held, report, status, edit.now);
        let lacked_time = status.time_left.is_some_and(|left| left < held.timeout);
        if let (Ending::HandedBack(_), true, Some(leaves_at)) = (ending, lacked_time, &mut edit.worker.leaves_at) {
            // The agent knows its time better. It must not be offered the same trial again.
            *leaves_at = (edit.now + held.timeout.0 + held.kill_grace.0 - SECOND).min(*leaves_at);
        }
    }
    lanes::begin(edit, status) && services::announce(edit, status)
}

/// Why the worker will finish nothing more.
fn doom(
    edit: &Edit,
    snapshot: &Snapshot,
    status: Option<&Status>,
    presence: Presence,
    silence: Silence,
) -> Option<Cause> {
    let worker = &edit.worker;
    let cause = match (presence, silence) {
        (Presence::Ended | Presence::Ending, _) => provider::why_ended(worker, snapshot),
        (Presence::Unlisted, _) if silence != Silence::Heard || status.is_none() => Cause::MachineVanished,
        (_, Silence::Lost(silent)) => Cause::AgentSilent { silent: Span(silent) },
        _ if status?.condition == Condition::Left => match status?.farewell {
            Some(Farewell::TimeLimit) => Cause::AgentOutOfTime,
            Some(Farewell::Idle) => Cause::AgentIdle,
            Some(Farewell::Closed) => Cause::AgentDismissed,
            Some(Farewell::Interrupted) => Cause::SpotInterruption,
            Some(Farewell::Stopped) | None => Cause::AgentStopped,
        },
        _ if worker.machine.is_none() && status?.pool != worker.pool => Cause::AgentChangedPool,
        _ => return None,
    };
    let is_reclaimed = worker.machine.as_ref().is_some_and(|machine| machine.spot_warning);
    Some(if is_reclaimed { Cause::SpotInterruption } else { cause })
}

fn part(edit: &mut Edit, snapshot: &Snapshot, presence: Presence, cause: Cause) {
    while !edit.worker.attempts.is_empty() {
        if !edit.settle(0, AttemptEnd::Unreported(cause.clone()), None) {
            return;
        }
    }
    let worker = &mut edit.worker;
    let never_ready = worker.first_ready_at.is_none() && worker.state != WorkerState::Inherited;
    let boot_failure = (never_ready && worker.kind().is_scaled()).then_some(BootFailure::EndedEarly);
    if worker.machine.is_none() {
        // If the agent turns out to be alive, it writes a new status and joins again.
        let version = snapshot.statuses.get(&worker.mailbox).map(|status| status.version);
        edit.writes.push(Write::delete(Key::status(&worker.mailbox)).expecting(Expected::read(version)));
        worker.session = None;
        return edit.bury(cause, boot_failure);
    }
    match presence {
        Presence::Ended => edit.bury(cause, boot_failure),
        Presence::There | Presence::Unlisted | Presence::Ending => edit.fence(cause, boot_failure),
    }
}

/// A restarted agent lists what it found. It is let in only once the rest is off its orders, so that it cannot start
/// an attempt a second time. False until then.
fn follow_session(edit: &mut Edit, status: &Status) -> bool {
    if edit.worker.session.as_ref() == Some(&status.session) {
        return true;
    }
    while let Some(index) = edit.worker.attempts.iter().position(|held| report_of(status, held).is_none()) {
        if !edit.settle(index, AttemptEnd::Unreported(Cause::AgentRestarted), None) {
            return false;
        }
    }
    if edit.worker.session.replace(status.session.clone()).is_some() {
        worker_state::note_restart(&mut edit.worker.record, edit.now);
    }
    edit.worker.leaves_at = status.time_left.map(|left| edit.now + left.0);
    true
}

/// Each start looks like a heartbeat, yet such an agent obeys neither a cancel nor a timeout. False until it holds
/// nothing.
fn give_up_on_restarts(edit: &mut Edit) -> bool {
    while !edit.worker.attempts.is_empty() && worker_state::keeps_restarting(&edit.worker.record, edit.now) {
        if !edit.settle(0, AttemptEnd::Unreported(Cause::AgentKeepsRestarting), None) {
            return false;
        }
    }
    true
}

/// The backstop for an agent that keeps up its heartbeat but does not do as it is told.
fn enforce_orders(edit: &mut Edit, status: &Status, excused_at: Time) {
    let now = edit.now;
    for index in (0..edit.worker.attempts.len()).rev() {
        let held = &edit.worker.attempts[index];
        // An outage may have kept the order from the agent.
        let latest_start = excused_at.clamp(held.started_at, held.started_at + heartbeats::CEILING);
        let cause = match (report_of(status, held), held.stop) {
            (None, _) if !edit.worker.has_slot(index) => continue,
            (None, _) if now.since(held.started_at) > PATIENCE => Cause::AttemptNotTakenUp,
            (Some(_), Some(told)) if now.since(told) > held.time_to_stop() + PATIENCE => Cause::StopNotConfirmed,
            (Some(_), None) if now.since(latest_start) > held.timeout.0 + held.time_to_stop() + OVERRUN => {
                edit.worker.attempts[index].stop = Some(now);
                continue;
            }
            _ => continue,
        };
        edit.settle(index, AttemptEnd::Unreported(cause), None);
    }
}
