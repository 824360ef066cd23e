//! A submit or a notice arrives.

use std::time::Duration;

use super::{end, put_entry, put_member, put_trial};
use crate::basics::source::clash;
use crate::basics::text::{closest, quote};
use crate::basics::time::{MINUTE, Time};
use crate::config::{Config, Task, selftest};
use crate::message::{Expect, Rejection, RejectionCode, Submit};
use crate::model::files::{Mark, Reader, Source};
use crate::model::reason::Cause;
use crate::model::trial::{Cancel, ExpectedTrial, Payload, Trial};
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Expected, Item, Versioned, Wake, Write};

/// How long past its time a notice still holds machines.
const NOTICE_PATIENCE: Duration = MINUTE.saturating_mul(15);

/// No writes means a repeat. `stored` is the item at the trial's key.
pub fn admit(
    submit: &Submit,
    stored: Option<&Item>,
    batch_cancel: Option<&Cancel>,
    config: &Config,
    now: Time,
) -> Result<Vec<Write>, Rejection> {
    let cancel = match stored.map(|item| &item.record) {
        // A repeat stays a repeat even if its task has since been removed.
        Some(Record::Trial(trial)) if trial.digest == submit.digest => return Ok(Vec::new()),
        Some(Record::Trial(trial)) => {
            let cause = Cause::IdTaken { id: submit.id.clone(), at: trial.submitted_at };
            return Err(reject(&submit.id, RejectionCode::IdTaken, &cause));
        }
        Some(Record::Cancel(cancel)) => Some(cancel),
        _ => batch_cancel,
    };
    check(submit, config)?;

    let expect = Expected::read(stored.map(|item| item.version));
    let trial = Trial {
        id: submit.id.clone(),
        task: submit.task.clone(),
        tenant: submit.tenant.clone(),
        priority: submit.priority,
        batch: submit.batch.clone(),
        needs: submit.needs.class(),
        exact_needs: (submit.needs.class() != submit.needs).then(|| Box::new(submit.needs.clone())),
        image: submit.image.clone(),
        timeout: submit.timeout,
        retry_of: submit.retry_of.clone(),
        marks: Mark::of_all(&submit.tenant, &submit.files),
        digest: submit.digest.clone(),
        submitted_at: now,
        cancel: cancel.cloned(),
        ..Trial::default()
    };
    let payload = Payload { input: submit.input.clone(), args: submit.args.clone(), files: submit.files.clone() };
    let payload = Write::put(Key::payload(&submit.id), Record::Payload(payload));
    let Some(cancel) = cancel else {
        let mut writes = vec![put_entry(&trial).waking(Wake::Scaler), payload];
        writes.extend(put_member(&trial));
        writes.push(put_trial(trial, expect));
        return Ok(writes);
    };
    let mut writes = end(trial, expect, cancel.outcome(now), None, config.retention.0);
    writes.retain(|write| write.key != payload.key);
    writes.push(payload.expiring(now + config.retention.0));
    Ok(writes)
}

/// Tells an ended trial which submit runs it again, in the transaction that admits that. A put drops the expiry, so
/// it is worked out as at the end, and for all of the trial's items, in case the retention has changed since.
pub fn link_retry(submit: &Submit, original: Versioned<Trial>, retention: Duration) -> Vec<Write> {
    let Versioned { version, value: mut trial } = original;
    let is_its_retry = submit.retry_of.as_ref() == Some(&trial.id) && submit.tenant == trial.tenant;
    let Some(outcome) = trial.state.outcome().filter(|_| is_its_retry) else { return Vec::new() };
    let expires = outcome.at + retention;
    let mut writes = vec![Write::expire(Key::payload(&trial.id), expires)];
    writes.extend(trial.has_output.then(|| Write::expire(Key::output(&trial.id), expires)));
    writes.extend(put_member(&trial).map(|write| write.expiring(expires)));
    trial.retried_as = Some(submit.id.clone());
    writes.push(put_trial(trial, Expected::Version(version)).expiring(expires));
    writes
}

/// No writes means that the notice is out of date: its trial has come, or a later notice has.
pub fn note_expected(
    expect: &Expect,
    sent_at: Time,
    trial_is_known: bool,
    stored: Option<&Versioned<ExpectedTrial>>,
    config: &Config,
) -> Result<Vec<Write>, Rejection> {
    task_of(&expect.id, &expect.task, config)?;
    if trial_is_known || stored.is_some_and(|stored| stored.value.sent_at > sent_at) {
        return Ok(Vec::new());
    }
    let due = sent_at + expect.due_in.unwrap_or_default().0;
    let expected_trial = ExpectedTrial {
        id: expect.id.clone(),
        task: expect.task.clone(),
        tenant: expect.tenant.clone(),
        needs: expect.needs.clone(),
        sent_at,
        due,
        expires: due + NOTICE_PATIENCE,
    };
    let as_read = Expected::read(stored.map(|stored| stored.version));
    Ok(vec![
        Write::check(Key::trial(&expect.id), Expected::Absent),
        Write::put(Key::expected_trial(&expect.id), Record::ExpectedTrial(expected_trial))
            .expecting(as_read)
            .waking(Wake::Scaler),
    ])
}

fn check(submit: &Submit, config: &Config) -> Result<(), Rejection> {
    let task = task_of(&submit.id, &submit.task, config)?;
    let name = &submit.task;
    let is_of_selftest = [name, &submit.tenant].iter().any(|name| selftest::pool_of(name).is_some());
    let (code, cause) = if submit.tenant != *name && is_of_selftest {
        (RejectionCode::InvalidField, Cause::NameOfSelftest)
    } else if !submit.args.is_empty() && !task.accepts_args {
        (RejectionCode::ArgsNotAccepted, Cause::ArgsNotAccepted { task: name.clone() })
    } else if let Some(image) = submit.image.clone().filter(|image| !task.allows_image(image)) {
        (RejectionCode::ImageNotAllowed, Cause::ImageNotAllowed { task: name.clone(), image })
    } else if let Some(timeout) = submit.timeout.filter(|timeout| *timeout > task.timeout) {
        (RejectionCode::InvalidField, Cause::TimeoutTooLong { task: name.clone(), timeout, allowed: task.timeout })
    } else {
        return check_files(submit, task);
    };
    Err(reject(&submit.id, code, &cause))
}

fn check_files(submit: &Submit, task: &Task) -> Result<(), Rejection> {
    let reader = Reader { task_name: &submit.task, task, tenant: &submit.tenant, bucket: None };
    let refuse = |code, reason| Rejection { code, reason, refers_to: Some(submit.id.clone()) };
    for source in submit.files.values() {
        if let Source::S3(address) = source {
            reader.origin(address).map_err(|reason| refuse(RejectionCode::SourceNotAllowed, reason))?;
        }
    }
    clash(task.own_files().map(|(name, _)| name).chain(submit.files.keys())).map_or(Ok(()), |(name, _)| {
        let reason = format!("\"files\": the task has a file of its own at {}; choose another name", quote(name));
        Err(refuse(RejectionCode::InvalidField, reason))
    })
}

fn task_of<'a>(id: &str, name: &str, config: &'a Config) -> Result<&'a Task, Rejection> {
    config.task(name).ok_or_else(|| {
        let near = closest(name, config.tasks.keys().map(String::as_str)).map(str::to_owned);
        reject(id, RejectionCode::UnknownTask, &Cause::NoSuchTask { task: name.to_owned(), near })
    })
}

fn reject(id: &str, code: RejectionCode, cause: &Cause) -> Rejection {
    Rejection { code, reason: cause.to_string(), refers_to: Some(id.to_owned()) }
}
