//! Running one of the pool's own scripts, as the agent's user.

use std::time::Duration;

use spillway_engine::basics::time::show;
use tokio::time::timeout;

use super::{Folder, Folders};
use crate::base::Settings;
use crate::log::Transcript;
use crate::process::{Exit, Launch, Process};

/// On failure, how it failed and the last that it wrote.
pub async fn run_script(
    settings: &Settings,
    folders: &Folders,
    folder: Folder,
    mut launch: Launch,
    limit: Duration,
    mut log: Transcript,
) -> Result<(), String> {
    folder.mark(&mut launch);
    launch.grace = Duration::from_secs(2);
    let outcome = match Process::start(settings, &launch).await {
        Ok(mut process) => {
            let mut sink = |pipe, bytes: &[u8]| log.write(pipe, bytes);
            let _ = timeout(limit, async { while process.pump(&mut sink).await {} }).await;
            let verdict = folders.end(&folder, process, &mut sink).await;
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
    folders.remove(&folder).await;
    let said = log.last_output().map(|output| format!(": {output}")).unwrap_or_default();
    log.close(None).await;
    outcome.map_err(|how| how + &said)
}
