//! One suite for both stores, so that what the simulator proves in memory holds on DynamoDB.

use futures::future::join_all;
use spillway_control::memory::MemoryStore;
use spillway_control::store::{Query, Store, StoreError, query_all};
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::model::reason::Cause;
use spillway_engine::model::trial::{Code, Outcome, Trial, TrialState};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::{Record, trial_list};
use spillway_engine::table::{Expected, Item, MAX_WRITES, Wake, Write};
use spillway_store::DynamoStore;
use spillway_tests::Stack;

const FAR: Time = Time(99_000_000_000_000);

#[tokio::test]
async fn memory_conforms() {
    suite(&MemoryStore::new()).await;
}

#[test]
fn dynamodb_conforms() {
    let stack = Stack::start("name = 'store'");
    stack.block_on(suite(&DynamoStore::new(&stack.aws, &stack.name)));
}

async fn suite(store: &impl Store) {
    a_write_needs_the_version_that_it_expects(store).await;
    a_transaction_is_all_or_nothing(store).await;
    one_of_many_rivals_wins(store).await;
    an_expiry_changes_no_record_and_makes_none(store).await;
    keys_and_records_may_hold_any_text(store).await;
    many_keys_are_read_at_once(store).await;
    many_items_are_deleted_at_once(store).await;
    a_partition_is_read_in_order_from_any_point(store).await;
    a_range_of_a_long_partition_has_its_own_keys(store).await;
    a_page_ends_near_one_megabyte(store).await;
    the_index_follows_a_trial(store).await;
    what_is_past_a_limit_is_refused(store).await;
}

fn key(pk: &str, sk: impl ToString) -> Key {
    Key { pk: pk.into(), sk: sk.to_string() }
}

fn put(key: &Key, text: &str) -> Write {
    Write::put(key.clone(), Record::Member(text.into()))
}

async fn read(store: &impl Store, key: &Key) -> Option<(u64, String)> {
    store.get(key).await.unwrap().map(|item| (item.version, item.record.try_into().unwrap()))
}

fn sort_keys(items: &[Item]) -> Vec<&str> {
    items.iter().map(|item| item.key.sk.as_str()).collect()
}

async fn a_write_needs_the_version_that_it_expects(store: &impl Store) {
    // A write alone and a write in a transaction take different calls.
    for (name, company) in [("alone", vec![]), ("together", vec![put(&key("versions", "other"), "")])] {
        let at = key("versions", name);
        let commit = async |write: Write| store.commit(&[vec![write], company.clone()].concat()).await;
        let conflicts = async |expect: Expected| {
            let writes = [put(&at, "x"), Write::delete(at.clone()), Write::expire(at.clone(), FAR)];
            for write in writes.into_iter().chain([Write::check(at.clone(), expect)]) {
                assert_eq!(commit(write.expecting(expect)).await, Err(StoreError::Conflict));
            }
        };
        conflicts(Expected::Version(1)).await;
        commit(Write::check(at.clone(), Expected::Absent)).await.unwrap();
        commit(Write::check(at.clone(), Expected::Anything)).await.unwrap();
        commit(put(&at, "a").expecting(Expected::Absent)).await.unwrap();
        commit(put(&at, "b").expecting(Expected::Version(1))).await.unwrap();
        conflicts(Expected::Absent).await;
        conflicts(Expected::Version(1)).await;
        commit(Write::check(at.clone(), Expected::Version(2))).await.unwrap();
        assert_eq!(read(store, &at).await, Some((2, "b".into())));
        commit(put(&at, "c")).await.unwrap();
        assert_eq!(read(store, &at).await, Some((1, "c".into())));
        commit(Write::delete(at.clone()).expecting(Expected::Version(1))).await.unwrap();
        commit(Write::delete(at.clone())).await.unwrap();
        assert_eq!(read(store, &at).await, None);
    }
    store.commit(&[]).await.unwrap();
}

async fn a_transaction_is_all_or_nothing(store: &impl Store) {
    let mut writes: Vec<Write> = (0..MAX_WRITES).map(|n| put(&key("atomic", n), "")).collect();
    writes[MAX_WRITES - 1].expect = Expected::Version(1);
    assert_eq!(store.commit(&writes).await, Err(StoreError::Conflict));
    assert_eq!(query_all(store, Query::of("atomic")).await.unwrap(), []);
    writes[MAX_WRITES - 1].expect = Expected::Absent;
    store.commit(&writes).await.unwrap();
    assert_eq!(query_all(store, Query::of("atomic")).await.unwrap().len(), MAX_WRITES);
}

