//! One sweep on a real Slurm: by Spillway, by dask-jobqueue's `adapt()`, and by one `sbatch` for each task.
//!
//! Each gets a Slurm of its own, and is running with no job when the clock starts. It is then left alone until its last
//! job has ended.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use spillway_tests::{Daemon, Slurm, Stack, repository_file, wait_for_within, wait_until};

use crate::measure::{now, percentile};

const CPUS: u32 = 8;
const TASK_SECONDS: usize = 2;
const PATIENCE: Duration = Duration::from_secs(1800);
const CALLS: [&str; 3] = ["sbatch", "squeue", "scancel"];

pub fn run(tasks: usize) {
    println!("| | time to finish | idle allocation time | {} |\n|---|--:|--:|--:|--:|--:|", CALLS.join(" | "));
    spillway("Spillway", "", tasks);
    spillway("Spillway, `idle_timeout = \"3s\"`", "idle_timeout = '3s'", tasks);
    dask(tasks);
    one_job_each(tasks);
}

/// A shell's line, which says when it ended.
fn task(slurm: &Slurm) -> String {
    format!("sleep {TASK_SECONDS}; date +%s.%N >>{}", slurm.login.path("stamps").display())
}

fn spillway(name: &str, more: &str, tasks: usize) {
    let slurm = Slurm::start(CPUS);
    let stack = Stack::start(&format!(
        "name = 'bench'\ntasks.step.command = ['sh', '-c', '{}']\n[pools.cluster]\nscheduler = 'slurm'\n\
         time_limit = '1h'\nmax_workers = {CPUS}\n{more}",
        task(&slurm)
    ));
    let _allocator = Daemon::spawn(&mut slurm.login.allocator(&stack, "cluster"), &stack.path("allocator.log"));
    wait_until("the allocator to start", || !slurm.login.calls("squeue").is_empty());
    measure(name, &slurm, tasks, || drop(stack.send(json!({"id": "sweep", "task": "step", "array": tasks}))));
}

fn dask(tasks: usize) {
    let slurm = Slurm::start(CPUS);
    let mut python = std::process::Command::new("python3");
    python.arg(repository_file("tests/benches/stack/dask_sweep.py")).args([
        CPUS.to_string(),
        tasks.to_string(),
        task(&slurm),
    ]);
    python.envs(&slurm.login.env).current_dir(slurm.login.path("")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut peer = Daemon(python.stderr(fs::File::create(slurm.login.path("dask.log")).unwrap()).spawn().unwrap());
    let ready = BufReader::new(peer.0.stdout.as_mut().unwrap()).lines().next();
    assert!(ready.is_some(), "dask did not start; `make bench FIGURES=cluster` installs it");
    measure("dask-jobqueue, `adapt()`", &slurm, tasks, || writeln!(peer.0.stdin.as_mut().unwrap()).unwrap());
}

fn one_job_each(tasks: usize) {
    let slurm = Slurm::start(CPUS);
    let mut sbatch = std::process::Command::new("sbatch");
    sbatch.args(["--time=60", "--output=/dev/null", "--wrap", &task(&slurm)]).envs(&slurm.login.env);
    let submit = || (0..tasks).for_each(|_| assert!(sbatch.output().unwrap().status.success()));
    measure("One `sbatch` for each task", &slurm, tasks, submit);
}

fn measure(name: &str, slurm: &Slurm, tasks: usize, submit: impl FnOnce()) {
    let (before, began) = (CALLS.map(|call| slurm.login.calls(call).len()), now());
    submit();
    let stamps = wait_for_within(PATIENCE, "every task to run", || {
        fs::read_to_string(slurm.login.path("stamps")).ok().filter(|text| text.matches('\n').count() >= tasks)
    });
    let last = percentile(&Vec::from_iter(stamps.lines().map(|stamp| stamp.parse().unwrap())), 1.0);
    wait_for_within(PATIENCE, "every job to end", || slurm.jobs("PD,R,CG", "").is_empty().then_some(()));

    // As Slurm would charge it, in whole seconds for each job.
    let seconds = |used: &str| used.split(':').fold(0, |sum, part| sum * 60 + part.parse::<i64>().unwrap());
    let held: i64 = slurm.run("squeue", &["--noheader", "--states=all", "--format=%M"]).lines().map(seconds).sum();
    let idle = held - i64::try_from(tasks * TASK_SECONDS).unwrap();
    let calls = CALLS.iter().zip(before).map(|(call, before)| (slurm.login.calls(call).len() - before).to_string());
    println!("| {name} | {:.0} s | {idle} s | {} |", last - began, Vec::from_iter(calls).join(" | "));
}
