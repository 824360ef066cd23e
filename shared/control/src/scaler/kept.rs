//! What a scaler's process keeps from one invocation to the next.

use std::collections::BTreeSet;

use spillway_engine::model::scaler::{Changed, JournalPage};
use spillway_engine::table::key::Key;
use spillway_engine::table::snapshot::Snapshot;

use super::healing::{self, Healing};
use super::{journal, lease, refresh};
use crate::load;
use crate::store::{Store, StoreError};

/// Even a small snapshot is worth this many pages of the journal.
const FEWEST_PAGES: usize = 16;

/// A process that starts with none reads everything, so losing it changes no outcome.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub(super) kept: Option<Kept>,
    /// What it was told and could not pass on, as the table did not answer.
    pub(super) owed: Changed,
}

#[derive(Clone, Debug)]
pub(super) struct Kept {
    pub snapshot: Snapshot,
    /// The last turn that it knows of.
    pub turn: u64,
    /// Whether all statuses were read in this turn. Heartbeats change them, and wake nobody.
    pub has_all_statuses: bool,
    pub healing: Healing,
    /// The workers for which an earlier turn's write may still land.
    pub in_doubt: BTreeSet<Key>,
}

impl Memory {
    /// Takes out the snapshot, up to date. What healing finds is added to `told`. `None` until a config has been pushed.
    pub(super) async fn catch_up(
        &mut self,
        store: &impl Store,
        journal: Option<&JournalPage>,
        told: &mut Changed,
    ) -> Result<Option<Kept>, StoreError> {
        if let Some((kept, journal)) = self.kept.as_mut().zip(journal)
            && kept.update(store, journal, told).await?
        {
            return Ok(self.kept.take());
        }
        // First, so that there are never two.
        self.kept = None;
        let Some(mut snapshot) = load::snapshot(store).await? else { return Ok(None) };
        refresh::newcomers(store, &mut snapshot, told).await?;
        Ok(Some(Kept {
            snapshot,
            turn: 0,
            has_all_statuses: true,
            healing: Healing::default(),
            in_doubt: BTreeSet::new(),
        }))
    }

    /// What a pass would plan on if it began now and was told this. It writes nothing. `None` if it would read everything.
    pub async fn foresee(&self, store: &impl Store, told: &Changed) -> Result<Option<Snapshot>, StoreError> {
        let (stored, inbox) = lease::read(store).await?;
        let lease = stored.unwrap_or_default().value;
        let Some((mut kept, journal)) = self.kept.clone().zip(lease.journal.filter(|_| lease.holder.is_none())) else {
            return Ok(None);
        };
        let mut all = Changed::from_iter(inbox);
        [told, &self.owed, &lease.told, &lease.doubted.unwrap_or_default().1].into_iter().for_each(|it| all.merge(it));
        Ok(kept.update(store, &journal, &mut all).await?.then_some(kept.snapshot))
    }
}

impl Kept {
    /// Whether all of it was read in this turn.
    pub fn is_new(&self) -> bool {
        self.turn == 0
    }

    pub fn doubt(&mut self, doubted: &Changed) {
        let workers = self.snapshot.workers.keys().map(|name| Key::worker(name));
        self.in_doubt.extend(workers.filter(|key| doubted.everything || doubted.contains(key)));
    }

    /// False if everything must be read instead. If it fails halfway, the same hints finish the work later.
    async fn update(&mut self, store: &impl Store, last: &JournalPage, told: &mut Changed) -> Result<bool, StoreError> {
        if told.everything {
            return Ok(false);
        }
        let most_pages = FEWEST_PAGES.max(self.snapshot.queues.len() / 4);
        let mut changed = journal::since(store, self.turn, last, most_pages).await?;
        changed.merge(told);
        if changed.everything || changed.heal && healing::is_small(&self.snapshot) {
            return Ok(false);
        }
        self.healing.acquit(&changed);
        if changed.heal && self.healing.finds_events_lost() {
            tracing::warn!("the stream has not told of a waiting trial, so everything is read");
            told.everything = true;
            return Ok(false);
        }
        self.snapshot.begin_pass();
        let Some(has_all_statuses) = refresh::apply(store, &mut self.snapshot, &changed).await? else {
            return Ok(false);
        };
        self.has_all_statuses = has_all_statuses;
        if changed.heal {
            told.merge(&self.healing.step(store, &mut self.snapshot).await?);
        }
        Ok(true)
    }
}
