//! The views, over a store in memory that intake's own transitions have filled.

use futures::executor::block_on;
use serde_json::{Value, json};
use spillway_engine::basics::time::{DAY, HOUR, MINUTE, SECOND, Span};
use spillway_engine::basics::units::Dollars;
use spillway_engine::config::Config;
use spillway_engine::message::Message;
use spillway_engine::model::decision::{Action, Decision};
use spillway_engine::model::group_state::GroupState;
use spillway_engine::model::ledger::{Meter, Usage};
use spillway_engine::model::reason::Cause;
use spillway_engine::model::trial::{Cancel, Code, Outcome, Trial, TrialState};
use spillway_engine::model::worker::{Held, Machine, Tenancy, Worker, WorkerState};
use spillway_engine::plan::{Plan, plan};
use spillway_engine::table::Write;
use spillway_engine::table::record::Record;
use spillway_engine::transition;

use super::*;
use crate::memory::MemoryStore;
use crate::settings::{mark_destroyed, push_config};

/// 2027-01-15T08:00:00Z.
const NOW: Time = Time(1_800_000_000_000);
const CONFIG: &str = r#"
name = "lab"
tasks.pose.command = ["run"]
pools.gpu = { instance_types = ["g5.2xlarge"], max_workers = 2, idle_timeout = "5m", price_per_hour = 1.2 }
tenants.idle.suspended = true
"#;

struct World {
    store: MemoryStore,
    config: Config,
    /// Each record is a millisecond later than the last.
    clock: Time,
}

impl World {
    fn new() -> World {
        let world = World { store: MemoryStore::new(), config: Config::parse(CONFIG).unwrap(), clock: NOW - HOUR };
        block_on(push_config(&world.store, &world.config, NOW - DAY)).unwrap();
        let group = GroupState { name: "g".into(), pool: "gpu".into(), max: 2, ..GroupState::default() };
        world.put(Key::group("g"), Record::Group(group));
        world
    }

    fn put(&self, key: Key, record: Record) {
        self.store.commit_now(&[Write::put(key, record)]).unwrap();
    }

    fn tick(&mut self) -> Time {
        self.clock.0 += 1;
        self.clock
    }

    fn submit(&mut self, id: &str, mut fields: Value) {
        (fields["id"], fields["task"]) = (json!(id), json!("pose"));
        let Ok(Message::Submit(submit)) = Message::parse(&fields.to_string()) else { panic!("{fields}") };
        let now = self.tick();
        self.store.commit_now(&transition::admit(&submit, None, None, &self.config, now).unwrap()).unwrap();
    }

    fn cancel(&mut self, id: &str) {
        let (cancel, stored) = (Cancel { at: self.tick(), ..Cancel::default() }, self.store.get_now(&Key::trial(id)));
        self.store.commit_now(&transition::cancel_trial(id, &cancel, stored.as_ref(), None, DAY, cancel.at)).unwrap();
    }

    /// It was launched an hour ago, and has run a trial of this tenant for `busy_for`.
    fn busy_machine(&self, name: &str, tenant: &str, busy_for: std::time::Duration) {
        let held =
            Held { trial: format!("on-{name}"), tenant: tenant.into(), started_at: NOW - busy_for, ..Held::default() };
        let worker = Worker {
            name: name.into(),
            pool: "gpu".into(),
            machine: Some(Machine { group: "g".into(), instance_type: "g5.2xlarge".into(), ..Machine::default() }),
            state: WorkerState::Ready,
            slots: 1,
            came_at: NOW - HOUR,
            first_ready_at: Some(NOW - HOUR),
            attempts: vec![held],
            tenancy: Tenancy::Shared,
            meter: Meter { price_per_hour: Dollars { micros: 1_200_000 }, ..Meter::default() },
            ..Worker::default()
        };
        self.put(Key::worker(name), Record::Worker(worker));
    }

    fn story(&self, id: &str, tenant: Option<&str>) -> Value {
        json!(block_on(story(&self.store, id, tenant, NOW)).unwrap())
    }

