//! `spillway retry`. An id has one outcome for good, so a retry is a new trial that names the old one.
//!
//! A story goes on from its last trial, under an id that follows from that trial alone. So two retries that are
//! started at the same moment are one message sent twice.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use spillway_control::lineage::{self, Revival};
use spillway_control::{arrays, view};
use spillway_engine::basics::text::{argument, count, quote};
use spillway_engine::message::{Message, Submit};
use spillway_engine::model::reason::Cause;
use spillway_engine::model::retry;
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use super::batch;
use super::follow::{self, Sent, Waiting};
use super::members::no_batch;
use super::outgoing::Outgoing;
use super::poll::{self, INTAKE_PATIENCE, Poll, WINDOW};
use crate::support::deployment::{Common, Deployment};
use crate::support::exit::{bad_input, not_found};
use crate::support::output;

const READS_AT_ONCE: usize = 16;

/// Run ended trials again, or a batch's failures, under new ids that link to the old
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  spillway retry t-42              # runs as t-42-retry-1
  spillway retry --batch class-7 --wait

What failed only because it came after one of them runs again too.")]
pub struct Args {
    /// The trials, which must have ended, and so must their retries. An array stands for its members that did not succeed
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
    let deployment = &args.common.open().await?;
    let mut trials = match &args.batch {
        Some(batch) => failures(deployment, batch).await?,
        None => named(deployment, &args.ids).await?,
    };
    let mut seen = BTreeSet::new();
    trials.retain(|trial| seen.insert(trial.id.clone()));
    let is_single = matches!((&args.ids[..], &trials[..]), ([id], [trial]) if trial.element.as_ref().is_none_or(|it| it.array != *id));
    let (submits, left) = plan(deployment, trials).await?;
    if let Some((trial, cause)) = left.first() {
        let others = if left.len() > 1 { format!(" (and {} more)", left.len() - 1) } else { String::new() };
        let (trial, retry) = (quote(trial), argument(cause));
        let why =
            format!("{trial}{others} failed because of {}; `spillway retry {retry}` brings it back", quote(cause));
        anyhow::ensure!(args.batch.is_some(), bad_input(format!("nothing was sent: {why}")));
        output::note(format!("left out: {why}"));
    }
    if submits.is_empty() {
        let kind = if args.batch.is_some() { "batch" } else { "array" };
        left.is_empty().then(|| output::note(format!("the {kind} has no failed trial that has not been retried")));
        return if args.common.json { output::json(&[(); 0]) } else { Ok(()) };
    }

    let originals = Vec::from_iter(submits.iter().map(|submit| submit.retry_of.clone().unwrap_or_default()));
    let batches = BTreeSet::from_iter(submits.iter().filter_map(|submit| submit.batch.clone()));
    let mut outgoing = Outgoing::new(&deployment.config().await?);
    for submit in submits {
        outgoing.add(outgoing.count(), Ok(Message::Submit(Box::new(submit))))?;
    }
    if let Some((place, problem)) = outgoing.vet(deployment).await?.err().and_then(|all| all.into_iter().next()) {
        let id = quote(&originals[place]);
        return Err(bad_input(format!("nothing was sent, because {id} cannot run again: {problem}")));
    }
    outgoing.send(deployment).await?;
    for name in batches {
        batch::note_hold(deployment, &name).await;
    }
    let sent = if is_single && originals.len() == 1 { Sent::One } else { Sent::Many };
    follow::report(deployment, &mut outgoing, &args.waiting, args.common.json, sent).await
}

async fn failures(deployment: &Deployment, batch: &str) -> Result<Vec<Trial>> {
    let ids = Vec::from_iter(view::batch_origins(&deployment.store, batch).await?.into_iter().map(|origin| origin.id));
    anyhow::ensure!(!ids.is_empty(), no_batch(batch));
    let mut failed = Vec::new();
    for stretch in ids.chunks(WINDOW * 10) {
        let mut latest = view::latest(&deployment.store, stretch).await?;
        for trial in stretch.iter().filter_map(|id| latest.remove(id)) {
            let trials = unsuccessful_in(deployment, trial, false).await?.into_iter();
            failed.extend(trials.filter(|it| matches!(it.state, TrialState::Failed(_)) && it.retried_as.is_none()));
        }
    }
    Ok(failed)
}

/// The last trial of each one's story.
async fn named(deployment: &Deployment, ids: &[String]) -> Result<Vec<Trial>> {
    let (latest, mut trials) = (view::latest(&deployment.store, ids).await?, Vec::new());
    for id in ids {
        let last = latest.get(id).ok_or_else(|| no_trial(id))?;
        if last.array.is_none() && last.state.outcome().is_none() {
            let retry =
                if last.id == *id { String::new() } else { format!(" was retried as {}, which", quote(&last.id)) };
            let state = last.shown_state();
            return Err(bad_input(format!("{}{retry} is still {state}; cancel it or wait for it first", quote(id))));
        }
        trials.extend(unsuccessful_in(deployment, last.clone(), true).await?);
    }
    Ok(trials)
}

