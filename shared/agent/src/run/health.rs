//! Whether the machine is fit for trials. It is checked on a timer, and after each attempt that fails.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::{Attempts, Containers, Folders, run_script};
use crate::base::disk::StateDir;
use crate::base::{Settings, lock, survive};
use crate::log::Transcript;
use crate::machine::Inventory;
use crate::process::Launch;

pub struct Health {
    pub settings: Arc<Settings>,
    pub attempts: Arc<Attempts>,
    pub containers: Arc<Containers>,
    pub disk: Arc<StateDir>,
    pub folders: Arc<Folders>,
    pub inventory: Arc<Inventory>,
    pub news: Arc<Notify>,
    pub state: HealthState,
}

#[derive(Default)]
pub struct HealthState {
    /// The pool's own check, or nothing.
    command: Mutex<Vec<String>>,
    fault: Mutex<Option<String>>,
    /// Held during a check, so that checks do not pile up.
    checking: tokio::sync::Mutex<()>,
}

pub fn takes_no_writes(error: io::Error) -> String {
    format!("the disk takes no writes: {error}")
}

impl Health {
    pub fn fault(&self) -> Option<String> {
        lock(&self.state.fault).clone()
    }

    pub fn forget_fault(&self) {
        *lock(&self.state.fault) = None;
    }

    pub fn set_command(&self, command: Vec<String>) {
        *lock(&self.state.command) = command;
    }

    /// Runs every check, and records the result.
    pub async fn check(&self) -> Result<(), String> {
        let _one_at_a_time = self.state.checking.lock().await;
        let checks = async {
            self.folders.clear_stuck().await?;
            self.check_space().await?;
            self.check_gpus().await?;
            self.containers.check().await?;
            self.run_command().await
        };
        let outcome = survive(checks).await.flatten();
        self.record(outcome.clone().err());
        outcome
    }

    pub async fn check_space(&self) -> Result<(), String> {
        self.disk.check_space(self.settings.min_free_disk).await
    }

    pub fn has_space(&self) -> bool {
        self.disk.check_space_now(self.settings.min_free_disk).is_ok()
    }

    pub async fn check_gpus(&self) -> Result<(), String> {
        self.inventory.discover(|| self.attempts.is_empty()).await
    }

    async fn run_command(&self) -> Result<(), String> {
        let (settings, command) = (&self.settings, lock(&self.state.command).clone());
        if command.is_empty() {
            return Ok(());
        }
        let folder = self.folders.create_unique("health").map_err(takes_no_writes)?;
        let (launch, log) = (Launch::new(command, settings.environment.clone()), Transcript::unlogged());
        let checked = run_script(settings, &self.folders, folder, launch, settings.health_timeout, log).await;
        checked.map_err(|how| format!("the health check {how}"))
    }

    /// The first cause stands for as long as the worker is unfit, so that one whose wording varies is not news each time.
    pub fn record(&self, fault: Option<String>) {
        let known = &mut *lock(&self.state.fault);
        if known.is_some() != fault.is_some() {
            match &fault {
                Some(cause) => tracing::error!("taking no trials: {cause}"),
                None => tracing::info!("healthy again"),
            }
            *known = fault;
            self.news.notify_one();
        }
    }
}
