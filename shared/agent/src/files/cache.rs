//! Inputs that were fetched before. A file is found only by its tenant and a version that the source has just named, and
//! a trial gets a copy. The list is in memory, so a file that anything else has touched is noticed and fetched again.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::sync::{Arc, Mutex, Once, Weak};

use spillway_engine::basics::time::SECOND;
use spillway_engine::basics::units::Size;
use spillway_engine::model::files::{MAX_MARKS, Mark, Marks, sha256};
use spillway_files::{Meter, Object, Result, S3, Stamp, StoredFile, blocking};

use super::job::leave_to_run;
use super::shelf::{Room, Shelves, copy, unusable};
use crate::base::disk::{open_plain, remove_or_warn};
use crate::base::lock;

const FOLDER: &str = "cache";
/// Each takes about 300 bytes of memory.
const MOST_FILES: usize = 100_000;

pub struct Cache {
    shelves: Arc<Shelves>,
    limit: u64,
    index: Mutex<Index>,
    /// From the latest, each with its source's largest file.
    marks: Mutex<VecDeque<(Mark, Weak<Slot>)>>,
    watching: Once,
}

#[derive(Default)]
struct Index {
    /// With when each was last used.
    slots: BTreeMap<String, (u64, Arc<Slot>)>,
    by_use: BTreeMap<u64, String>,
    uses: u64,
    bytes: u64,
    /// What the limit and the disk allow.
    budget: u64,
}

/// Whoever holds one keeps it from being dropped.
struct Slot {
    number: u64,
    size: u64,
    /// Set once the file is whole. It is locked during the download, so attempts that want one file fetch it once.
    stamp: tokio::sync::Mutex<Option<Stamp>>,
}

/// `None` for an object whose version is not known.
fn key_of(tenant: &str, Object { address, file }: &Object) -> Option<String> {
    let version = file.sha256.clone().or_else(|| Some(format!("{address:?} {:?}", file.etag.as_ref()?)))?;
    Some(sha256(format!("{tenant:?} {} {version}", file.size)))
}

impl Index {
    /// Drops the least recently used until there is room for a file of this size. Returns their numbers.
    fn make_room(&mut self, size: u64) -> Vec<u64> {
        let (mut dropped, mut from) = (Vec::new(), 0);
        while !self.has_room(size) {
            let is_idle = |(_, key): &(&u64, &String)| Arc::strong_count(&self.slots[*key].1) == 1;
            let Some((&used, _)) = self.by_use.range(from..).find(is_idle) else { break };
            if let Some((_, slot)) = self.by_use.remove(&used).and_then(|key| self.slots.remove(&key)) {
                self.bytes -= slot.size;
                dropped.push(slot.number);
            }
            from = used;
        }
        dropped
    }

    fn has_room(&self, size: u64) -> bool {
        self.bytes + size <= self.budget && self.slots.len() < MOST_FILES
    }

    /// `None` if the file is not here and does not fit.
    fn claim(&mut self, key: String, size: u64) -> (Option<Arc<Slot>>, Vec<u64>) {
        self.uses += 1;
        let mut dropped = Vec::new();
        let slot = match self.slots.remove(&key) {
            Some((used, slot)) => {
                self.by_use.remove(&used);
                slot
            }
            None => {
                if size <= self.budget {
                    dropped = self.make_room(size);
                }
                if !self.has_room(size) {
                    return (None, dropped);
                }
                self.bytes += size;
                Arc::new(Slot { number: self.uses, size, stamp: Default::default() })
            }
        };
        self.by_use.insert(self.uses, key.clone());
        self.slots.insert(key, (self.uses, slot.clone()));
        (Some(slot), dropped)
    }
}

impl Cache {
    pub fn new(shelves: Arc<Shelves>, limit: Size) -> Cache {
        let limit = limit.mib.saturating_mul(1 << 20);
        Cache { shelves, limit, index: Mutex::default(), marks: Mutex::default(), watching: Once::new() }
    }

    pub fn bytes(&self) -> u64 {
        lock(&self.index).bytes
    }

