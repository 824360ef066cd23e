//! `spillway demo`: a burst of real trials on a local stack, told as it happens.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::verbs::local::{self, Stack};

const TRIALS: u64 = 10;
const RANGE: u64 = 20_000_000;
/// The published count of primes below `TRIALS * RANGE`, which the trials' results must add up to.
const PRIMES: u64 = 11_078_937;
const ENDLESS: &str = "too-big";
const PATIENCE: Duration = Duration::from_secs(600);

/// Run a burst of trials on this machine, and watch a pretend fleet grow and return to zero
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  spillway demo")]
pub struct Args {}

pub async fn run(_: Args) -> Result<()> {
    let dir = tempfile::Builder::new().prefix("spillway-demo-").tempdir()?;
    let (script, config) = (dir.path().join("count_primes.py"), dir.path().join("spillway.toml"));
    std::fs::write(&script, include_str!("count_primes.py"))?;
    std::fs::write(&config, include_str!("demo.toml").replace("\"SCRIPT\"", &serde_json::to_string(&script)?))?;

    println!("Starting the real functions behind an emulated AWS. Each machine will be a real agent.");
    let folder = dir.path().join("stack");
    let played = local::with_stack(&config, &folder, Duration::from_secs(3), async |stack| {
        tokio::time::timeout(PATIENCE, Demo::new(stack).play()).await.context("the demo did not finish")?
    });
    played.await.with_context(|| format!("the demo failed; its logs are in {}", dir.keep().display()))
}

struct Demo {
    stack: Stack,
    sqs: aws_sdk_sqs::Client,
    began: Instant,
    /// The last event of each trial that has ended.
    ended: BTreeMap<String, Value>,
    /// The desired capacity and the number of machines.
    fleet: (usize, usize),
    peak: usize,
}

impl Demo {
    fn new(stack: Stack) -> Self {
        let sqs = aws_sdk_sqs::Client::new(&stack.aws);
        Self { stack, sqs, began: Instant::now(), ended: BTreeMap::new(), fleet: (0, 0), peak: 0 }
    }

    async fn play(mut self) -> Result<()> {
        self.say("send", &format!("{TRIALS} trials that count primes, and one that would take days"));
        let submit = |id: &str, from, to| json!({"id": id, "task": "count-primes", "input": {"from": from, "to": to}});
        self.send(submit(ENDLESS, 0, 10_u64.pow(13))).await?;
        for n in 0..TRIALS {
            self.send(submit(&format!("range-{n}"), n * RANGE, (n + 1) * RANGE)).await?;
        }

        while self.ended.len() as u64 <= TRIALS || self.fleet != (0, 0) {
            self.show_fleet().await?;
            for event in self.receive().await? {
                self.show_event(event).await?;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }

        let primes: u64 = self.ended.values().filter_map(|event| event["output"]["primes"].as_u64()).sum();
        ensure!(primes == PRIMES, "the trials counted {primes} primes, and there are {PRIMES}");
        ensure!(self.ended[ENDLESS]["state"] == "cancelled", "{ENDLESS} was not cancelled");
        println!(
            "\n{TRIALS} trials found the {primes} primes below {} million, and one was cancelled.\n\
             The fleet went from 0 machines to {} and back to 0.\n\
             Next: `spillway init` writes a config of your own, and `spillway local` runs it.",
            TRIALS * RANGE / 1_000_000,
            self.peak
        );
        Ok(())
    }

    async fn show_event(&mut self, event: Value) -> Result<()> {
        let text = |field: &str| event[field].as_str().unwrap_or_default().to_owned();
        let (id, state) = (text("id"), text("state"));
        ensure!(!id.is_empty(), "{}", text("reason"));
        if self.ended.contains_key(&id) {
            return Ok(());
        }
        match state.as_str() {
            "running" => self.say(&id, &format!("running on {}", text("worker"))),
            "succeeded" => self.say(&id, &format!("succeeded: {}", event["output"])),
            _ => self.say(&id, &format!("{state}: {}", text("reason"))),
        }
        if state != "running" {
            self.ended.insert(id, event);
            if self.ended.len() as u64 == TRIALS / 2 {
                self.say("send", &format!("a cancel for {ENDLESS}"));
                self.send(json!({"action": "cancel", "id": ENDLESS, "by": "demo", "reason": "too slow"})).await?;
            }
        }
        Ok(())
    }

    async fn show_fleet(&mut self) -> Result<()> {
        let groups = aws_sdk_autoscaling::Client::new(&self.stack.aws).describe_auto_scaling_groups().send().await?;
        let group = groups.auto_scaling_groups().first().context("the pool has no group")?;
        let (desired, machines) = (group.desired_capacity.unwrap_or_default().try_into()?, group.instances().len());
        if self.fleet != (desired, machines) {
            let bar = "#".repeat(machines) + &".".repeat(desired.saturating_sub(machines));
            self.say("fleet", &format!("[{bar:4}] {machines} up, {desired} wanted"));
            self.fleet = (desired, machines);
            self.peak = self.peak.max(machines);
        }
        Ok(())
    }

    async fn send(&self, message: Value) -> Result<()> {
        let queue = &self.stack.endpoints.queue_url;
        self.sqs.send_message().queue_url(queue).message_body(message.to_string()).send().await?;
        Ok(())
    }

    async fn receive(&self) -> Result<Vec<Value>> {
        let queue = &self.stack.endpoints.events_url;
        let mut events = Vec::new();
        for message in self.sqs.receive_message().queue_url(queue).max_number_of_messages(10).send().await?.messages() {
            events.push(serde_json::from_str(message.body().unwrap_or_default())?);
            let receipt = message.receipt_handle.clone();
            self.sqs.delete_message().queue_url(queue).set_receipt_handle(receipt).send().await?;
        }
        Ok(events)
    }

    fn say(&self, subject: &str, news: &str) {
        println!("{:5.1}s  {subject:8} {news}", self.began.elapsed().as_secs_f64());
    }
}