    fn status(&self) -> Value {
        json!(block_on(status(&self.store, None, u32::MAX, NOW)).unwrap())
    }

    fn running(&self, id: &str, worker: &str, ended: &[Cause]) {
        let attempt = |(number, cause): (u32, Option<&Cause>)| {
            let outcome =
                cause.map(|it| Outcome { at: NOW, code: Code::ExitCode, reason: it.clone().into(), exit_code: None });
            json!({"id": "", "number": number, "worker": worker, "pool": "gpu", "started_at": NOW, "outcome": outcome})
        };
        let attempts: Vec<Value> = (1..).zip(ended.iter().map(Some).chain([None])).map(attempt).collect();
        let trial = json!({"id": id, "state": "running", "attempts": attempts, "cost": 1});
        self.put(Key::trial(id), Record::Trial(serde_json::from_value(trial).unwrap()));
    }

    fn ids(&self, mut filter: TrialFilter) -> Vec<String> {
        let mut ids = Vec::new();
        loop {
            let page = block_on(trials(&self.store, &filter, NOW)).unwrap();
            assert!(page.items.len() <= filter.limit);
            ids.extend(page.items.into_iter().map(|trial| trial.id));
            filter.after = page.next;
            if filter.after.is_none() {
                return ids;
            }
        }
    }
}

#[test]
fn a_waiting_trial_has_a_reason_a_place_and_an_estimate() {
    let mut world = World::new();
    world.busy_machine("i-1", "default", MINUTE * 4);
    world.busy_machine("i-2", "default", MINUTE);
    let outcome = Outcome { at: NOW, code: Code::Succeeded, reason: Cause::Succeeded.into(), exit_code: Some(0) };
    let state = TrialState::Succeeded(outcome);
    let done = Trial { id: "done".into(), task: "pose".into(), state, ran_for: Span(MINUTE * 5), ..Trial::default() };
    world.put(Key::trial("done"), Record::Trial(done));
    (1..=20).for_each(|n| world.submit(&format!("t{n}"), json!({})));
    world.submit("urgent", json!({"priority": 1}));

    // The machines come free in one minute and in four, and then every five.
    for (id, place, minutes) in [("urgent", 1, 1), ("t1", 2, 4), ("t2", 3, 6), ("t20", 21, 51)] {
        let story = world.story(id, None);
        assert_eq!(
            (&story["code"], &story["reason"]),
            (&json!("max_workers"), &json!("pool gpu is at max_workers = 2"))
        );
        assert_eq!(story["queue"]["place"], place);
        assert_eq!(story["queue"]["estimated_start"], (NOW + MINUTE * minutes).to_string());
    }
}

#[test]
fn a_trial_that_is_handed_out_while_it_is_being_read_is_about_to_start() {
    let mut world = World::new();
    world.submit("t", json!({}));
    let trial: Trial = world.store.get_now(&Key::trial("t")).unwrap().record.try_into().unwrap();
    world.store.commit_now(&[Write::delete(trial.entry().key())]).unwrap();
    let held = Held { attempt: AttemptId::new("t", trial.submitted_at, 1), trial: "t".into(), ..Held::default() };
    let worker = Worker { name: "i-1".into(), pool: "gpu".into(), attempts: vec![held], ..Worker::default() };
    world.put(Key::worker("i-1"), Record::Worker(worker));
    assert_eq!(world.story("t", None)["reason"], "it is about to start on i-1");
}

#[test]
fn a_start_is_estimated_from_a_boot_and_never_for_a_suspended_tenant() {
    let mut world = World::new();
    world.submit("first", json!({}));
    world.submit("held", json!({"tenant": "idle"}));
    assert_eq!(world.story("first", None)["queue"]["estimated_start"], "2027-01-15T08:04:00.000Z");
    let held = world.story("held", None);
    assert_eq!((&held["code"], &held["queue"]["estimated_start"]), (&json!("tenant_suspended"), &Value::Null));
}