    /// Shrinks so that the disk can take this many bytes more, and still leave the trials their headroom.
    pub async fn leave_room(&self, bytes: u64) {
        let Room { free, headroom } = self.shelves.room();
        let dropped = {
            let index = &mut *lock(&self.index);
            index.budget = (free + index.bytes).saturating_sub(bytes.saturating_add(headroom)).min(self.limit);
            index.make_room(0)
        };
        self.remove(dropped).await;
    }

    async fn remove(&self, numbers: Vec<u64>) {
        let paths: Vec<_> = numbers.iter().map(|number| self.shelves.path(&format!("{FOLDER}/{number}"))).collect();
        if !paths.is_empty() {
            blocking(move || paths.iter().for_each(|path| remove_or_warn(path))).await;
        }
    }

    /// The cache gives way to what trials write.
    fn watch_the_disk(self: &Arc<Self>) {
        let cache = Arc::downgrade(self);
        leave_to_run(async move {
            loop {
                tokio::time::sleep(SECOND).await;
                let Some(cache) = cache.upgrade() else { break };
                let Room { free, headroom } = cache.shelves.room();
                if free < headroom {
                    cache.leave_room(0).await;
                }
            }
        });
    }

    /// Writes the object into an empty file.
    pub async fn fill(
        self: &Arc<Self>,
        s3: &S3,
        tenant: &str,
        object: &Object,
        into: &Arc<File>,
        meter: &Meter,
    ) -> Result<()> {
        let size = object.file.size;
        let claim = key_of(tenant, object).filter(|_| size > 0).map(|key| lock(&self.index).claim(key, size));
        let (slot, dropped) = claim.unwrap_or_default();
        self.remove(dropped).await;
        let Some(slot) = slot else { return s3.get(object, into, meter).await };
        self.watching.call_once(|| self.watch_the_disk());

        let uncounted = Meter::default();
        let (file, stamp, counts) = {
            let mut stamp = slot.stamp.lock().await;
            let (found, counts) = match self.open(&slot).await.ok().filter(|(_, found)| Some(*found) == *stamp) {
                Some(found) => (found, meter),
                None => (self.download(s3, object, &slot, meter).await?, &uncounted),
            };
            (Arc::new(found.0), *stamp.insert(found.1), counts)
        };
        copy(&file, into, size, counts).await?;
        match Stamp::of(&file).is_ok_and(|now| now == stamp) {
            true => Ok(()),
            false => s3.get(object, into, &uncounted).await,
        }
    }

    async fn open(&self, slot: &Slot) -> Result<(File, Stamp)> {
        let path = self.shelves.path(&format!("{FOLDER}/{}", slot.number));
        let open = move || open_plain(&path).and_then(|file| Stamp::of(&file).map(|stamp| (file, stamp)));
        blocking(open).await.map_err(unusable)
    }

    async fn download(&self, s3: &S3, object: &Object, slot: &Slot, meter: &Meter) -> Result<(File, Stamp)> {
        let (shelves, name) = (self.shelves.clone(), slot.number.to_string());
        let draft = blocking(move || shelves.open(FOLDER, None)?.draft(&name).map_err(unusable)).await?;
        s3.get(object, &draft.file, meter).await?;
        // A time long past makes any later write show, however soon it comes.
        let like = StoredFile { modified_ms: Some(0), ..StoredFile::default() };
        blocking(move || draft.finish(&like)).await.map_err(unusable)?;
        self.open(slot).await
    }

    /// The source counts as cached for as long as this file of it is.
    pub fn mark(&self, mark: Mark, tenant: &str, largest: &Object) {
        let slot = key_of(tenant, largest).and_then(|key| Some(Arc::downgrade(&lock(&self.index).slots.get(&key)?.1)));
        let marks = &mut *lock(&self.marks);
        marks.retain(|(known, slot)| *known != mark && slot.strong_count() > 0);
        slot.into_iter().for_each(|slot| marks.push_front((mark, slot)));
        marks.truncate(MAX_MARKS);
    }

    pub fn marks(&self) -> Marks {
        lock(&self.marks).iter().filter(|(_, slot)| slot.strong_count() > 0).map(|(mark, _)| *mark).collect()
    }
}
