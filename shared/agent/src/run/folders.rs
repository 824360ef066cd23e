//! Making commands' folders, and taking each away once its processes, container and cgroup are gone.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use spillway_engine::basics::units::Size;
use tokio::sync::Notify;

use super::Folder;
use super::container::Container;
use crate::base::disk::{StateDir, make_folder};
use crate::base::{Pipe, Settings, lock};
use crate::process::{Cgroups, Placement, Process, Verdict, kill_marked};

pub struct Folders {
    settings: Arc<Settings>,
    disk: Arc<StateDir>,
    news: Arc<Notify>,
    cgroups: Option<Cgroups>,
    /// The folders of commands that will not go, with the cause.
    stuck: Mutex<BTreeMap<PathBuf, String>>,
}

impl Folders {
    pub fn new(settings: Arc<Settings>, disk: Arc<StateDir>, news: Arc<Notify>) -> Folders {
        let cgroups = settings.use_cgroups.then(Cgroups::claim).flatten();
        Folders { settings, disk, news, cgroups, stuck: Mutex::default() }
    }

    pub fn create(&self, name: &str) -> io::Result<Folder> {
        let path = self.disk.runs().join(name);
        make_folder(&path, 0o711)?;
        Ok(Folder::at(path))
    }

    pub fn create_unique(&self, kind: &str) -> io::Result<Folder> {
        self.create(&format!("{kind}-{:08x}", fastrand::u32(..)))
    }

    pub fn describe_cgroups(&self) -> &'static str {
        self.cgroups.as_ref().map_or("without cgroups", Cgroups::describe)
    }

    pub fn cgroup(&self, folder: &Folder) -> Option<PathBuf> {
        self.cgroups.as_ref().map(|cgroups| cgroups.group(&folder.mark))
    }

    pub fn create_cgroup(&self, folder: &Folder, memory: Size) -> Option<Placement> {
        let created = self.cgroups.as_ref()?.create(&folder.mark, memory);
        created.inspect_err(|error| tracing::warn!(%error, "cannot make a cgroup")).ok()
    }

    /// Stops the command if it still runs, and returns when its processes are gone.
    pub async fn end(&self, folder: &Folder, process: Process, sink: &mut (impl FnMut(Pipe, &[u8]) + Send)) -> Verdict {
        let session = process.session;
        let verdict = process.end(sink).await;
        if !verdict.clean {
            self.kill_all(folder, session).await;
        }
        verdict
    }

    /// Removes the container and kills the processes, without a keeper's help. If they will not go, the trial need
    /// not wait for them: the worker is unfit, and so has no free slot, until `clear_stuck` sees them gone.
    pub async fn kill_all(&self, folder: &Folder, mut session: Option<Pid>) {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(20));
        while let Err(cause) = self.kill_once(folder, &mut session).await {
            if began.elapsed() > self.settings.health_timeout {
                tracing::error!("cannot end the command of {}: {cause}", folder.path.display());
                lock(&self.stuck).insert(folder.path.clone(), cause);
                return self.news.notify_one();
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    async fn kill_once(&self, folder: &Folder, session: &mut Option<Pid>) -> Result<(), String> {
        if kill_marked(&folder.mark, self.cgroup(folder).as_deref(), *session) {
            return Err("a process outlives SIGKILL; a GPU or a disk may have hung".to_owned());
        }
        // The id of a session that is empty may be given to another.
        *session = None;
        match Container::left_in(&self.settings, folder) {
            Some(container) => container.remove().await.map_err(|cause| format!("a container will not go: {cause}")),
            None => Ok(()),
        }
    }

    /// Why a command will not go, if there is one.
    pub fn fault(&self) -> Option<String> {
        lock(&self.stuck).values().next().cloned()
    }

    /// Tries again to end the commands that would not go.
    pub async fn clear_stuck(&self) -> Result<(), String> {
        let stuck: Vec<PathBuf> = lock(&self.stuck).keys().cloned().collect();
        for folder in stuck.into_iter().map(Folder::at) {
            self.kill_once(&folder, &mut None).await?;
            lock(&self.stuck).remove(&folder.path);
            self.news.notify_one();
            self.remove(&folder).await;
        }
        Ok(())
    }

    /// The folder of a command that will not go stays, so that a restarted agent knows of it too.
    pub async fn remove(&self, folder: &Folder) {
        if !lock(&self.stuck).contains_key(&folder.path) {
            self.cgroups.as_ref().inspect(|cgroups| cgroups.release(&folder.mark));
            self.disk.remove(folder.path.clone()).await;
        }
    }

    pub async fn remove_from(&self, folder: &Folder, name: &str) {
        self.disk.remove(folder.path.join(name)).await;
    }
}
