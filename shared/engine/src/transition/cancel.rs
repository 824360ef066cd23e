//! A cancel arrives: before the submit, while the trial waits or runs, or after its end.

use std::time::Duration;

use super::array::put_head;
use super::end::end;
use super::writes::{from_outside, put_trial, put_worker};
use crate::basics::time::Time;
use crate::model::trial::{Cancel, CancelProgress, Code, Outcome, Trial, TrialState};
use crate::model::worker::Worker;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Expected, Item, Versioned, Wake, Write};

impl Cancel {
    pub(super) fn outcome(&self, now: Time) -> Outcome {
        Outcome { at: now, code: Code::Cancelled, reason: self.cause().into(), exit_code: None }
    }
}

/// `stored` is the item at the trial's key, and `worker` the one that runs it, if it runs. The first cancel stands.
pub fn cancel_trial(
    id: &str,
    cancel: &Cancel,
    stored: Option<&Item>,
    worker: Option<&Versioned<Worker>>,
    retention: Duration,
    now: Time,
) -> Vec<Write> {
    let Some(item) = stored else {
        let tombstone = Write::put(Key::trial(id), Record::Cancel(cancel.clone()));
        return vec![tombstone.expecting(Expected::Absent).expiring(now + retention)];
    };
    let trial = match &item.record {
        Record::Trial(trial) if trial.cancel.is_none() && trial.state.outcome().is_none() => trial,
        _ => return Vec::new(),
    };
    let trial = Trial { cancel: Some(cancel.clone()), ..trial.clone() };
    let expect = Expected::Version(item.version);
    if trial.array.is_some() {
        return from_outside(put_head(trial, expect, now));
    }
    if trial.state == TrialState::Waiting {
        let mut writes = Vec::from_iter(trial.is_queued().then(|| Write::delete(trial.entry().key())));
        // The scaler is woken to withdraw the machine that it asked for.
        writes.extend(from_outside(end(trial, expect, cancel.outcome(now), None, retention)));
        return writes;
    }
    // The order to stop is written here, so that it does not wait for the scaler. The slot stays taken, and the
    // trial stays running, until the worker confirms or is lost.
    let mut writes = Vec::new();
    if let Some(before) = worker {
        let mut after = before.value.clone();
        for held in after.attempts.iter_mut().filter(|held| held.trial == id) {
            held.stop.get_or_insert(now);
        }
        // The scaler keeps a copy of the record.
        let own = Key::worker(&after.name);
        let told = |write: Write| if write.key == own { write.waking(Wake::Scaler) } else { write };
        writes = put_worker(Some(before), after).into_iter().map(told).collect();
    }
    writes.push(put_trial(trial, expect));
    writes
}

/// Later submits see the tombstone, and the scaler cancels the members that are there already.
pub fn cancel_batch(batch: &str, cancel: &Cancel, retention: Duration) -> Vec<Write> {
    let tombstone = Write::put(Key::batch_cancel(batch), Record::Cancel(cancel.clone()));
    let cancel_progress = CancelProgress { batch: batch.to_owned(), cancel: cancel.clone(), after: None };
    vec![
        tombstone.expecting(Expected::Absent).expiring(cancel.at + retention),
        Write::put(Key::cancel_progress(batch), Record::CancelProgress(cancel_progress)).waking(Wake::Scaler),
    ]
}