#[test]
fn a_queue_gives_each_reason_with_its_count_and_the_one_to_act_on_first() {
    let mut world = World::new();
    (0..30).for_each(|n| world.submit(&format!("t{n}"), json!({})));
    let queue = &world.status()["queues"][0];
    let reasons = queue["reasons"].as_array().unwrap().iter().map(|it| json!([it["code"], it["waiting"]]));
    assert_eq!(Value::from_iter(reasons), json!([["max_workers", 28], ["booting", 2]]));
    assert_eq!(queue["reason"], "pool gpu is at max_workers = 2");

    let mut world = World::new();
    (0..3).for_each(|n| world.submit(&format!("t{n}"), json!({})));
    assert_eq!(world.status()["queues"][0]["reasons"][0]["code"], "max_workers");
}

#[test]
fn a_running_trial_has_the_cost_of_its_attempt_so_far() {
    let world = World::new();
    world.busy_machine("i-1", "default", HOUR);
    world.running("t", "i-1", &[]);
    assert_eq!(world.story("t", None)["cost"], 2.2);
}

#[test]
fn attempts_that_ended_alike_point_to_the_last_of_them() {
    let world = World::new();
    let raised = |what| Cause::Exited { exit_code: 1, stderr: Some(format!("Traceback:\n  File \"a\"\n{what}")) };
    world.running("t", "i-1", &[raised("KeyError"), raised("OSError"), raised("KeyError")]);
    let story = world.story("t", None);
    let alike = story["attempts"].as_array().unwrap().iter().map(|attempt| attempt["ended_like"].clone());
    assert_eq!(Value::from_iter(alike), json!([3, null, null, null]));
    assert_eq!(story["attempts"][1]["summary"], "the command exited with code 1: OSError");
}

#[test]
fn an_expected_trial_has_a_story_until_its_notice_lapses() {
    let world = World::new();
    for (id, sent_at) in [("soon", NOW), ("lapsed", NOW - HOUR)] {
        let message = json!({"action": "expect", "id": id, "task": "pose", "tenant": "own", "in": "5m"});
        let Ok(Message::Expect(expect)) = Message::parse(&message.to_string()) else { panic!("{message}") };
        let writes = transition::note_expected(&expect, sent_at, false, None, &world.config).unwrap();
        world.store.commit_now(&writes).unwrap();
    }
    let story = world.story("soon", Some("own"));
    assert_eq!((&story["state"], &story["task"]), (&json!("expected"), &json!("pose")));
    assert!(story["reason"].as_str().unwrap().starts_with("it is expected at 2027-01-15T08:05"), "{story}");
    assert_eq!([world.story("soon", Some("rival")), world.story("lapsed", None)], [Value::Null, Value::Null]);
}

#[test]
fn a_tenant_is_known_by_its_settings_or_its_trials() {
    let mut world = World::new();
    world.busy_machine("i-1", "runs", MINUTE);
    world.submit("t", json!({"tenant": "waits"}));
    assert_eq!(
        Vec::from_iter(block_on(known_tenants(&world.store, NOW)).unwrap()),
        ["default", "idle", "runs", "waits"]
    );
}

#[test]
fn a_destroyed_deployment_has_no_pool_or_machine_and_spends_no_more() {
    let mut world = World::new();
    world.busy_machine("i-1", "default", HOUR);
    world.running("ran", "i-1", &[]);
    world.submit("waits", json!({}));
    block_on(mark_destroyed(&world.store, NOW - MINUTE * 30)).unwrap();

    let status = world.status();
    let (pool, queue, story) = (&status["pools"][0], &status["queues"][0], world.story("ran", None));
    for told in [&status["warnings"][0], &pool["reason"], &queue["reason"], &story["reason"]] {
        assert!(told.as_str().unwrap().starts_with("the deployment was destroyed at 2027-01-15T07:30"), "{told}");
    }
    assert_eq!(json!([pool["state"], status["running"], status["workers"]["busy"]]), json!(["not_deployed", 0, 0]));
    assert_eq!(block_on(usage(&world.store, &UsageFilter::default(), NOW)).unwrap().total.cost.micros, 600_000);

    // A new scaler's first change makes it a deployment again.
    let snapshot = block_on(load::snapshot(&world.store)).unwrap().unwrap();
    let Plan::Commit(changes) = plan(&snapshot, NOW) else { panic!() };
    world.store.commit_now(&changes[0].writes).unwrap();
    assert_eq!(world.status()["destroyed_at"], Value::Null);
}

