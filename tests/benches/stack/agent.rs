//! What the agent itself costs, and what a resident task saves. `SPILLWAY_AGENT` names another build to measure.

use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use procfs::process::Process;
use serde_json::json;
use spillway_engine::basics::time::Time;
use spillway_tests::{Stack, binary, repository_file, wait_until};

use crate::measure::{Memory, memory_of, percentile};

const CONFIG: &str = r#"
name = "bench"

[tasks.stamp]
command = ["sh", "-c", "date +%s.%N >>$DIR/stamps; sleep $0; date +%s.%N >>$DIR/stamps"]
accepts_args = true

[tasks.flood]
command = ["sh", "-c", "$0 | head -c 1000000000"]
accepts_args = true

[pools.rack]
base = true
"#;

const IDLE: Duration = Duration::from_secs(130);

struct Agent(Child);

impl Agent {
    fn join(stack: &Stack) -> Agent {
        let program = std::env::var_os("SPILLWAY_AGENT").map_or_else(|| binary("spillway-agent"), Into::into);
        println!("measuring {}\n", program.display());
        let mut command = stack.command(program);
        command.args(["--pool", "rack", "--name", "rig", "--state-dir", "state"]).stderr(Stdio::null());
        Agent(command.spawn().unwrap())
    }

    fn process(&self) -> Process {
        Process::new(self.0.id().cast_signed()).unwrap()
    }

    fn peak_megabytes(&self) -> f64 {
        memory_of(self.process().pid).unwrap().peak
    }

    /// Its own, and that of the children that it has waited for.
    fn cpu_seconds(&self) -> f64 {
        let stat = self.process().stat().unwrap();
        ((stat.utime + stat.stime) as f64 + (stat.cutime + stat.cstime) as f64) / procfs::ticks_per_second() as f64
    }

    fn keepers(&self) -> Vec<u32> {
        self.process().task_main_thread().and_then(|thread| thread.children()).unwrap_or_default()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn run(trials: usize) {
    let stack = Stack::start(CONFIG);
    let agent = Agent::join(&stack);
    let gaps = gaps(&stack, trials);
    println!("| | measured | target |\n|---|--:|--:|");
    let [median, p95, most] = [0.5, 0.95, 1.0].map(|share| percentile(&gaps, share));
    println!("| between {trials} trials: median, p95, most | {median:.2} s, {p95:.2} s, {most:.2} s | 1.5 s |");

    let before = agent.cpu_seconds();
    std::thread::sleep(IDLE);
    let share = (agent.cpu_seconds() - before) / IDLE.as_secs_f64();
    println!("| CPU over {} idle seconds | {:.2}% of a core | 0.5% |", IDLE.as_secs(), share * 100.0);
    println!("| peak resident before any flood | {:.1} MB | 30 MB |", agent.peak_megabytes());

    for (kind, source) in [
        ("short lines", "yes epoch 17 of 200: loss 0.1234"),
        ("one line", "cat /dev/zero"),
        ("binary", "cat /dev/urandom"),
    ] {
        stack.send(json!({"id": kind, "task": "flood", "args": [source]}));
        let (began, mut keeper) = (Instant::now(), None);
        wait_until("the flood to start", || !agent.keepers().is_empty());
        while let Some(pid) = agent.keepers().first() {
            // The last reading counts, because until its exec a keeper shows the agent's memory.
            keeper = memory_of(pid.cast_signed()).or(keeper);
            std::thread::sleep(Duration::from_millis(50));
        }
        let took = began.elapsed().as_secs_f64();
        assert_eq!(stack.outcome(kind)["state"], "succeeded");
        let logs = stack.path("state/logs");
        let is_own = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with("agent-");
        wait_until("the log to be sent", || fs::read_dir(&logs).unwrap().flatten().all(is_own));
        let peak = agent.peak_megabytes();
        let Memory { peak: keeper, own } = keeper.unwrap();
        println!("| peak resident after 1 GB of {kind} ({took:.0} s) | {peak:.1} MB | 30 MB |");
        println!("| that trial's keeper | {keeper:.1} MB, of which {own:.1} MB is its own | |");
    }
}

/// From one command's last act to the next one's first, with the queue never empty.
fn gaps(stack: &Stack, trials: usize) -> Vec<f64> {
    // Uneven lengths spread the endings over the agent's polling cycle.
    let trial = |n| json!({"id": n, "task": "stamp", "args": [format!("{:.2}", 0.5 + 2.5 * fastrand::f64())]});
    stack.send_all((0..trials).map(trial));
    for n in 0..trials {
        assert_eq!(stack.outcome(&n.to_string())["state"], "succeeded");
    }
    let stamps: Vec<f64> =
        fs::read_to_string(stack.path("stamps")).unwrap().lines().map(|at| at.parse().unwrap()).collect();
    stamps[1..].chunks_exact(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Needs a `python3` with `examples/resident/requirements.txt` installed, and downloads a 90 MB model once.
pub fn resident(trials: usize) {
    let script = repository_file("examples/resident/embed.py");
    let config = fs::read_to_string(repository_file("examples/resident/spillway.toml")).unwrap();
    let python = std::env::var("RESIDENT_PYTHON").expect("`make bench` names a Python with the example's packages");
    let stack = Stack::start(&config.replace("python3", &python).replace("embed.py", script.to_str().unwrap()));
    let input = json!({"query": "a sore knee", "texts": ["a tax return", "a leg injury", "a flat tyre"]});
    println!("| {trials} trials on one worker | median a trial | first trial |\n|---|--:|--:|");
    stack.send(json!({"id": "download", "task": "rank-afresh", "input": input}));
    stack.outcome("download");
    for task in ["rank-afresh", "rank"] {
        let ids: Vec<String> = (0..trials).map(|n| format!("{task}-{n}")).collect();
        stack.send_all(ids.iter().map(|id| json!({"id": id, "task": task, "input": input})));
        let took = |id: &String| {
            let (running, outcome) = (stack.running(id), stack.outcome(id));
            assert_eq!(outcome["output"][0]["text"], "a leg injury", "{outcome}");
            let [began, ended] = [running, outcome].map(|event| Time::parse(event["at"].as_str().unwrap()).unwrap());
            (began, ended.since(began).as_secs_f64())
        };
        let mut samples: Vec<(Time, f64)> = ids.iter().map(took).collect();
        samples.sort_by_key(|(began, _)| *began);
        let seconds: Vec<f64> = samples.iter().map(|(_, seconds)| *seconds).collect();
        println!("| {task} | {:.2} s | {:.2} s |", percentile(&seconds, 0.5), seconds[0]);
    }
}
