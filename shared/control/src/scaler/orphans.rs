//! Deletes entries whose trials no longer wait. No transaction leaves one, but a trial that was deleted by hand does.

use spillway_engine::model::trial::TrialState;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Expected, Write};

use crate::store::{Store, StoreError};

/// `stale` are the entries that could not be acted on. Nearly always they have gone, with a cancel.
pub(super) async fn delete(store: &impl Store, stale: &[Key]) -> Result<(), StoreError> {
    for key in store.get_many(stale).await?.into_iter().map(|item| item.key) {
        let trial_key = Key::trial(key.waiting_trial());
        let stored = store.get(&trial_key).await?;
        let waits = stored.as_ref().is_some_and(|item| {
            matches!(&item.record, Record::Trial(it) if it.state == TrialState::Waiting && it.entry().key() == key)
        });
        if !waits {
            tracing::warn!(id = key.waiting_trial(), "a place in a queue is deleted, as its trial does not wait");
            let as_read = Expected::read(stored.map(|item| item.version));
            store.commit(&[Write::check(trial_key, as_read), Write::delete(key)]).await?;
        }
    }
    Ok(())
}
