//! What each batch with a record has running and is promised, against its limits.

use std::collections::BTreeMap;

use crate::basics::time::Time;
use crate::model::batch::Batch;
use crate::model::trial::Entry;
use crate::plan::wait::Wait;
use crate::table::snapshot::Snapshot;

#[derive(Clone, Default)]
pub(super) struct Batches<'a>(BTreeMap<&'a str, BatchState>);

#[derive(Clone)]
struct BatchState {
    record: Batch,
    running: u32,
    /// Those, and the ones that have a place.
    committed: u32,
}

impl<'a> Batches<'a> {
    pub fn of(snapshot: &'a Snapshot, now: Time) -> Batches<'a> {
        let state = |name| Some(BatchState { record: snapshot.batch(name, now)?, running: 0, committed: 0 });
        let mut all: BTreeMap<_, _> =
            snapshot.batches.keys().filter_map(|name| Some((&**name, state(name)?))).collect();
        if !all.is_empty() {
            for name in
                snapshot.all_workers().flat_map(|worker| worker.running()).filter_map(|held| held.batch.as_deref())
            {
                all.get_mut(name)
                    .into_iter()
                    .for_each(|it| (it.running, it.committed) = (it.running + 1, it.running + 1));
            }
        }
        Batches(all)
    }

    /// What keeps every trial of this entry's queue from starting. Only a batch's own queue has such a thing.
    pub fn restraint(&self, entry: &Entry) -> Option<Wait> {
        let name = entry.batch.as_deref().filter(|_| entry.is_set_apart)?;
        self.0.get(name).map_or(Some(Wait::BatchMoving), |state| state.record.held().map(Wait::BatchHeld))
    }

    /// Why a trial must wait that is still in a shared queue, though its batch has a record.
    pub fn withholds(&self, entry: &Entry) -> Option<Wait> {
        let state = self.0.get(entry.batch.as_deref().filter(|_| !entry.is_set_apart)?)?;
        Some(state.record.held().map_or(Wait::BatchMoving, Wait::BatchHeld))
    }

    /// Its `max_running`, if that allows no more.
    pub fn reached_limit(&self, batch: Option<&str>) -> Option<u32> {
        let state = self.0.get(batch?)?;
        state.record.max_running.filter(|limit| state.committed >= *limit)
    }

    pub fn count_trial(&mut self, batch: Option<&str>) {
        batch.and_then(|batch| self.0.get_mut(batch)).into_iter().for_each(|state| state.committed += 1);
    }

    /// How many may be lined up behind each of its trials. They start unasked, so if all failed, the last of them to
    /// start must not be past its `max_failures`.
    pub fn most_lined_up(&self, batch: Option<&str>) -> usize {
        let Some(BatchState { record, running, .. }) = batch.and_then(|batch| self.0.get(batch)) else {
            return usize::MAX;
        };
        if record.hold.is_some() || record.max_running.is_some_and(|limit| *running > limit) {
            return 0;
        }
        let to_spare = record.max_failures.map(|limit| limit.saturating_sub(record.failures + 1));
        to_spare.map_or(usize::MAX, |left| (left / running.max(&1)) as usize)
    }
}
