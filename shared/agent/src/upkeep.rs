//! Keeping the machine fit for trials: clearing what the last agent left, carrying out briefs, and checking health.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use spillway_engine::basics::text::digest;
use spillway_engine::basics::time::{MINUTE, show};
use spillway_engine::model::mailbox::{Ending, WorkerSetup};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::disk::{Saved, entries, read_small, remove_or_warn};
use crate::log::Transcript;
use crate::process::{Exit, Launch, Process};
use crate::run::Folder;
use crate::setback::{Backoff, Setback};
use crate::site::{Site, survive};
use crate::{container, hardware};

/// A cloud machine whose set-up fails is replaced long before this. A base worker has nobody to replace it.
const SETUP_RETRY: Duration = MINUTE.saturating_mul(5);

pub async fn run(site: Arc<Site>, mut worker_setups: watch::Receiver<Option<WorkerSetup>>) {
    let _ = survive(recover(&site)).await;
    let Ok(Some(mut worker_setup)) =
        worker_setups.wait_for(Option::is_some).await.map(|worker_setup| worker_setup.clone())
    else {
        return;
    };
    loop {
        let prepared = survive(prepare(&site, &worker_setup)).await.flatten();
        let retry_at = prepared.is_err().then(|| Instant::now() + SETUP_RETRY);
        if !worker_setups.has_changed().unwrap_or(true) {
            match &prepared {
                Ok(()) => tracing::info!("prepared for trials"),
                Err(cause) => tracing::error!("taking no trials: {cause}"),
            }
            site.announce(|state| {
                state.setup_done = prepared.is_ok().then(|| worker_setup.digest.clone());
                state.setup_fault = prepared.err();
            });
        }
        while retry_at.is_none_or(|due| Instant::now() < due) {
            match timeout(site.settings.health_interval, worker_setups.changed()).await {
                Ok(Ok(())) => break,
                Ok(Err(_)) => return,
                Err(_) if retry_at.is_none() => drop(check_health(&site).await),
                Err(_) => {}
            }
            let _ = survive(site.residents.dismiss_unused(&site)).await;
        }
        worker_setup = worker_setups.borrow_and_update().clone().unwrap_or(worker_setup);
    }
}

/// Ends whatever the last agent left running. Only then may its attempts be reported lost.
async fn recover(site: &Site) {
    let folders: Vec<Folder> = entries(&site.disk.runs()).into_iter().map(Folder::at).collect();
    for folder in &folders {
        tracing::warn!("clearing {}, which the last agent left", folder.path.display());
        let _ = survive(folder.kill_all(site, None)).await;
    }
    let left: Vec<Saved> = site.state().attempts.values().map(|attempt| attempt.saved.clone()).collect();
    for mut saved in left.into_iter().filter(|saved| saved.report.ending.is_none()) {
        saved.report.ending = Some(Ending::Lost("the agent was restarted while the trial ran".to_owned()));
        crate::attempt::publish(site, saved).await;
    }
    // Last, as it can take long.
    for folder in folders {
        folder.remove(site).await;
    }
}

async fn prepare(site: &Site, worker_setup: &WorkerSetup) -> Result<(), String> {
    site.residents.dismiss_all(site).await;
    if let Some(script) = &worker_setup.setup {
        set_up(site, script, worker_setup.setup_timeout.0).await?;
    }
    pull_images(site, worker_setup).await;
    site.state().health_check.clone_from(&worker_setup.health_check);
    let _ = check_health(site).await;
    Ok(())
}

/// One task's image must not keep every other task off the worker, so a registry in trouble gets less patience here.
/// The task's own trials try again, and say why.
async fn pull_images(site: &Site, worker_setup: &WorkerSetup) {
    let (mut backoff, mut give_up_at) = (Backoff::new(site.settings.patience), None);
    for image in &worker_setup.images {
        while let Err(setback) = container::refresh(site, image).await {
            tracing::warn!(image, "not pulled: {}", setback.cause());
            let Setback::Passing(_) = setback else { break };
            let give_up_at = *give_up_at.get_or_insert(Instant::now() + site.settings.patience / 10);
            let Some(pause) = backoff.next_pause().filter(|pause| Instant::now() + *pause < give_up_at) else { break };
            sleep(pause).await;
        }
    }
}

