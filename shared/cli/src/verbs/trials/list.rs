//! `spillway list`.

use std::collections::BTreeSet;

use anyhow::Result;
use spillway_control::view::{self, TrialView};
use spillway_engine::basics::names::DEFAULT_TENANT;
use spillway_engine::basics::text::{clip, count, quote};
use spillway_engine::model::mailbox::Progress;

use super::filter::FilterFlags;
use super::members::{read_pages, retries_outside};
use crate::support::deployment::Common;
use crate::support::output::{self, Table, ago, now, or_dash, seconds};

const SCREENFUL: usize = 50;
/// `show` has the whole of it.
const REASON_BYTES: usize = 200;

/// List trials, the newest first
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  spillway list --state waiting,running\n  spillway list --tenant ada --older-than 2h\n  spillway list --batch class-7 --json"
)]
pub struct Args {
    #[command(flatten)]
    filter: FilterFlags,
    /// The trials of this batch in the order of their ids, and then their retries outside it
    #[arg(long, short, value_parser = super::id)]
    batch: Option<String>,
    /// At most this many [default: 50; all with --json or --batch]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// All of them
    #[arg(long, short, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let is_whole = args.all || args.common.json || args.batch.is_some();
    let limit = args.limit.map_or(if is_whole { usize::MAX } else { SCREENFUL }, |limit| limit as usize);
    let filter = args.filter.filter(args.batch, limit);
    // Before the members, as one may be made between the two reads.
    let mut unmade = view::unmade(&deployment.store, &filter).await?;
    let (mut trials, more) = read_pages(&deployment, filter.clone()).await?;
    if let Some(batch) = filter.batch.as_ref().filter(|_| trials.len() < limit) {
        let listed = BTreeSet::from_iter(trials.iter().map(|trial| trial.id.clone()));
        let ids = std::mem::take(&mut unmade).into_iter().flat_map(|array| Vec::from_iter(array.ids()));
        let ids = Vec::from_iter(ids.filter(|id| !listed.contains(id)).take(limit - trials.len()));
        let later = view::results(&deployment.store, &ids, now()).await?.into_iter().map(|result| result.trial);
        trials.extend(later.chain(retries_outside(&deployment, batch).await?).filter(|trial| filter.shows(trial)));
        trials.truncate(limit);
    }
    match () {
        () if args.common.json => output::json(&trials)?,
        () if trials.is_empty() => output::note("no trials"),
        () => print_table(&trials)?,
    }
    for array in unmade.iter().filter(|_| filter.batch.is_none()) {
        let (name, members) = (quote(&array.array), count(array.indices.len(), "member"));
        output::note(format!("not listed: {members} of array {name}, which wait and have no record yet"));
    }
    if more && args.limit.is_none() {
        output::note(format!("these are the newest {limit}; --limit or --all shows more"));
    }
    Ok(())
}

pub(super) fn print_table<'a>(trials: impl IntoIterator<Item = &'a TrialView>) -> Result<()> {
    let row = |trial: &TrialView| {
        let retry = trial.retried_as.as_ref().map(|retry| format!("retried as {retry}; ")).unwrap_or_default();
        let reason = retry + &reason_with_progress(trial);
        let short = clip(&reason, REASON_BYTES);
        [
            trial.id.clone(),
            trial.state.to_owned(),
            or_dash(trial.task.as_ref()),
            trial.tenant.clone().filter(|tenant| tenant != DEFAULT_TENANT).unwrap_or_default(),
            trial.batch.clone().unwrap_or_default(),
            or_dash(trial.submitted_at.map(ago)),
            or_dash(trial.started_at.map(|_| seconds(trial.seconds))),
            format!("{short}{}", if short.len() < reason.len() { "…" } else { "" }),
        ]
    };
    Table::new(["ID", "STATE", "TASK", "TENANT", "BATCH", "SUBMITTED", "RAN", "REASON"], trials.into_iter().map(row))
        .print()
}

pub(super) fn reason_with_progress(trial: &TrialView) -> String {
    let progress = trial.progress.as_ref().map(|progress| format!(" ({})", progress_text(progress)));
    trial.summary.clone() + &progress.unwrap_or_default()
}

pub(super) fn progress_text(Progress { fraction, message }: &Progress) -> String {
    let percent = fraction.map(|fraction| format!("{:.0}%", fraction * 100.0));
    percent.into_iter().chain(message.clone()).collect::<Vec<_>>().join(" ")
}
