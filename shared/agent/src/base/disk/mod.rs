//! The state folder: what a restarted agent needs in order to finish what the last one began.
//!
//! ```text
//! lock         held while an agent uses the folder
//! setup.done   the digest of the last set-up script that succeeded
//! attempts/ID  an attempt that has started, and in the end its result, until the scaler has recorded it
//! runs/NAME/   the files of a command that may still have processes
//! files/RUN/   the cache of inputs, and files on their way in or out
//! kept/NAME/   what one tenant's commands keep between trials
//! logs/NAME    output that CloudWatch Logs does not have yet
//! ```
//!
//! Unless the agent is root its trials can write here, so nothing in it is taken on trust.

mod files;
mod remove;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::sys::statvfs::statvfs;
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::MINUTE;
use spillway_engine::basics::units::Size;
use spillway_engine::message::MAX_OUTPUT_BYTES;
use spillway_engine::model::mailbox::{AttemptId, AttemptReport};
use tokio::sync::watch;
use tokio::time::timeout;

use self::files::create_plain;
pub use self::files::{entries, make_folder, open_plain, read_small};
pub use self::remove::remove_or_warn;
use super::Settings;

/// An agent that was killed a moment ago may not have let go yet.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
/// How long a result waits for its folder to go. A million files take minutes.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(5);
const SYNC_AFTER: Duration = Duration::from_secs(1);
/// Several times the most slots, and few enough for one status to list.
const MOST_SAVED: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    pub report: AttemptReport,
    pub output: Option<Json>,
}

impl Saved {
    /// Whether the mailbox would take it as this attempt's. One that it refuses would hold up every other result.
    fn is_sound(&self, attempt: &AttemptId) -> bool {
        let fits = |output: &Json| output.text().len() <= MAX_OUTPUT_BYTES && output.check_limits().is_ok();
        self.report.attempt == *attempt
            && self.report.has_output == self.output.is_some()
            && self.output.as_ref().is_none_or(fits)
    }
}

pub struct StateDir {
    root: PathBuf,
    /// Each removal that is under way holds a receiver.
    removing: watch::Sender<()>,
    _lock: File,
}

impl StateDir {
    /// Takes the folder from whoever had it last, and does no more, since that agent's processes must be ended first.
    pub async fn take(settings: &Settings) -> anyhow::Result<StateDir> {
        let shown = settings.state_dir.display();
        let unusable = || format!("cannot keep state in {shown}; pass another --state-dir");
        DirBuilder::new().recursive(true).mode(0o755).create(&settings.state_dir).with_context(unusable)?;
        let root = settings.state_dir.canonicalize().with_context(unusable)?;
        let owner = root.metadata()?.uid();
        ensure!(owner == Uid::effective().as_raw(), "{shown} belongs to another user; pass another --state-dir");
        // `check` says why if this fails.
        let _ = lay_out(&root);

        let lock = create_plain(&root.join("lock")).with_context(unusable)?;
        let began = Instant::now();
        // Some cluster file systems have no locks. The mailbox still keeps two agents of one name apart.
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            ensure!(began.elapsed() < LOCK_PATIENCE, "another agent is using {shown}; give this one its own --name");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(StateDir { root, removing: watch::Sender::new(()), _lock: lock })
    }

    /// Whether trials can be run from here.
    pub fn check(&self, settings: &Settings) -> anyhow::Result<()> {
        let (root, shown) = (&self.root, settings.state_dir.display());
        lay_out(root).with_context(|| format!("cannot keep state in {shown}; pass another --state-dir"))?;
        ensure!(root.to_str().is_some(), "{shown} is not UTF-8; pass another --state-dir");
        if let Some((user, closed)) = settings.user.as_ref().and_then(|user| Some((user, user.barred_from(root)?))) {
            let closed = closed.display();
            bail!("trials run as {}, who may not enter {closed}; pass another --state-dir or --user", user.name);
        }
        Ok(())
    }

    pub fn files(&self) -> PathBuf {
        self.root.join("files")
    }

