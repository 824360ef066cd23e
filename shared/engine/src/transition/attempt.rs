//! The trial's side of an attempt's start and end. The worker's side is written in the same transaction.

use std::time::Duration;

use super::{end, next_event, put_entry, put_trial};
use crate::basics::json::Json;
use crate::basics::text::{clip, count, tail};
use crate::basics::time::{Span, Time};
use crate::config::Config;
use crate::message::MAX_OUTPUT_BYTES;
use crate::model::event::Event;
use crate::model::mailbox::{AttemptSpec, AttemptTask, Ending};
use crate::model::trial::{Attempt, Cancel, Code, Entry, Outcome, Payload, Setback, Trial, TrialState};
use crate::model::worker::Held;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Expected, Versioned, Write};

/// Interruptions cost a trial no retry, but a trial that outlasts every spot machine must end some time.
const MAX_INTERRUPTIONS: u32 = 25;
/// So that a trial with thousands of retries still fits its item.
const ATTEMPTS_KEPT: usize = 20;
const MAX_CAUSE_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub entry: Entry,
    pub held: Held,
    pub mailbox: String,
    pub attempt: Attempt,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settlement {
    pub held: Held,
    pub mailbox: String,
    pub ending: Ending,
    pub ran_for: Span,
    pub has_output: bool,
    pub stderr_tail: Option<String>,
    /// It failed through a fault of its task that is being dealt with, so it uses no retry.
    pub is_spared: bool,
}

fn waits_at(trial: &Trial, entry: &Entry) -> bool {
    // Not the whole entry, as an older release may have written it with fewer fields.
    let own = trial.entry();
    trial.state == TrialState::Waiting && (own.key(), own.attempt) == (entry.key(), entry.attempt)
}

/// `None` if the trial no longer waits.
pub fn start(step: &Start, stored: Versioned<Trial>, payload: Payload, config: &Config) -> Option<Vec<Write>> {
    let mut trial = Some(stored.value).filter(|trial| waits_at(trial, &step.entry))?;
    let Attempt { number, worker, started_at, .. } = &step.attempt;
    let mut task = AttemptTask::from(config.task(&trial.task)?);
    task.timeout = step.held.timeout;
    task.image = trial.image.clone().or(task.image);
    let spec = AttemptSpec {
        attempt: step.held.attempt.clone(),
        trial: trial.id.clone(),
        number: *number,
        tenant: trial.tenant.clone(),
        task_name: trial.task.clone(),
        task,
        args: payload.args,
        input: payload.input,
        gpus: step.held.gpus.clone(),
        share: step.held.share,
    };
    (trial.state, trial.setback) = (TrialState::Running, None);
    trial.attempts.drain(..trial.attempts.len().saturating_sub(ATTEMPTS_KEPT - 1));
    trial.attempts.push(step.attempt.clone());
    let reason = format!("attempt {number} runs on {worker}");
    let event = Event { reason, code: "started".into(), ..next_event(&mut trial, *started_at) };
    Some(vec![
        Write::delete(step.entry.key()),
        Write::put(Key::spec(&step.mailbox, &spec.attempt), Record::AttemptSpec(spec)),
        event.into_write(*started_at),
        put_trial(trial, Expected::Version(stored.version)),
    ])
}

/// Fails a waiting trial that can never run. `None` if it no longer waits.
pub fn refuse(entry: &Entry, outcome: Outcome, stored: Versioned<Trial>, config: &Config) -> Option<Vec<Write>> {
    let trial = Some(stored.value).filter(|trial| waits_at(trial, entry))?;
    let mut writes = vec![Write::delete(entry.key())];
    writes.extend(end(trial, Expected::Version(stored.version), outcome, None, config.retention.0));
    Some(writes)
}

