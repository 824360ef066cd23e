//! Records submits: those of one delivery together if that can be, and otherwise each alone.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{join_all, try_join_all};
use spillway_engine::basics::time::Time;
use spillway_engine::message::{Rejection, Submit};
use spillway_engine::model::trial::{Cancel, Trial};
use spillway_engine::table::key::Key;
use spillway_engine::table::{Item, Versioned, Write};
use spillway_engine::transition;

use super::{Arrival, Intake, Lane, Progress, Verdict};
use crate::cancel::cancel_trial;
use crate::cloud::Clock;
use crate::store::{Store, StoreError, read, typed};
use crate::{contain, retry};

/// A submit has at most nine writes and 300 KB, so ten fit one transaction.
const TOGETHER: usize = 10;

impl<S: Store, C: Clock> Intake<'_, S, C> {
    /// Admits the submits that head these lanes with one read and one transaction. If each had its own, a free worker
    /// would get whichever landed first. Any that this leaves out, for whatever cause, is tried alone afterwards.
    pub(super) async fn admit_together(&self, lanes: &mut [Lane]) {
        for lanes in lanes.chunks_mut(TOGETHER) {
            if self.clock.now() >= self.deadline {
                return;
            }
            let mut heads = Vec::from_iter(lanes.iter_mut().map(|lane| &mut lane[0]));
            if contain(self.admit_all(&mut heads)).await == Ok(Ok(())) {
                let _ = contain(self.clear_of_cancels(&mut heads)).await;
            }
        }
    }

    async fn admit_all(&self, arrivals: &mut [&mut Arrival]) -> Result<(), StoreError> {
        let keys = Vec::from_iter(arrivals.iter().filter_map(|arrival| arrival.submit()).flat_map(keys_of));
        // An unreadable trial is left out here. Its write then fails, and alone it gets its error.
        let found = self.store.get_many(&keys).await?;
        let (mut all, mut written, mut admitted) = (Vec::new(), BTreeSet::new(), Vec::new());
        for arrival in arrivals {
            let Some(Ok(writes)) = arrival.submit().map(|it| self.admission(it, arrival.at, &found)) else { continue };
            // Two retries of one trial both write to it, and a transaction may touch an item only once.
            if writes.iter().all(|write| written.insert(write.key.clone())) {
                admitted.push((arrival, !writes.is_empty()));
                all.extend(writes);
            }
        }
        if !all.is_empty() {
            self.store.commit(&all).await?;
        }
        for (arrival, is_new) in admitted {
            arrival.progress = Progress::Admitted;
            arrival.submit().filter(|_| is_new).into_iter().for_each(log_accepted);
        }
        Ok(())
    }

    /// Makes the look that `submit` describes, once for each batch.
    async fn clear_of_cancels(&self, arrivals: &mut [&mut Arrival]) {
        let mut batches: BTreeMap<Option<String>, Vec<_>> = BTreeMap::new();
        for arrival in arrivals.iter_mut().filter(|arrival| arrival.progress == Progress::Admitted) {
            batches.entry(arrival.submit().and_then(|submit| submit.batch.clone())).or_default().push(arrival);
        }
        let looks = batches.into_iter().map(|(batch, members)| async move {
            if self.batch_cancel(batch.as_deref()).await == Ok(None) {
                members.into_iter().for_each(|member| member.progress = Progress::Recorded);
            }
        });
        join_all(Vec::from_iter(looks)).await;
    }

    pub(super) async fn submit(&self, submit: &Submit, arrival: &Arrival) -> Result<Verdict, StoreError> {
        if arrival.progress == Progress::Nowhere
            && let Err(rejection) = retry(|| self.admit_alone(submit, arrival.at)).await?
        {
            return Ok(Err(rejection));
        }
        // A submit writes its membership and then looks for a cancel; a cancel writes itself and then looks for the
        // members. So at least one sees the other, and a burst into one batch shares no item in its transactions.
        if let Some(cancel) = self.batch_cancel(submit.batch.as_deref()).await? {
            cancel_trial(self.store, self.clock, &submit.id, &cancel, self.pushed.config.retention.0).await?;
        }
        Ok(Ok(()))
    }

    async fn admit_alone(&self, submit: &Submit, date: Time) -> Result<Verdict, StoreError> {
        let found = try_join_all(Vec::from_iter(keys_of(submit).map(|key| self.get_for(submit, key)))).await?;
        let admission = self.admission(submit, date, &Vec::from_iter(found.into_iter().flatten()));
        if let Some(writes) = admission.as_ref().ok().filter(|writes| !writes.is_empty()) {
            self.store.commit(writes).await?;
            log_accepted(submit);
        }
        Ok(admission.map(drop))
    }

    /// No writes means a repeat. `found` has what there is at `keys_of(submit)`.
    fn admission(&self, submit: &Submit, date: Time, found: &[Item]) -> Result<Vec<Write>, Rejection> {
        let find = |key: Key| found.iter().find(|item| item.key == key).cloned();
        let (stored, expected_trial) = (find(Key::trial(&submit.id)), find(Key::expected_trial(&submit.id)));
        let batch_cancel = submit.batch.as_ref().and_then(|batch| typed::<Cancel>(find(Key::batch_cancel(batch))?));
        let batch_cancel = batch_cancel.map(|stored| stored.value);
        let original: Option<Versioned<Trial>> = submit.retry_of.as_ref().and_then(|id| typed(find(Key::trial(id))?));
        // One that was cancelled ahead takes no place in a queue. It ends now, and its retention starts now.
        let is_cancelled = stored.is_some() || batch_cancel.is_some();
        let at = if is_cancelled { self.pushed.submit_time(self.clock.now()) } else { date };
        let config = &self.pushed.config;
        transition::admit(submit, stored.as_ref(), batch_cancel.as_ref(), config, at).map(|mut writes| {
            if !writes.is_empty() {
                writes.extend(expected_trial.map(|expected_trial| Write::delete(expected_trial.key)));
                writes
                    .extend(original.into_iter().flat_map(|it| transition::link_retry(submit, it, config.retention.0)));
            }
            writes
        })
    }

    async fn batch_cancel(&self, batch: Option<&str>) -> Result<Option<Cancel>, StoreError> {
        let Some(batch) = batch else { return Ok(None) };
        Ok(read(self.store, &Key::batch_cancel(batch)).await?.map(|stored| stored.value))
    }

    /// If the trial that it runs again is damaged, a retry goes ahead without telling it.
    async fn get_for(&self, submit: &Submit, key: Key) -> Result<Option<Item>, StoreError> {
        let is_original = submit.retry_of.as_ref().is_some_and(|id| *id != submit.id && key == Key::trial(id));
        match self.get(key).await {
            Err(StoreError::Unreadable { .. }) if is_original => Ok(None),
            found => found,
        }
    }
}

/// All that a submit's admission depends on.
fn keys_of(submit: &Submit) -> impl Iterator<Item = Key> {
    [Key::trial(&submit.id), Key::expected_trial(&submit.id)]
        .into_iter()
        .chain(submit.batch.as_deref().map(Key::batch_cancel))
        .chain(submit.retry_of.as_deref().map(Key::trial))
}

fn log_accepted(submit: &Submit) {
    tracing::info!(id = submit.id, task = submit.task, tenant = submit.tenant, "accepted");
}