async fn one_of_many_rivals_wins(store: &impl Store) {
    let claim = async |n: u32| {
        store.commit(&[put(&key("rivals", n), ""), put(&key("prize", 1), "").expecting(Expected::Absent)]).await
    };
    assert_eq!(join_all((0..8).map(claim)).await.iter().filter(|result| result.is_ok()).count(), 1);
    assert_eq!(query_all(store, Query::of("rivals")).await.unwrap().len(), 1);
}

async fn an_expiry_changes_no_record_and_makes_none(store: &impl Store) {
    let (there, missing) = (key("expiry", "there"), key("expiry", "missing"));
    store.commit(&[put(&there, "a")]).await.unwrap();
    store.commit(&[Write::expire(there.clone(), FAR), Write::expire(missing.clone(), FAR)]).await.unwrap();
    assert_eq!((read(store, &there).await, read(store, &missing).await), (Some((1, "a".into())), None));
    assert_eq!(sort_keys(&query_all(store, Query::of("expiry")).await.unwrap()), ["there"]);
    assert_eq!(store.get_many(std::slice::from_ref(&missing)).await.unwrap(), []);
    store.commit(&[put(&missing, "b").expecting(Expected::Absent)]).await.unwrap();
}

async fn keys_and_records_may_hold_any_text(store: &impl Store) {
    let text = "#a :b \0\n\"\\ é \u{ffff} 😀";
    let record = Record::Output(Json::parse("{ \"n\": 1.10, \"big\": 123456789012345678901234567890 }").unwrap());
    store.commit(&[Write::put(key(text, text), record.clone())]).await.unwrap();
    assert_eq!(query_all(store, Query::of(text)).await.unwrap(), [Item { key: key(text, text), version: 1, record }]);
}

async fn many_keys_are_read_at_once(store: &impl Store) {
    let keys: Vec<Key> = (0..250).map(|n| key(&format!("many#{}", n % 7), n)).collect();
    for some in keys[..230].chunks(MAX_WRITES) {
        store.commit(&some.iter().map(|key| put(key, "")).collect::<Vec<_>>()).await.unwrap();
    }
    let found = store.get_many(&[&keys[..], &keys[..5]].concat()).await.unwrap();
    assert!(found.len() == 230 && keys[..230].iter().all(|key| found.iter().any(|item| item.key == *key)));
    assert_eq!(store.get_many(&[]).await.unwrap(), []);
}

async fn many_items_are_deleted_at_once(store: &impl Store) {
    let keys = Vec::from_iter((0..60).map(|n| key("deleted", n)));
    store.commit(&Vec::from_iter(keys[..55].iter().map(|key| put(key, "")))).await.unwrap();
    store.delete_all(&[]).await.unwrap();
    store.delete_all(&keys[1..]).await.unwrap();
    assert_eq!(sort_keys(&query_all(store, Query::of("deleted")).await.unwrap()), ["0"]);
}

async fn a_partition_is_read_in_order_from_any_point(store: &impl Store) {
    // By UTF-8 bytes. UTF-16 would put the last two the other way round.
    let all = ["10", "9", "B", "a", "a#b", "\u{ff5e}", "😀"];
    store.commit(&all.map(|sk| put(&key("order", sk), ""))).await.unwrap();
    let query = |after: Option<&str>, backwards| Query {
        after: after.map(str::to_owned),
        backwards,
        limit: Some(2),
        ..Query::of("order")
    };
    for (after, backwards, expected) in [
        (None, false, &all[..]),
        (Some(""), false, &all),
        (Some("a"), false, &all[4..]),
        (Some("C"), false, &all[3..]),
        (Some("a"), true, &["B", "9", "10"]),
        (Some(""), true, &[]),
        (Some("😀"), false, &[]),
    ] {
        assert_eq!(sort_keys(&query_all(store, query(after, backwards)).await.unwrap()), expected, "{after:?}");
    }
    let page = store.query(&query(None, true)).await.unwrap();
    assert_eq!((sort_keys(&page.items), page.next.as_deref()), (vec!["😀", "\u{ff5e}"], Some("\u{ff5e}")));
    assert_eq!(store.query(&Query::of("orde")).await.unwrap(), Default::default());
}

