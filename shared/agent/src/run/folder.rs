//! A command's folder. While it exists the command may have processes, and its path alone leads to them all.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use spillway_engine::basics::text::digest;

use crate::container::Container;
use crate::disk::make_folder;
use crate::process::{Account, Launch, MARK_VARIABLE, Pipe, Process, Verdict, kill_marked};
use crate::site::Site;

/// The folder itself is the agent's, so a trial cannot swap what is directly in it for a link.
#[derive(Clone, Debug)]
pub struct Folder {
    pub path: PathBuf,
    /// Names the command's cgroup and container, and is in the environment of its processes.
    pub mark: String,
}

impl Folder {
    pub fn at(path: PathBuf) -> Folder {
        Folder { mark: digest(path.as_os_str().as_encoded_bytes())[..16].to_owned(), path }
    }

    pub fn create(site: &Site, name: &str) -> io::Result<Folder> {
        let path = site.disk.runs().join(name);
        make_folder(&path, 0o711)?;
        Ok(Folder::at(path))
    }

    pub fn create_unique(site: &Site, kind: &str) -> io::Result<Folder> {
        Folder::create(site, &format!("{kind}-{:08x}", fastrand::u32(..)))
    }

    /// Returns the file's path.
    pub fn add_private_file(&self, name: &str, text: &str) -> io::Result<String> {
        self.add_file(name, text, None).map(|path| path.to_string_lossy().into_owned())
    }

    /// Writes, or replaces in one step, a file that only the agent and `reader` may read.
    pub fn add_file(&self, name: &str, text: &str, reader: Option<&Account>) -> io::Result<PathBuf> {
        let (path, draft) = (self.path.join(name), self.path.join(format!("{name}.new")));
        let _ = fs::remove_file(&draft);
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?.write_all(text.as_bytes())?;
        reader.map(|reader| reader.take(&draft)).transpose()?;
        fs::rename(draft, &path)?;
        Ok(path)
    }

    /// Makes a folder that only `owner`, or else the agent's user, may use.
    pub fn add_folder(&self, name: impl AsRef<Path>, owner: Option<&Account>) -> io::Result<()> {
        let path = self.path.join(name);
        make_folder(&path, 0o700)?;
        owner.map_or(Ok(()), |owner| owner.take(&path))
    }

    /// A container's client is left unmarked, lest an engine's long-lived helpers inherit the mark.
    pub fn mark(&self, launch: &mut Launch) {
        if launch.container.is_none() {
            launch.environment.push((MARK_VARIABLE.into(), self.mark.clone().into()));
        }
    }

    pub fn cgroup(&self, site: &Site) -> Option<PathBuf> {
        site.cgroups.as_ref().map(|cgroups| cgroups.group(&self.mark))
    }

    /// Stops the command if it still runs, and returns when its processes are gone.
    pub async fn end(&self, site: &Site, process: Process, sink: &mut (impl FnMut(Pipe, &[u8]) + Send)) -> Verdict {
        let session = process.session;
        let verdict = process.end(sink).await;
        if !verdict.clean {
            self.kill_all(site, session).await;
        }
        verdict
    }

    /// Removes the container and kills the processes, without a keeper's help. If they will not go, the trial need
    /// not wait for them: the worker is unfit, and so has no free slot, until `clear_stuck` sees them gone.
    pub async fn kill_all(&self, site: &Site, mut session: Option<Pid>) {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(20));
        while let Err(cause) = self.kill_once(site, &mut session).await {
            if began.elapsed() > site.settings.health_timeout {
                tracing::error!("cannot end the command of {}: {cause}", self.path.display());
                return site.announce(|state| drop(state.stuck.insert(self.path.clone(), cause)));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    async fn kill_once(&self, site: &Site, session: &mut Option<Pid>) -> Result<(), String> {
        if kill_marked(&self.mark, self.cgroup(site).as_deref(), *session) {
            return Err("a process outlives SIGKILL; a GPU or a disk may have hung".to_owned());
        }
        // The id of a session that is empty may be given to another.
        *session = None;
        match Container::left_in(&site.settings, self) {
            Some(container) => {
                container.remove(site).await.map_err(|cause| format!("a container will not go: {cause}"))
            }
            None => Ok(()),
        }
    }

    /// Tries again to end the commands that would not go.
    pub async fn clear_stuck(site: &Site) -> Result<(), String> {
        let stuck: Vec<PathBuf> = site.state().stuck.keys().cloned().collect();
        for folder in stuck.into_iter().map(Folder::at) {
            folder.kill_once(site, &mut None).await?;
            site.announce(|state| drop(state.stuck.remove(&folder.path)));
            folder.remove(site).await;
        }
        Ok(())
    }

    /// The folder of a command that will not go stays, so that a restarted agent knows of it too.
    pub async fn remove(&self, site: &Site) {
        if !site.state().stuck.contains_key(&self.path) {
            site.cgroups.as_ref().inspect(|cgroups| cgroups.release(&self.mark));
            site.disk.remove(self.path.clone()).await;
        }
    }
}
