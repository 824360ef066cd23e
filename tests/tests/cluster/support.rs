//! What several of the tests need.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use spillway_tests::{Daemon, LoginNode, Stack, wait_for};

pub const ALIVE: &str = "PENDING,RUNNING,COMPLETING";
pub const OURS: &str = "spillway-lab-";

/// The deployment `lab`, whose task `sh` runs its argument.
pub fn stack_with(pools: &str) -> Stack {
    Stack::start(&format!("name = 'lab'\ntasks.sh = {{ command = ['sh', '-c'], accepts_args = true }}\n{pools}"))
}

pub fn start(stack: &Stack, command: &mut Command) -> Daemon {
    Daemon::spawn(command, &stack.path("allocator.log"))
}

pub fn allocate(stack: &Stack, login: &LoginNode, pool: &str) -> Daemon {
    start(stack, &mut login.allocator(stack, pool))
}

/// The pool's workers must have the label `pool`.
pub fn run_on(stack: &Stack, pool: &str, id: &str, script: &str) {
    let script = script.replace("$DIR", stack.dir().to_str().unwrap());
    stack.send(json!({"id": id, "task": "sh", "args": [script], "needs": {"labels": {"pool": pool}}}));
}

/// A pool's table, to which more keys may be added.
pub fn pool(name: &str, scheduler: &str, time_limit: &str, max_workers: u32) -> String {
    format!(
        "\n[pools.{name}]\nscheduler = '{scheduler}'\ntime_limit = '{time_limit}'\nmax_workers = {max_workers}\n\
         idle_timeout = '2s'\nlabels.pool = '{name}'\n"
    )
}

#[track_caller]
pub fn succeeded(stack: &Stack, id: &str) -> Value {
    let outcome = stack.outcome(id);
    assert_eq!(outcome["state"], "succeeded", "{outcome}");
    outcome
}

/// Waits for a trial to write this file.
#[track_caller]
pub fn written(stack: &Stack, file: &str) -> String {
    wait_for(file, || fs::read_to_string(stack.path(file)).ok().filter(|text| text.ends_with('\n')))
}

/// Waits for the pool's row of `spillway pool list` to hold these words.
#[track_caller]
pub fn pool_says(stack: &Stack, pool: &str, words: &str) -> Value {
    wait_for(&format!("pool {pool} to say {words:?}"), || {
        let pools = stack.cli_json(&["pool", "list"]);
        pools.as_array()?.iter().find(|row| row["name"] == pool && row.to_string().contains(words)).cloned()
    })
}

/// The exit code, and all that was printed.
pub fn dry_run(stack: &Stack, login: &LoginNode, pool: &str) -> (i32, String) {
    let output = login.allocator(stack, pool).arg("--dry-run").output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}