    pub fn kept(&self) -> PathBuf {
        self.root.join("kept")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

    pub fn setup_marker(&self) -> PathBuf {
        self.root.join("setup.done")
    }

    fn attempt(&self, attempt: &AttemptId) -> PathBuf {
        self.root.join("attempts").join(&attempt.0)
    }

    /// An attempt whose file is empty or damaged had started and has no result.
    pub fn saved_attempts(&self) -> Vec<Saved> {
        let mut files = entries(&self.root.join("attempts"));
        // The largest first, as those hold results.
        files.sort_by_cached_key(|path| std::cmp::Reverse(path.symlink_metadata().map_or(0, |found| found.len())));
        let is_id = |name: &&str| name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let mut attempts = Vec::new();
        for path in files {
            let name = path.file_name().and_then(|name| name.to_str()).filter(is_id);
            let Some(attempt) = name.filter(|_| attempts.len() < MOST_SAVED).map(|name| AttemptId(name.to_owned()))
            else {
                remove_or_warn(&path);
                continue;
            };
            let saved = read_small(&path).and_then(|text| serde_json::from_str::<Saved>(&text).ok());
            let saved = saved.filter(|saved| saved.is_sound(&attempt));
            attempts
                .push(saved.unwrap_or(Saved { report: AttemptReport { attempt, ..Default::default() }, output: None }));
        }
        attempts
    }

    pub fn note_started(&self, attempt: &AttemptId) -> io::Result<()> {
        create_plain(&self.attempt(attempt)).map(drop)
    }

    /// A write that is cut short leaves the attempt as it was: started, with no result.
    pub async fn save(&self, saved: &Saved) -> io::Result<()> {
        let (path, bytes) = (self.attempt(&saved.report.attempt), serde_json::to_vec(saved)?);
        let write = move || create_plain(&path).and_then(|mut file| file.write_all(&bytes).map(|()| file));
        tokio::spawn(sync_if_kept(tokio::task::spawn_blocking(write).await??));
        Ok(())
    }

    pub fn forget(&self, attempt: &AttemptId) {
        remove_or_warn(&self.attempt(attempt));
    }

    /// A removal that takes long goes on in the background.
    pub async fn remove(&self, folder: PathBuf) {
        let token = self.promise_room();
        let removal = tokio::task::spawn_blocking(move || {
            remove_or_warn(&folder);
            drop(token);
        });
        let _ = timeout(REMOVAL_PATIENCE, removal).await;
    }

    /// Held for files that are about to go. Until it is dropped, they count as a removal under way.
    pub fn promise_room(&self) -> watch::Receiver<()> {
        self.removing.subscribe()
    }

    pub async fn finish_removals(&self) {
        self.removing.closed().await;
    }

    /// A disk that a trial filled is not the worker's fault, so its files get time to go.
    pub async fn check_space(&self, least: Size) -> Result<(), String> {
        if self.check_space_now(least).is_ok() {
            return Ok(());
        }
        let _ = timeout(MINUTE * 5, self.finish_removals()).await;
        self.check_space_now(least)
    }

    pub fn check_space_now(&self, least: Size) -> Result<(), String> {
        let shown = self.root.display();
        // A trial, or a cleaner of temporary files, may have locked or removed some of it.
        lay_out(&self.root).map_err(|error| format!("the disk takes no writes: {shown}: {error}"))?;
        let disk = statvfs(&self.root).map_err(|error| format!("the disk of {shown} does not answer: {error}"))?;
        let free = Size { mib: disk.blocks_available().saturating_mul(disk.fragment_size()) >> 20 };
        if free < least {
            return Err(format!("the disk is full: {shown} has less than {least} free"));
        }
        // A file system that makes inodes as it goes reports none at all.
        if disk.files() > 0 && disk.files_available() < 100 {
            return Err(format!("the disk is full: {shown} has run out of inodes"));
        }
        let probe = self.root.join("probe");
        let written =
            create_plain(&probe).and_then(|mut file| file.write_all(b"x")).and_then(|()| fs::remove_file(&probe));
        written.map_err(|error| format!("the disk takes no writes: {shown}: {error}"))
    }
}

/// A result outlives the agent at once, and a power cut from then on. Most are recorded sooner, and spare the disk.
async fn sync_if_kept(file: File) {
    tokio::time::sleep(SYNC_AFTER).await;
    if file.metadata().is_ok_and(|found| found.nlink() > 0) {
        tokio::task::spawn_blocking(move || file.sync_data());
    }
}

fn lay_out(root: &Path) -> io::Result<()> {
    // The rest of its mode is its owner's to choose.
    if let Some(mode) = root.metadata().ok().map(|found| found.mode()).filter(|mode| mode & 0o700 != 0o700) {
        fs::set_permissions(root, Permissions::from_mode(mode | 0o700))?;
    }
    DirBuilder::new().recursive(true).mode(0o755).create(root)?;
    for (name, mode) in [("attempts", 0o700), ("files", 0o700), ("logs", 0o700), ("runs", 0o711)] {
        let folder = root.join(name);
        if !folder.is_dir() {
            remove_or_warn(&folder);
        }
        make_folder(&folder, mode)?;
    }
    Ok(())
}
