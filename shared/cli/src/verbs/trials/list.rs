//! `spillway list`.

use anyhow::Result;
use spillway_control::view::{TrialFilter, TrialView};
use spillway_engine::basics::names::DEFAULT_TENANT;
use spillway_engine::basics::text::clip;
use spillway_engine::model::mailbox::Progress;
use spillway_engine::model::trial::TrialState;

use super::batch::{read_pages, retries_outside};
use crate::support::deployment::Common;
use crate::support::output::{self, Table, ago, or_dash, seconds};

const SCREENFUL: usize = 50;
/// `show` has the whole of it.
const REASON_BYTES: usize = 200;

/// List trials, the newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway list --state waiting,running\n  spillway list --batch class-7 --json")]
pub struct Args {
    /// Only these states
    #[arg(long, short, value_delimiter = ',', value_parser = TrialState::NAMES)]
    state: Vec<String>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only of this task
    #[arg(long, short)]
    task: Option<String>,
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
    let filter =
        TrialFilter { states: args.state, tenant: args.tenant, task: args.task, batch: args.batch, after: None, limit };
    let (mut trials, more) = read_pages(&deployment, filter.clone()).await?;
    if let Some(batch) = filter.batch.as_ref().filter(|_| trials.len() < limit) {
        let is_wanted = |trial: &TrialView| {
            (filter.states.is_empty() || filter.states.iter().any(|state| state == trial.state))
                && (filter.tenant.is_none() || filter.tenant == trial.tenant)
                && (filter.task.is_none() || filter.task == trial.task)
        };
        trials.extend(retries_outside(&deployment, batch).await?.into_iter().filter(is_wanted));
        trials.truncate(limit);
    }
    match () {
        () if args.common.json => output::json(&trials)?,
        () if trials.is_empty() => output::note("no trials"),
        () => print_table(&trials)?,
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
