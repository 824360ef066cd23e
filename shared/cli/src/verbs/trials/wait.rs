//! `spillway wait`.

use std::time::Duration;

use anyhow::Result;
use spillway_control::view::{Census, batch_ids};
use spillway_engine::basics::time::parse_duration;

use super::follow::{conclude, see_out};
use super::members::retries_outside;
use super::poll::Poll;
use super::{summary, watch};
use crate::support::deployment::Common;

/// Wait for trials to end, and exit with 4 unless they all succeeded
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway wait t-42\n  spillway wait --batch class-7 --timeout 2h --json")]
pub struct Args {
    /// The trials or arrays. A retry stands for its original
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
    let (deployment, json) = (args.common.open().await?, args.common.json);
    let mut poll = Poll::new(args.timeout);
    let Some(batch) = &args.batch else {
        return see_out(&deployment, &args.ids, &mut poll, json, args.ids.len() == 1).await;
    };
    let view = watch::until_ended(&deployment, Census::of_batch(batch, None), &mut poll).await?;
    if view.counts.waiting > 0 && !json {
        summary::print(&view, false)?;
        return watch::verdict(&view);
    }
    let mut ids = batch_ids(&deployment.store, batch).await?;
    ids.extend(retries_outside(&deployment, batch).await?.into_iter().map(|retry| retry.id));
    let concluded = conclude(&deployment, &ids, json, false).await;
    if view.counts.waiting > 0 { watch::verdict(&view) } else { concluded }
}
