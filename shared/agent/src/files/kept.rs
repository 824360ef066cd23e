//! `SPILLWAY_CACHE_DIR`: folders that outlast an attempt, one for each tenant, task and image. Each has a name that
//! cannot be guessed, in a folder that cannot be listed, so a later trial of another tenant does not find it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};

use spillway_engine::basics::time::SECOND;
use spillway_engine::model::mailbox::AttemptSpec;

use super::job::leave_to_run;
use super::shelf::{Room, Shelves};
use crate::base::disk::{entries, make_folder};
use crate::base::{lock, unguessable};

/// A tenant, a task and an image.
type Users = (String, String, Option<String>);

pub struct Kept {
    root: PathBuf,
    shelves: Arc<Shelves>,
    /// Each attempt that uses a folder holds its path too.
    folders: Mutex<BTreeMap<Users, Arc<PathBuf>>>,
    watching: Once,
}

/// The folder stays at least until this is dropped.
pub struct Lease {
    kept: Arc<Kept>,
    path: Arc<PathBuf>,
}

impl Kept {
    /// Begins to remove what earlier agents left.
    pub fn new(root: PathBuf, shelves: Arc<Shelves>) -> Kept {
        let kept = Kept { root, shelves, folders: Mutex::default(), watching: Once::new() };
        kept.discard_all();
        kept
    }

    pub fn discard_all(&self) {
        entries(&self.root).into_iter().for_each(|path| self.shelves.discard(path));
    }

    pub fn lease(self: &Arc<Self>, spec: &AttemptSpec) -> io::Result<Lease> {
        let users = (spec.tenant.clone(), spec.task_name.clone(), spec.task.image.clone());
        // Short, as it is part of `#!` lines.
        let fresh = Arc::new(self.root.join(&unguessable()?[..24]));
        let path = lock(&self.folders).entry(users).or_insert(fresh).clone();
        make_folder(&self.root, 0o711)?;
        make_folder(&path, 0o700)?;
        if let Some(owner) = self.shelves.owner {
            std::os::unix::fs::lchown(&*path, Some(owner.uid), Some(owner.gid))?;
        }
        self.watching.call_once(|| self.watch_the_disk());
        Ok(Lease { kept: self.clone(), path })
    }

    /// Those that nobody uses go once the disk is short of room.
    fn give_way(&self) {
        let Room { free, headroom } = self.shelves.room();
        if free < headroom {
            let folders = &mut *lock(&self.folders);
            let unused = folders.extract_if(.., |_, path| Arc::strong_count(path) == 1);
            unused.for_each(|(_, path)| self.shelves.discard(path.to_path_buf()));
        }
    }

    fn watch_the_disk(self: &Arc<Self>) {
        let kept = Arc::downgrade(self);
        leave_to_run(async move {
            while kept.upgrade().inspect(|kept| kept.give_way()).is_some() {
                tokio::time::sleep(SECOND).await;
            }
        });
    }
}

impl Lease {
    pub fn path(&self) -> PathBuf {
        self.path.to_path_buf()
    }
}

impl Drop for Lease {
    /// At once, so that a disk which this folder has filled is not held against the worker.
    fn drop(&mut self) {
        self.path = Arc::default();
        self.kept.give_way();
    }
}