#[test]
fn a_cancel_that_came_first_has_a_story() {
    let mut world = World::new();
    world.cancel("early");
    let story = world.story("early", None);
    assert_eq!((&story["state"], &story["task"]), (&json!("cancelled"), &Value::Null));
    assert_eq!(world.story("unknown", None), Value::Null);
}

#[test]
fn a_trial_names_a_retry_that_an_earlier_release_recorded() {
    let mut world = World::new();
    for (id, retry_of) in [("a", None), ("a-retry-1", None), ("a-retry-2", Some("a")), ("a-retry-3", Some("a"))] {
        world.submit(id, json!({"retry_of": retry_of, "batch": "b"}));
        world.cancel(id);
    }
    let expected = [Some("a-retry-2"), None, Some("a-retry-3"), None].map(|id| id.map(str::to_owned));
    let filter = TrialFilter { batch: Some("b".into()), limit: 9, ..TrialFilter::default() };
    let listed = block_on(trials(&world.store, &filter, NOW)).unwrap().items;
    assert_eq!(Vec::from_iter(listed.iter().map(|trial| trial.retried_as.clone())), expected);
    let found = block_on(results(&world.store, &Vec::from_iter(listed.into_iter().map(|trial| trial.id)), NOW));
    assert_eq!(Vec::from_iter(found.unwrap().into_iter().map(|result| result.trial.retried_as)), expected);
    assert_eq!(world.story("a", None)["retried_as"], "a-retry-2");
}

#[test]
fn a_submit_is_never_shown_after_its_start() {
    let world = World::new();
    let attempt = json!({"id": "x", "number": 1, "worker": "w", "pool": "gpu", "started_at": NOW, "revision": "7"});
    let trial = json!({"id": "a", "submitted_at": NOW + SECOND, "state": "running", "attempts": [attempt]});
    world.put(Key::trial("a"), Record::Trial(serde_json::from_value(trial).unwrap()));
    let story = world.story("a", None);
    assert_eq!((&story["submitted_at"], &story["attempts"][0]["revision"]), (&story["started_at"], &json!("7")));
}

#[test]
fn the_ends_of_the_calendar_are_answered_or_refused() {
    let world = World::new();
    let periods = ["1970-01", "1969-12-31", "9999-12", "9999-12-30", "9999-12-31", "-009999-01", "+275760-09-13"];
    for (from, to) in periods.into_iter().flat_map(|from| periods.map(|to| (from, to))) {
        let filter = UsageFilter { from: Some(from.into()), to: Some(to.into()), ..UsageFilter::default() };
        let answer = block_on(usage(&world.store, &filter, NOW));
        assert!(matches!(answer, Ok(_) | Err(ViewError::Invalid(_))), "{from} to {to}: {answer:?}");
    }
}

#[test]
fn pages_of_any_size_give_each_trial_once_and_in_order() {
    let mut world = World::new();
    let id = |n: usize| format!("t{n:02}");
    for n in 0..30 {
        world.submit(
            &id(n),
            json!({"tenant": if n % 2 == 0 { "a" } else { "b" }, "batch": if n < 10 { "x" } else { "y" }}),
        );
    }
    (0..30).filter(|n| n % 3 == 0 || *n > 24).for_each(|n| world.cancel(&id(n)));
    for limit in [1, 2, 7, 30, 100] {
        let all = TrialFilter { limit, ..TrialFilter::default() };
        assert_eq!(world.ids(all.clone()), Vec::from_iter((0..30).rev().map(id)));
        let some = TrialFilter { tenant: Some("a".into()), states: vec!["cancelled".into()], ..all.clone() };
        assert_eq!(world.ids(some), [28, 26, 24, 18, 12, 6, 0].map(id));
        assert_eq!(world.ids(TrialFilter { batch: Some("x".into()), ..all }), Vec::from_iter((0..10).map(id)));
    }
}

