//! Counts the calls of an idle hour, of an hour with one idle worker, and of many trials, and prices them.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use spillway_tests::{Call, Stack, wait_until};

use crate::burst;

/// Whole minutes, so that each holds one tick of the schedule. An hour is a multiple of these.
const MINUTES_WATCHED: u32 = 3;
const HOURS_A_MONTH: f64 = 730.0;

/// Dollars each, in us-east-1, with no free tier.
const PRICES: [(&str, f64); 6] = [
    ("Lambda runs", 0.20 / 1e6),
    ("Lambda seconds at 128 MB", 0.000_016_666_7 / 8.0),
    ("DynamoDB read units", 0.125 / 1e6),
    ("DynamoDB write units", 0.625 / 1e6),
    ("SQS requests", 0.40 / 1e6),
    ("CloudWatch PutMetricData", 0.01 / 1e3),
];

type Counts = BTreeMap<String, f64>;

pub fn run(trials: usize) {
    let idle = Stack::start(&format!("{}max_workers = 4", burst::CONFIG));
    let manned = Stack::start(&format!("{}max_workers = 1\nmin_workers = 1", burst::CONFIG));
    manned.send(burst::submit(0));
    manned.outcome("trial-0");
    // The emulator's schedule starts late. From its first tick on, the window opens between two of them.
    idle.record_calls();
    wait_until("the schedule to start", || idle.calls().iter().any(|call| call.action == "PutMetricData"));
    sleep(Duration::from_secs(25));
    idle.record_calls();
    manned.record_calls();
    sleep(Duration::from_secs(60) * MINUTES_WATCHED);
    let hourly = |stack: &Stack| count(&stack.calls(), 60.0 / f64::from(MINUTES_WATCHED));
    let (idle_hour, manned_hour) = (hourly(&idle), hourly(&manned));
    drop(manned);

    idle.record_calls();
    idle.send_all((0..trials).map(burst::submit));
    burst::Outcomes::default().wait_for(&idle, trials);
    wait_until("the machines to go", || idle.machines("gpu").is_empty());
    let mut busy = count(&idle.calls(), 1.0);
    // What the application and Lambda's poller add, at one message to a request: a send, a receive and a delete for
    // the submit, and a receive and a delete for each of its two events.
    *busy.entry("SQS requests".to_owned()).or_default() += 7.0 * trials as f64;

    let columns = [idle_hour, manned_hour, busy];
    println!("| | an idle hour | an hour with one idle worker | {trials} trials on 4 workers |\n|---|--:|--:|--:|");
    let free = columns.iter().flat_map(Counts::keys).filter(|row| PRICES.iter().all(|(priced, _)| priced != row));
    let free: std::collections::BTreeSet<_> = free.map(String::as_str).collect();
    for row in PRICES.iter().map(|(row, _)| *row).chain(free) {
        let [a, b, c] = columns.each_ref().map(|counts| counts.get(row).copied().unwrap_or_default());
        println!("| {row} | {a:.0} | {b:.0} | {c:.0} |");
    }
    let dollars =
        |counts: &Counts| PRICES[..5].iter().map(|(row, price)| counts.get(*row).unwrap_or(&0.0) * price).sum();
    let [a, b, c]: [f64; 3] = columns.each_ref().map(dollars);
    let (a, b) = (a * HOURS_A_MONTH, b * HOURS_A_MONTH);
    println!("| Lambda, DynamoDB and SQS | ${a:.2} a month | ${b:.2} a month | ${c:.3} |");
}

fn count(calls: &[Call], scale: f64) -> Counts {
    let mut counts = Counts::new();
    let mut add = |row: &str, amount: f64| *counts.entry(row.to_owned()).or_default() += amount * scale;
    for call in calls.iter().filter(|call| call.caller != "root") {
        match call.action.as_str() {
            "Run" => {
                add("Lambda runs", 1.0);
                add("Lambda seconds at 128 MB", call.seconds * size_of(&call.caller));
            }
            "GetItem" | "Query" => {
                let share = if call.request["ConsistentRead"] == true { 1.0 } else { 0.5 };
                add("DynamoDB read units", call.response_bytes.div_ceil(4096).max(1) as f64 * share);
            }
            "BatchGetItem" => {
                let tables = call.request["RequestItems"].as_object().into_iter().flat_map(|tables| tables.values());
                let keys: usize = tables.map(|table| table["Keys"].as_array().map_or(0, Vec::len)).sum();
                add("DynamoDB read units", (keys as u64 + call.response_bytes / 4096) as f64);
            }
            "PutItem" | "UpdateItem" | "DeleteItem" => add("DynamoDB write units", write_units(&call.request, 1.0)),
            "BatchWriteItem" => {
                let tables = call.request["RequestItems"].as_object().into_iter().flat_map(|tables| tables.values());
                add("DynamoDB write units", tables.filter_map(Value::as_array).map(Vec::len).sum::<usize>() as f64);
            }
            "TransactWriteItems" => {
                let writes = call.request["TransactItems"].as_array().unwrap().iter();
                let writes = writes.flat_map(|write| write.as_object().unwrap().values());
                add("DynamoDB write units", writes.map(|write| write_units(write, 2.0)).sum());
            }
            "SendMessage" | "SendMessageBatch" => add("SQS requests", 1.0),
            "PutMetricData" => add("CloudWatch PutMetricData", 1.0),
            free => add(&format!("{free} (no charge)"), 1.0),
        }
    }
    counts
}

/// A unit for each KiB, and twice that in a transaction. An item in the index may also move there, which is two more
/// writes. Sizes are those of the JSON on the wire, which is larger than what DynamoDB counts.
fn write_units(write: &Value, factor: f64) -> f64 {
    let units = write["Item"].to_string().len().div_ceil(1024) as f64;
    units * (factor + if write["Item"]["list"].is_null() { 0.0 } else { 2.0 })
}

/// A function's memory in the template, as a multiple of 128 MB.
fn size_of(function: &str) -> f64 {
    match function.rsplit('-').next() {
        Some("scaler") => 4.0,
        Some("intake" | "notifier") => 2.0,
        _ => 1.0,
    }
}
