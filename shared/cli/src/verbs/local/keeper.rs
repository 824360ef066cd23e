//! Runs a command so that nothing it starts outlives its owner.
//!
//! The keeper is a process between `spillway local` and an emulator or an agent. It adopts every orphan below it, and
//! kills them all when its standard input closes, which also happens when `spillway local` is itself killed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

const RESTART_DELAY: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Start the command again whenever it ends, as systemd does, and keep its process id in this file.
    #[arg(long)]
    restart: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// A command that runs `program` under a keeper. Arguments added to it go to `program`.
pub fn command(program: &Path, restart: Option<&Path>) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["local", "keep"]);
    if let Some(pid_file) = restart {
        command.arg("--restart").arg(pid_file);
    }
    // A group of its own keeps Ctrl-C from the keeper, so that it lives to clean up.
    command.arg("--").arg(program).stdin(Stdio::piped()).process_group(0);
    Ok(command)
}

/// Kills everything under a keeper, and returns once it is gone.
pub async fn stop(mut keeper: Child) {
    drop(keeper.stdin.take());
    let _ = keeper.wait().await;
}

pub fn run(args: &Args) -> Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let kept = keep(args);
    kill_descendants();
    kept
}

fn keep(args: &Args) -> Result<()> {
    let (open, closed) = mpsc::channel::<()>();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(open);
    });

    let mut child = start(args)?;
    let mut restart_at = None;
    while closed.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        if reap().contains(&child) {
            if args.restart.is_none() {
                break;
            }
            restart_at = Some(Instant::now() + RESTART_DELAY);
        }
        if restart_at.take_if(|at| *at <= Instant::now()).is_some() {
            child = start(args)?;
        }
    }
    Ok(())
}

fn start(args: &Args) -> Result<Pid> {
    let pid = std::process::Command::new(&args.command[0])
        .args(&args.command[1..])
        .stdin(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {}", args.command[0].display()))?
        .id();
    if let Some(file) = &args.restart {
        write_atomically(file, &format!("{pid}\n"))?;
    }
    Ok(Pid::from_raw(pid.try_into()?))
}

pub fn write_atomically(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, text)?;
    Ok(fs::rename(draft, path)?)
}

/// Collects the children that have ended.
fn reap() -> Vec<Pid> {
    std::iter::from_fn(|| waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().as_ref().and_then(WaitStatus::pid)).collect()
}

/// Each round kills the keeper's children, whose own children then become the keeper's.
fn kill_descendants() {
    loop {
        let children = children();
        if children.is_empty() {
            return;
        }
        for &child in &children {
            let _ = kill(child, Signal::SIGKILL);
        }
        for child in children {
            let _ = waitpid(child, None);
        }
    }
}

#[cfg(target_os = "linux")]
fn children() -> Vec<Pid> {
    let all = procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    all.filter(|stat| stat.ppid == Pid::this().as_raw()).map(|stat| Pid::from_raw(stat.pid)).collect()
}

/// The rest of the CLI works on any Unix, but the local stack refuses to start there.
#[cfg(not(target_os = "linux"))]
fn children() -> Vec<Pid> {
    Vec::new()
}
