//! A batch's record changes, and a live trial moves to another place in the queues.

use super::writes::{put_entry, put_trial};
use crate::basics::time::Time;
use crate::model::batch::Batch;
use crate::model::chore::{Chore, Due};
use crate::model::trial::Trial;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Expected, Item, Versioned, Write};

/// A batch's record and its copy, as they were read.
#[derive(Clone, Debug, Default)]
pub struct StoredBatch {
    kept: Option<Versioned<Batch>>,
    active: Option<Versioned<Batch>>,
}

impl StoredBatch {
    pub fn keys(name: &str) -> [Key; 2] {
        [Key::batch(name), Key::active_batch(name)]
    }

    pub fn among(name: &str, found: &[Item]) -> StoredBatch {
        let [kept, active] = StoredBatch::keys(name).map(|key| {
            let item = found.iter().find(|item| item.key == key)?;
            Some(Versioned { version: item.version, value: item.record.clone().try_into().ok()? })
        });
        StoredBatch { kept, active }
    }

    pub fn current(&self) -> Option<&Batch> {
        self.active.as_ref().or(self.kept.as_ref()).map(|stored| &stored.value)
    }

    /// Stores this in both places. A batch that had no record also has its members moved into queues of its own.
    pub fn replace(&self, batch: Batch, now: Time) -> Vec<Write> {
        let batch = Batch { touched_at: now, ..batch };
        let put = |key, read: &Option<Versioned<Batch>>| {
            Write::put(key, Record::Batch(batch.clone())).expecting(Expected::read(read.as_ref().map(|it| it.version)))
        };
        let mut writes =
            vec![put(Key::batch(&batch.name), &self.kept), put(Key::active_batch(&batch.name), &self.active)];
        let set_apart = Chore::SetApart { batch: batch.name.clone(), after: None };
        writes.extend(self.current().is_none().then(|| set_apart.into_write(Due::AtOnce(now))));
        writes
    }
}

/// Changes what decides a trial's place. No writes means that it has ended, or is as it should be.
pub fn amend(stored: &Versioned<Trial>, change: impl FnOnce(&mut Trial)) -> Vec<Write> {
    let (before, mut trial) = (&stored.value, stored.value.clone());
    change(&mut trial);
    if trial == *before || before.state.outcome().is_some() {
        return Vec::new();
    }
    let mut writes = Vec::new();
    if before.is_queued() {
        let (old, new) = (before.entry().key(), put_entry(&trial));
        writes.extend((old != new.key).then(|| Write::delete(old)));
        writes.push(new);
    }
    writes.push(put_trial(trial, Expected::Version(stored.version)));
    writes
}
