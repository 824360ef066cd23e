//! A task's command: starting it with its files, environment and container, watching it, and clearing up after it.

mod access;
mod environment;
mod exchange;
mod folder;
mod output;
mod provision;
mod resident;

use std::time::Duration;

use nix::sys::signal::Signal;
use spillway_engine::model::mailbox::{AttemptSpec, Ending};
use tokio::time::{MissedTickBehavior, interval};

use self::access::Access;
pub use self::environment::Environment;
pub use self::folder::Folder;
pub use self::resident::Residents;
use crate::attempt::Running;
use crate::container::Container;
use crate::log::Transcript;
use crate::process::{Exit, Launch, Process, count_oom_kills};
use crate::site::Site;

/// Runs the attempt until none of its processes or files is left. An `Err` is an ending from before its command ran.
pub async fn execute(attempt: &mut Running<'_>) -> Result<Ending, Ending> {
    let (site, spec) = (attempt.site, attempt.spec);
    if spec.task.resident {
        return resident::execute(attempt).await;
    }
    site.residents.make_room(site, spec).await;
    let folder = Folder::create(site, &spec.attempt.0).map_err(unwritable)?;
    let mut run = Run::start(attempt, folder.clone()).await?;

    let mut ticks = ticks();
    let cut = loop {
        let mut sink = |pipe, bytes: &[u8]| attempt.log.write(pipe, bytes);
        tokio::select! {
            runs = run.process.pump(&mut sink) => if !runs { break None },
            ending = attempt.cutoff.reached() => break Some(ending),
            _ = ticks.tick() => attempt.note(exchange::read_progress(&folder)),
        }
    };
    let mut ending = run.end(site, &mut attempt.log, cut).await;
    attempt.note(exchange::read_progress(&folder));
    match (exchange::read_output(&folder), &ending) {
        (Ok(output), Ending::Exited(_)) => attempt.output = output,
        (Err(cause), Ending::Exited(0)) => ending = Ending::BadOutput(cause),
        _ => {}
    }
    folder.remove(site).await;
    Ok(ending)
}