async fn set_up(site: &Site, script: &str, limit: Duration) -> Result<(), String> {
    let (marker, script_digest) = (site.disk.setup_marker(), digest(script));
    if read_small(&marker).is_some_and(|done| done == script_digest) {
        return Ok(());
    }
    tracing::info!("running the pool's set-up");
    let unwritable = |error| format!("cannot write the set-up script: {error}");
    remove_or_warn(&marker);
    let folder = Folder::create_unique(site, "setup").map_err(unwritable)?;
    let path = folder.add_private_file("setup", &script.replace("\r\n", "\n")).map_err(unwritable)?;
    let command = interpreter(script).into_iter().chain([path]).collect();
    let launch = Launch { may_leave_daemons: true, ..Launch::new(command, site.settings.environment.clone()) };
    run_script(site, folder, launch, limit, site.logs.for_agent()).await.map_err(|how| format!("the set-up {how}"))?;
    fs::write(marker, script_digest).map_err(unwritable)
}

/// Reading the `#!` line here lets the script run from a file system that is mounted `noexec`.
fn interpreter(script: &str) -> Vec<String> {
    let words = match script.trim_start().lines().next().and_then(|line| line.strip_prefix("#!")) {
        Some(line) => line.trim().splitn(2, ' ').map(str::trim).collect(),
        None if fs::exists("/bin/bash").unwrap_or(false) => vec!["/bin/bash", "-e", "-o", "pipefail"],
        None => vec!["/bin/sh", "-e"],
    };
    words.into_iter().map(str::to_owned).collect()
}

/// On failure, how it failed and the last that it wrote.
async fn run_script(
    site: &Site,
    folder: Folder,
    mut launch: Launch,
    limit: Duration,
    mut log: Transcript,
) -> Result<(), String> {
    folder.mark(&mut launch);
    launch.grace = Duration::from_secs(2);
    let outcome = match Process::start(&site.settings, &launch).await {
        Ok(mut process) => {
            let mut sink = |pipe, bytes: &[u8]| log.write(pipe, bytes);
            let _ = timeout(limit, async { while process.pump(&mut sink).await {} }).await;
            let verdict = folder.end(site, process, &mut sink).await;
            match verdict.exit {
                Exit::NotStarted(cause) | Exit::Unable(cause) => Err(format!("did not run: {cause}")),
                _ if verdict.stopped => Err(format!("did not finish in {}", show(limit))),
                Exit::Code(0) => Ok(()),
                Exit::Code(code) => Err(format!("exited with {code}")),
                Exit::Signal(signal) => Err(format!("was killed by signal {signal}")),
            }
        }
        Err(error) => Err(format!("did not run: {error}")),
    };
    folder.remove(site).await;
    let said = log.last_output().map(|output| format!(": {output}")).unwrap_or_default();
    log.close(None).await;
    outcome.map_err(|how| how + &said)
}

/// Runs every check, and records the result.
pub async fn check_health(site: &Site) -> Result<(), String> {
    let _one_at_a_time = site.checking.lock().await;
    let checks = async {
        Folder::clear_stuck(site).await?;
        site.disk.check_space(site.settings.min_free_disk).await?;
        hardware::discover(site).await?;
        if let Some(engine) = site.engine.get() {
            engine.check(site).await.map_err(|error| error.to_string())?;
        }
        let command = site.state().health_check.clone();
        if command.is_empty() {
            return Ok(());
        }
        let folder =
            Folder::create_unique(site, "health").map_err(|error| format!("the disk takes no writes: {error}"))?;
        let launch = Launch::new(command, site.settings.environment.clone());
        let checked = run_script(site, folder, launch, site.settings.health_timeout, Transcript::unlogged()).await;
        checked.map_err(|how| format!("the health check {how}"))
    };
    let outcome = survive(checks).await.flatten();
    record_health(site, outcome.clone().err());
    outcome
}

/// The first cause stands for as long as the worker is unfit, so that one whose wording varies is not news each time.
pub fn record_health(site: &Site, fault: Option<String>) {
    if site.state().health_fault.is_some() != fault.is_some() {
        match &fault {
            Some(cause) => tracing::error!("taking no trials: {cause}"),
            None => tracing::info!("healthy again"),
        }
        site.announce(|state| state.health_fault = fault);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_chooses_its_interpreter_as_the_kernel_would() {
        assert_eq!(interpreter("#!/usr/bin/env python3\r\nprint(1)"), ["/usr/bin/env", "python3"]);
        assert_eq!(interpreter("\n#! /bin/sh\n"), ["/bin/sh"]);
        assert_eq!(interpreter("apt-get update")[1], "-e");
    }
}
