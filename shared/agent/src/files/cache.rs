//! Inputs that were fetched before. A file is found only by its tenant and a version that the source has just named, and
//! a trial gets a copy. The list is in memory, so a file that anything else has touched is noticed and fetched again.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::{Arc, Mutex, Once, Weak};

use spillway_engine::basics::time::SECOND;
use spillway_engine::basics::units::Size;
use spillway_engine::model::files::{MAX_MARKS, Mark, Marks, sha256};
use spillway_files::{Listing, Local, Meter, Object, Result, S3, Stamp, StoredFile, Tree, blocking};

use super::index::{Index, Kind, Slot};
use super::job::leave_to_run;
use super::shelf::{Room, Shelves, copy, unusable};
use crate::base::disk::{open_plain, remove_or_warn};
use crate::base::lock;

const FOLDER: &str = "cache";
/// A smaller file of an output is fetched about as fast as it is found.
const SMALLEST_OUTPUT: u64 = 1 << 20;

pub struct Cache {
    shelves: Arc<Shelves>,
    limit: u64,
    index: Mutex<Index>,
    /// From the latest, each with its source's largest file.
    marks: Mutex<VecDeque<(Mark, Kind, Weak<Slot>)>>,
    watching: Once,
}

/// `None` for an object whose version is not known.
fn key_of(tenant: &str, Object { address, file }: &Object) -> Option<String> {
    let version = file.sha256.clone().or_else(|| Some(format!("{address:?} {:?}", file.etag.as_ref()?)))?;
    Some(sha256(format!("{tenant:?} {} {version}", file.size)))
}

impl Cache {
    pub fn new(shelves: Arc<Shelves>, limit: Size) -> Cache {
        let limit = limit.mib.saturating_mul(1 << 20);
        Cache { shelves, limit, index: Mutex::default(), marks: Mutex::default(), watching: Once::new() }
    }

    pub fn bytes(&self) -> u64 {
        lock(&self.index).bytes()
    }

    /// Shrinks so that the disk can take this many bytes more, and still leave the trials their headroom.
    pub async fn leave_room(&self, bytes: u64) {
        let Room { free, headroom } = self.shelves.room();
        let dropped = {
            let index = &mut *lock(&self.index);
            index.set_budget((free + index.bytes()).saturating_sub(bytes.saturating_add(headroom)).min(self.limit))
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

    async fn claim(self: &Arc<Self>, tenant: &str, object: &Object, kind: Kind) -> Option<Arc<Slot>> {
        let key = key_of(tenant, object).filter(|_| object.file.size > 0)?;
        let (slot, dropped) = lock(&self.index).claim(key, object.file.size, kind);
        self.remove(dropped).await;
        slot.inspect(|_| self.watching.call_once(|| self.watch_the_disk()))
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
        let Some(slot) = self.claim(tenant, object, Kind::Input).await else {
            return s3.get(object, into, meter).await;
        };
        let uncounted = Meter::default();
        let (file, stamp, counts) = {
            let mut stamp = slot.stamp.lock().await;
            let (found, counts) = match self.open(&slot).await.ok().filter(|(_, found)| Some(*found) == *stamp) {
                Some(found) => (found, meter),
                None => (self.download(s3, object, &slot, meter).await?, &uncounted),
            };
            (Arc::new(found.0), *stamp.insert(found.1), counts)
        };
        copy(&file, into, object.file.size, counts).await?;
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

    /// Takes over the larger files of an output that has just been stored, as the next step may well run here.
    pub async fn keep_output(self: &Arc<Self>, mark: Mark, tenant: &str, tree: &Tree, listing: &Listing) {
        let mut large: Vec<_> = listing.manifest.files().filter(|(_, file)| file.size >= SMALLEST_OUTPUT).collect();
        if large.is_empty() {
            return;
        }
        large.sort_by_key(|(_, file)| file.size);
        self.leave_room(0).await;
        for (path, file) in large {
            let (object, Some(&Local::File(sent))) = (file.under(&listing.prefix, path), tree.entries.get(path)) else {
                continue;
            };
            let Some(slot) = self.claim(tenant, &object, Kind::Output).await else { continue };
            let (shelves, root, path) = (self.shelves.clone(), tree.root.clone(), path.to_owned());
            let name = slot.number.to_string();
            let take = move || {
                let file = root.open_file(&path).ok().filter(|file| Stamp::of(file).is_ok_and(|now| now == sent))?;
                root.rename(&path, &shelves.open(FOLDER, None).ok()?, &name).ok()?;
                Stamp::of(&file).ok().filter(|now| now.modified_ms() == sent.modified_ms())
            };
            let mut stamp = slot.stamp.lock().await;
            *stamp = blocking(take).await;
            if stamp.is_some() {
                self.mark(mark, tenant, &object, Kind::Output);
            }
        }
    }

    /// The source counts as cached for as long as this file of it is. Outputs get half of the marks at most.
    pub fn mark(&self, mark: Mark, tenant: &str, largest: &Object, kind: Kind) {
        let slot = key_of(tenant, largest).and_then(|key| lock(&self.index).find(&key));
        let marks = &mut *lock(&self.marks);
        marks.retain(|(known, _, slot)| *known != mark && slot.strong_count() > 0);
        slot.into_iter().for_each(|slot| marks.push_front((mark, kind, slot)));
        let mut outputs = 0;
        marks.retain(|(_, kind, _)| {
            outputs += usize::from(*kind == Kind::Output);
            *kind == Kind::Input || outputs <= MAX_MARKS / 2
        });
        marks.truncate(MAX_MARKS);
    }

    pub fn marks(&self) -> Marks {
        lock(&self.marks).iter().filter(|(_, _, slot)| slot.strong_count() > 0).map(|(mark, ..)| *mark).collect()
    }
}
