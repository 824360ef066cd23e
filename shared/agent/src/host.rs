//! This machine as a `Host`. Each method only starts or signals a task, so the mailbox never waits for a trial.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::SdkConfig;
use spillway_control::agent::{Host, HostState};
use spillway_engine::basics::json::Json;
use spillway_engine::model::mailbox::{AttemptId, AttemptReport, AttemptSpec, Condition, Ending, WorkerSetup};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::clock::Clock;
use crate::disk::{Saved, StateDir, entries};
use crate::log::Shipper;
use crate::process::{Cgroups, allow_all_open_files, kill_marked, sweep_cgroups};
use crate::run::Folder;
use crate::site::{Attempt, Settings, Site, State, survive};
use crate::{attempt, hardware, upkeep};

/// The first status should carry the GPUs, but does not wait longer than this for `nvidia-smi`.
const FIRST_LOOK: Duration = Duration::from_secs(2);

pub struct Machine {
    site: Arc<Site>,
    worker_setups: watch::Sender<Option<WorkerSetup>>,
    upkeep: JoinHandle<()>,
}

impl Machine {
    pub async fn open(settings: Settings, aws: &SdkConfig) -> anyhow::Result<Machine> {
        allow_all_open_files();
        let disk = StateDir::take(&settings).await?;
        // First of all, so that an agent that fails at each start still leaves nothing running that it cannot stop.
        for folder in entries(&disk.runs()).into_iter().map(Folder::at) {
            kill_marked(&folder.mark, None, None);
        }
        if settings.use_cgroups {
            sweep_cgroups().await;
        }
        disk.check(&settings)?;
        let clock = Clock::default();
        let aws = clock.watching(aws);
        let leftovers = disk.saved_attempts().into_iter();
        let attempts = leftovers.map(|saved| (saved.report.attempt.clone(), Attempt::new(saved))).collect();
        let site = Arc::new(Site {
            logs: Shipper::new(&aws, &settings, disk.logs(), clock.clone()),
            cgroups: settings.use_cgroups.then(Cgroups::claim).flatten(),
            state: Mutex::new(State { attempts, hardware: hardware::without_gpus(&settings), ..State::default() }),
            engine: Default::default(),
            residents: Default::default(),
            checking: Default::default(),
            news: Default::default(),
            settings,
            aws,
            clock,
            disk,
        });
        site.logs.resume();
        let _ = tokio::time::timeout(FIRST_LOOK, survive(hardware::discover(&site))).await;
        let worker_setups = watch::Sender::new(None);
        let upkeep = tokio::spawn(upkeep::run(site.clone(), worker_setups.subscribe()));
        Ok(Machine { site, worker_setups, upkeep })
    }

    /// Returns when there is something to report at once.
    pub async fn news(&self) {
        self.site.news.notified().await;
    }

    /// Ends the set-up and the resident commands, sends the last of the logs, and lets folders finish going.
    pub async fn close(self) {
        self.upkeep.abort();
        self.site.residents.dismiss_all(&self.site).await;
        self.site.logs.flush().await;
        self.site.disk.finish_removals().await;
    }

    pub(crate) fn aws(&self) -> &SdkConfig {
        &self.site.aws
    }

    pub(crate) fn take_over_logging(&self) {
        self.site.logs.take_over_logging();
    }

    /// What was found and how trials are confined, for the log.
    pub fn describe(&self) -> String {
        let Site { settings, cgroups, .. } = &*self.site;
        let state = self.site.state();
        let (hardware, gpus) = (&state.hardware, hardware::describe(&state.gpus));
        format!(
            "{} CPUs, {} MiB, {} GPUs{}; trials run as {}, {}; state in {}",
            hardware.cpus,
            hardware.memory_mib,
            hardware.gpus,
            if gpus.is_empty() { gpus } else { format!(" ({gpus})") },
            settings.user.as_ref().map_or("the agent's user", |user| &user.name),
            cgroups.as_ref().map_or("without cgroups", Cgroups::describe),
            settings.state_dir.display()
        )
    }
}

impl Host for Machine {
    fn state(&self) -> HostState {
        let state = self.site.state();
        let stuck = state.stuck.values().next().cloned();
        let condition = match stuck.or_else(|| state.setup_fault.clone()).or_else(|| state.health_fault.clone()) {
            Some(cause) => Condition::Unhealthy(cause),
            None if state.setup_done.is_some() && state.setup_done == state.setup_given => Condition::Ready,
            None => Condition::Preparing,
        };
        HostState {
            hardware: state.hardware.clone(),
            condition,
            worker_setup: state.setup_done.clone(),
            attempts: state.attempts.values().map(|attempt| attempt.saved.report.clone()).collect(),
            clock: self.site.clock.now(),
            clock_skew_secs: self.site.clock.skew_secs(),
        }
    }

    fn prepare(&mut self, worker_setup: WorkerSetup) {
        let mut state = self.site.state();
        (state.setup_given, state.setup_done) = (Some(worker_setup.digest.clone()), None);
        (state.setup_fault, state.health_fault) = (None, None);
        self.worker_setups.send_replace(Some(worker_setup));
    }

    fn start(&mut self, spec: AttemptSpec) {
        let report = AttemptReport { attempt: spec.attempt.clone(), ..AttemptReport::default() };
        let attempt = Attempt::new(Saved { report, output: None });
        let stop = attempt.stop.subscribe();
        self.site.state().attempts.insert(spec.attempt.clone(), attempt);
        tokio::spawn(attempt::run(self.site.clone(), spec, stop));
    }

    fn stop(&mut self, attempt: &AttemptId, ending: Ending) {
        if let Some(attempt) = self.site.state().attempts.get(attempt).filter(|attempt| attempt.stop.borrow().is_none())
        {
            attempt.stop.send_replace(Some(ending));
        }
    }

    fn output(&self, attempt: &AttemptId) -> Option<Json> {
        self.site.state().attempts.get(attempt)?.saved.output.clone()
    }

    fn forget(&mut self, attempt: &AttemptId) {
        self.site.state().attempts.remove(attempt);
        self.site.disk.forget(attempt);
    }
}
