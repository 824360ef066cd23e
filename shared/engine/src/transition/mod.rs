//! Every way in which a trial changes. Each is a function from what was read to the writes of one transaction, and
//! those writes expect the versions that were read, so a trial gets exactly one outcome whoever races.

mod admit;
mod attempt;
mod cancel;

use std::time::Duration;

pub use self::admit::{admit, link_retry, note_expected};
pub use self::attempt::{AttemptEnd, Settlement, Start, begin, refuse, settle, start};
pub use self::cancel::{cancel_batch, cancel_trial};
use crate::basics::json::Json;
use crate::model::event::Event;
use crate::model::trial::{Code, Outcome, Trial, TrialState};
use crate::model::worker::Worker;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Expected, Versioned, Write};

fn put_trial(trial: Trial, expect: Expected) -> Write {
    Write::put(Key::trial(&trial.id), Record::Trial(trial)).expecting(expect)
}

fn put_member(trial: &Trial) -> Option<Write> {
    trial.batch.as_ref().map(|batch| Write::put(Key::member(batch, &trial.id), Record::Member(trial.id.clone())))
}

fn put_entry(trial: &Trial) -> Write {
    let entry = trial.entry();
    Write::put(entry.key(), Record::Entry(entry))
}

/// The trial's next event, less its reason.
fn next_event(trial: &mut Trial, at: crate::basics::time::Time) -> Event {
    trial.seq += 1;
    let attempt = trial.attempts.last();
    Event {
        id: Some(trial.id.clone()),
        state: trial.state.name().to_owned(),
        seq: trial.seq,
        at: at.to_string(),
        attempt: attempt.map(|attempt| attempt.number),
        worker: attempt.map(|attempt| attempt.worker.clone()),
        pool: attempt.map(|attempt| attempt.pool.clone()),
        instance_type: attempt.and_then(|attempt| attempt.instance_type.clone()),
        task: Some(trial.task.clone()),
        tenant: Some(trial.tenant.clone()),
        batch: trial.batch.clone(),
        retry_of: trial.retry_of.clone(),
        ..Event::default()
    }
}

/// Records the outcome, announces it, and starts the retention of all that belongs to the trial.
fn end(mut trial: Trial, expect: Expected, outcome: Outcome, output: Option<Json>, retention: Duration) -> Vec<Write> {
    let expires = outcome.at + retention;
    trial.has_output = output.is_some();
    trial.state = match outcome.code {
        Code::Succeeded => TrialState::Succeeded(outcome.clone()),
        Code::Cancelled => TrialState::Cancelled(outcome.clone()),
        _ => TrialState::Failed(outcome.clone()),
    };
    let event = Event {
        reason: outcome.reason.to_string(),
        code: outcome.code.to_string(),
        exit_code: outcome.exit_code,
        output: output.clone(),
        files: trial.files.as_ref().map(|files| files.address().to_string()),
        seconds: Some(trial.ran_for.0.as_secs_f64()),
        cost: Some(trial.cost),
        ..next_event(&mut trial, outcome.at)
    };
    let mut writes = vec![event.into_write(outcome.at), Write::expire(Key::payload(&trial.id), expires)];
    writes.extend(put_member(&trial).map(|write| write.expiring(expires)));
    writes.extend(output.map(|output| Write::put(Key::output(&trial.id), Record::Output(output)).expiring(expires)));
    writes.push(put_trial(trial, expect).expiring(expires));
    writes
}

/// A worker's orders follow from its record, and change only together with it.
pub(crate) fn put_worker(before: Option<&Versioned<Worker>>, after: Worker) -> Vec<Write> {
    let orders = after.orders();
    let mut writes = Vec::new();
    if before.is_none_or(|before| before.value.orders() != orders) {
        writes.push(Write::put(Key::orders(&after.mailbox), Record::Orders(orders)));
    }
    let expect = Expected::read(before.map(|before| before.version));
    writes.push(Write::put(Key::worker(&after.name), Record::Worker(after)).expecting(expect));
    writes
}
