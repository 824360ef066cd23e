//! Every way in which a trial changes. Each is a function from what was read to the writes of one transaction, and
//! those writes expect the versions that were read, so a trial gets exactly one outcome whoever races.

mod admit;
mod array;
mod attempt;
mod batch;
mod cancel;
mod depend;
mod herald;

use std::time::Duration;

pub use self::admit::{Surroundings, admit, admit_among, link_retry, note_expected};
pub use self::array::{
    cancel_unmade, count_ends, end_array, look_ahead, make_members, member_keys, next_members, note_cancel_passed_on,
};
pub use self::attempt::{AttemptEnd, Settlement, Start, begin, refuse, settle, start};
pub use self::batch::{StoredBatch, amend};
pub use self::cancel::{cancel_batch, cancel_trial};
pub use self::depend::{LINKS_A_STEP, Review, Sighting, Standing, abandon, clear_up, doom, link, review};
pub use self::herald::{Outlook, herald};
use crate::basics::json::Json;
use crate::basics::text::digest;
use crate::model::array::ArrayName;
use crate::model::batch::BatchFailure;
use crate::model::event::Event;
use crate::model::trial::{Code, Outcome, Trial, TrialState};
use crate::model::worker::Worker;
use crate::table::key::Key;
use crate::table::pipeline_keys::{CHORES, Range};
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;
use crate::table::{Expected, Versioned, Wake, Write};

fn put_trial(trial: Trial, expect: Expected) -> Write {
    Write::put(Key::trial(&trial.id), Record::Trial(trial)).expecting(expect)
}

fn put_member(trial: &Trial) -> Option<Write> {
    let (batch, id) = (trial.batch.as_ref()?, trial.id.clone());
    Some(match trial.array {
        Some(_) => Write::put(Range::arrays(batch).key(&id), Record::ArrayName(ArrayName(id))),
        None => Write::put(Key::member(batch, &id), Record::Member(id)),
    })
}

/// A member's input is its array's, and lasts as long as that.
fn expire_payload(trial: &Trial, at: crate::basics::time::Time) -> Option<Write> {
    trial.member_of().is_none().then(|| Write::expire(Key::payload(&trial.id), at))
}

/// Makes each of these writes that concerns the scaler wake it.
pub fn from_outside(writes: Vec<Write>) -> Vec<Write> {
    let concerns = |key: &Key| Snapshot::holds(key) || key.pk == CHORES || key.sk == Key::trial("").sk;
    writes.into_iter().map(|write| if concerns(&write.key) { write.waking(Wake::Scaler) } else { write }).collect()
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
        index: trial.index(),
        ..Event::default()
    }
}

/// Ends a trial, and leaves word for whatever depends on that: its dependants, its array and its batch.
fn end(trial: Trial, expect: Expected, outcome: Outcome, output: Option<Json>, retention: Duration) -> Vec<Write> {
    let leaves_items = trial.after.as_ref().is_some_and(|after| trial.ready_at.is_none() || !after.pages.is_empty());
    let must_tell = trial.has_dependants || leaves_items;
    let mut word = match &trial.element {
        Some(element) => array::end_element(&trial, element, &outcome, must_tell, outcome.at + retention),
        None => Vec::from_iter(must_tell.then(|| depend::tell(&trial.id, expect, outcome.at))),
    };
    let is_own_failure = ![Code::Succeeded, Code::Cancelled].contains(&outcome.code) && !outcome.is_of_dependency();
    if let Some(batch) = trial.batch.clone().filter(|_| trial.is_set_apart && is_own_failure) {
        word.push(Write::put(Key::batch_failure(&digest(&trial.id)), Record::BatchFailure(BatchFailure { batch })));
    }
    let mut writes = close(trial, expect, outcome, output, retention);
    writes.extend(word);
    writes
}

/// Records the outcome, announces it, and starts the retention of all that belongs to the trial.
fn close(
    mut trial: Trial,
    expect: Expected,
    outcome: Outcome,
    output: Option<Json>,
    retention: Duration,
) -> Vec<Write> {
    let expires = outcome.at + retention;
    trial.has_output = output.is_some();
    trial.state = match outcome.code {
        Code::Succeeded => TrialState::Succeeded(outcome.clone()),
        Code::Cancelled => TrialState::Cancelled(outcome.clone()),
        _ => TrialState::Failed(outcome.clone()),
    };
    let event = Event {
        reason: outcome.reason.to_string(),
        code: outcome.shown_code(),
        exit_code: outcome.exit_code,
        output: output.clone(),
        files: trial.files.as_ref().map(|files| files.address().to_string()),
        seconds: Some(trial.ran_for.0.as_secs_f64()),
        cost: Some(trial.cost),
        ..next_event(&mut trial, outcome.at)
    };
    let mut writes = vec![event.into_write(outcome.at)];
    writes.extend(expire_payload(&trial, expires));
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
