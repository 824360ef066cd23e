//! How a trial that runs stands.

use crate::basics::time::Time;
use crate::basics::units::Dollars;
use crate::explain::destroyed;
use crate::model::reason::Cause;
use crate::model::trial::{Attempt, Cancel};
use crate::table::snapshot::Snapshot;

pub fn running(snapshot: Option<&Snapshot>, attempt: &Attempt, cancel: Option<&Cancel>) -> Cause {
    let worker = attempt.worker.clone();
    snapshot.and_then(destroyed::cause).unwrap_or_else(|| match cancel {
        Some(cancel) => Cause::Cancelling { cancel: Box::new(cancel.cause()), worker },
        None if attempt.is_lined_up => Cause::LinedUp { worker },
        None => Cause::Started { attempt: attempt.number, worker },
    })
}

/// What the attempt would be charged if it ended now.
pub fn cost_so_far(snapshot: &Snapshot, attempt: &Attempt, now: Time) -> Dollars {
    let Some(mut worker) = snapshot.workers.get(&attempt.worker).map(|stored| stored.value.clone()) else {
        return Dollars::default();
    };
    worker.read_meter(now);
    worker.attempts.iter().filter(|held| held.attempt == attempt.id).map(|held| held.cost).sum()
}
