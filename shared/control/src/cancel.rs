//! Records cancels. Intake and the scaler's cancel of a batch both come through here.

use std::time::Duration;

use spillway_engine::model::trial::Cancel;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::transition::{self, cancel_unmade, from_outside, tell_scaler};

use crate::cloud::Clock;
use crate::store::{Store, StoreError, read};
use crate::{arrays, retry};

/// A batch's cancel passes over an id that has expired, or that now names a trial of another batch.
pub async fn cancel_trial(
    store: &impl Store,
    clock: &impl Clock,
    id: &str,
    cancel: &Cancel,
    retention: Duration,
) -> Result<(), StoreError> {
    retry(|| async {
        let stored = store.get(&Key::trial(id)).await?;
        let trial =
            stored.as_ref().and_then(|item| if let Record::Trial(trial) = &item.record { Some(trial) } else { None });
        if cancel.batch.is_some() && trial.is_none_or(|trial| trial.batch != cancel.batch) {
            return Ok(());
        }
        if stored.is_none()
            && let Some((head, index)) = arrays::maker_of(store, id).await?
        {
            return store
                .commit(&from_outside(cancel_unmade(&head.value, index, cancel, retention, clock.now())))
                .await;
        }
        let worker = match trial.filter(|trial| trial.cancel.is_none()).and_then(|trial| trial.current_attempt()) {
            Some(attempt) => read(store, &Key::worker(&attempt.worker)).await?,
            None => None,
        };
        let mut writes = transition::cancel_trial(id, cancel, stored.as_ref(), worker.as_ref(), retention, clock.now());
        let of_array = Key::array_cancel(id);
        if writes.iter().any(|write| write.key == of_array) {
            writes.push(tell_scaler(&of_array, clock.now()));
        }
        if writes.is_empty() { Ok(()) } else { store.commit(&writes).await }
    })
    .await
}

pub async fn cancel_batch(
    store: &impl Store,
    batch: &str,
    cancel: &Cancel,
    retention: Duration,
) -> Result<(), StoreError> {
    retry(|| async {
        if store.get(&Key::batch_cancel(batch)).await?.is_some() {
            return Ok(());
        }
        store.commit(&transition::cancel_batch(batch, cancel, retention)).await
    })
    .await
}
