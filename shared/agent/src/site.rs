//! The settings, and all that the agent's tasks share.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws_config::SdkConfig;
use futures::FutureExt;
use spillway_engine::basics::needs::Hardware;
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::basics::units::Size;
use spillway_engine::model::mailbox::{AttemptId, AttemptReport, Ending};
use tokio::sync::{Notify, OnceCell, watch};

use crate::clock::Clock;
use crate::container::Engine;
use crate::disk::{Saved, StateDir};
use crate::hardware::Gpu;
use crate::log::Shipper;
use crate::process::{Account, Cgroups};
use crate::run::Residents;

#[derive(Clone, Debug)]
pub struct Settings {
    pub deployment: String,
    pub pool: String,
    pub worker: String,
    pub state_dir: PathBuf,
    /// Who runs trials, if not the agent's own user.
    pub user: Option<Account>,
    /// Whether this is a worker of `spillway local`, which must never reach AWS.
    pub is_local: bool,
    pub pretend: Option<Hardware>,
    pub container_engine: Option<String>,
    pub expect_gpus: u32,
    /// The memory of each GPU that does not tell its own.
    pub vram: Option<Size>,
    pub min_free_disk: Size,
    pub log_limit: Size,
    /// The agent's own environment, where programs are looked up and which commands inherit.
    pub environment: BTreeMap<OsString, OsString>,
    /// This program.
    pub keeper: PathBuf,
    pub use_cgroups: bool,
    pub health_interval: Duration,
    /// For `nvidia-smi`, the pool's health check, and the clearing of what a keeper could not end, each.
    pub health_timeout: Duration,
    /// How long an attempt waits for a service that is in trouble, before it is handed back.
    pub patience: Duration,
    /// Where the files of the GPU's driver are looked for.
    pub system_root: PathBuf,
}

impl Settings {
    pub fn new(deployment: &str, pool: &str, worker: &str, state_dir: PathBuf) -> Settings {
        Settings {
            deployment: deployment.to_owned(),
            pool: pool.to_owned(),
            worker: worker.to_owned(),
            state_dir,
            user: None,
            is_local: false,
            pretend: None,
            container_engine: None,
            expect_gpus: 0,
            vram: None,
            min_free_disk: Size::default(),
            log_limit: Size { mib: 32 },
            environment: std::env::vars_os().collect(),
            // It names the running binary even after an upgrade has replaced the file.
            keeper: "/proc/self/exe".into(),
            use_cgroups: true,
            health_interval: MINUTE,
            health_timeout: SECOND * 30,
            patience: MINUTE * 5,
            system_root: "/".into(),
        }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(std::ffi::OsStr::new(name))?.to_str()
    }
}

pub struct Site {
    pub settings: Settings,
    pub aws: SdkConfig,
    pub clock: Clock,
    pub disk: StateDir,
    pub cgroups: Option<Cgroups>,
    pub logs: Shipper,
    pub engine: OnceCell<Engine>,
    pub residents: Residents,
    /// Held during a health check, so that checks do not pile up.
    pub checking: tokio::sync::Mutex<()>,
    /// Rung when there is something to report at once.
    pub news: Notify,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub hardware: Hardware,
    pub gpus: Vec<Gpu>,
    pub attempts: BTreeMap<AttemptId, Attempt>,
    /// The digest of the brief that was last given, and of the one last carried out.
    pub setup_given: Option<String>,
    pub setup_done: Option<String>,
    pub health_check: Vec<String>,
    pub setup_fault: Option<String>,
    pub health_fault: Option<String>,
    /// The folders of commands that will not go, with the cause.
    pub stuck: BTreeMap<PathBuf, String>,
    /// An `nvidia-smi` that did not answer.
    pub hung_query: Option<nix::unistd::Pid>,
}

pub struct Attempt {
    pub saved: Saved,
    pub stop: watch::Sender<Option<Ending>>,
}

impl Attempt {
    pub fn new(saved: Saved) -> Attempt {
        Attempt { saved, stop: watch::Sender::new(None) }
    }
}

impl Site {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn announce(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.news.notify_one();
    }

    pub fn amend(&self, attempt: &AttemptId, change: impl FnOnce(&mut AttemptReport)) {
        if let Some(attempt) = self.state().attempts.get_mut(attempt) {
            change(&mut attempt.saved.report);
        }
    }
}

/// No lock here guards anything that a panic could leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns a panic into its message, so that it costs only the work that it happened in.
pub async fn survive<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| {
        let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        format!("the agent met a bug of its own: {}", message.unwrap_or("see its log"))
    })
}