/// Ends the trial or puts it back in its queue, at its old place. An attempt that is not current changes nothing.
pub fn settle(
    step: &Settlement,
    stored: Option<Versioned<Trial>>,
    output: Option<Json>,
    batch_cancel: Option<Cancel>,
    config: &Config,
    now: Time,
) -> Vec<Write> {
    let attempt = &step.held.attempt;
    let mut writes = vec![Write::delete(Key::spec(&step.mailbox, attempt))];
    writes.extend(step.has_output.then(|| Write::delete(Key::attempt_output(&step.mailbox, attempt))));
    let is_current = |trial: &Trial| trial.current_attempt().is_some_and(|current| current.id == *attempt);
    let Some(Versioned { version, value: mut trial }) = stored.filter(|stored| is_current(&stored.value)) else {
        return writes;
    };
    let expect = Expected::Version(version);

    // A trial can get hold of its worker's role, so a report is held to the limits like any other input.
    let output = output.filter(|output| output.text().len() <= MAX_OUTPUT_BYTES);
    let unreadable = output.as_ref().and_then(|output| output.check_limits().err());
    let output = output.filter(|_| unreadable.is_none());
    let ending = match (&step.ending, unreadable) {
        (Ending::Exited(0), Some(cause)) => &Ending::BadOutput(cause),
        (Ending::Exited(0), _) if step.has_output && output.is_none() => {
            &Ending::Lost("its output went missing".into())
        }
        (ending, _) => ending,
    };
    let mut outcome = describe(ending, step, now);
    trial.cancel = trial.cancel.or(batch_cancel);
    if let Some(cancel) = &trial.cancel {
        outcome = Outcome { exit_code: outcome.exit_code, ..cancel.outcome(now) };
    }
    trial.ran_for.0 = trial.ran_for.0.saturating_add(step.ran_for.0);
    trial.cost += step.held.cost;
    if let Some(current) = trial.attempts.last_mut() {
        current.outcome = Some(outcome.clone());
    }

    if step.is_spared && trial.cancel.is_none() || runs_again(&mut trial, &mut outcome, config) {
        trial.setback = setback(&trial, outcome.code, config, now);
        trial.state = TrialState::Waiting;
        writes.extend([put_entry(&trial), put_trial(trial, expect)]);
    } else {
        let output = output.filter(|_| outcome.code != Code::Cancelled);
        writes.extend(end(trial, expect, outcome, output, config.retention.0));
    }
    writes
}

/// Counts the attempt against the allowance for its kind of end, and says in the outcome when that is used up.
fn runs_again(trial: &mut Trial, outcome: &mut Outcome, config: &Config) -> bool {
    let task = config.task(&trial.task);
    let (used, allowed, kind) = match outcome.code {
        Code::Succeeded | Code::Cancelled => return false,
        Code::WorkerLost => (&mut trial.losses, task.map_or(0, |task| task.lost_retries), "lost attempt"),
        Code::Interrupted | Code::HandedBack => (&mut trial.interruptions, MAX_INTERRUPTIONS, "interrupted attempt"),
        _ => (&mut trial.failures, task.map_or(0, |task| task.retries), "failed attempt"),
    };
    *used += 1;
    if *used > allowed && allowed > 0 {
        outcome.reason = format!("gave up after {}; in the last, {}", count(*used as usize, kind), outcome.reason);
    }
    *used <= allowed
}

/// A worker that goes is no reason to wait. A trial that is handed back again and again meets something else.
fn setback(trial: &Trial, code: Code, config: &Config, now: Time) -> Option<Setback> {
    let handed_back = |attempt: &&Attempt| attempt.outcome.as_ref().is_some_and(|end| end.code == Code::HandedBack);
    let in_a_row = match code {
        Code::WorkerLost | Code::Interrupted => 0,
        Code::HandedBack => trial.attempts.iter().rev().take_while(handed_back).count() as u32 - 1,
        _ => trial.failures,
    };
    let delay = if in_a_row == 0 { Duration::ZERO } else { config.task(&trial.task)?.delay_after(in_a_row) };
    Some(Setback { until: now + delay, worker: trial.attempts.last()?.worker.clone() })
}

fn describe(ending: &Ending, step: &Settlement, now: Time) -> Outcome {
    let short = |cause| clip(cause, MAX_CAUSE_BYTES);
    let stderr = step.stderr_tail.as_deref().map(|text| tail(text.trim(), MAX_CAUSE_BYTES));
    let stderr = stderr.filter(|text| !text.is_empty()).map(|text| format!(": {text}")).unwrap_or_default();
    let (code, reason) = match ending {
        Ending::Exited(0) => (Code::Succeeded, "the command succeeded".to_owned()),
        Ending::Exited(code) => (Code::ExitCode, format!("the command exited with code {code}{stderr}")),
        Ending::Signalled(signal) => (Code::Signal, format!("the command was killed by signal {signal}{stderr}")),
        // Without a cancel, only the scaler's backstop for the timeout orders a stop.
        Ending::TimedOut | Ending::Stopped => {
            (Code::Timeout, format!("the command ran past its timeout of {}", step.held.timeout))
        }
        Ending::OutOfMemory => (Code::OutOfMemory, "the command ran out of memory".to_owned()),
        Ending::BadOutput(cause) => (Code::BadOutput, format!("the output was refused: {}", short(cause))),
        Ending::NotStarted(cause) => (Code::NotStarted, format!("the command could not start: {}", short(cause))),
        Ending::HandedBack(cause) => (Code::HandedBack, format!("the worker handed it back: {}", short(cause))),
        Ending::Interrupted => (Code::Interrupted, "a spot interruption took its machine".to_owned()),
        Ending::Lost(cause) => (Code::WorkerLost, format!("its worker was lost: {}", short(cause))),
    };
    let exit_code = match ending {
        Ending::Exited(code) => Some(*code),
        Ending::BadOutput(_) => Some(0),
        _ => None,
    };
    Outcome { at: now, code, reason, exit_code }
}
