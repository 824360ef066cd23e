//! How long after SendMessage begins a machine is asked for, a command starts, and a command gets its signal.

use std::time::Duration;

use serde_json::json;
use spillway_tests::{Stack, wait_for, wait_until};

use crate::measure::{now, percentile};

const TASK: &str = r#"
name = "bench"

[tasks.wait]
command = ["sh", "-c", '''
trap 'date +%s.%N >$DIR/$SPILLWAY_TRIAL_ID.signalled; exit' TERM
date +%s.%N >$DIR/$SPILLWAY_TRIAL_ID.started
sleep 600 & wait
''']

[pools.gpu]
instance_types = ["g5.2xlarge"]
idle_timeout = "1h"
"#;

pub fn run(samples: usize) {
    let scale_out = scale_out(samples);
    let (start, cancel) = start_and_cancel(samples);
    println!("| {samples} samples each | median | p95 | most | target for p95 |\n|---|--:|--:|--:|--:|");
    for (what, seconds, target) in [
        ("submit to SetDesiredCapacity", scale_out, 2),
        ("submit to start on an idle worker", start, 2),
        ("cancel to SIGTERM", cancel, 3),
    ] {
        let [median, p95, most] = [0.5, 0.95, 1.0].map(|share| percentile(&seconds, share));
        println!("| {what} | {median:.2} s | {p95:.2} s | {most:.2} s | {target} s |");
    }
}

/// Machines never finish booting, so each trial needs one more.
fn scale_out(samples: usize) -> Vec<f64> {
    let stack = Stack::start_with_boot_time(&format!("{TASK}max_workers = {samples}"), "10m");
    let sample = |n: usize| {
        stack.record_calls();
        let sent = send_at_random(&stack, json!({"id": n, "task": "wait"}));
        let call = wait_for("a machine to be asked for", || {
            stack.calls().into_iter().find(|call| call.action == "SetDesiredCapacity" && call.at > sent)
        });
        wait_until("the group to grow", || stack.desired("gpu") as usize == n + 1);
        call.at - sent
    };
    (0..samples).map(sample).collect()
}

fn start_and_cancel(samples: usize) -> (Vec<f64>, Vec<f64>) {
    let stack = Stack::start(&format!("{TASK}max_workers = 1"));
    let stamp = |file: String| -> f64 {
        wait_for(&file, || std::fs::read_to_string(stack.path(&file)).ok()?.strip_suffix('\n')?.parse().ok())
    };
    let sample = |n: usize| {
        let submitted = send_at_random(&stack, json!({"id": n, "task": "wait"}));
        let start = stamp(format!("{n}.started")) - submitted;
        let cancelled = send_at_random(&stack, json!({"action": "cancel", "id": n}));
        let cancel = stamp(format!("{n}.signalled")) - cancelled;
        stack.outcome(&n.to_string());
        (start, cancel)
    };
    // The first trial brings the worker up, so it is not one that found an idle worker.
    (0..=samples).map(sample).skip(1).unzip()
}

/// The pause spreads the samples over the agent's polling cycle. Returns the time at which sending began.
fn send_at_random(stack: &Stack, message: serde_json::Value) -> f64 {
    std::thread::sleep(Duration::from_millis(fastrand::u64(200..2200)));
    let began = now();
    stack.send(message);
    began
}
