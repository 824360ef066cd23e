//! Records submits: those of one delivery together if that can be, and otherwise each alone.

use std::collections::BTreeSet;

use futures::future::join_all;
use spillway_engine::basics::time::Time;
use spillway_engine::message::{Rejection, Submit};
use spillway_engine::model::trial::{Cancel, Trial};
use spillway_engine::table::key::Key;
use spillway_engine::table::{Versioned, Write};
use spillway_engine::transition;

use super::{Arrival, Intake, Lane, Verdict};
use crate::cancel::cancel_trial;
use crate::cloud::Clock;
use crate::store::{Store, StoreError, read};
use crate::{contain, retry};

/// A submit has at most nine writes and 300 KB, so ten fit one transaction.
const TOGETHER: usize = 10;

impl<S: Store, C: Clock> Intake<'_, S, C> {
    /// Admits the submits that head these lanes in one transaction. If each had its own, a free worker would get
    /// whichever landed first. Any that this leaves out, for whatever cause, is tried alone afterwards.
    pub(super) async fn admit_together(&self, lanes: &mut [Lane]) {
        for lanes in lanes.chunks_mut(TOGETHER) {
            if lanes.len() < 2 || self.clock.now() >= self.deadline {
                return;
            }
            let admissions = join_all(Vec::from_iter(lanes.iter().map(|lane| self.admission_of(&lane[0])))).await;
            let (mut all, mut keys, mut admitted) = (Vec::new(), BTreeSet::new(), Vec::new());
            for (lane, writes) in lanes.iter_mut().zip(admissions) {
                // Two retries of one trial both write to it, and a transaction may touch an item only once.
                if !writes.is_empty() && writes.iter().all(|write| keys.insert(write.key.clone())) {
                    all.extend(writes);
                    admitted.push(&mut lane[0]);
                }
            }
            if !all.is_empty() && contain(self.store.commit(&all)).await == Ok(Ok(())) {
                for arrival in admitted {
                    arrival.is_admitted = true;
                    arrival.submit().into_iter().for_each(log_accepted);
                }
            }
        }
    }

    async fn admission_of(&self, arrival: &Arrival) -> Vec<Write> {
        let Some(submit) = arrival.submit() else { return Vec::new() };
        if let Ok(Ok(Ok(writes))) = contain(self.admission(submit, arrival.at)).await { writes } else { Vec::new() }
    }

    pub(super) async fn submit(&self, submit: &Submit, arrival: &Arrival) -> Result<Verdict, StoreError> {
        if !arrival.is_admitted
            && let Err(rejection) = retry(|| self.admit_alone(submit, arrival.at)).await?
        {
            return Ok(Err(rejection));
        }
        // A submit writes its membership and then looks for a cancel; a cancel writes itself and then looks for the
        // members. So at least one sees the other, and a burst into one batch shares no item in its transactions.
        if let Some(cancel) = self.batch_cancel(submit).await? {
            cancel_trial(self.store, self.clock, &submit.id, &cancel, self.pushed.config.retention.0).await?;
        }
        Ok(Ok(()))
    }

    async fn admit_alone(&self, submit: &Submit, date: Time) -> Result<Verdict, StoreError> {
        let admission = self.admission(submit, date).await?;
        if let Some(writes) = admission.as_ref().ok().filter(|writes| !writes.is_empty()) {
            self.store.commit(writes).await?;
            log_accepted(submit);
        }
        Ok(admission.map(drop))
    }

    /// No writes means a repeat.
    async fn admission(&self, submit: &Submit, date: Time) -> Result<Result<Vec<Write>, Rejection>, StoreError> {
        let (stored, batch_cancel, expected_trial, original) = futures::try_join!(
            self.get(Key::trial(&submit.id)),
            self.batch_cancel(submit),
            self.get(Key::expected_trial(&submit.id)),
            self.original(submit),
        )?;
        // One that was cancelled ahead takes no place in a queue. It ends now, and its retention starts now.
        let is_cancelled = stored.is_some() || batch_cancel.is_some();
        let at = if is_cancelled { self.pushed.submit_time(self.clock.now()) } else { date };
        let config = &self.pushed.config;
        Ok(transition::admit(submit, stored.as_ref(), batch_cancel.as_ref(), config, at).map(|mut writes| {
            if !writes.is_empty() {
                writes.extend(expected_trial.map(|expected_trial| Write::delete(expected_trial.key)));
                writes
                    .extend(original.into_iter().flat_map(|it| transition::link_retry(submit, it, config.retention.0)));
            }
            writes
        }))
    }

    async fn batch_cancel(&self, submit: &Submit) -> Result<Option<Cancel>, StoreError> {
        let Some(batch) = &submit.batch else { return Ok(None) };
        Ok(read(self.store, &Key::batch_cancel(batch)).await?.map(|stored| stored.value))
    }

    /// The trial that it runs again. If that is damaged, the retry goes ahead without telling it.
    async fn original(&self, submit: &Submit) -> Result<Option<Versioned<Trial>>, StoreError> {
        let Some(id) = &submit.retry_of else { return Ok(None) };
        match read(self.store, &Key::trial(id)).await {
            Err(StoreError::Unreadable { .. }) => Ok(None),
            found => found,
        }
    }
}

fn log_accepted(submit: &Submit) {
    tracing::info!(id = submit.id, task = submit.task, tenant = submit.tenant, "accepted");
}