/// The emulator takes another path through a partition of more than 100 items.
async fn a_range_of_a_long_partition_has_its_own_keys(store: &impl Store) {
    let all = Vec::from_iter((100..400).step_by(2).map(|n| n.to_string()));
    for some in all.chunks(MAX_WRITES) {
        store.commit(&Vec::from_iter(some.iter().map(|sk| put(&key("long", sk), "")))).await.unwrap();
    }
    for (after, until) in [("0", "9"), ("120", "180"), ("121", "181"), ("120", "121"), ("397", "398"), ("398", "9")] {
        for limit in [None, Some(20)] {
            let read = async |query| query_all(store, Query { limit, ..query }).await.unwrap();
            let keys = || all.iter().map(String::as_str);
            let between = read(Query::between("long", after, until)).await;
            assert_eq!(sort_keys(&between), Vec::from_iter(keys().filter(|sk| after < *sk && *sk <= until)));
            let before = read(Query { after: Some(until.into()), backwards: true, ..Query::of("long") }).await;
            assert_eq!(sort_keys(&before), Vec::from_iter(keys().rev().filter(|sk| *sk < until)));
        }
    }
}

async fn a_page_ends_near_one_megabyte(store: &impl Store) {
    let writes: Vec<Write> = (0..6).map(|n| put(&key("pages", n), &"x".repeat(300_000))).collect();
    store.commit(&writes).await.unwrap();
    let page = store.query(&Query::of("pages")).await.unwrap();
    assert!(page.items.len() <= 4 && page.next.is_some());
    assert_eq!(query_all(store, Query::of("pages")).await.unwrap().len(), 6);
}

async fn the_index_follows_a_trial(store: &impl Store) {
    let outcome = || Outcome {
        at: Time(9),
        code: Code::ExitCode,
        reason: Cause::Exited { exit_code: 1, stderr: None }.into(),
        exit_code: None,
    };
    let trial = |id: &str, at, state| {
        Write::put(
            Key::trial(id),
            Record::Trial(Trial { id: id.into(), submitted_at: Time(at), state, ..Trial::default() }),
        )
    };
    let list = async |state: &str| {
        let mut query = Query { limit: Some(1), ..Query::of(trial_list(state)) };
        let mut ids = String::new();
        loop {
            let page = store.list(&query).await.unwrap();
            ids.extend(page.items.into_iter().map(|item| Trial::try_from(item.record).unwrap().id));
            query.after = page.next;
            if query.after.is_none() {
                return ids;
            }
        }
    };
    store
        .commit(&[("a", 100), ("b", 20), ("c", 100)].map(|(id, at)| trial(id, at, TrialState::Failed(outcome()))))
        .await
        .unwrap();
    assert_eq!(list("failed").await, "bac");
    store.commit(&[trial("a", 100, TrialState::Succeeded(outcome())), Write::delete(Key::trial("b"))]).await.unwrap();
    assert_eq!([list("failed").await, list("succeeded").await], ["c", "a"]);
}

async fn what_is_past_a_limit_is_refused(store: &impl Store) {
    let at = |sk: usize| key("limits", sk);
    for (limit, writes) in [
        ("writes", (0..=MAX_WRITES).map(|n| put(&at(n), "")).collect()),
        ("distinct keys", vec![put(&at(0), ""), Write::delete(at(0))]),
        ("item", vec![put(&at(0), &"x".repeat(400 * 1024))]),
        ("transaction", (0..11).map(|n| put(&at(n), &"x".repeat(390_000))).collect()),
        ("sort key", vec![put(&key("limits", "x".repeat(1025)), "")]),
        ("partition key", vec![put(&key(&"x".repeat(2049), 0), "")]),
        ("empty key", vec![put(&key("limits", ""), "")]),
    ] {
        assert!(matches!(store.commit(&writes).await, Err(StoreError::Unavailable(_))), "{limit}");
    }
    assert_eq!(query_all(store, Query::of("limits")).await.unwrap(), []);
    store.commit(&[put(&key(&"x".repeat(2048), "x".repeat(1024)), &"x".repeat(395 * 1024))]).await.unwrap();
}

#[test]
fn memory_wakes_and_expires_as_the_stream_and_time_to_live_would() {
    let (store, at) = (MemoryStore::new(), key("a", "b"));
    let write = [put(&at, "a").waking(Wake::Scaler).expiring(Time(10))];
    store.commit_now(&write).unwrap();
    assert_eq!(store.take_wakes(), [Wake::Scaler]);
    store.commit_now(&write).unwrap();
    store.commit_now(&[Write::expire(at.clone(), Time(20))]).unwrap();
    assert_eq!(store.take_wakes(), []);
    store.expire(Time(19));
    assert!(store.get_now(&at).is_some());
    store.expire(Time(20));
    assert!(store.get_now(&at).is_none());
}
