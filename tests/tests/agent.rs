//! The agent's program against the whole stack: logs, leaving, batch jobs and confined keys.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use spillway_tests::{Stack, binary, is_running, repository_file, wait_for, wait_until};

const CONFIG: &str = r#"
name = "lab"

[tasks.sh]
command = ["sh", "-c"]
accepts_args = true
timeout = "10m"
retries = 1
env = { DIR = "$DIR" }

[tasks.long]
command = ["true"]
"#;
const BASE: &str = "[pools.rack]\nbase = true";
const CLOUD: &str = "[pools.gpu]\ninstance_types = ['g5.2xlarge']\nmax_workers = 2\nidle_timeout = '1s'\nspot = true";

/// Its first attempt waits for SIGTERM, and its second succeeds.
const CHECKPOINTS: &str = r#"[ $SPILLWAY_ATTEMPT = 1 ] || exit 0
    trap 'echo saved; exit 0' TERM; echo $$ > $DIR/pid; sleep 600 & wait"#;

struct Agent(Child);

impl Agent {
    fn spawn(stack: &Stack, log: &str, mut command: Command) -> Agent {
        // Whatever GPUs this machine has are not the test's.
        command.env("CUDA_VISIBLE_DEVICES", "").env("TMPDIR", stack.dir());
        Agent(command.stderr(File::create(stack.path(&format!("{log}.log"))).unwrap()).spawn().unwrap())
    }

    fn join(stack: &Stack, name: &str, args: &[&str]) -> Agent {
        let mut command = stack.command(binary("spillway-agent"));
        command.args(["--name", name]).args(args);
        Agent::spawn(stack, name, command)
    }