#[test]
fn the_backlog_is_counted_exactly_or_said_to_be_more() {
    let mut world = World::new();
    (0..50).for_each(|n| world.submit(&format!("a{n}"), json!({"tenant": "a"})));
    (0..12).for_each(|n| world.submit(&format!("other{n}"), json!({"tenant": n})));
    let count = |tenant, up_to| {
        let status = block_on(status(&world.store, tenant, up_to, NOW)).unwrap();
        (status.waiting, status.waiting_is_lower_bound, status.queues.len())
    };
    assert_eq!(
        [count(None, u32::MAX), count(Some("a"), 60), count(Some("7"), 5)],
        [(62, false, 13), (50, false, 1), (1, false, 1)]
    );
    assert!(matches!(count(None, 5), (18..30, true, 13)));
}

#[test]
fn a_tenant_sees_nothing_of_another() {
    let mut world = World::new();
    world.busy_machine("i-1", "own", MINUTE);
    world.busy_machine("i-2", "rival", MINUTE);
    world.submit("own-1", json!({"tenant": "own"}));
    world.submit("rival-1", json!({"tenant": "rival"}));
    let reason = Cause::MakesRoom { pool: "gpu".into(), tenant: "rival".into() }.into();
    let decision =
        Decision { at: NOW, pool: "gpu".into(), action: Action::Release, worker: None, desired: None, reason };
    world.store.commit_now(&[decision.into_write()]).unwrap();

    let everything = |tenant: Option<&str>| {
        let (store, snapshot, owned) =
            (&world.store, block_on(fleet(&world.store)).unwrap(), tenant.map(str::to_owned));
        let trial_filter = TrialFilter { tenant: owned.clone(), limit: 9, ..TrialFilter::default() };
        let decision_filter = DecisionFilter { tenant: owned.clone(), limit: 9, ..DecisionFilter::default() };
        [
            json!(block_on(status(store, tenant, 9, NOW)).unwrap()),
            json!(block_on(trials(store, &trial_filter, NOW)).unwrap()),
            json!(block_on(decisions(store, &decision_filter)).unwrap()),
            json!(block_on(usage(store, &UsageFilter { tenant: owned, ..UsageFilter::default() }, NOW)).unwrap()),
            json!(block_on(workers(store, tenant, NOW)).unwrap()),
            json!(tenants(&snapshot, tenant, NOW)),
            world.story("rival-1", tenant),
        ]
    };
    for (whole, filtered) in everything(None).into_iter().zip(everything(Some("own"))) {
        assert!(whole.to_string().contains("rival") && !filtered.to_string().contains("rival"), "{filtered}");
    }
}

#[test]
fn decisions_are_paged_from_the_latest() {
    let world = World::new();
    for n in 0..9 {
        let (at, pool) = (NOW + SECOND * n, if n % 3 == 0 { "cpu" } else { "gpu" }.to_owned());
        let decision = Decision {
            at,
            pool,
            action: Action::ScaleOut,
            worker: None,
            desired: Some(n),
            reason: Cause::MoreForecast.into(),
        };
        world.store.commit_now(&[decision.into_write()]).unwrap();
    }
    let mut filter =
        DecisionFilter { pool: Some("gpu".into()), since: Some(NOW + SECOND * 2), limit: 2, ..Default::default() };
    let mut pages = Vec::new();
    while pages.is_empty() || filter.after.is_some() {
        let page = block_on(decisions(&world.store, &filter)).unwrap();
        pages.push(Vec::from_iter(page.items.iter().filter_map(|decision| decision.desired_capacity)));
        filter.after = page.next;
    }
    assert_eq!(pages, [vec![8, 7], vec![5, 4], vec![2]]);
}

