//! A burst of messages, a tenth of them sent twice. Every trial must run once and end once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use aws_sdk_dynamodb::types::AttributeValue::S;
use aws_sdk_dynamodb::types::Select;
use aws_sdk_sqs::types::QueueAttributeName::{ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible};
use serde_json::json;
use spillway_tests::{Stack, wait_for_within};

use crate::measure::Cpu;

const PATIENCE: Duration = Duration::from_secs(3 * 3600);

pub const CONFIG: &str = r#"
name = "bench"

[tasks.note]
command = ["sh", "-c", 'echo $SPILLWAY_TRIAL_ID >>$DIR/runs; echo done; cp "$SPILLWAY_INPUT" "$SPILLWAY_OUTPUT"']

[pools.gpu]
instance_types = ["g5.12xlarge"]
idle_timeout = "5s"
"#;

/// Trials that print nothing, as AWS makes only 50 log streams a second.
pub fn run(trials: usize) {
    let stack = Stack::start(&format!("{}max_workers = 2\nslots = 4", CONFIG.replace(" echo done;", "")));
    let (began, before, mut outcomes) = (Instant::now(), Cpu::so_far(), Outcomes::default());
    stack.send_all((0..trials).chain((0..trials).step_by(10)).map(submit));
    outcomes.wait_for(&stack, trials);
    let (took, cpu) = (began.elapsed().as_secs_f64(), Cpu::so_far().since(before));
    assert_eq!(recorded_trials(&stack), trials);
    outcomes.read(&stack);
    let outcomes = outcomes.0;

    let runs = std::fs::read_to_string(stack.path("runs")).unwrap();
    let distinct = runs.lines().collect::<BTreeSet<_>>().len();
    let ended_twice = outcomes.values().filter(|endings| endings.len() > 1).count();
    let succeeded = outcomes.values().flatten().filter(|(_, state)| state == "succeeded").count();
    println!(
        "{trials} trials, and {} repeats of their messages, in {took:.0} s: {succeeded} succeeded, {} never ran, \
         {} ran twice, {ended_twice} ended twice.",
        trials.div_ceil(10),
        trials - distinct,
        runs.lines().count() - distinct,
    );
    println!("The emulator took {:.0} s of CPU, and all else {:.0} s.", cpu.emulator, cpu.rest);
    assert_eq!((succeeded, distinct, runs.lines().count(), ended_twice), (trials, trials, trials, 0));
}

/// Waits for intake to empty the queue, and counts what it stored.
fn recorded_trials(stack: &Stack) -> usize {
    let counts = vec![ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible];
    let depth = stack.sqs().get_queue_attributes().queue_url(&stack.env["SPILLWAY_QUEUE_URL"]);
    wait_for_within(PATIENCE, "the queue to empty", || {
        let counts = stack.block_on(depth.clone().set_attribute_names(Some(counts.clone())).send()).unwrap();
        counts.attributes.unwrap().values().all(|count| count == "0").then_some(())
    });
    let scan = aws_sdk_dynamodb::Client::new(&stack.aws).scan().table_name("spillway-bench").select(Select::Count);
    let scan = scan.filter_expression("sk = :trial").expression_attribute_values(":trial", S("trial".to_owned()));
    let pages = stack.block_on(scan.into_paginator().send().try_collect()).unwrap();
    pages.iter().map(|page| page.count as usize).sum()
}

pub fn submit(n: usize) -> serde_json::Value {
    json!({"id": format!("trial-{n}"), "task": "note", "input": {"video": format!("s3://recordings/{n}.mov")}})
}

/// Each trial's endings, as `seq` and state. An event may be delivered twice, and that counts once.
#[derive(Default)]
pub struct Outcomes(BTreeMap<String, BTreeSet<(u64, String)>>);

impl Outcomes {
    pub fn wait_for(&mut self, stack: &Stack, trials: usize) {
        let mut shown = Instant::now();
        wait_for_within(PATIENCE, "every trial to end", || {
            self.read(stack);
            if shown.elapsed() > Duration::from_secs(30) {
                eprintln!("{} of {trials} have ended", self.0.len());
                shown = Instant::now();
            }
            (self.0.len() == trials).then_some(())
        });
    }

    fn read(&mut self, stack: &Stack) {
        for event in stack.take_events().iter().filter(|event| event["state"] != "running") {
            let id = event["id"].as_str().unwrap_or_else(|| panic!("a message was refused: {event}"));
            let ending = (event["seq"].as_u64().unwrap(), event["state"].as_str().unwrap().to_owned());
            self.0.entry(id.to_owned()).or_default().insert(ending);
        }
    }
}
