//! `spillway cancel`.

use anyhow::Result;
use serde_json::json;
use spillway_control::store::Store;
use spillway_control::view::{self, TrialView, batch_ids};
use spillway_engine::basics::text::count;
use spillway_engine::message::{CancelRequest, Message, Target};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use super::follow::{INTAKE_PATIENCE, LONG_INTAKE_PATIENCE, until_ended};
use super::poll::{self, Poll};
use super::wait::until_batch_ended;
use crate::support::deployment::{Common, Deployment};
use crate::support::exit::Exit;
use crate::support::output::{self, clean, now};

/// Cancel trials, or a whole batch
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  spillway cancel t-42 --reason 'wrong camera'
  spillway cancel --batch class-7 --wait

A cancel sticks: a trial that is submitted later under that id, or into that batch, does not run.")]
pub struct Args {
    /// The trials
    #[arg(value_name = "ID", value_parser = super::id, required_unless_present = "batch", conflicts_with = "batch")]
    ids: Vec<String>,
    /// Every trial of this batch
    #[arg(long, short, value_parser = super::id)]
    batch: Option<String>,
    /// Who cancels
    #[arg(long, env = "USER", hide_env_values = true)]
    by: Option<String>,
    /// Why
    #[arg(long, short)]
    reason: Option<String>,
    /// Wait until their processes have ended
    #[arg(long, short)]
    wait: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let targets = args.ids.iter().cloned().map(Target::Trial).chain(args.batch.clone().map(Target::Batch));
    let request = |target| Message::Cancel(CancelRequest { target, by: args.by.clone(), reason: args.reason.clone() });
    deployment.send(&targets.map(request).collect::<Vec<_>>()).await?;

    let mut poll = Poll::new(None);
    let patience = if args.wait { LONG_INTAKE_PATIENCE } else { INTAKE_PATIENCE };
    while !is_recorded(&deployment, &args).await? {
        if poll.quiet_for() >= patience {
            let late =
                "the cancel is on the queue, and intake has not recorded it yet; if that lasts, run `spillway doctor`";
            return Err(Exit::TimedOut.because(late));
        }
        poll.pause(false).await?;
    }
    match &args.batch {
        Some(batch) => report_batch(&deployment, &args, batch, &mut poll).await,
        None => report_trials(&deployment, &args, &mut poll).await,
    }
}

async fn is_recorded(deployment: &Deployment, args: &Args) -> Result<bool> {
    if let Some(batch) = &args.batch {
        return Ok(deployment.store.get(&Key::batch_cancel(batch)).await?.is_some());
    }
    let stored = poll::stored(deployment, args.ids.iter().map(String::as_str)).await?;
    Ok(args.ids.iter().all(|id| match stored.get(&Key::trial(id)).map(|item| &item.record) {
        Some(Record::Trial(trial)) => trial.cancel.is_some() || trial.state.outcome().is_some(),
        other => other.is_some(),
    }))
}

async fn report_trials(deployment: &Deployment, args: &Args, poll: &mut Poll) -> Result<()> {
    if args.wait {
        until_ended(deployment, &args.ids, poll).await?;
    }
    let results = view::results(&deployment.store, &args.ids, now()).await?;
    let trials: Vec<TrialView> = results.into_iter().map(|result| result.trial).collect();
    match &trials[..] {
        [trial] if args.common.json => output::json(trial),
        _ if args.common.json => output::json(&trials),
        _ => trials.iter().try_for_each(|TrialView { id, state, reason, .. }| match *state {
            "succeeded" | "failed" => {
                output::print(clean(&format!("{id}: it had already {state}, so nothing changed")))
            }
            _ => output::print(clean(&format!("{id}: {reason}"))),
        }),
    }
}

async fn report_batch(deployment: &Deployment, args: &Args, batch: &str, poll: &mut Poll) -> Result<()> {
    let members = if args.wait {
        until_batch_ended(deployment, batch, poll).await?
    } else {
        batch_ids(&deployment.store, batch).await?
    };
    if args.common.json {
        return output::json(&json!({"batch": batch, "state": "cancelled", "trials": members.len()}));
    }
    let (batch, members) = (clean(batch), count(members.len(), "trial"));
    output::print(format!("batch {batch} is cancelled. It has {members}; those that had ended keep their outcome"))
}