#[test]
fn usage_reads_only_its_own_days_and_the_closed_ones_once() {
    let world = World::new();
    for (day, tenant) in (1..=14).flat_map(|day| (0..20).map(move |tenant| (day, tenant))) {
        let (day, tenant) = (format!("2027-01-{day:02}"), Some(format!("t{tenant}")));
        let line = Usage { day, pool: "gpu".into(), tenant, attempts: 1, ..Usage::default() };
        world.put(line.key(), Record::Usage(line));
    }
    for (from, to, rows) in [("2027-01", "2027-01", 280), ("2027-01-03", "2027-01-04", 40)] {
        let filter = UsageFilter { from: Some(from.into()), to: Some(to.into()), ..UsageFilter::default() };
        let before = world.store.counts().items_read;
        assert_eq!(block_on(usage(&world.store, &filter, NOW)).unwrap().total.attempts, rows);
        assert!(world.store.counts().items_read - before < rows + 10);
    }
}

#[test]
fn usage_adds_the_meters_to_the_ledger_and_its_rows_to_the_total() {
    let world = World::new();
    world.busy_machine("i-1", "a", HOUR);
    for (day, tenant, micros) in
        [("2026-12-31", Some("a"), 100_001), ("2027-01-02", Some("a"), 20), ("2027-01-02", None, 3)]
    {
        let (day, tenant, cost) = (day.to_owned(), tenant.map(str::to_owned), Dollars { micros });
        let line = Usage { day, pool: "gpu".into(), tenant, cost, ..Usage::default() };
        world.put(line.key(), Record::Usage(line));
    }
    let costs = |from: Option<&str>, to: Option<&str>| {
        let by = Grouping { tenant: true, pool: false, day: false };
        let filter =
            UsageFilter { from: from.map(str::to_owned), to: to.map(str::to_owned), by, ..UsageFilter::default() };
        let report = block_on(usage(&world.store, &filter, NOW))?;
        assert_eq!(report.rows.iter().map(|row| row.cost).sum::<Dollars>(), report.total.cost);
        Ok::<_, ViewError>(Vec::from_iter(report.rows.iter().map(|row| (row.overhead, row.cost.micros))))
    };
    assert_eq!(costs(None, None), Ok(vec![(false, 1_200_020), (true, 3)]));
    assert_eq!(costs(None, Some("2026-12")), Ok(vec![(false, 100_001)]));
    assert_eq!(costs(Some("2026-12-31"), Some("2027-01-02")), Ok(vec![(false, 100_021), (true, 3)]));
    for (from, to) in [("2027-02-30", "2027-03"), ("2027-02", "2027-01"), ("1990-01", "2027-01")] {
        assert!(matches!(costs(Some(from), Some(to)), Err(ViewError::Invalid(_))), "{from} to {to}");
    }
}

#[test]
fn a_preview_names_the_waiting_trials_that_a_config_would_strand() {
    let mut world = World::new();
    let ids: Vec<String> = (0..300).map(|number| format!("t{number}")).collect();
    ids.iter().for_each(|id| world.submit(id, json!({})));
    world.submit("typed", json!({"needs": {"instance_type": "g5.2xlarge"}}));
    let preview = |old: &str, new: &str| {
        let config = Config::parse(&CONFIG.replace(old, new)).unwrap();
        let found = block_on(stranded(&world.store, &config, NOW)).unwrap();
        Vec::from_iter(found.into_iter().map(|stranded| (stranded.code, stranded.trials)))
    };
    assert_eq!(preview("max_workers = 2", "max_workers = 1"), []);
    assert_eq!(preview("g5.2xlarge", "g6.xlarge"), [("no_fit", vec!["typed".to_owned()])]);
    assert_eq!(preview("tasks.pose", "tasks.other"), [("unknown_task", [ids, vec!["typed".to_owned()]].concat())]);
}

#[test]
fn usage_since_a_time_ago_covers_whole_days_up_to_today() {
    let world = World::new();
    let line = Usage { day: "2027-02-01".into(), pool: "gpu".into(), attempts: 1, ..Usage::default() };
    world.put(line.key(), Record::Usage(line));
    let filter = UsageFilter { from: Some("6d 12h".into()), ..UsageFilter::default() };
    let report = block_on(usage(&world.store, &filter, Time::parse("2027-02-01T08:00:00Z").unwrap())).unwrap();
    assert_eq!((report.from.as_str(), report.to.as_str(), report.total.attempts), ("2027-01-25", "2027-02-01", 1));
}
