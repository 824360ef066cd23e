//! Cancels the members of cancelled batches, a slice at a time, so that a huge batch holds up no other work.
//! Until a batch's cancel is done, the plan starts none of its trials.

use std::time::Duration;

use spillway_engine::basics::time::Time;
use spillway_engine::model::array::ArrayName;
use spillway_engine::model::trial::CancelProgress;
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::Snapshot;
use spillway_engine::table::{Item, Write};

use crate::cancel::cancel_trial;
use crate::cloud::Clock;
use crate::side_by_side;
use crate::store::{Query, Store, StoreError};

const PAGE: u32 = 50;
const SLICE: Duration = Duration::from_secs(2);

/// Running members come first, wherever they are in the batch.
pub(super) async fn stop_running(
    store: &impl Store,
    clock: &impl Clock,
    snapshot: &mut Snapshot,
) -> Result<(), StoreError> {
    if snapshot.cancels_in_progress.is_empty() {
        return Ok(());
    }
    let retention = snapshot.config.retention.0;
    let stop_on = |worker: &spillway_engine::model::worker::Worker| {
        // The last in a lane first, or the stop of one would start the next.
        let unstopped = worker.attempts.iter().rev().filter(|held| held.stop.is_none());
        let to_cancel = unstopped.filter_map(|held| {
            Some((held.trial.clone(), snapshot.cancels_in_progress.get(held.batch.as_ref()?)?.cancel.clone()))
        });
        let (to_cancel, key) = (to_cancel.collect::<Vec<_>>(), Key::worker(&worker.name));
        (!to_cancel.is_empty()).then_some(async move {
            for (id, cancel) in to_cancel {
                cancel_trial(store, clock, &id, &cancel, retention).await?;
            }
            store.get(&key).await
        })
    };
    let stops: Vec<_> = snapshot.all_workers().filter_map(stop_on).collect();
    for worker in side_by_side(stops).await {
        worker?.into_iter().for_each(|item| snapshot.insert(item));
    }
    Ok(())
}

/// Returns how many pages were done.
pub(super) async fn advance(
    store: &impl Store,
    clock: &impl Clock,
    snapshot: &Snapshot,
    deadline: Time,
) -> Result<u32, StoreError> {
    let (until, mut pages) = (deadline.min(clock.now() + SLICE), 0);
    for cancel_progress in snapshot.cancels_in_progress.values() {
        let mut left = Some(cancel_progress.clone());
        while let Some(cancel_progress) = left.filter(|_| clock.now() < until) {
            left = cancel_page(store, clock, cancel_progress, snapshot.config.retention.0).await?;
            pages += 1;
        }
    }
    Ok(pages)
}

async fn cancel_page(
    store: &impl Store,
    clock: &impl Clock,
    cancel_progress: CancelProgress,
    retention: Duration,
) -> Result<Option<CancelProgress>, StoreError> {
    let members = Query {
        after: cancel_progress.after.clone(),
        limit: Some(PAGE),
        ..Query::of(key::batch_partition(&cancel_progress.batch))
    };
    let page = store.query(&members).await?;
    let id_of = |item: Item| match item.record {
        Record::Member(id) | Record::ArrayName(ArrayName(id)) => Some(id),
        _ => None,
    };
    let ids: Vec<String> = page.items.into_iter().filter_map(id_of).collect();
    let cancels: Vec<_> =
        ids.iter().map(|id| cancel_trial(store, clock, id, &cancel_progress.cancel, retention)).collect();
    side_by_side(cancels).await.into_iter().collect::<Result<(), _>>()?;

    let key = Key::cancel_progress(&cancel_progress.batch);
    let left = page.next.map(|after| CancelProgress { after: Some(after), ..cancel_progress });
    let write = left
        .clone()
        .map_or(Write::delete(key.clone()), |cancel_progress| Write::put(key, Record::CancelProgress(cancel_progress)));
    store.commit(&[write]).await?;
    Ok(left)
}
