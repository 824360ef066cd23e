//! `spillway status`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use spillway_control::view::{self, PoolView, QueueReason, QueueView, Status};
use spillway_engine::basics::needs::Needs;
use spillway_engine::basics::time::{SECOND, parse_duration};

use crate::support::deployment::{Common, Deployment};
use crate::support::output::{self, Table, ago, clean_lines, moment, now, or_dash, seconds};

/// Counting reads each waiting trial, so a watch that is left open stops at this many of a queue.
const WATCHED_COUNT: u32 = 1000;
const QUEUES_SHOWN: usize = 15;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show the backlog, the pools, and anything that needs a look
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway status --watch\n  spillway status --tenant lab-a --json")]
pub struct Args {
    /// Keep it up to date until interrupted. With --json, one object a line
    #[arg(long, short)]
    watch: bool,
    /// How often to look, with --watch
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    interval: Duration,
    /// Only this tenant's trials and workers
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    if args.watch {
        return watch(&deployment, &args).await;
    }
    let status = view::status(&deployment.store, args.tenant.as_deref(), u32::MAX, now()).await?;
    if args.common.json { output::json(&status) } else { output::write(&describe(&status)) }
}

async fn watch(deployment: &Deployment, args: &Args) -> Result<()> {
    let between = if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
    let mut has_worked = false;
    loop {
        match view::status(&deployment.store, args.tenant.as_deref(), WATCHED_COUNT, now()).await {
            Ok(status) if args.common.json => output::json_line(&status)?,
            Ok(status) => output::write(&format!("{between}{}", describe(&status)))?,
            Err(error) if has_worked => output::note(format!("{error}; trying again")),
            Err(error) => return Err(error.into()),
        }
        has_worked = true;
        tokio::time::sleep(args.interval.max(SECOND / 5)).await;
    }
}

fn describe(status: &Status) -> String {
    let mut trials =
        format!("{} waiting, {} running", at_least(status.waiting, status.waiting_is_lower_bound), status.running);
    if status.expected > 0 {
        trials += &format!(", {} expected", status.expected);
    }
    if status.waiting > 0 {
        trials += &format!("; the oldest has waited {}", seconds(status.oldest_wait_seconds.floor()));
    }
    let gone = if status.destroyed_at.is_some() { ", destroyed" } else { "" };
    let mut text = format!("deployment  {} at {}{gone}\ntrials      {trials}\n", status.deployment, moment(status.at));
    if status.cost_per_hour.micros > 0 {
        text += &format!("machines    cost {} an hour\n", status.cost_per_hour);
    }
    text += &format!(
        "scaler      {}\n\n",
        status.scaler_seen_at.map_or("has not run yet".into(), |at| format!("seen {}", ago(at)))
    );

    let headings = ["POOL", "STATE", "DESIRED", "MAX", "BOOTING", "IDLE", "BUSY", "OTHER"];
    text += &Table::new(headings, status.pools.iter().map(pool_row)).render();
    if !status.queues.is_empty() {
        let rows = status.queues.iter().take(QUEUES_SHOWN).flat_map(queue_rows);
        text += &format!("\n{}", Table::new(["TENANT", "TASK", "NEEDS", "WAITING", "OLDEST", "WHY"], rows).render());
    }
    if status.queues.len() > QUEUES_SHOWN {
        text += &format!("and {} more; --json has them all\n", status.queues.len() - QUEUES_SHOWN);
    }
    status
        .warnings
        .iter()
        .fold(text, |text, warning| format!("{text}\n{}: {}\n", output::paint("warning"), clean_lines(warning)))
}

fn at_least(count: u32, is_lower_bound: bool) -> String {
    format!("{count}{}", if is_lower_bound { "+" } else { "" })
}

fn pool_row(pool: &PoolView) -> [String; 8] {
    let own_column = ["booting", "idle", "busy"];
    let [booting, idle, busy] = own_column.map(|state| or_dash(pool.workers.get(state)));
    let others = pool.workers.iter().filter(|(state, count)| !own_column.contains(state) && **count > 0);
    let others = others.map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ");
    let (desired, max) = (or_dash(pool.desired_capacity), or_dash(pool.max_workers));
    [pool.name.clone(), pool.state.to_owned(), desired, max, booting, idle, busy, others]
}

/// One for each reason. The first names the queue.
fn queue_rows(queue: &QueueView) -> Vec<[String; 6]> {
    let needs = serde_json::to_string(&queue.needs).ok().filter(|_| queue.needs != Needs::default());
    let oldest = seconds(queue.oldest_wait_seconds.floor());
    let mut of_queue = [queue.tenant.clone(), queue.task.clone(), needs.unwrap_or_default(), oldest];
    let row = |reason: &QueueReason| {
        let [tenant, task, needs, oldest] = std::mem::take(&mut of_queue);
        let why = reason.reason.lines().next().unwrap_or_default().to_owned();
        [tenant, task, needs, at_least(reason.waiting, queue.waiting_is_lower_bound), oldest, why]
    };
    queue.reasons.iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_has_a_row_for_each_reason() {
        let reason = |waiting, reason: &str| QueueReason { waiting, reason: reason.into(), code: "" };
        let queue = QueueView {
            tenant: "lab".into(),
            task: "pose".into(),
            needs: Needs::default(),
            waiting: 6,
            waiting_is_lower_bound: false,
            oldest_wait_seconds: 61.0,
            reason: String::new(),
            code: "",
            reasons: vec![reason(4, "paused\nits console"), reason(2, "booting")],
        };
        assert_eq!(queue_rows(&queue), [["lab", "pose", "", "4", "1m 1s", "paused"], ["", "", "", "2", "", "booting"]]);
    }
}
