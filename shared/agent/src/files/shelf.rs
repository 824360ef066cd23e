//! Where files wait while no command is to see them, and how much room there is for them.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::statvfs::statvfs;
use spillway_engine::basics::time::MINUTE;
use spillway_files::{Dir, Error, Meter, Owner, Result, blocking};
use tokio::time::timeout;

use super::job::leave_to_run;
use crate::base::Settings;
use crate::base::disk::{StateDir, entries, make_folder, remove_or_warn};

/// Copies that are kept only for speed leave a tenth of the disk to the trials, or this much.
const MOST_HEADROOM: u64 = 10 << 30;
/// A copy can be given up between two steps of this size.
const COPY_STEP: u64 = 64 << 20;
const LEAVING_PATIENCE: Duration = MINUTE.saturating_mul(5);

pub struct Shelves {
    disk: Arc<StateDir>,
    /// Of this run of the agent.
    root: PathBuf,
    min_free: u64,
    pub owner: Option<Owner>,
}

/// In bytes.
pub struct Room {
    /// Beyond what keeps the worker fit.
    pub free: u64,
    pub headroom: u64,
}

impl Shelves {
    /// Begins to remove what earlier agents left.
    pub fn new(settings: &Settings, disk: Arc<StateDir>) -> Shelves {
        let (root, min_free) = (disk.files().join(unique_name()), settings.min_free_disk.mib.saturating_mul(1 << 20));
        let owner = settings.user.as_ref().map(|user| Owner { uid: user.uid, gid: user.gid });
        let shelves = Shelves { disk, root, min_free, owner };
        shelves.discard_all();
        shelves
    }

    pub fn discard_all(&self) {
        entries(&self.disk.files()).into_iter().for_each(|path| self.discard(path));
    }

    pub fn discard(&self, path: PathBuf) {
        let token = self.disk.promise_room();
        leave_to_run(blocking(move || {
            remove_or_warn(&path);
            drop(token);
        }));
    }

    /// Makes the folder if a cleaner of temporary files has taken it.
    pub fn open(&self, name: &str, owner: Option<Owner>) -> Result<Dir> {
        let path = self.path(name);
        make_folder(&path, 0o700).and_then(|()| Dir::open(&path, owner)).map_err(unusable)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// What is made on it is the trials' user's.
    pub fn add(self: &Arc<Self>) -> Result<Shelf> {
        let name = unique_name();
        Ok(Shelf { dir: self.open(&name, self.owner)?, path: self.path(&name), shelves: self.clone(), _token: None })
    }

    /// For files that are on their way out. Whoever is short of room waits for them to go.
    pub fn add_outgoing(self: &Arc<Self>) -> Result<Shelf> {
        let mut shelf = self.add()?;
        shelf._token = Some(self.disk.promise_room());
        Ok(shelf)
    }

    /// A disk that does not tell is taken to have room, and says so if it has none.
    pub fn room(&self) -> Room {
        let Some(disk) = statvfs(&self.disk.files()).ok().filter(|disk| disk.blocks() > 0) else {
            return Room { free: u64::MAX / 2, headroom: 0 };
        };
        let [free, whole] = [disk.blocks_available(), disk.blocks()].map(|n| n.saturating_mul(disk.fragment_size()));
        Room { free: free.saturating_sub(self.min_free), headroom: (whole / 10).min(MOST_HEADROOM) }
    }

    pub async fn let_files_leave(&self) {
        let _ = timeout(LEAVING_PATIENCE, self.disk.finish_removals()).await;
    }
}

fn unique_name() -> String {
    format!("{:016x}", fastrand::u64(..))
}

pub fn unusable(error: io::Error) -> Error {
    Error::of_disk("cannot keep files on the worker", error)
}

/// A folder that goes when this is dropped.
pub struct Shelf {
    pub dir: Dir,
    path: PathBuf,
    shelves: Arc<Shelves>,
    _token: Option<tokio::sync::watch::Receiver<()>>,
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.shelves.discard(std::mem::take(&mut self.path));
    }
}

/// Copies up to `size` bytes. The kernel does it, and shares the blocks where the file system can.
pub async fn copy(from: &Arc<File>, into: &Arc<File>, size: u64, meter: &Meter) -> Result<()> {
    for at in (0..size).step_by(COPY_STEP as usize) {
        let (from, into, step) = (from.clone(), into.clone(), COPY_STEP.min(size - at));
        blocking(move || io::copy(&mut (&*from).take(step), &mut &*into)).await.map_err(unusable)?;
        meter.add(step);
    }
    Ok(())
}
