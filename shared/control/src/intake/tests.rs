//! Intake over a store in memory, which panics or fails for certain ids.

use futures::executor::block_on;
use serde_json::{Value, json};
use spillway_engine::basics::time::{DAY, HOUR, SECOND};
use spillway_engine::config::Config;
use spillway_engine::model::trial::Trial;
use spillway_engine::table::key;
use spillway_engine::table::record::Record;

use super::*;
use crate::memory::MemoryStore;
use crate::settings::push_config;
use crate::store::{Page, Query};

const NOW: Time = Time(1_800_000_000_000);
const SENT: Time = Time(NOW.0 - 60_000);

struct World {
    store: MemoryStore,
    now: Time,
}

impl Clock for World {
    fn now(&self) -> Time {
        self.now
    }
}

impl Store for World {
    async fn get(&self, key: &Key) -> Result<Option<Item>, StoreError> {
        assert_ne!(*key, Key::trial("panics on read"));
        self.store.get(key).await
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        assert!(!keys.contains(&Key::trial("panics on read")));
        self.store.get_many(keys).await
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        self.store.query(query).await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        self.store.list(query).await
    }

    async fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        let touches = |id| writes.iter().any(|write| write.key == Key::trial(id));
        assert!(!touches("panics on write"));
        if touches("fails") {
            Err(StoreError::Unavailable("throttled".into()))
        } else {
            self.store.commit(writes).await
        }
    }
}

impl World {
    fn new() -> World {
        let config = Config::parse("name = 'a'\nretention = '40d'\ntasks.t.command = ['true']\npools.own.base = true");
        let store = MemoryStore::new();
        block_on(push_config(&store, &config.unwrap(), NOW - DAY)).unwrap();
        World { store, now: NOW }
    }

    /// Each message comes with its claim. Returns the places of those that must come again.
    fn deliver(&self, messages: impl IntoIterator<Item = (Value, Option<u64>)>) -> Vec<String> {
        let delivery = |(place, (body, order)): (usize, (Value, _))| Delivery {
            message_id: place.to_string(),
            body: body.to_string(),
            sent_at: SENT,
            order,
        };
        let deliveries = Vec::from_iter(messages.into_iter().enumerate().map(delivery));
        block_on(record_all(self, self, &deliveries, self.now + HOUR))
    }

    fn send(&self, messages: impl IntoIterator<Item = Value>) -> Vec<String> {
        self.deliver(messages.into_iter().map(|message| (message, None)))
    }

    fn all<T: TryFrom<Record>>(&self, prefix: &str) -> Vec<T> {
        let mut found = Vec::new();
        self.store.visit(prefix, |item| found.extend(T::try_from(item.record.clone()).ok()));
        found
    }

    fn queue(&self) -> Vec<String> {
        self.all::<spillway_engine::model::trial::Entry>("waiting#").into_iter().map(|entry| entry.id).collect()
    }

    fn trial(&self, id: &str) -> Trial {
        self.store.get_now(&Key::trial(id)).unwrap().record.try_into().unwrap()
    }
}

fn submit(id: &str) -> Value {
    json!({"id": id, "task": "t"})
}

fn cancel(id: &str) -> Value {
    json!({"action": "cancel", "id": id})
}

#[test]
fn a_message_that_panics_is_rejected_and_the_others_go_on() {
    let world = World::new();
    let submits = ["first", "panics on read", "panics on write", "fails", "last", "unwanted"].map(submit);
    assert_eq!(world.send(submits.into_iter().chain([cancel("unwanted"), cancel("panics on read")])), ["3"]);
    assert_eq!(world.queue(), ["first", "last"]);
    assert_eq!(world.trial("unwanted").state.name(), "cancelled");

    let mut rejected = world.all::<Event>(key::OUTBOX);
    rejected.retain(|event| event.code == "internal_error" && event.reason.contains("a bug in Spillway"));
    let mut rejected = Vec::from_iter(rejected.iter().map(|it| (it.message_id.as_deref(), it.refers_to.as_deref())));
    rejected.sort();
    let expected = [("1", "panics on read"), ("2", "panics on write"), ("7", "panics on read")];
    assert_eq!(rejected, expected.map(|(message, trial)| (Some(message), Some(trial))));
}

#[test]
fn a_delivery_joins_the_queue_at_once_and_in_its_order() {
    let world = World::new();
    let (ids, before) = (["9", "10", "z", "8", "7", "a", "b", "3", "2", "1"], world.store.counts().commits);
    world.send(ids.map(submit));
    assert_eq!((world.queue(), world.store.counts().commits), (ids.map(str::to_owned).to_vec(), before + 1));
}

#[test]
fn a_delivery_into_one_batch_takes_four_calls_and_its_repeat_three() {
    let world = World::new();
    let calls = || {
        let before = world.store.counts();
        world.send((0..10).map(|n| json!({"id": n.to_string(), "task": "t", "batch": "b"})));
        (world.store.counts().reads - before.reads, world.store.counts().commits - before.commits)
    };
    assert_eq!([calls(), calls()], [(3, 1), (3, 0)]);
    assert_eq!(world.queue().len(), 10);
}

#[test]
fn claims_give_the_order_however_messages_are_dealt_to_intakes() {
    let mut world = World::new();
    let id = |line: u64| format!("run-{line}");
    // Multiples of 7 go through all 30 lines, in another order.
    for lines in Vec::from_iter((0..30).map(|n| n * 7 % 30)).chunks(4) {
        world.deliver(lines.iter().map(|line| (submit(&id(*line)), Some(SENT.0 - 20 + line))));
        world.now = world.now + SECOND;
    }
    assert_eq!(world.queue(), Vec::from_iter((0..30).map(id)));
}

#[test]
fn a_retry_is_named_by_its_trial_which_keeps_its_expiry() {
    let mut world = World::new();
    world.send([json!({"id": "a", "task": "t", "batch": "b"}), cancel("a"), submit("live")]);
    let items = [Key::trial("a"), Key::payload("a"), Key::member("b", "a")];
    let before = world.trial("a");

    world.now = NOW + DAY;
    let retry = |id: &str, of: &str, tenant: &str| json!({"id": id, "task": "t", "retry_of": of, "tenant": tenant});
    let unlinked = [retry("theirs", "a", "other"), retry("early", "live", "default"), retry("own", "own", "default")];
    assert_eq!(world.send(unlinked), [""; 0]);
    assert!(["a", "live", "own"].iter().all(|id| world.trial(id).retried_as.is_none()));

    assert_eq!(world.send([retry("a2", "a", "default"), retry("a3", "a", "default")]), [""; 0]);
    assert_eq!(world.trial("a"), Trial { retried_as: Some("a3".into()), ..before });
    assert_eq!(items.map(|key| world.store.expiry(&key)), [Some(NOW + DAY * 40); 3]);
    assert_eq!(world.queue().len(), 6);
}
