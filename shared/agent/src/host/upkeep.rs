//! Keeping the machine fit for trials: clearing what the last agent left, carrying out set-ups, and checking health.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use spillway_engine::basics::text::digest;
use spillway_engine::basics::time::MINUTE;
use spillway_engine::model::mailbox::{Ending, WorkerSetup};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::context::AgentContext;
use crate::base::disk::{read_small, remove_or_warn};
use crate::base::{Backoff, lock, survive};
use crate::process::Launch;
use crate::run::{Folder, Setback, run_script};

/// A cloud machine whose set-up fails is replaced long before this. A base worker has nobody to replace it.
const SETUP_RETRY: Duration = MINUTE.saturating_mul(5);

pub async fn run(context: Arc<AgentContext>, mut setups: watch::Receiver<Option<WorkerSetup>>) {
    let _ = survive(recover(&context)).await;
    let Ok(Some(mut setup)) = setups.wait_for(Option::is_some).await.map(|setup| setup.clone()) else {
        return;
    };
    loop {
        let prepared = survive(prepare(&context, &setup)).await.flatten();
        let retry_at = prepared.is_err().then(|| Instant::now() + SETUP_RETRY);
        if !setups.has_changed().unwrap_or(true) {
            match &prepared {
                Ok(()) => tracing::info!("prepared for trials"),
                Err(cause) => tracing::error!("taking no trials: {cause}"),
            }
            let state = &mut *lock(&context.setup);
            (state.done, state.fault) = (prepared.is_ok().then(|| setup.digest.clone()), prepared.err());
            context.news.notify_one();
        }
        while retry_at.is_none_or(|due| Instant::now() < due) {
            match timeout(context.settings.health_interval, setups.changed()).await {
                Ok(Ok(())) => break,
                Ok(Err(_)) => return,
                Err(_) if retry_at.is_none() => drop(context.health.check().await),
                Err(_) => {}
            }
            let _ = survive(context.residents.dismiss_unused()).await;
        }
        setup = setups.borrow_and_update().clone().unwrap_or(setup);
    }
}

/// Ends whatever the last agent left running. Only then may its attempts be reported lost.
async fn recover(context: &AgentContext) {
    let folders = Folder::all_in(&context.disk);
    for folder in &folders {
        tracing::warn!("clearing {}, which the last agent left", folder.path.display());
        let _ = survive(context.folders.kill_all(folder, None)).await;
    }
    for mut saved in context.attempts.unfinished() {
        saved.report.ending = Some(Ending::Lost("the agent was restarted while the trial ran".to_owned()));
        context.attempts.publish(saved).await;
    }
    // Last, as it can take long.
    for folder in folders {
        context.folders.remove(&folder).await;
    }
}

async fn prepare(context: &AgentContext, setup: &WorkerSetup) -> Result<(), String> {
    context.residents.dismiss_all().await;
    if let Some(script) = &setup.setup {
        set_up(context, script, setup.setup_timeout.0).await?;
    }
    pull_images(context, setup).await;
    context.health.set_command(setup.health_check.clone());
    let _ = context.health.check().await;
    Ok(())
}

/// One task's image must not keep every other task off the worker, so an unavailable registry gets less patience here.
/// The task's own trials try again, and say why.
async fn pull_images(context: &AgentContext, setup: &WorkerSetup) {
    let (mut backoff, mut give_up_at) = (Backoff::new(context.settings.patience), None);
    for image in &setup.images {
        while let Err(setback) = context.containers.refresh(image).await {
            tracing::warn!(image, "not pulled: {}", setback.cause());
            let Setback::Passing(_) = setback else { break };
            let give_up_at = *give_up_at.get_or_insert(Instant::now() + context.settings.patience / 10);
            let Some(pause) = backoff.next_pause().filter(|pause| Instant::now() + *pause < give_up_at) else { break };
            sleep(pause).await;
        }
    }
}

async fn set_up(context: &AgentContext, script: &str, limit: Duration) -> Result<(), String> {
    let (marker, script_digest) = (context.disk.setup_marker(), digest(script));
    if read_small(&marker).is_some_and(|done| done == script_digest) {
        return Ok(());
    }
    tracing::info!("running the pool's set-up");
    let unwritable = |error| format!("cannot write the set-up script: {error}");
    remove_or_warn(&marker);
    let folder = context.folders.create_unique("setup").map_err(unwritable)?;
    let path = folder.add_private_file("setup", &script.replace("\r\n", "\n")).map_err(unwritable)?;
    let command = interpreter(script).into_iter().chain([path]).collect();
    let launch = Launch { may_leave_daemons: true, ..Launch::new(command, context.settings.environment.clone()) };
    let ran = run_script(&context.settings, &context.folders, folder, launch, limit, context.logs.for_agent()).await;
    ran.map_err(|how| format!("the set-up {how}"))?;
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
