//! A login node of a test's own: a scheduler's commands on its `PATH`, each of which notes that it was called.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{Stack, binary, wait_for};

pub struct LoginNode {
    pub env: BTreeMap<String, String>,
    folder: TempDir,
}

/// Killed when it is dropped.
pub struct Daemon(pub Child);

impl LoginNode {
    pub fn empty() -> LoginNode {
        // In /tmp itself, since it holds sockets, whose paths are short.
        let folder = tempfile::Builder::new().prefix("spillway-site-").tempdir_in("/tmp").unwrap();
        fs::create_dir(folder.path().join("bin")).unwrap();
        let path = format!("{}/bin:{}", folder.path().display(), std::env::var("PATH").unwrap());
        LoginNode { env: BTreeMap::from([("PATH".to_owned(), path)]), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `line` is a shell's, and gets the arguments.
    pub fn install(&self, name: &str, line: &str) {
        let [calls, hook] = ["calls", &format!("before-{name}")].map(|file| self.path(file).display().to_string());
        let (file, once) =
            (self.path(&format!("bin/{name}")), format!("[ ! -e {hook} ] || {{ . {hook}; rm {hook}; }}"));
        fs::write(&file, format!("#!/bin/sh\n{once}\necho \"{name} $*\" >>{calls}\nexec {line} \"$@\"\n")).unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Runs a shell's line before the next call of this program.
    pub fn before_next(&self, program: &str, line: &str) {
        fs::write(self.path(&format!("before-{program}")), line).unwrap();
    }

    /// Each call of this program so far, with its arguments.
    pub fn calls(&self, program: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path("calls")).unwrap_or_default();
        text.lines().filter(|line| line.split(' ').next() == Some(program)).map(str::to_owned).collect()
    }

    /// Any program, with the stack's variables too.
    pub fn command(&self, stack: &Stack, program: impl AsRef<OsStr>) -> Command {
        let mut command = stack.command(program);
        command.envs(&self.env);
        command
    }

    /// Its jobs' folders are under `jobs/`.
    pub fn allocator(&self, stack: &Stack, pool: &str) -> Command {
        let mut command = self.command(stack, binary("spillway-agent"));
        command.args(["--pool", pool, "--allocate", "--state-dir"]).arg(self.path("jobs"));
        command
    }

    pub fn job_folders(&self) -> Vec<PathBuf> {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        entries(self.path("jobs")).flat_map(entries).filter(|path| path.is_dir()).collect()
    }
}

impl Daemon {
    /// Its output is added to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Daemon {
        let log = File::options().create(true).append(true).open(log).unwrap();
        Daemon(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.0.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
        }
    }

    /// Says whether it exited with 0.
    pub fn stop(&mut self) -> bool {
        self.signal(Signal::SIGTERM);
        wait_for("a daemon to stop", || self.0.try_wait().unwrap()).success()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.0.wait();
    }
}
