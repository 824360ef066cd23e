//! Sends the outbox to the events queue. An event is deleted only once the queue has it, so it may come twice but
//! never not at all.

use std::collections::BTreeMap;
use std::time::Duration;

use spillway_engine::basics::time::Time;
use spillway_engine::model::event::Event;
use spillway_engine::table::key::{self, Key};

use crate::cloud::{Clock, CloudError, Events};
use crate::contain;
use crate::store::{Query, Store, StoreError};

/// A page takes three round trips: its query, its sends side by side, and its deletes side by side.
const PAGE: u32 = 200;
/// The stream delivers the outbox one invocation at a time. A scheduled run leaves it the fresh events, so that in
/// good weather none is sent twice.
const LEFT_TO_THE_STREAM: Duration = Duration::from_secs(45);

/// Returns how many events were sent.
pub async fn drain(
    store: &impl Store,
    events: &impl Events,
    clock: &impl Clock,
    scheduled: bool,
    deadline: Time,
) -> Result<usize, StoreError> {
    let fresh_from = scheduled.then(|| (clock.now() - LEFT_TO_THE_STREAM).sortable());
    let mut query = Query { limit: Some(PAGE), ..Query::of(key::OUTBOX) };
    let mut sent = 0;
    while clock.now() < deadline {
        let page = store.query(&query).await?;
        let is_due = |sk: &String| fresh_from.as_ref().is_none_or(|fresh| sk < fresh);
        let due = page.items.into_iter().filter(|item| is_due(&item.key.sk));
        let due = due.filter_map(|item| Some((item.key, Event::try_from(item.record).ok()?)));
        // A self-test's events are not the application's.
        let (internal, public): (Vec<_>, Vec<_>) = due.partition(|(_, event)| event.is_internal());
        let public = public.into_iter().flat_map(|(key, item)| item.unfold().map(move |event| (key.clone(), event)));
        let (keys, batch): (Vec<Key>, Vec<Event>) = public.unzip();
        let mut is_taken = BTreeMap::new();
        for (key, result) in keys.into_iter().zip(send(events, &batch).await) {
            let result =
                result.inspect_err(|error| tracing::warn!(key = key.sk, %error, "an event stays in the outbox"));
            sent += usize::from(result.is_ok());
            *is_taken.entry(key).or_insert(true) &= result.is_ok();
        }
        let mut done = Vec::from_iter(is_taken.into_iter().filter_map(|(key, is_taken)| is_taken.then_some(key)));
        done.extend(internal.into_iter().map(|(key, _)| key));
        store.delete_all(&done).await?;
        query.after = page.next.filter(is_due);
        if query.after.is_none() {
            break;
        }
    }
    Ok(sent)
}

/// After a panic each event is sent alone, so that only the one that causes it stays behind.
async fn send(events: &impl Events, batch: &[Event]) -> Vec<Result<(), CloudError>> {
    if batch.is_empty() {
        return Vec::new();
    }
    if let Ok(results) = contain(async { events.send(batch).await }).await {
        return results;
    }
    let mut results = Vec::new();
    for event in batch.chunks(1) {
        let alone = contain(async { events.send(event).await }).await;
        results.extend(alone.unwrap_or_else(|panic| vec![Err(CloudError(panic))]));
    }
    results
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use futures::executor::block_on;

    use super::*;
    use crate::cloud::SystemClock;
    use crate::memory::MemoryStore;

    #[derive(Default)]
    struct Queue(Mutex<Vec<String>>);

    impl Events for Queue {
        async fn send(&self, events: &[Event]) -> Vec<Result<(), CloudError>> {
            assert!(events.iter().all(|event| event.reason != "poison"));
            self.0.lock().unwrap().extend(events.iter().map(|event| event.reason.clone()));
            vec![Ok(()); events.len()]
        }
    }

    /// The reasons of the events that were sent, and of those that stay.
    fn drained(events: Vec<Event>) -> (Vec<String>, Vec<String>) {
        let (store, queue) = (MemoryStore::new(), Queue::default());
        events.into_iter().zip(0..).for_each(|(event, at)| store.commit_now(&[event.into_write(Time(at))]).unwrap());
        let count = block_on(drain(&store, &queue, &SystemClock, false, Time(u64::MAX))).unwrap();
        let left = store.query_now(&Query::of(key::OUTBOX)).items;
        let sent = queue.0.into_inner().unwrap();
        assert_eq!(count, sent.len());
        (sent, left.into_iter().map(|item| Event::try_from(item.record).unwrap().reason).collect())
    }

    fn event(reason: &str) -> Event {
        Event { reason: reason.into(), ..Event::default() }
    }

    #[test]
    fn an_event_that_panics_holds_up_no_other() {
        let (sent, left) = drained(["before", "poison", "after"].map(event).into());
        assert_eq!((sent, left), (vec!["before".into(), "after".into()], vec!["poison".into()]));
    }

    #[test]
    fn a_self_tests_events_are_deleted_unsent() {
        let name = spillway_engine::config::selftest::name("gpu");
        let internal = Event { task: Some(name.clone()), tenant: Some(name), ..event("internal") };
        assert_eq!(drained(vec![internal, event("public")]), (vec!["public".into()], Vec::new()));
    }
}
