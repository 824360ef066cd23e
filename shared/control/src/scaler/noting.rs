//! The store of one pass. It notes what is written through it, by whatever code, so that no kept snapshot misses it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use spillway_engine::basics::time::Time;
use spillway_engine::model::scaler::Changed;
use spillway_engine::table::key::Key;
use spillway_engine::table::snapshot::Snapshot;
use spillway_engine::table::{Item, Op, Write};

use crate::store::{Page, Query, Store, StoreError, delete_singly};

pub(super) struct Noting<'a, S> {
    store: &'a S,
    notes: Mutex<Notes>,
}

/// Only of keys that a snapshot holds.
#[derive(Default)]
pub(super) struct Notes {
    /// Or perhaps written: a commit that fails may have gone through.
    pub written: Changed,
    /// Where the pass's own snapshot may differ from the table.
    pub unseen: Changed,
    /// Those whose commit gave no answer. It may land yet.
    pub doubted: Changed,
    /// When the first is due of the chores that the agenda may not know of.
    pub chore: Option<Time>,
}

impl Notes {
    pub fn add_chore(&mut self, due: Time) {
        self.chore = Some(self.chore.map_or(due, |other| other.min(due)));
    }
}

impl<'a, S> Noting<'a, S> {
    pub fn new(store: &'a S) -> Noting<'a, S> {
        Noting { store, notes: Mutex::default() }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn into_notes(self) -> Notes {
        std::mem::take(&mut self.notes())
    }
}

impl<S: Store> Store for Noting<'_, S> {
    async fn get(&self, key: &Key) -> Result<Option<Item>, StoreError> {
        self.store.get(key).await
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        self.store.get_many(keys).await
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        self.store.query(query).await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        self.store.list(query).await
    }

    async fn delete_all(&self, keys: &[Key]) -> Result<(), StoreError> {
        if keys.iter().any(Snapshot::holds) {
            delete_singly(self, keys).await
        } else {
            self.store.delete_all(keys).await
        }
    }

    async fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        let held = writes.iter().filter(|write| write.op != Op::Check && Snapshot::holds(&write.key));
        let keys: Changed = held.map(|write| write.key.clone()).collect();
        // Before the call, which may be dropped halfway.
        self.notes().written.merge(&keys);
        self.notes().unseen.merge(&keys);
        let puts = writes.iter().filter(|write| matches!(write.op, Op::Put { .. }));
        puts.filter_map(|write| write.key.due()).for_each(|due| self.notes().add_chore(due.time()));
        let committed = self.store.commit(writes).await;
        if let Err(StoreError::Unavailable(_)) = committed {
            self.notes().doubted.merge(&keys);
        }
        committed
    }
}
