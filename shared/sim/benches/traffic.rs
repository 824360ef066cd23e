//! What a busy month costs, and how many trials a second DynamoDB's limits let through. Name `bill`, `rate` or neither.
//! `rate` may be followed by cases of your own, such as `1,20,16,1,200`.

use std::collections::BTreeMap;
use std::time::Duration;

use spillway_engine::basics::time::{DAY, HOUR, MINUTE, SECOND};
use spillway_sim::traffic::{Carried, Traffic};
use spillway_sim::world::capacity::Unit;

/// Dollars each, in us-east-1, with no free tier.
const READ_UNIT: f64 = 0.125 / 1e6;
const WRITE_UNIT: f64 = 0.625 / 1e6;
const RUN: f64 = 0.20 / 1e6;
const GB_SECOND: f64 = 0.000_016_666_7;
const SQS_REQUEST: f64 = 0.40 / 1e6;
const HOURS_A_MONTH: u32 = 730;
/// Lambda's five pollers on the trial queue each wait 20 s for a message.
const IDLE_RECEIVES_A_SECOND: f64 = 5.0 / 20.0;
/// A run's CPU time on a whole core, which the simulator does not count. It is an allowance, and a generous one.
const CPU_A_RUN: Duration = Duration::from_millis(10);
/// The memory at which a function has a whole core.
const MB_A_CORE: f64 = 1769.0;

/// The template's defaults.
fn memory_mb(function: &str) -> f64 {
    match function {
        "scaler" => 512.0,
        "intake" | "notifier" => 256.0,
        _ => 128.0,
    }
}

fn bill() {
    let (a_second, warm_up, counted) = (10_000.0 / DAY.as_secs_f64(), HOUR, HOUR);
    let traffic = Traffic { workers: 60, slots: 1, tenants: 200, trial_length: MINUTE * 7, a_second, warm_up, counted };
    let (_, Carried { submitted, ended, used }) = traffic.play();
    let mut rows = BTreeMap::<String, (f64, f64)>::new();
    let mut add = |row: String, count: f64, price: f64| {
        let (row, count) = (rows.entry(row).or_default(), count * f64::from(HOURS_A_MONTH));
        *row = (row.0 + count, row.1 + count * price);
    };
    for ((unit, caller, partition), units) in &used.units {
        let (kind, price) = if *unit == Unit::Read { ("read", READ_UNIT) } else { ("write", WRITE_UNIT) };
        add(format!("{caller}: {kind} units, `{}`", partition.split('#').next().unwrap_or_default()), *units, price);
    }
    for (function, (runs, waited)) in &used.runs {
        let gb_seconds =
            (waited.as_secs_f64() * memory_mb(function) + *runs as f64 * CPU_A_RUN.as_secs_f64() * MB_A_CORE) / 1024.0;
        add("Lambda: runs".to_owned(), *runs as f64, RUN);
        add("Lambda: GB-seconds".to_owned(), gb_seconds, GB_SECOND);
    }
    // A receive and a delete for each run of intake. The application's own sends and receives are not Spillway's.
    let requests = used.event_batches + 2 * used.runs["intake"].0;
    add("SQS: requests".to_owned(), requests as f64 + IDLE_RECEIVES_A_SECOND * counted.as_secs_f64(), SQS_REQUEST);

    println!("In the hour that was counted, {submitted} trials came and {ended} ended.\n");
    println!("| a busy month | millions | dollars |\n|---|--:|--:|");
    rows.iter().for_each(|(row, (count, dollars))| println!("| {row} | {:.2} | {dollars:.2} |", count / 1e6));
    println!("| together | | {:.2} |\n", rows.values().map(|(_, dollars)| dollars).sum::<f64>());
}

/// Tenants, a trial's mean milliseconds, workers, slots on each, and trials offered a second.
type Case = [u64; 5];

const CASES: [Case; 6] = [
    [1, 20, 16, 1, 200],
    [1, 20, 16, 1, 300],
    [1, 20, 1, 8, 200],
    [1, 1000, 30, 8, 200],
    [1, 30_000, 250, 8, 60],
    [200, 1000, 30, 8, 100],
];

fn rate(cases: &[Case]) {
    println!(
        "| trials | slots | offered a second | ended | table calls each | throttled | conflicts | hottest partition |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|---|");
    for &[tenants, millis, workers, slots, a_second] in cases {
        let (workers, slots, a_second) = (workers as usize, slots as usize, a_second as f64);
        let (trial_length, counted) = (Duration::from_millis(millis), SECOND * 20);
        let warm_up = SECOND * 10 + trial_length * 3 / 2;
        let (_, Carried { ended, used, .. }) =
            Traffic { workers, slots, tenants, trial_length, a_second, warm_up, counted }.play();
        let ((partition, share), ended) = (used.hottest(counted), ended as f64);
        println!(
            "| {trial_length:?}, {tenants} tenants | {workers} × {slots} | {a_second} | {:.0} | {:.1} | {} | {} | `{partition}`, {:.0}% |",
            ended / counted.as_secs_f64(),
            used.table_calls as f64 / ended,
            used.throttled,
            used.conflicts,
            share * 100.0,
        );
    }
}

fn main() {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let is_wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    if is_wanted("bill") {
        bill();
    }
    let case = |text: &String| Vec::from_iter(text.split(',').filter_map(|number| number.parse().ok())).try_into().ok();
    let cases = Vec::from_iter(named.iter().filter_map(case));
    if is_wanted("rate") {
        rate(if cases.is_empty() { &CASES } else { &cases });
    }
}
