//! One host in a temporary folder, driven as the mailbox logic would drive it.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sts::config::{Credentials, SharedCredentialsProvider};
use procfs::process::Process;
use serde_json::{Value, json};
use spillway_agent::{LinuxHost, Settings};
use spillway_control::agent::{Host, HostState};
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::{MINUTE, Span};
use spillway_engine::model::mailbox::{AttemptId, AttemptReport, AttemptSpec, Condition, Ending, WorkerSetup};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::services::{self, Refusal, Services};

pub struct Rig {
    pub settings: Settings,
    host: Option<(LinuxHost, Runtime)>,
    services: services::Shared,
    trials: Cell<u32>,
    dir: TempDir,
}

/// Polls, with a deadline that only a fault reaches.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < MINUTE * 2, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn is_alive(pid: &str) -> bool {
    Process::new(pid.parse().unwrap()).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

/// Runs the calling test again in a process of its own, after this shell command, and bound by files' modes even if it
/// is root. True in that process. In the first it is false, once the second has passed.
pub fn is_rerun_without_privilege(prelude: &str) -> bool {
    if std::env::var_os("SPILLWAY_TEST_RERUN").is_some() {
        return true;
    }
    let is_root = nix::unistd::Uid::effective().is_root();
    let wrapper = if is_root { "setpriv --bounding-set=-dac_override,-dac_read_search" } else { "" };
    let mut shell = std::process::Command::new("sh");
    shell.args(["-ec", &format!(r#"{prelude}; exec {wrapper} "$0" --exact "$1""#)]).env("SPILLWAY_TEST_RERUN", "1");
    let ran = shell.arg(std::env::current_exe().unwrap()).arg(std::thread::current().name().unwrap()).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stdout) + String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.success() && said.contains(" 1 passed"), "{said}");
    false
}

impl Rig {
    /// Not started yet. Scripts find the rig's folder in `$DIR`, and `nvidia-smi` lists no GPU.
    pub fn new() -> Rig {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), Permissions::from_mode(0o777)).unwrap();
        let mut settings = Settings::new("lab", "gpu", "rig-1", dir.path().join("state"));
        settings.keeper = env!("CARGO_BIN_EXE_spillway-agent").into();
        settings.container_engine = Some(dir.path().join("engine").to_str().unwrap().to_owned());
        settings.system_root = dir.path().join("system");
        settings.environment.clear();
        let mut rig = Rig { settings, host: None, services: Default::default(), trials: Cell::new(0), dir };
        let dir = rig.dir.path().to_str().unwrap().to_owned();
        rig.set("PATH", &format!("{dir}:{}:/usr/bin:/bin:/usr/sbin", std::env::var("PATH").unwrap()));
        rig.set("DIR", &dir);
        rig.install("nvidia-smi", "");
        rig
    }

    pub fn ready() -> Rig {
        Rig::new().prepared(WorkerSetup::default())
    }

    pub fn prepared(mut self, worker_setup: WorkerSetup) -> Rig {
        self.boot();
        assert_eq!(self.prepare(worker_setup), Condition::Ready);
        self
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.settings.environment.insert(name.into(), value.into());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Puts a shell script on the host's `PATH`. Another process writes it, because a file that is open for writing
    /// while a parallel test forks cannot be run.
    pub fn install(&self, name: &str, script: &str) {
        let write = r#"printf '#!/bin/sh\n%s\n' "$2" > "$1.new" && chmod 755 "$1.new" && mv "$1.new" "$1""#;
        let mut shell = std::process::Command::new("sh");
        assert!(shell.args(["-c", write, "sh"]).arg(self.path(name)).arg(script).status().unwrap().success());
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    /// Makes empty files where the host looks for the driver's.
    pub fn add_system_files(&self, names: &[&str]) {
        for file in names.iter().map(|name| self.settings.system_root.join(name)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
    }

    /// Waits until the file has this many whole lines.
    #[track_caller]
    pub fn lines(&self, name: &str, count: usize) -> Vec<String> {
        let read = || fs::read_to_string(self.path(name)).ok().filter(|text| text.matches('\n').count() >= count);
        wait_for(name, read).lines().map(str::to_owned).collect()
    }

    pub fn try_boot(&mut self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let aws = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(runtime.block_on(services::serve(self.services.clone())))
            .region(Region::new("us-east-1"))
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new("test", "test", None, None, "test")))
            .retry_config(RetryConfig::disabled())
            .http_client(spillway_aws::http_client())
            .build();
        self.host = Some((runtime.block_on(LinuxHost::open(self.settings.clone(), &aws))?, runtime));
        Ok(())
    }

    pub fn boot(&mut self) {
        self.try_boot().unwrap();
    }

    /// As if the agent were killed: its tasks stop where they are, and its descriptors close.
    pub fn crash(&mut self) {
        let (host, runtime) = self.host.take().unwrap();
        drop(runtime);
        drop(host);
    }

    pub fn close(&mut self) {
        let (host, runtime) = self.host.take().unwrap();
        runtime.block_on(host.close());
    }

    pub fn with_host<T>(&mut self, act: impl FnOnce(&mut LinuxHost) -> T) -> T {
        let (host, runtime) = self.host.as_mut().unwrap();
        let _inside = runtime.enter();
        act(host)
    }

    pub fn state(&self) -> HostState {
        self.host.as_ref().unwrap().0.state()
    }

    pub fn services(&self) -> MutexGuard<'_, Services> {
        self.services.lock().unwrap()
    }

    /// The next call of this operation gets this answer.
    pub fn refuse(&self, operation: &'static str, status: u16, code: &'static str, message: &'static str) {
        self.services().refusals.push(Refusal { operation, status, code, message });
    }

    pub fn prepare(&mut self, mut worker_setup: WorkerSetup) -> Condition {
        worker_setup.digest = format!("{:x}", fastrand::u64(..));
        if worker_setup.setup_timeout == Span::default() {
            worker_setup.setup_timeout = Span(MINUTE * 5);
        }
        self.with_host(|host| host.prepare(worker_setup));
        wait_for("the set-up", || Some(self.state().condition).filter(|condition| *condition != Condition::Preparing))
    }

    #[track_caller]
    pub fn fault(&self) -> String {
        wait_for(
            "a fault",
            || if let Condition::Unhealthy(cause) = self.state().condition { Some(cause) } else { None },
        )
    }

    pub fn spec(&self, task: Value) -> AttemptSpec {
        self.trials.set(self.trials.get() + 1);
        AttemptSpec {
            attempt: AttemptId(format!("a-{}", self.trials.get())),
            trial: format!("t-{}", self.trials.get()),
            number: 1,
            tenant: "default".into(),
            task_name: "work".into(),
            task: (&serde_json::from_value::<spillway_engine::config::Task>(task).unwrap()).into(),
            args: Vec::new(),
            input: Json::default(),
            gpus: Vec::new(),
            share: Default::default(),
            behind: None,
            files: None,
        }
    }

    pub fn shell(&self, script: &str) -> AttemptSpec {
        self.spec(json!({"command": ["sh", "-c", script, "sh"], "kill_grace": "1s"}))
    }

    /// Of a task with `any_command`, and these other keys.
    pub fn senders(&self, command: &[&str], task: Value) -> AttemptSpec {
        AttemptSpec { args: command.iter().map(|word| (*word).to_owned()).collect(), ..self.spec(task) }
    }

    pub fn start(&mut self, spec: AttemptSpec) -> AttemptId {
        let attempt = spec.attempt.clone();
        self.with_host(|host| host.start(spec));
        attempt
    }

    pub fn stop(&mut self, attempt: &AttemptId) {
        self.with_host(|host| host.stop(attempt, Ending::Stopped));
    }

    pub fn report(&self, attempt: &AttemptId) -> AttemptReport {
        self.state().attempts.into_iter().find(|report| report.attempt == *attempt).unwrap()
    }

    #[track_caller]
    pub fn ending(&self, attempt: &AttemptId) -> Ending {
        wait_for("an ending", || self.report(attempt).ending)
    }

    pub fn output(&mut self, attempt: &AttemptId) -> Option<String> {
        self.with_host(|host| host.output(attempt)).map(|output| output.text().to_owned())
    }

    #[track_caller]
    pub fn run(&mut self, spec: AttemptSpec) -> Ending {
        let attempt = self.start(spec);
        self.ending(&attempt)
    }

    pub fn log_so_far(&self, attempt: &AttemptId) -> Vec<String> {
        self.services().streams.get(&format!("/spillway/lab/trials:rig-1/{attempt}")).cloned().unwrap_or_default()
    }

    /// The whole log, without its last line.
    #[track_caller]
    pub fn log(&self, attempt: &AttemptId) -> Vec<String> {
        let lines = wait_for("the end of the log", || {
            let mut lines = self.log_so_far(attempt);
            lines.pop()?.starts_with("[spillway] the attempt").then_some(lines)
        });
        assert_eq!(self.services().violations, [""; 0]);
        lines
    }

    /// What an attempt that must succeed prints.
    #[track_caller]
    pub fn printed(&mut self, spec: AttemptSpec) -> Vec<String> {
        let attempt = self.start(spec);
        assert_eq!(self.ending(&attempt), Ending::Exited(0), "{:?}", self.report(&attempt));
        if self.report(&attempt).is_silent { Vec::new() } else { self.log(&attempt) }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if self.host.is_some() && !std::thread::panicking() {
            self.close();
        }
    }
}

#[track_caller]
pub fn assert_says(ending: impl std::fmt::Debug, words: &[&str]) {
    let said = format!("{ending:?}");
    assert!(words.iter().all(|word| said.contains(word)), "{said} lacks one of {words:?}");
}
