//! One attempt from start to result: run it, judge whose fault a failure is, save the result, and only then show it.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::{Span, millis, show};
use spillway_engine::model::mailbox::{AttemptReport, AttemptSpec, Ending, Progress};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::disk::Saved;
use crate::log::Transcript;
use crate::run::Folder;
use crate::site::{Site, survive};
use crate::{run, upkeep};

/// Slurm and a shutdown signal the trial and the agent together. The agent's own signal may take this long to tell.
const SHARED_SIGNAL_DELAY: Duration = Duration::from_millis(500);

/// An attempt under way.
pub struct Running<'a> {
    pub site: &'a Arc<Site>,
    pub spec: &'a AttemptSpec,
    pub log: Transcript,
    pub cutoff: Cutoff,
    pub output: Option<Json>,
    /// Of the command that it has started or been given.
    pub folder: Option<Folder>,
    began: Instant,
}

/// What may end an attempt early.
pub struct Cutoff {
    stop: watch::Receiver<Option<Ending>>,
    timeout: Duration,
    since: Instant,
}

impl Cutoff {
    pub async fn stopped(&mut self) -> Ending {
        let ending = self.stop.wait_for(Option::is_some).await;
        ending.ok().and_then(|ending| ending.clone()).unwrap_or(Ending::Stopped)
    }

    pub async fn reached(&mut self) -> Ending {
        let deadline = self.since + self.timeout;
        tokio::select! {
            biased;
            ending = self.stopped() => ending,
            () = sleep_until(deadline) => Ending::TimedOut,
        }
    }

    /// The timeout counts from now.
    pub fn restart(&mut self) {
        self.since = Instant::now();
    }
}

impl Running<'_> {
    fn ran_for(&self) -> Span {
        Span(Duration::from_millis(millis(self.began.elapsed())))
    }

    /// Called about once a second.
    pub fn note(&mut self, progress: Option<Progress>) {
        self.log.flush_stale_lines();
        self.site.amend(&self.spec.attempt, |report| {
            report.ran_for = self.ran_for();
            report.progress = progress.or(report.progress.take());
        });
    }

    async fn execute(&mut self) -> Ending {
        let disk = &self.site.disk;
        let noted =
            || disk.note_started(&self.spec.attempt).map_err(|error| format!("the disk takes no writes: {error}"));
        let space = tokio::select! {
            biased;
            space = disk.check_space(self.site.settings.min_free_disk) => space,
            ending = self.cutoff.stopped() => return ending,
        };
        if let Err(cause) = space.and_then(|()| noted()) {
            upkeep::record_health(self.site, Some(cause.clone()));
            return Ending::HandedBack(format!("the worker is unfit: {cause}"));
        }
        let ending = run::execute(self).await.unwrap_or_else(|ending| ending);

        let sigterm = Signal::SIGTERM as i32;
        if [Ending::Signalled(sigterm), Ending::Exited(128 + sigterm)].contains(&ending)
            && let Ok(Some(cause)) = timeout(SHARED_SIGNAL_DELAY, self.cutoff.stop.wait_for(Option::is_some))
                .await
                .map(|stop| stop.ok()?.clone())
        {
            return cause;
        }
        ending
    }

    /// Clears up after a panic. The attempt is lost, not handed back, so a job that always causes one comes to an end.
    async fn abandon(&mut self, cause: String) -> Ending {
        self.output = None;
        if let Some(folder) = &self.folder {
            let _ = survive(folder.kill_all(self.site, None)).await;
            folder.remove(self.site).await;
        }
        Ending::Lost(cause)
    }
}

pub async fn run(site: Arc<Site>, spec: AttemptSpec, stop: watch::Receiver<Option<Ending>>) {
    tracing::info!(trial = ?spec.trial, attempt = spec.number, task = spec.task_name, "starting");
    let began = Instant::now();
    let cutoff = Cutoff { stop, timeout: spec.task.timeout.0, since: began };
    let log = site.logs.for_attempt(&spec.attempt);
    let mut running = Running { site: &site, spec: &spec, log, cutoff, output: None, folder: None, began };
    let mut ending = match survive(running.execute()).await {
        Ok(ending) => ending,
        Err(cause) => running.abandon(cause).await,
    };
    let ran_for = running.ran_for();
    let Running { log, mut output, cutoff, .. } = running;

    // A broken machine fails trials quickly, and would empty the queue if its failures counted.
    let has_failed = ending != Ending::Exited(0) && cutoff.stop.borrow().as_ref() != Some(&ending);
    if has_failed && let Err(cause) = upkeep::check_health(&site).await {
        if !matches!(ending, Ending::HandedBack(_)) {
            ending = Ending::HandedBack(format!("the trial {} on a worker that is unfit: {cause}", describe(&ending)));
        }
        output = None;
    }

    let outcome = format!("{} after {}", describe(&ending), show(ran_for.0));
    tracing::info!(trial = ?spec.trial, attempt = spec.number, "{}", outcome.escape_debug());
    let report = AttemptReport {
        attempt: spec.attempt.clone(),
        ran_for,
        has_output: output.is_some(),
        stderr_tail: log.last_errors().filter(|_| ending != Ending::Exited(0)),
        progress: site.state().attempts.get(&spec.attempt).and_then(|attempt| attempt.saved.report.progress.clone()),
        ending: Some(ending),
    };
    let _ = survive(log.close(Some(&outcome))).await;
    publish(&site, Saved { report, output }).await;
}

pub async fn publish(site: &Site, saved: Saved) {
    if let Err(error) = site.disk.save(&saved).await {
        tracing::warn!(%error, "cannot save a result; it is lost if the agent dies before reporting it");
    }
    site.announce(|state| {
        if let Some(attempt) = state.attempts.get_mut(&saved.report.attempt) {
            attempt.saved = saved;
        }
    });
}

pub fn describe(ending: &Ending) -> String {
    match ending {
        Ending::Exited(code) => format!("exited with {code}"),
        Ending::Signalled(signal) => format!("was killed by signal {signal}"),
        Ending::TimedOut => "timed out".to_owned(),
        Ending::OutOfMemory => "ran out of memory".to_owned(),
        Ending::BadOutput(cause) => format!("gave a bad output ({cause})"),
        Ending::NotStarted(cause) => format!("did not start ({cause})"),
        Ending::Stopped => "was stopped".to_owned(),
        Ending::HandedBack(cause) => format!("was handed back ({cause})"),
        Ending::Interrupted => "was interrupted".to_owned(),
        Ending::Lost(cause) => format!("was lost ({cause})"),
    }
}
