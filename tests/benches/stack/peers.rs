//! Spillway, Celery and HyperQueue, each given the same no-ops on one slot and on eight.
//!
//! Each gets a stack of its own, and one trial before the clock starts. The time runs from the first submit to the
//! last command. Calls are counted in a second, shorter round, as recording them slows the emulator.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::json;
use spillway_tests::{Stack, repository_file, wait_for_within};

use crate::burst::Outcomes;
use crate::measure::{Cpu, now, percentile};

/// It starts no other program, and says when it ran.
const COMMAND: [&str; 3] = ["bash", "-c", "echo $EPOCHREALTIME >>$DIR/stamps"];
const PATIENCE: Duration = Duration::from_secs(1800);
const MOST_COUNTED: usize = 500;
/// For each slot. With its defaults, it holds four jobs a slot, and then waits a second.
const MOST_FOR_PLAIN_CELERY: usize = 100;

struct Entrant {
    /// `None` for Spillway.
    peer: Option<Child>,
    stack: Stack,
    submitted: usize,
    outcomes: Outcomes,
}

/// `only` is empty, or names the one to measure.
pub fn run(trials: usize, only: &str) {
    println!(
        "| | slots | no-ops | a second | median gap | calls each | CPU each: its own | the emulator's | cores busy |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for name in ["Spillway", "Celery", "Celery, tuned", "HyperQueue"].into_iter().filter(|name| name.contains(only)) {
        for slots in [1, 8] {
            let trials = if name == "Celery" { trials.min(MOST_FOR_PLAIN_CELERY * slots as usize) } else { trials };
            println!(
                "| {name} | {slots} | {trials} | {} |",
                Entrant::start(name, slots).measure(trials, slots).join(" | ")
            );
        }
    }
}

impl Entrant {
    fn start(name: &str, slots: u32) -> Entrant {
        let machines = u8::from(name == "Spillway");
        let stack = Stack::start(&format!(
            "name = 'bench'\ntasks.noop.command = {COMMAND:?}\n[pools.gpu]\ninstance_types = ['m5.4xlarge']\n\
             max_workers = 1\nmin_workers = {machines}\nslots = {slots}"
        ));
        let peer = (machines == 0).then(|| {
            let mut python = stack.command("python3");
            python.arg("-B").arg(repository_file("tests/benches/stack/peers.py")).arg(slots.to_string());
            python.args(COMMAND.map(|word| word.replace("$DIR", stack.dir().to_str().unwrap())));
            python
                .env("PEER", name)
                .env("RUST_LOG", "error")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        });
        Entrant { peer, stack, submitted: 0, outcomes: Outcomes::default() }
    }

    fn measure(&mut self, trials: usize, slots: u32) -> [String; 6] {
        self.round(1);
        let (began, before) = (now(), Cpu::so_far());
        let stamps = self.round(trials);
        let (cpu, elapsed) = (Cpu::so_far().since(before), now() - began);
        let rate = trials as f64 / (percentile(&stamps, 1.0) - began);
        let gaps = Vec::from_iter(stamps.windows(2).map(|pair| pair[1] - pair[0]));

        let counted = trials.min(MOST_COUNTED);
        self.stack.record_calls();
        self.round(counted);
        // Reading the events is this benchmark's own doing.
        let is_ours = |caller: &str, action: &str| {
            self.peer.is_none() && caller == "root" && ["ReceiveMessage", "DeleteMessageBatch"].contains(&action)
        };
        let calls = self.stack.calls().iter().filter(|call| !is_ours(&call.caller, &call.action)).count();
        let each = |seconds: f64| format!("{:.1} ms", seconds * 1e3 / trials as f64);
        [
            format!("{rate:.0}"),
            if slots == 1 { format!("{:.1} ms", percentile(&gaps, 0.5) * 1e3) } else { "–".to_owned() },
            format!("{:.1}", calls as f64 / counted as f64),
            each(cpu.rest),
            each(cpu.emulator),
            format!("{:.1}", (cpu.rest + cpu.emulator) / elapsed),
        ]
    }

    /// Returns when each ran.
    fn round(&mut self, trials: usize) -> Vec<f64> {
        let file = self.stack.path("stamps");
        fs::write(&file, "").unwrap();
        let ids = self.submitted..self.submitted + trials;
        self.submitted = ids.end;
        if let Some(peer) = &mut self.peer {
            writeln!(peer.stdin.as_mut().unwrap(), "{trials}").unwrap();
            let answer = BufReader::new(peer.stdout.as_mut().unwrap()).lines().next();
            assert!(answer.is_some(), "the peer has stopped; `make bench FIGURES=peers` installs what it needs");
        } else {
            self.stack.send_all(ids.map(|id| json!({"id": id, "task": "noop", "batch": "sweep"})));
        }
        let text = wait_for_within(PATIENCE, "every command to run", || {
            fs::read_to_string(&file).ok().filter(|text| text.matches('\n').count() >= trials)
        });
        if self.peer.is_none() {
            self.outcomes.wait_for(&self.stack, self.submitted);
        }
        text.lines().map(|stamp| stamp.replace(',', ".").parse().expect("it needs bash 5")).collect()
    }
}

impl Drop for Entrant {
    fn drop(&mut self) {
        // That closes its input first.
        self.peer.as_mut().map(Child::wait);
    }
}
