use futures::executor::block_on;
use spillway_engine::basics::time::{DAY, MINUTE, Span, Time};
use spillway_engine::basics::units::Dollars;
use spillway_engine::config::Config;
use spillway_engine::message::Message;
use spillway_engine::model::reason::Cause;
use spillway_engine::model::trial::{Code, Outcome, Trial, TrialState};
use spillway_engine::model::worker::{Held, Worker};
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::transition::admit;

use super::*;
use crate::memory::MemoryStore;
use crate::settings::push_config;

const NOW: Time = Time(1_800_000_000_000);

fn config() -> Config {
    Config::parse("name = 'a'\ntasks.t.command = ['run']\npools.own.base = true").unwrap()
}

fn store() -> MemoryStore {
    let store = MemoryStore::without_size_checks();
    block_on(push_config(&store, &config(), NOW - DAY)).unwrap();
    store
}

/// In the batch `b`, unless `change` says otherwise.
fn put(store: &MemoryStore, id: &str, state: TrialState, change: impl FnOnce(&mut Trial)) {
    let mut trial = Trial { id: id.into(), task: "t".into(), batch: Some("b".into()), state, ..Trial::default() };
    change(&mut trial);
    let member = trial.batch.as_ref().map(|batch| Write::put(Key::member(batch, id), Record::Member(id.into())));
    store
        .commit_now(&Vec::from_iter(member.into_iter().chain([Write::put(Key::trial(id), Record::Trial(trial))])))
        .unwrap();
}

fn succeeded() -> TrialState {
    TrialState::Succeeded(Outcome {
        at: NOW,
        code: Code::Succeeded,
        reason: Cause::MembersSucceeded.into(),
        exit_code: None,
    })
}

fn failed(stderr: &str) -> TrialState {
    let reason = Cause::Exited { exit_code: 1, stderr: Some(stderr.into()) }.into();
    TrialState::Failed(Outcome { at: NOW, code: Code::ExitCode, reason, exit_code: Some(1) })
}

fn items_read<T>(store: &MemoryStore, work: impl Future<Output = T>) -> u64 {
    let before = store.counts().items_read;
    block_on(work);
    store.counts().items_read - before
}

#[test]
fn a_retry_stands_for_its_original_and_failures_group_by_cause() {
    let store = store();
    let cost = Dollars { micros: 1 };
    put(&store, "r-10", failed("nan at step 7 in 0x1f"), |_| ());
    put(&store, "r-9", failed("nan at step 1250 in 0xa2"), |_| ());
    put(&store, "r-8", failed("no such file"), |it| it.tenant = "other".into());
    put(&store, "r-1", failed("x"), |it| (it.retried_as, it.cost) = (Some("again".into()), cost));
    put(&store, "again", failed("x"), |it| (it.retry_of, it.retried_as) = (Some("r-1".into()), Some("out".into())));
    put(&store, "out", succeeded(), |it| (it.retry_of, it.batch, it.cost) = (Some("again".into()), None, cost));

    let view = block_on(batch(&store, "b", None, NOW)).unwrap().unwrap();
    assert_eq!(view.counts, Counts { total: 4, succeeded: 1, failed: 3, ..Counts::default() });
    assert_eq!((view.state, view.cost), ("failed", cost + cost));
    assert_eq!(Vec::from_iter(view.failures.iter().map(|it| (it.count, &*it.example))), [(2, "r-9"), (1, "r-8")]);
    let seen_by = |tenant| block_on(batch(&store, "b", Some(tenant), NOW)).unwrap().map(|view| view.counts.total);
    assert_eq!([seen_by("other"), seen_by("stranger")], [Some(1), None]);

    let ids = Vec::from_iter(block_on(batch_origins(&store, "b")).unwrap().iter().flat_map(Origin::ids));
    assert_eq!(ids, ["r-1", "r-8", "r-9", "r-10"]);
    let rows = block_on(batch_rows(&store, &ids, NOW)).unwrap();
    assert_eq!((&*rows[0].id, &*rows[0].latest.trial.id), ("r-1", "out"));
}

#[test]
fn the_time_left_shares_the_work_among_the_slots() {
    let store = store();
    let attempt = serde_json::json!({"id": "", "number": 1, "worker": "w", "pool": "own", "started_at": NOW});
    let attempts = vec![serde_json::from_value(attempt).unwrap()];
    put(&store, "done", succeeded(), |it| (it.attempts, it.ran_for) = (attempts, Span(MINUTE * 10)));
    (0..6).for_each(|n| put(&store, &n.to_string(), TrialState::Waiting, |_| ()));
    let held = |id: &str| Held { trial: id.into(), started_at: NOW - MINUTE * 4, ..Held::default() };
    let worker = Worker { name: "w".into(), attempts: vec![held("0"), held("1"), held("alien")], ..Worker::default() };
    store.commit_now(&[Write::put(Key::worker("w"), Record::Worker(worker))]).unwrap();
    let view = block_on(batch(&store, "b", None, NOW)).unwrap().unwrap();
    assert_eq!((view.counts.running, view.seconds_left), (2, Some(f64::from(60 * (4 * 10 + 2 * 6) / 2))));
}

#[test]
fn a_look_costs_what_has_ended_and_in_the_end_finds_all() {
    const SIZE: u64 = 10_000;
    let (store, mut census) = (store(), Census::of_batch("b", None));
    let set = |n: u64, state| put(&store, &n.to_string(), state, |it| it.submitted_at = Time(n));
    (0..SIZE).for_each(|n| set(n, TrialState::Waiting));
    block_on(census.recount(&store)).unwrap();
    assert_eq!(items_read(&store, census.catch_up(&store)), 200);

    (0..1000).chain([SIZE - 1]).for_each(|n| set(n, succeeded()));
    assert!(items_read(&store, census.catch_up(&store)) <= 1300);
    assert_eq!(census.counts().succeeded, 1000);
    (0..SIZE / 100).for_each(|_| block_on(census.catch_up(&store)).unwrap());
    assert_eq!(census.counts().succeeded, 1001);
}

#[test]
fn an_array_is_counted_without_reading_its_members() {
    let (store, mut census) = (store(), Census::of_batch("b", None));
    let Ok(Message::Submit(submit)) = Message::parse(r#"{"id":"b","task":"t","array":100000}"#) else { panic!() };
    store.commit_now(&admit(&submit, None, None, &config(), NOW).unwrap()).unwrap();
    let mut head = Trial::try_from(store.get_now(&Key::trial("b")).unwrap().record).unwrap();
    (0..10_000).for_each(|index| put(&store, &format!("b[{index}]"), succeeded(), |_| ()));
    head.array.as_mut().unwrap().made = 10_000;
    store.commit_now(&[Write::put(Key::trial("b"), Record::Trial(head))]).unwrap();
    put(&store, "plain", TrialState::Waiting, |_| ());

    assert!(items_read(&store, census.recount(&store)) < 1100);
    assert_eq!(census.counts(), Counts { total: 100_001, waiting: 90_001, succeeded: 10_000, ..Counts::default() });
    assert!(items_read(&store, census.catch_up(&store)) < 10);
}