/// The trial itself, unless it is an array. One of which nothing ran, because of what it came after, is retried whole.
async fn unsuccessful_in(deployment: &Deployment, trial: Trial, with_cancelled: bool) -> Result<Vec<Trial>> {
    let Some(array) = &trial.array else { return Ok(vec![trial]) };
    let is_doomed = array.fate.is_some() || (with_cancelled && trial.cancel.is_some());
    if is_doomed && trial.state.outcome().is_none() {
        return Err(bad_input(format!(
            "{} is still ending; try again once each member has its outcome",
            quote(&trial.id)
        )));
    } else if array.fate.is_some() {
        return Ok(vec![trial]);
    }
    let fallen = arrays::tally(&deployment.store, &trial).await?.unsuccessful.into_iter();
    let ids = Vec::from_iter(fallen.filter(|it| with_cancelled || !it.is_cancelled).map(|it| it.id));
    let mut latest = view::latest(&deployment.store, &ids).await?;
    Ok(ids.iter().filter_map(|id| latest.remove(id)).filter(|last| last.state.outcome().is_some()).collect())
}

fn no_trial(id: &str) -> anyhow::Error {
    not_found(format!("there is no trial {}", quote(id)))
}

/// The parent whose end made it fail.
fn culprit(trial: &Trial) -> Option<String> {
    match trial.state.outcome()?.reason.cause() {
        Cause::DependencyFailed { id, .. } => Some(id.clone()),
        _ => None,
    }
}

/// The retries, with those of what failed only because of these trials. Also the trials that would only fail again,
/// each with the parent that it failed because of.
async fn plan(deployment: &Deployment, trials: Vec<Trial>) -> Result<(Vec<Submit>, Vec<(String, String)>)> {
    let (mut own, mut dependent) = (Vec::new(), Vec::new());
    for trial in trials {
        match failed_parent(deployment, &trial).await? {
            Some(parent) => dependent.push((trial.id, parent)),
            None => own.push(trial),
        }
    }
    let (mut submits, mut given) = (Vec::new(), BTreeSet::new());
    for window in own.chunks(WINDOW) {
        let again = stream::iter(window).map(|trial| resubmit(deployment, trial)).buffered(READS_AT_ONCE);
        submits.extend(name(deployment, again.try_collect().await?, &mut given).await?);
    }
    let revived = revive(deployment, &submits).await?;
    if !revived.is_empty() {
        output::note(format!("this brings back {} that failed only because of another", count(revived.len(), "trial")));
    }
    submits.extend(revived);
    let retried = BTreeSet::from_iter(submits.iter().filter_map(|submit| submit.retry_of.as_ref()));
    dependent.retain(|(id, _)| !retried.contains(id));
    Ok((submits, dependent))
}

/// What it failed because of, unless that has been mended since. A retry of the trial alone would fail at once.
async fn failed_parent(deployment: &Deployment, trial: &Trial) -> Result<Option<String>> {
    let Some(parent) = culprit(trial) else { return Ok(None) };
    let latest = view::latest(&deployment.store, std::slice::from_ref(&parent)).await?.remove(&parent);
    let has_fallen = match &latest {
        Some(head) if head.array.is_some() => !arrays::tally(&deployment.store, head).await?.unsuccessful.is_empty(),
        Some(last) => matches!(last.state, TrialState::Failed(_) | TrialState::Cancelled(_)),
        None => false,
    };
    Ok(has_fallen.then_some(parent))
}

/// A failure takes a moment to reach all that comes after it.
async fn revive(deployment: &Deployment, retries: &[Submit]) -> Result<Vec<Submit>> {
    let mut poll = Poll::new(None);
    loop {
        let Revival { submits, is_settled } = lineage::revive(&deployment.store, retries).await?;
        if is_settled {
            return Ok(submits);
        }
        let late = "nothing was sent: the failure has not yet reached all that comes after it; try again in a moment";
        anyhow::ensure!(poll.quiet_for() < INTAKE_PATIENCE * 3, "{late}, and if that lasts, run `spillway doctor`");
        poll.pause(false).await?;
    }
}

/// The trial, and its retry without an id.
async fn resubmit<'a>(deployment: &Deployment, trial: &'a Trial) -> Result<(&'a Trial, Submit)> {
    let submit = lineage::resubmit(&deployment.store, trial).await?.ok_or_else(|| no_trial(&trial.id))?;
    if let (Some(name), None) = (&trial.batch, &submit.batch) {
        output::note(format!(
            "batch {} is cancelled, so the retry of {} runs outside it",
            quote(name),
            quote(&trial.id)
        ));
    }
    Ok((trial, submit))
}

/// Gives each the first id that no unrelated trial has. If its own retry has the id, someone else was just before us,
/// and ours is a repeat of theirs.
async fn name(
    deployment: &Deployment,
    mut retries: Vec<(&Trial, Submit)>,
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