fn ticks() -> tokio::time::Interval {
    let mut ticks = interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

fn unwritable(error: std::io::Error) -> Ending {
    Ending::HandedBack(format!("the worker cannot write the trial's files: {error}"))
}

/// A command that has been started.
struct Run {
    folder: Folder,
    process: Process,
    container: Option<Container>,
    /// Keeps the role's credentials fresh.
    _access: Access,
    oom_kills_before: u64,
}

impl Run {
    /// On failure, nothing is left of the folder or the container.
    async fn start(attempt: &mut Running<'_>, folder: Folder) -> Result<Run, Ending> {
        attempt.folder = Some(folder.clone());
        let started = Run::provide_and_launch(attempt, &folder).await;
        if started.is_err() {
            folder.kill_all(attempt.site, None).await;
            folder.remove(attempt.site).await;
        }
        started
    }

    async fn provide_and_launch(attempt: &mut Running<'_>, folder: &Folder) -> Result<Run, Ending> {
        let (site, spec) = (attempt.site, attempt.spec);
        exchange::lay_out(&site.settings, spec, folder).map_err(unwritable)?;
        let mut environment = Environment::new(site, spec, folder)?;
        let access = provision::provision(attempt, folder, &mut environment).await;
        // Any progress so far told of a wait that is over.
        site.amend(&spec.attempt, |report| report.progress = None);
        let access = access?;
        tokio::select! {
            biased;
            ending = attempt.cutoff.reached() => Err(ending),
            started = Run::launch(site, spec, folder, environment, access) => started,
        }
    }

    async fn launch(
        site: &Site,
        spec: &AttemptSpec,
        folder: &Folder,
        environment: Environment,
        access: Access,
    ) -> Result<Run, Ending> {
        let settings = &site.settings;
        let (mut launch, container) = match &spec.task.image {
            Some(image) => {
                let container = Container::create(site, spec, image, folder, &environment).await?;
                (container.launch(settings, folder, spec.task.resident), Some(container))
            }
            None => {
                let command = environment::locate(&spec.task.command).into_iter().chain(trial_args(spec)).collect();
                let cgroup = site.cgroups.as_ref().map(|cgroups| cgroups.create(&folder.mark, spec.share.memory));
                let cgroup = cgroup.transpose().inspect_err(|error| tracing::warn!(%error, "cannot make a cgroup"));
                let launch = Launch {
                    folder: Some(folder.path.join(exchange::SCRATCH)),
                    user: settings.user.clone(),
                    cgroup: cgroup.unwrap_or_default(),
                    ..Launch::new(command, environment.over_inherited(settings))
                };
                (launch, None)
            }
        };
        (launch.grace, launch.reads_lines) = (spec.task.kill_grace.0, spec.task.resident);
        folder.mark(&mut launch);
        let oom_kills_before = count_oom_kills(folder.cgroup(site).as_deref());
        let process = Process::start(settings, &launch).await;
        let process =
            process.map_err(|error| Ending::HandedBack(format!("the worker cannot start a process: {error}")))?;
        Ok(Run { folder: folder.clone(), process, container, _access: access, oom_kills_before })
    }

    /// Ends every process, and says how the command ended: with `cut`, unless it had already ended by itself.
    async fn end(self, site: &Site, log: &mut Transcript, cut: Option<Ending>) -> Ending {
        let verdict = self.folder.end(site, self.process, &mut |pipe, bytes: &[u8]| log.write(pipe, bytes)).await;
        let mut in_container = None;
        if let Some(container) = &self.container {
            in_container = container.ending(site, &verdict.exit, log.last_output()).await;
            self.folder.kill_all(site, None).await;
        }
        let cgroup = self.folder.cgroup(site);
        let oom_killed = count_oom_kills(cgroup.as_deref()) > self.oom_kills_before;
        let counted_here = cgroup.is_some_and(|group| group.join("memory.events").exists());
        let own = in_container.unwrap_or_else(|| judge(verdict.exit, oom_killed, counted_here));
        cut.filter(|_| verdict.stopped).unwrap_or(own)
    }
}

/// A resident command gets each trial's arguments in its line instead.
pub fn trial_args(spec: &AttemptSpec) -> Vec<String> {
    if spec.task.resident { Vec::new() } else { spec.args.clone() }
}

/// Where kills are counted only for the whole machine, one is pinned on a command only if SIGKILL is how it ended.
fn judge(exit: Exit, oom_killed: bool, counted_here: bool) -> Ending {
    let sigkill = Signal::SIGKILL as i32;
    let killed = [Exit::Signal(sigkill), Exit::Code(128 + sigkill)].contains(&exit);
    match exit {
        Exit::Code(0) => Ending::Exited(0),
        _ if oom_killed && (counted_here || killed) => Ending::OutOfMemory,
        Exit::Code(code) => Ending::Exited(code),
        Exit::Signal(signal) => Ending::Signalled(signal),
        Exit::NotStarted(cause) => Ending::NotStarted(cause),
        Exit::Unable(cause) => Ending::Lost(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn out_of_memory_needs_both_a_kill_by_the_kernel_and_a_failure() {
        assert_eq!(judge(Exit::Signal(9), true, false), Ending::OutOfMemory);
        assert_eq!(judge(Exit::Code(137), true, false), Ending::OutOfMemory);
        assert_eq!(judge(Exit::Code(1), true, true), Ending::OutOfMemory);
        assert_eq!(judge(Exit::Code(1), true, false), Ending::Exited(1));
        assert_eq!(judge(Exit::Signal(9), false, true), Ending::Signalled(9));
        assert_eq!(judge(Exit::Code(0), true, true), Ending::Exited(0));
    }
}
