//! Records a batch of messages. Each is accepted, known as a repeat, rejected with an event, or handed back to the
//! queue, and doing any of that twice changes nothing.

use std::collections::BTreeMap;

use futures::future::join_all;
use spillway_engine::event::Event;
use spillway_engine::key::Key;
use spillway_engine::message::{Expect, Message, Rejection, Submit, Target};
use spillway_engine::state::PushedConfig;
use spillway_engine::table::Write;
use spillway_engine::time::Time;
use spillway_engine::transition;
use spillway_engine::trial::Cancel;

use crate::cancel::{cancel_batch, cancel_trial};
use crate::cloud::Clock;
use crate::retry;
use crate::settings::read_config;
use crate::store::{Store, StoreError, read};

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub message_id: String,
    pub body: String,
    pub sent_at: Time,
    /// Its place among the messages that the CLI sent together.
    pub order: Option<u64>,
}

/// Returns the ids of the messages that must come again.
pub async fn record_all(
    store: &impl Store,
    clock: &impl Clock,
    deliveries: &[Delivery],
    deadline: Time,
) -> Vec<String> {
    let pushed = match read_config(store).await {
        Ok(Some(pushed)) => pushed,
        unread => {
            let cause = unread.err().map_or("no config has been pushed".to_owned(), |error| error.to_string());
            tracing::warn!(cause, "the messages go back to the queue");
            return deliveries.iter().map(|delivery| delivery.message_id.clone()).collect();
        }
    };
    // Messages about one trial keep their order, and the others go side by side.
    let mut by_trial: BTreeMap<Option<String>, Vec<_>> = BTreeMap::new();
    for delivery in deliveries {
        let message = Message::parse(&delivery.body);
        by_trial.entry(message.as_ref().ok().and_then(trial_of)).or_default().push((delivery, message));
    }
    let intake = Intake { store, clock, pushed };
    let record_in_order = |messages: Vec<(&Delivery, _)>| {
        let messages: Vec<(Delivery, _)> =
            messages.into_iter().map(|(d, message)| (d.without_body(), message)).collect();
        intake.record_in_order(messages, deadline)
    };
    let lanes: Vec<_> = by_trial.into_values().map(record_in_order).collect();
    join_all(lanes).await.concat()
}

impl Delivery {
    fn without_body(&self) -> Delivery {
        Delivery { message_id: self.message_id.clone(), body: String::new(), ..*self }
    }
}

fn trial_of(message: &Message) -> Option<String> {
    match message {
        Message::Submit(submit) => Some(submit.id.clone()),
        Message::Expect(expect) => Some(expect.id.clone()),
        Message::Cancel(request) => {
            if let Target::Trial(id) = &request.target {
                Some(id.clone())
            } else {
                None
            }
        }
    }
}

struct Intake<'a, S, C> {
    store: &'a S,
    clock: &'a C,
    pushed: PushedConfig,
}

type Verdict = Result<(), Rejection>;

impl<S: Store, C: Clock> Intake<'_, S, C> {
    async fn record_in_order(
        &self,
        messages: Vec<(Delivery, Result<Message, Rejection>)>,
        deadline: Time,
    ) -> Vec<String> {
        let mut again = Vec::new();
        for (delivery, message) in messages {
            if self.clock.now() >= deadline {
                again.push(delivery.message_id);
            } else if let Err(error) = self.record(&delivery, message).await {
                tracing::warn!(message_id = delivery.message_id, %error, "the message goes back to the queue");
                again.push(delivery.message_id);
            }
        }
        again
    }

    async fn record(&self, delivery: &Delivery, message: Result<Message, Rejection>) -> Result<(), StoreError> {
        let verdict = match message {
            Ok(Message::Submit(submit)) => self.submit(&submit).await?,
            Ok(Message::Expect(expect)) => retry(|| self.expect(&expect, delivery.sent_at)).await?,
            Ok(Message::Cancel(request)) => {
                let cancel = Cancel { at: self.clock.now(), by: request.by, reason: request.reason, batch: None };
                Ok(self.cancel(request.target, cancel).await?)
            }
            Err(rejection) => Err(rejection),
        };
        let Err(rejection) = verdict else { return Ok(()) };
        tracing::info!(message_id = delivery.message_id, reason = rejection.reason, "rejected");
        let now = self.clock.now();
        self.store.commit(&[Event::rejected(&delivery.message_id, rejection, now).into_write(now)]).await
    }

    async fn submit(&self, submit: &Submit) -> Result<Verdict, StoreError> {
        let verdict = retry(|| async {
            let (stored, batch_cancel, notice) = futures::try_join!(
                self.get(Key::trial(&submit.id)),
                self.batch_cancel(submit),
                self.get(Key::notice(&submit.id)),
            )?;
            let at = self.pushed.submit_time(self.clock.now());
            match transition::admit(submit, stored.as_ref(), batch_cancel.as_ref(), &self.pushed.config, at) {
                Ok(writes) if writes.is_empty() => {}
                Ok(mut writes) => {
                    writes.extend(notice.map(|notice| Write::delete(notice.key)));
                    self.store.commit(&writes).await?;
                    tracing::info!(id = submit.id, task = submit.task, tenant = submit.tenant, "accepted");
                }
                Err(rejection) => return Ok(Err(rejection)),
            }
            Ok(Ok(()))
        })
        .await?;
        // A submit writes its membership and then looks for a cancel; a cancel writes itself and then looks for the
        // members. So at least one sees the other, and a burst into one batch shares no item in its transactions.
        if verdict.is_ok()
            && let Some(cancel) = self.batch_cancel(submit).await?
        {
            cancel_trial(self.store, self.clock, &submit.id, &cancel, self.pushed.config.retention.0).await?;
        }
        Ok(verdict)
    }

    async fn get(&self, key: Key) -> Result<Option<spillway_engine::table::Item>, StoreError> {
        self.store.get(&key).await
    }

    async fn batch_cancel(&self, submit: &Submit) -> Result<Option<Cancel>, StoreError> {
        let Some(batch) = &submit.batch else { return Ok(None) };
        Ok(read(self.store, &Key::batch_cancel(batch)).await?.map(|stored| stored.value))
    }

    async fn expect(&self, expect: &Expect, sent_at: Time) -> Result<Verdict, StoreError> {
        let (trial, notice) = futures::try_join!(self.get(Key::trial(&expect.id)), self.get(Key::notice(&expect.id)))?;
        let notice = notice.and_then(crate::store::typed);
        match transition::note_expected(expect, sent_at, trial.is_some(), notice.as_ref(), &self.pushed.config) {
            Ok(writes) if writes.is_empty() => Ok(Ok(())),
            Ok(writes) => self.store.commit(&writes).await.map(Ok),
            Err(rejection) => Ok(Err(rejection)),
        }
    }

    async fn cancel(&self, target: Target, cancel: Cancel) -> Result<(), StoreError> {
        let retention = self.pushed.config.retention.0;
        let id = match target {
            Target::Trial(id) => id,
            Target::Batch(batch) => {
                tracing::info!(batch, "cancelling");
                return cancel_batch(self.store, &batch, &Cancel { batch: Some(batch.clone()), ..cancel }, retention)
                    .await;
            }
        };
        tracing::info!(id, "cancelling");
        cancel_trial(self.store, self.clock, &id, &cancel, retention).await?;
        if self.get(Key::notice(&id)).await?.is_some() {
            self.store.commit(&[Write::delete(Key::notice(&id))]).await?;
            crate::scaler::wake(self.store, self.clock.now()).await?;
        }
        Ok(())
    }
}
