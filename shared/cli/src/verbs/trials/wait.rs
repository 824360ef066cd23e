//! `spillway wait`.

use std::time::Duration;

use anyhow::Result;
use spillway_control::view::batch_ids;
use spillway_engine::basics::text::quote;
use spillway_engine::basics::time::{SECOND, parse_duration};

use super::batch::retries_outside;
use super::follow::{INTAKE_PATIENCE, conclude, until_ended};
use super::poll::Poll;
use crate::support::deployment::{Common, Deployment};
use crate::support::exit::not_found;

/// Wait for trials to end, and exit with 4 unless they all succeeded
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway wait t-42\n  spillway wait --batch class-7 --timeout 2h --json")]
pub struct Args {
    /// The trials
    #[arg(value_name = "ID", value_parser = super::id, required_unless_present = "batch", conflicts_with = "batch")]
    ids: Vec<String>,
    /// Every trial of this batch, also those that come during the wait, and their retries
    #[arg(long, short, value_parser = super::id)]
    batch: Option<String>,
    /// Stop waiting after this long, and exit with 5
    #[arg(long, alias = "wait-timeout", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let mut poll = Poll::new(args.timeout);
    let Some(batch) = &args.batch else {
        until_ended(&deployment, &args.ids, &mut poll).await?;
        return conclude(&deployment, &args.ids, args.common.json, args.ids.len() == 1).await;
    };
    while batch_ids(&deployment.store, batch).await?.is_empty() {
        if poll.quiet_for() >= INTAKE_PATIENCE {
            return Err(not_found(format!("there is no trial in a batch {}", quote(batch))));
        }
        poll.pause(false).await?;
    }
    loop {
        let mut ids = until_batch_ended(&deployment, batch, &mut poll).await?;
        let retries = retries_outside(&deployment, batch).await?;
        let have_ended = retries.iter().all(|retry| retry.ended_at.is_some());
        let retries: Vec<String> = retries.into_iter().map(|retry| retry.id).collect();
        if have_ended {
            ids.extend(retries);
            return conclude(&deployment, &ids, args.common.json, false).await;
        }
        until_ended(&deployment, &retries, &mut poll).await?;
    }
}

/// A batch has no stated size, so it has ended when its members have and no more have come.
pub(super) async fn until_batch_ended(deployment: &Deployment, batch: &str, poll: &mut Poll) -> Result<Vec<String>> {
    let mut ids = batch_ids(&deployment.store, batch).await?;
    loop {
        until_ended(deployment, &ids, poll).await?;
        tokio::time::sleep(SECOND).await;
        let latest = batch_ids(&deployment.store, batch).await?;
        if latest == ids {
            return Ok(ids);
        }
        ids = latest;
    }
}
