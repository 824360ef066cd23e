//! This machine as a `Host`. Each method only starts or signals a task, so the mailbox never waits for a trial.

use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use spillway_control::agent::{Host, HostState};
use spillway_engine::basics::json::Json;
use spillway_engine::model::mailbox::{AttemptId, AttemptSpec, Condition, Ending, WorkerSetup};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::context::{AgentContext, SetupState};
use super::upkeep;
use crate::base::disk::StateDir;
use crate::base::{Settings, lock, survive};
use crate::process::{allow_all_open_files, clear_orphaned_cgroups, kill_marked};
use crate::run::Folder;

/// The first status should carry the GPUs, but does not wait longer than this for `nvidia-smi`.
const FIRST_LOOK: Duration = Duration::from_secs(2);

pub struct LinuxHost {
    context: Arc<AgentContext>,
    setups: watch::Sender<Option<WorkerSetup>>,
    upkeep: JoinHandle<()>,
}

impl LinuxHost {
    pub async fn open(settings: Settings, aws: &SdkConfig) -> anyhow::Result<LinuxHost> {
        allow_all_open_files();
        let disk = StateDir::take(&settings).await?;
        // First of all, so that an agent that fails at each start still leaves nothing running that it cannot stop.
        for folder in Folder::all_in(&disk) {
            kill_marked(&folder.mark, None, None);
        }
        if settings.use_cgroups {
            clear_orphaned_cgroups().await;
        }
        disk.check(&settings)?;
        let context = Arc::new(AgentContext::new(settings, aws, disk));
        context.logs.resume();
        let _ = tokio::time::timeout(FIRST_LOOK, survive(context.health.check_gpus())).await;
        let setups = watch::Sender::new(None);
        let upkeep = tokio::spawn(upkeep::run(context.clone(), setups.subscribe()));
        Ok(LinuxHost { context, setups, upkeep })
    }

    /// Ends the set-up and the resident commands, sends the last of the logs, and lets folders finish going.
    pub async fn close(self) {
        self.upkeep.abort();
        self.context.residents.dismiss_all().await;
        self.context.files.close();
        self.context.logs.flush().await;
        self.context.disk.finish_removals().await;
    }

    pub(crate) fn aws(&self) -> &SdkConfig {
        &self.context.aws
    }

    pub(crate) fn take_over_logging(&self) {
        self.context.logs.take_over_logging();
    }

    /// What was found and how trials are confined, for the log.
    pub fn describe(&self) -> String {
        let AgentContext { settings, inventory, folders, .. } = &*self.context;
        format!(
            "{}; trials run as {}, {}; state in {}",
            inventory.describe(),
            settings.user.as_ref().map_or("the agent's user", |user| &user.name),
            folders.describe_cgroups(),
            settings.state_dir.display()
        )
    }
}

impl Host for LinuxHost {
    fn state(&self) -> HostState {
        let AgentContext { attempts, clock, files, folders, health, inventory, setup, .. } = &*self.context;
        // A fault is recorded before the result that it caused, so in this order no result is seen without its fault.
        let attempts = attempts.reports();
        let setup = lock(setup).clone();
        let condition = match folders.fault().or(setup.fault).or_else(|| health.fault()) {
            Some(cause) => Condition::Unhealthy(cause),
            None if setup.done.is_some() && setup.done == setup.given => Condition::Ready,
            None => Condition::Preparing,
        };
        HostState {
            hardware: inventory.hardware(),
            condition,
            worker_setup: setup.done,
            attempts,
            clock: clock.now(),
            clock_skew_secs: clock.skew_secs(),
            cached: files.cached(),
        }
    }

    fn prepare(&mut self, setup: WorkerSetup) {
        *lock(&self.context.setup) = SetupState { given: Some(setup.digest.clone()), done: None, fault: None };
        self.context.health.forget_fault();
        self.setups.send_replace(Some(setup));
    }

    fn expect(&mut self, spec: &AttemptSpec) {
        self.context.files.expect(spec);
    }

    fn start(&mut self, spec: AttemptSpec) {
        self.context.runner.start(spec);
    }

    async fn news(&self) {
        self.context.news.notified().await;
    }

    fn stop(&mut self, attempt: &AttemptId, ending: Ending) {
        self.context.attempts.stop(attempt, ending);
    }

    fn output(&self, attempt: &AttemptId) -> Option<Json> {
        self.context.attempts.output(attempt)
    }

    fn forget(&mut self, attempt: &AttemptId) {
        self.context.files.forget(attempt);
        self.context.attempts.forget(attempt);
    }
}
