//! Moving files, beside the AWS CLI on the same endpoint, and the memory that a large file takes.

use std::fs::{self, File};
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use spillway_engine::basics::time::{HOUR, Time};
use spillway_fake_s3::FakeS3;
use spillway_tests::{Stack, binary, wait_for_within};

use crate::measure::memory_of;

const CONFIG: &str = r#"
name = "bench"

[tasks.pass]
command = ["sh", "-c", "date +%s.%N >$DIR/$SPILLWAY_TRIAL_ID.ran; mv $SPILLWAY_INPUT_DIR/* $SPILLWAY_OUTPUT_DIR"]
reads = ["s3://bench-data/*"]

[tasks.make]
command = ["sh", "-c", "truncate -s ${0}MB $SPILLWAY_OUTPUT_DIR/large"]
accepts_args = true

[tasks.read]
command = ["sh", "-c", "stat -c %s $SPILLWAY_INPUT_DIR/made/large >$SPILLWAY_OUTPUT"]

[pools.rack]
base = true
"#;

const SMALL_BYTES: usize = 4096;

struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Running {
        Running(command.stdout(Stdio::null()).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    fn agent(stack: &Stack) -> Running {
        let mut agent = stack.command(binary("spillway-agent"));
        Running::start(agent.args(["--pool", "rack", "--name", "rig", "--state-dir", "state"]).stderr(Stdio::null()))
    }

    fn peak_megabytes(&self) -> Option<f64> {
        memory_of(self.0.id().cast_signed()).map(|memory| memory.peak)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The seconds and the most megabytes that a command takes. It must succeed.
fn measure(command: &mut Command) -> (f64, f64) {
    let (began, mut running, mut peak) = (Instant::now(), Running::start(command), 0.0);
    loop {
        if let Some(status) = running.0.try_wait().unwrap() {
            assert!(status.success(), "{command:?} failed");
            return (began.elapsed().as_secs_f64(), peak);
        }
        // The last reading counts, because until its exec a child shows its parent's memory.
        peak = running.peak_megabytes().unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn spillway(stack: &Stack, args: &[&str]) -> (f64, f64) {
    measure(stack.command(binary("spillway")).args(args).stderr(Stdio::null()))
}

fn aws_copy(stack: &Stack, from: &str, to: &str) -> f64 {
    let endpoint = ["--endpoint-url", &stack.env["AWS_ENDPOINT_URL"]];
    measure(stack.command("aws").args(["s3", "cp", "--recursive", "--only-show-errors", from, to]).args(endpoint)).0
}

fn succeeded(stack: &Stack, id: &str) -> Value {
    let has_ended = |event: &Value| event["id"] == id && event["state"] != "running";
    let outcome = wait_for_within(HOUR, id, || stack.events().into_iter().find(has_ended));
    assert_eq!(outcome["state"], "succeeded", "{outcome}");
    outcome
}

/// From the trial's start to its command's, and from there to its last event. Both include the getting of keys.
fn fetch_and_store(stack: &Stack, id: &str) -> (f64, f64) {
    let at = |event: Value| Time::parse(event["at"].as_str().unwrap()).unwrap().0 as f64 / 1000.0;
    let (started, ended) = (at(stack.running(id)), at(succeeded(stack, id)));
    let ran: f64 = fs::read_to_string(stack.path(&format!("{id}.ran"))).unwrap().trim().parse().unwrap();
    (ran - started, ended - ran)
}

/// At 100 percent, one file of 1 GB and 10,000 small ones.
pub fn speed(percent: usize) {
    println!("| | `aws s3 cp` | `spillway` | the agent |\n|---|--:|--:|--:|");
    let (megabytes, count) = (10 * percent, 100 * percent);
    for (what, files, size) in [
        (format!("1 file of {megabytes} MB"), 1, megabytes * 1_000_000),
        (format!("{count} of 4 kB"), count, SMALL_BYTES),
    ] {
        // One for each, as the emulator keeps every object in memory.
        let stack = Stack::start(CONFIG);
        fs::create_dir(stack.path("in")).unwrap();
        for number in 0..files {
            let mut file = File::create(stack.path(&format!("in/{number}"))).unwrap();
            std::io::copy(&mut File::open("/dev/urandom").unwrap().take(size as u64), &mut file).unwrap();
        }
        let aws_up = aws_copy(&stack, "in", "s3://bench-data/in/");
        let aws_down = aws_copy(&stack, "s3://bench-data/in/", "by-aws");
        // No worker is there yet to compete with it.
        let (up, _) = spillway(&stack, &["submit", "pass", "--id", "attached", "--attach", "in=in"]);
        stack.cli(&["cancel", "attached"]);
        stack.outcome("attached");
        let _agent = Running::agent(&stack);
        stack.send(json!({"id": "named", "task": "pass", "files": {"in": "s3://bench-data/in/"}}));
        let (fetch, store) = fetch_and_store(&stack, "named");
        let (down, _) = spillway(&stack, &["download", "named", "back"]);
        for copy in ["by-aws", "back/in"] {
            measure(stack.command("diff").args(["-r", "in", copy]));
        }
        println!("| {what}, up | {aws_up:.1} s | {up:.1} s | {store:.1} s |");
        println!("| {what}, down | {aws_down:.1} s | {down:.1} s | {fetch:.1} s |");
    }
}

/// S3 is a stand-in that keeps only sizes and checksums, so the file is all zeros. The disk needs room for it twice.
pub fn memory(megabytes: usize) {
    let (mut stack, s3) = (Stack::start(CONFIG), FakeS3::default());
    s3.store().discards = true;
    let url = stack.block_on(s3.serve());
    stack.env.insert("AWS_ENDPOINT_URL_S3".into(), url);
    println!("| one file of {megabytes} MB | peak resident | target |\n|---|--:|--:|");
    let row = |what: &str, peak: f64| println!("| {what} | {peak:.1} MB | 100 MB |");

    // A fresh agent for each, so that nothing comes from its cache.
    for (what, trial) in [
        ("the agent stores it", json!({"id": "make", "task": "make", "args": [megabytes.to_string()]})),
        ("the agent fetches it", json!({"id": "read", "task": "read", "files": {"made": {"trial": "make"}}})),
    ] {
        let mut agent = Running::agent(&stack);
        stack.send(&trial);
        let outcome = succeeded(&stack, trial["id"].as_str().unwrap());
        assert!(trial["id"] == "make" || outcome["output"] == megabytes * 1_000_000, "{outcome}");
        row(what, agent.peak_megabytes().unwrap());
        // It leaves in good order, and takes its cache with it.
        kill(Pid::from_raw(agent.0.id().cast_signed()), SIGTERM).unwrap();
        agent.0.wait().unwrap();
    }
    row("`spillway download`", spillway(&stack, &["download", "make", "back"]).1);
    row("`spillway submit --attach`", spillway(&stack, &["submit", "pass", "--attach", "large=back/large"]).1);
    assert!(s3.count("PUT uploads/") > 0 && s3.count("GET large") > 0, "the stand-in was not used");
}
