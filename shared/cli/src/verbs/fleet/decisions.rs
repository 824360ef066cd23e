//! `spillway decisions`.

use anyhow::Result;
use spillway_control::view::{self, DecisionFilter, DecisionView};
use spillway_engine::basics::time::Time;

use crate::support::deployment::Common;
use crate::support::output::{self, Table, moment, or_dash};
use crate::support::when;

const SCREENFUL: usize = 50;

/// List each change of capacity with its reason, the latest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway decisions\n  spillway decisions --pool gpu --since 2h")]
pub struct Args {
    /// Only this pool's
    #[arg(long, short)]
    pool: Option<String>,
    /// How far back, such as 2h, or from when, such as 2026-12-25T09:00:00Z. They are kept for 30 days
    #[arg(long, value_name = "WHEN", value_parser = when::start)]
    since: Option<Time>,
    /// At most this many [default: 50; all with --json or --since]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let is_whole = args.common.json || args.since.is_some();
    let limit = args.limit.map_or(if is_whole { usize::MAX } else { SCREENFUL }, |limit| limit as usize);
    let mut filter = DecisionFilter { pool: args.pool, since: args.since, limit, ..DecisionFilter::default() };
    let mut decisions = Vec::new();
    loop {
        let page = view::decisions(&deployment.store, &filter).await?;
        (filter.limit, filter.after) = (filter.limit - page.items.len(), page.next);
        decisions.extend(page.items);
        if filter.after.is_none() || filter.limit == 0 {
            break;
        }
    }
    if args.common.json {
        return output::json(&decisions);
    }
    if decisions.is_empty() {
        output::note("no decisions");
        return Ok(());
    }
    let row = |DecisionView { at, pool, action, worker, desired_capacity, reason, .. }| {
        [moment(at), pool, action, or_dash(desired_capacity), or_dash(worker), reason]
    };
    Table::new(["TIME", "POOL", "ACTION", "DESIRED", "WORKER", "REASON"], decisions.into_iter().map(row)).print()?;
    if filter.after.is_some() && args.limit.is_none() {
        output::note(format!("these are the latest {limit}; --limit or --since shows more"));
    }
    Ok(())
}
