//! Getting what a command needs from other services, and waiting for those that are unavailable.
//!
//! The wait is not the trial's doing, so it uses up neither its timeout nor its retries.

use std::time::Duration;

use spillway_engine::basics::time::show;
use spillway_engine::model::mailbox::Ending;
use tokio::time::sleep;

use super::access::{Access, Grantor};
use super::environment::Environment;
use super::running::Running;
use super::{Containers, Setback, exchange};
use crate::base::Backoff;

/// Fetches the task's secrets, role and image.
pub async fn provision(
    attempt: &mut Running<'_>,
    grantor: &Grantor,
    containers: &Containers,
    environment: &mut Environment,
    patience: Duration,
) -> Result<Access, Ending> {
    let spec = attempt.spec;
    let mut backoff = Backoff::new(patience);
    let access = loop {
        // Each call has a timeout of its own.
        let obtained = tokio::select! {
            biased;
            ending = attempt.cutoff.stopped() => return Err(ending),
            obtained = grantor.obtain(spec, environment) => obtained,
        };
        match obtained {
            Ok(access) => break access,
            Err(setback) => wait_out(attempt, &mut backoff, setback).await?,
        }
    };
    while let Some(image) = &spec.task.image {
        let fetched = tokio::select! {
            biased;
            ending = attempt.cutoff.reached() => return Err(ending),
            fetched = containers.fetch(image) => fetched,
        };
        match fetched {
            Ok(()) => break,
            Err(setback) => wait_out(attempt, &mut backoff, setback).await?,
        }
    }
    Ok(access)
}

/// Returns when it is time for another try.
async fn wait_out(attempt: &mut Running<'_>, backoff: &mut Backoff, setback: Setback) -> Result<(), Ending> {
    let cause = match setback {
        Setback::Passing(cause) => cause,
        Setback::Final(ending) => return Err(ending),
    };
    let Some(pause) = backoff.next_pause() else {
        return Err(Ending::HandedBack(format!("after {} of trying: {cause}", show(backoff.patience))));
    };
    attempt.log.note(&format!("trying again in {}: {cause}", show(Duration::from_secs(pause.as_secs().max(1)))));
    attempt.report(Some(exchange::progress(None, Some(&format!("waiting to start: {cause}")))));
    tokio::select! {
        biased;
        ending = attempt.cutoff.stopped() => return Err(ending),
        () = sleep(pause) => attempt.cutoff.restart(),
    }
    Ok(())
}
