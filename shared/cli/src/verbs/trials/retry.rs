//! `spillway retry`. An id has one outcome for good, so a retry is a new trial that names the old one.
//!
//! A story goes on from its last trial, under an id that follows from that trial alone. So two retries that are
//! started at the same moment are one message sent twice.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use spillway_control::store::{Store, read};
use spillway_control::view;
use spillway_engine::basics::text::quote;
use spillway_engine::message::{Message, Submit};
use spillway_engine::model::retry;
use spillway_engine::model::trial::{Payload, Trial};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use super::batch::{last_tries, members, retries_outside};
use super::follow::{self, Waiting};
use super::outgoing::Outgoing;
use super::poll::{self, WINDOW};
use crate::support::deployment::{Common, Deployment};
use crate::support::exit::{bad_input, not_found};
use crate::support::output::{self, now};

const READS_AT_ONCE: usize = 16;

/// Run ended trials again, or a batch's failures, under new ids that link to the old
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  spillway retry t-42              # runs as t-42-retry-1\n  spillway retry --batch class-7 --wait"
)]
pub struct Args {
    /// The trials, which must have ended, and so must their retries
    #[arg(value_name = "ID", value_parser = super::id, required_unless_present = "batch", conflicts_with = "batch")]
    ids: Vec<String>,
    /// Each failed trial of this batch that has not been retried yet
    #[arg(long, short, value_parser = super::id)]
    batch: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let mut ids = match &args.batch {
        Some(batch) => failures(&deployment, batch).await?,
        None => {
            let last = stream::iter(&args.ids).map(|id| last_of_story(&deployment, id));
            last.buffered(READS_AT_ONCE).try_collect().await?
        }
    };
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    if ids.is_empty() {
        output::note("the batch has no failed trial that has not been retried");
        return if args.common.json { output::json(&ids) } else { Ok(()) };
    }

    let config = deployment.config().await?;
    let (mut outgoing, mut given) = (Outgoing::new(&config), BTreeSet::new());
    for window in ids.chunks(WINDOW) {
        let again = stream::iter(window).map(|id| resubmit(&deployment, id)).buffered(READS_AT_ONCE);
        for submit in name(&deployment, again.try_collect().await?, &mut given).await? {
            outgoing.add(outgoing.count(), Ok(Message::Submit(Box::new(submit))))?;
        }
    }
    if let Some((place, problem)) = outgoing.vet(&deployment).await?.err().and_then(|all| all.into_iter().next()) {
        return Err(bad_input(format!("nothing was sent, because {} cannot run again: {problem}", quote(&ids[place]))));
    }
    outgoing.send(&deployment).await?;
    follow::report(&deployment, &mut outgoing, &args.waiting, args.common.json, args.ids.len() == 1).await
}

async fn failures(deployment: &Deployment, batch: &str) -> Result<Vec<String>> {
    let mut trials = members(deployment, batch, &[]).await?;
    if trials.is_empty() {
        return Err(not_found(format!("there is no trial in a batch {}", quote(batch))));
    }
    trials.extend(retries_outside(deployment, batch).await?);
    let last = last_tries(&Vec::from_iter(&trials)).into_iter();
    // One that names a retry which is not among them was retried between the reads.
    let failed = last.filter(|trial| trial.state == "failed" && trial.retried_as.is_none());
    Ok(failed.map(|trial| trial.id.clone()).collect())
}

/// The trial's latest retry, or else itself.
async fn last_of_story(deployment: &Deployment, id: &str) -> Result<String> {
    let (mut seen, mut next, mut last) = (BTreeSet::new(), Some(id.to_owned()), None);
    while let Some(id) = next.take().filter(|id| seen.insert(id.clone())) {
        if let Some(found) = view::results(&deployment.store, &[id], now()).await?.pop() {
            next = found.trial.retried_as.clone();
            last = Some(found.trial);
        }
    }
    let last = last.ok_or_else(|| no_trial(id))?;
    if last.ended_at.is_some() {
        return Ok(last.id);
    }
    let retry = if last.id == id { String::new() } else { format!(" was retried as {}, which", quote(&last.id)) };
    Err(bad_input(format!("{}{retry} is still {}; cancel it or wait for it first", quote(id), last.state)))
}

fn no_trial(id: &str) -> anyhow::Error {
    not_found(format!("there is no trial {}", quote(id)))
}

/// The trial, and its retry without an id.
async fn resubmit(deployment: &Deployment, id: &str) -> Result<(Trial, Submit)> {
    let store = &deployment.store;
    let (trial, payload) =
        (read::<Trial>(store, &Key::trial(id)).await?, read::<Payload>(store, &Key::payload(id)).await?);
    let (trial, payload) =
        trial.zip(payload).map(|(trial, payload)| (trial.value, payload.value)).ok_or_else(|| no_trial(id))?;
    let mut batch = trial.batch.clone();
    if let Some(name) = &batch
        && store.get(&Key::batch_cancel(name)).await?.is_some()
    {
        output::note(format!("batch {} is cancelled, so the retry of {} runs outside it", quote(name), quote(id)));
        batch = None;
    }
    let submit = Submit {
        task: trial.task.clone(),
        input: payload.input,
        args: payload.args,
        files: payload.files,
        tenant: trial.tenant.clone(),
        priority: trial.priority,
        batch,
        needs: trial.needs_as_sent().clone(),
        image: trial.image.clone(),
        timeout: trial.timeout,
        retry_of: Some(trial.id.clone()),
        ..Submit::default()
    };
    Ok((trial, submit))
}

/// Gives each the first id that no unrelated trial has. If its own retry has the id, someone else was just before us,
/// and ours is a repeat of theirs.
async fn name(
    deployment: &Deployment,
    mut retries: Vec<(Trial, Submit)>,
    given: &mut BTreeSet<String>,
) -> Result<Vec<Submit>> {
    let mut unnamed = Vec::from_iter(retries.iter_mut().map(|(trial, submit)| (retry::ids(trial), submit)));
    while !unnamed.is_empty() {
        unnamed.iter_mut().for_each(|(ids, submit)| submit.id = ids.next().unwrap_or_default());
        let taken = poll::stored(deployment, unnamed.iter().map(|(_, submit)| submit.id.as_str())).await?;
        unnamed.retain(|(_, submit)| {
            let is_ours = |record: &Record| matches!(record, Record::Trial(trial) if trial.retry_of == submit.retry_of && trial.tenant == submit.tenant);
            let is_free = taken.get(&Key::trial(&submit.id)).is_none_or(|item| is_ours(&item.record));
            !(is_free && given.insert(submit.id.clone()))
        });
    }
    Ok(retries.into_iter().map(|(_, submit)| Submit { digest: submit.content_digest(), ..submit }).collect())
}
