//! Holds and resumes batches, and changes priorities.

use spillway_engine::basics::time::Time;
use spillway_engine::model::array::Outstanding;
use spillway_engine::model::batch::{Batch, BatchHold, Limits};
use spillway_engine::model::trial::Trial;
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::pipeline_keys::Range;
use spillway_engine::table::{Versioned, Write};
use spillway_engine::transition::{self, StoredBatch, tell_scaler};

use crate::store::{Store, StoreError};
use crate::{arrays, ranges, retry, side_by_side};

const PAGE: usize = 500;

/// `None` if it has no limits and has never been held.
pub async fn read(store: &impl Store, name: &str) -> Result<Option<Batch>, StoreError> {
    Ok(stored(store, name).await?.current().cloned())
}

pub(crate) async fn stored(store: &impl Store, name: &str) -> Result<StoredBatch, StoreError> {
    Ok(StoredBatch::among(name, &store.get_many(&StoredBatch::keys(name)).await?))
}

/// None of its trials starts until it is resumed, nor any that joins it later. Those that run go on.
pub async fn hold(store: &impl Store, name: &str, now: Time) -> Result<Batch, StoreError> {
    let held = |batch: Option<Batch>| {
        let batch = batch.unwrap_or_else(|| Batch::named(name));
        Some(Batch { hold: batch.hold.clone().or(Some(BatchHold { at: now, max_failures: None })), ..batch })
    };
    Ok(change(store, name, held, now).await?.unwrap_or_default())
}

/// Its failures are counted afresh. `None` if it has no record, and is given no limit.
pub async fn resume(store: &impl Store, name: &str, limits: Limits, now: Time) -> Result<Option<Batch>, StoreError> {
    let resumed = |batch: Option<Batch>| {
        let batch = batch.or_else(|| (limits != Limits::default()).then(|| Batch::named(name)))?;
        Some(Batch { hold: None, failures: 0, ..batch.with(limits) })
    };
    change(store, name, resumed, now).await
}

async fn change(
    store: &impl Store,
    name: &str,
    change: impl Fn(Option<Batch>) -> Option<Batch>,
    now: Time,
) -> Result<Option<Batch>, StoreError> {
    retry(|| async {
        let stored = stored(store, name).await?;
        let Some(batch) = change(stored.current().cloned()) else { return Ok(None) };
        let mut writes = transition::from_outside(stored.replace(batch.clone(), now));
        writes.push(tell_scaler(&Key::active_batch(name), now));
        store.commit(&writes).await.map(|()| Some(batch))
    })
    .await
}

/// Of a trial, or of all that is left of an array. One that runs has it for its next attempt. False if there is no such
/// trial, or it has ended.
pub async fn set_priority(store: &impl Store, id: &str, priority: i32) -> Result<bool, StoreError> {
    let Some(stored) = ranges::trial(store, id).await?.filter(|it| it.value.state.outcome().is_none()) else {
        return Ok(false);
    };
    let open = stored.value.array.is_some().then(|| Range::open(&stored.value.element_at(0)));
    amend(store, stored, &|trial| trial.priority = priority, transition::from_outside).await?;
    // After the head, so that members which are made meanwhile have it from there.
    if let Some(open) = open {
        let open: Vec<Outstanding> = ranges::all(store, &open).await?;
        for some in open.chunks(PAGE) {
            let ids = some.iter().map(|it| it.id.as_str()).collect();
            amend_all(store, ids, &|trial| trial.priority = priority, transition::from_outside).await?;
        }
    }
    Ok(true)
}

/// Of all its trials that have not ended. Returns how many had another.
pub async fn set_batch_priority(store: &impl Store, name: &str, priority: i32) -> Result<u32, StoreError> {
    let change = |trial: &mut Trial| {
        if trial.batch.as_deref() == Some(name) {
            trial.priority = priority;
        }
    };
    let mut changed = 0;
    for head in arrays::of_batch(store, name).await? {
        let unmade = head.array.as_ref().map_or(0, |array| array.size - array.made);
        changed += unmade * amend_all(store, vec![&head.id], &change, transition::from_outside).await?;
    }
    let mut after = None;
    loop {
        let (ids, next): (Vec<String>, _) = ranges::page(store, &members(name), after, PAGE).await?;
        changed +=
            amend_all(store, ids.iter().map(String::as_str).collect(), &change, transition::from_outside).await?;
        after = next;
        if after.is_none() {
            return Ok(changed);
        }
    }
}

pub(crate) fn members(batch: &str) -> Range {
    Range { pk: key::batch_partition(batch), prefix: key::MEMBER_PREFIX }
}

/// Moves these members of a batch that has a record into queues of its own.
pub(crate) async fn set_apart(
    store: &impl Store,
    batch: &str,
    ids: Vec<&str>,
    send: Sending,
) -> Result<(), StoreError> {
    let change = |trial: &mut Trial| trial.is_set_apart |= trial.batch.as_deref() == Some(batch);
    amend_all(store, ids, &change, send).await.map(drop)
}

/// Makes the writes wake the scaler, unless they are its own.
pub(crate) type Sending = fn(Vec<Write>) -> Vec<Write>;

async fn amend_all(
    store: &impl Store,
    ids: Vec<&str>,
    change: &(impl Fn(&mut Trial) + Sync),
    send: Sending,
) -> Result<u32, StoreError> {
    let trials = ranges::trials(store, ids).await?.into_values();
    let changed = side_by_side(trials.map(|stored| amend(store, stored, change, send)).collect()).await;
    changed.into_iter().map(|changed| changed.map(u32::from)).sum()
}

async fn amend(
    store: &impl Store,
    stored: Versioned<Trial>,
    change: &(impl Fn(&mut Trial) + Sync),
    send: Sending,
) -> Result<bool, StoreError> {
    let attempt = |stored: Versioned<Trial>| async move {
        ranges::commit(store, &send(transition::amend(&stored, change))).await
    };
    let id = stored.value.id.clone();
    let afresh = || async {
        let Some(stored) = ranges::trial(store, &id).await? else { return Ok(false) };
        attempt(stored).await
    };
    match attempt(stored).await {
        Err(StoreError::Conflict) => retry(afresh).await,
        done => done,
    }
}