    fn exit_code(&mut self) -> Option<i32> {
        wait_for("the agent to exit", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn run(stack: &Stack, id: &str, script: &str) {
    stack.send(json!({"id": id, "task": "sh", "args": [script]}));
}

fn pid(stack: &Stack) -> i32 {
    wait_for("the trial to start", || fs::read_to_string(stack.path("pid")).ok()?.trim().parse().ok())
}

#[track_caller]
fn assert_succeeded(stack: &Stack, id: &str, attempt: u32) -> Value {
    let outcome = stack.outcome(id);
    assert_eq!((&outcome["state"], &outcome["attempt"]), (&json!("succeeded"), &json!(attempt)), "{outcome}");
    outcome
}

fn log_of(stack: &Stack, name: &str) -> String {
    fs::read_to_string(stack.path(&format!("{name}.log"))).unwrap()
}

#[test]
fn logs_can_be_followed_through_a_retry_and_read_after_the_machine_is_gone() {
    let stack = Stack::start(&format!("{CONFIG}{CLOUD}\nsetup = 'echo installing things'"));
    let script = r#"echo "try $SPILLWAY_ATTEMPT"; until [ -e $DIR/go ]; do sleep 0.1; done
        printf '\n\033[2Jend\n'; [ $SPILLWAY_ATTEMPT = 2 ]"#;
    run(&stack, "a/b c", script);
    let mut follow = stack.command(binary("spillway"));
    let mut follow = follow.args(["logs", "a/b c", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "try 1");
    fs::write(stack.path("go"), "").unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["", r"\u{1b}[2Jend", "try 2", "", r"\u{1b}[2Jend"]);
    assert!(follow.wait().unwrap().success());

    let outcome = assert_succeeded(&stack, "a/b c", 2);
    wait_until("the machines to go", || stack.machines("gpu").is_empty());
    assert_eq!(stack.cli(&["logs", "a/b c", "--attempt", "2"]), "try 2\n\n\\u{1b}[2Jend\n");
    let last = stack.cli_json(&["logs", "a/b c", "--attempt", "1", "--tail", "1"]);
    assert_eq!((&last["text"], &last["attempt"]), (&json!("\u{1b}[2Jend"), &json!(1)));
    let own = stack.cli(&["logs", "--worker", outcome["worker"].as_str().unwrap()]);
    assert!(own.contains("installing things") && own.contains("exited with 0"), "{own}");
    assert!(stack.try_cli(&["logs", "absent"]).stderr.contains("no trial \"absent\""));
}

#[test]
fn a_spot_notice_gives_the_trial_its_sigterm_and_hands_it_back() {
    let stack = Stack::start(&format!("{CONFIG}{CLOUD}").replace("retries = 1", ""));
    run(&stack, "t", CHECKPOINTS);
    pid(&stack);
    let first = stack.running("t")["worker"].as_str().unwrap().to_owned();
    stack.set_fault(&format!("interrupt.{first}"), "");
    assert_ne!(assert_succeeded(&stack, "t", 2)["worker"], first);
    assert_eq!(stack.cli(&["logs", "t", "--attempt", "1"]), "saved\n");
    assert!(stack.cli(&["show", "t"]).contains("spot interruption"));
}

#[test]
fn a_signalled_agent_hands_its_trial_back_without_being_waited_for() {
    let stack =
        Stack::start(&format!("worker_grace = '30m'\n{CONFIG}{BASE}").replace("retries = 1", "lost_retries = 0"));
    let mut first = Agent::join(&stack, "rig-1", &["--pool", "rack"]);
    run(&stack, "t", CHECKPOINTS);
    let trial = pid(&stack);
    kill(Pid::from_raw(first.0.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert_eq!((first.exit_code(), is_running(trial)), (Some(0), false));

    let _second = Agent::join(&stack, "rig-2", &["--pool", "rack"]);
    assert_eq!(assert_succeeded(&stack, "t", 2)["worker"], "rig-2");
}

#[test]
fn an_agent_that_cannot_stay_says_why_and_fails() {
    let stack = Stack::start(&format!("{CONFIG}{BASE}"));
    assert_eq!(Agent::join(&stack, "typo", &["--pool", "rakc"]).exit_code(), Some(1));
    assert!(log_of(&stack, "typo").lines().last().unwrap().contains("rakc"));

    let mut first = Agent::join(&stack, "rig", &["--pool", "rack"]);
    run(&stack, "t", CHECKPOINTS);
    let trial = pid(&stack);
    let mut twin = stack.command(binary("spillway-agent"));
    twin.args(["--pool", "rack", "--name", "rig", "--state-dir", "elsewhere"]);
    let _twin = Agent::spawn(&stack, "twin", twin);
    assert_eq!((first.exit_code(), is_running(trial)), (Some(1), false));
    assert!(log_of(&stack, "rig").contains("another agent has taken this worker's name"));
    assert_succeeded(&stack, "t", 2);
}

#[test]
fn a_trial_gets_the_card_that_it_asks_for() {
    let stack = Stack::start(&format!("{CONFIG}{BASE}"));
    let script = "#!/bin/sh\necho '0, GPU-a, 16376, NVIDIA RTX A4000\n1, GPU-b, 49140, NVIDIA RTX A6000
        2, GPU-c, [N/A], NVIDIA GB10'";
    // Written by another process, because a file that is open for writing while a test forks cannot be run.
    let mut write = Command::new("sh");
    write.args(["-c", r#"printf %s "$0" > "$1"; chmod 755 "$1""#, script]).arg(stack.path("nvidia-smi"));
    assert!(write.status().unwrap().success());
    let mut command = stack.command(binary("spillway-agent"));
    command.args(["--pool", "rack", "--name", "rig", "--vram", "100GiB"]).env("TMPDIR", stack.dir());
    command.env("PATH", format!("{}:/usr/bin:/bin", stack.dir().display())).env_remove("CUDA_VISIBLE_DEVICES");
    let _agent = Agent(command.stderr(File::create(stack.path("rig.log")).unwrap()).spawn().unwrap());

    let cases = [json!({"gpu": "A4000"}), json!({"gpu": "A6000"}), json!({"vram": "90GiB"})];
    for (position, needs) in cases.iter().enumerate() {
        let (id, script) = (format!("t-{position}"), "echo $CUDA_VISIBLE_DEVICES > $SPILLWAY_OUTPUT");
        stack.send(json!({"id": id, "task": "sh", "args": [script], "needs": needs}));
        assert_eq!(assert_succeeded(&stack, &id, 1)["output"], position);
    }
}

#[test]
fn the_sbatch_example_runs_what_can_finish_and_then_leaves() {
    let stack = Stack::start(&format!("{CONFIG}{BASE}"));
    stack.send(json!({"id": "takes a day", "task": "long"}));
    stack.send(json!({"id": "t", "task": "sh", "args": ["true"], "needs": {"labels": {"partition": "short"}}}));
    wait_until("the trial to be stored", || stack.try_cli(&["show", "t"]).code == 0);

    let mut spec = stack.command("bash");
    let path = format!("{}:{}", binary("spillway-agent").parent().unwrap().display(), std::env::var("PATH").unwrap());
    spec.arg(repository_file("examples/slurm/worker.sbatch")).arg("rack").env("PATH", path);
    spec.envs([("SLURM_JOB_ID", "4711"), ("SLURM_JOB_PARTITION", "short"), ("IDLE", "15s")]);
    let mut agent = Agent::spawn(&stack, "job", spec);
    assert!(assert_succeeded(&stack, "t", 1)["worker"].as_str().unwrap().ends_with("-4711"));
    assert_eq!(agent.exit_code(), Some(0));
    assert!(stack.events().iter().all(|event| event["id"] != "takes a day"));
}

#[test]
fn the_keys_of_an_on_prem_worker_open_its_own_mailbox_and_no_other() {
    let stack = Stack::start(&format!("{CONFIG}{BASE}"));
    let keys = stack.keys_of_user("examples/on-prem/worker.yaml", [("Name", "lab"), ("Worker", "rig-1")]);

    let join = |name: &str| {
        let mut command = stack.command(binary("spillway-agent"));
        command.envs(keys.clone());
        command.args(["--pool", "rack", "--name", name]);
        Agent::spawn(&stack, name, command)
    };
    let _agents = [join("rig-1"), join("rig-2")];
    run(&stack, "t", "echo hello; echo 1 > $SPILLWAY_OUTPUT");
    assert_eq!(assert_succeeded(&stack, "t", 1)["worker"], "rig-1");
    assert_eq!(stack.cli(&["logs", "t", "--follow"]), "hello\n");
    wait_until("the other name to be refused", || log_of(&stack, "rig-2").contains("DynamoDB: AccessDenied"));
}
