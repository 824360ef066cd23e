//! Deployments with many tenants: what a pass and a trial's story read, and how lost events are made up for.

use futures::executor::block_on;
use serde_json::json;
use spillway_control::cloud::{Clock, CloudError, Fleet};
use spillway_control::intake::{Delivery, record_all};
use spillway_control::scaler::{self, Memory};
use spillway_control::{metrics, view};
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND, Time};
use spillway_engine::config::TenantSettings;
use spillway_engine::model::group::{Group, GroupCall, Launch};
use spillway_engine::model::scaler::Changed;
use spillway_engine::model::switch::PoolMode;
use spillway_engine::model::trial::Trial;
use spillway_engine::plan;
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_sim::coverage::Fault;

use crate::deployment::{Deployment, gpu, own_machines};

const LARGE: usize = 120;

/// One base worker, and tenants whose trials wait for a task that it lacks a label for.
fn crowd(tenants: usize) -> Deployment {
    let parked = "[tasks.parked]\ncommand = ['work']\nneeds = { labels = { site = 'moon' } }\n";
    let mut deployment = Deployment::new(&format!("{parked}{}", own_machines("", "")));
    deployment.join("rig", "g5.2xlarge");
    for n in 0..tenants {
        deployment.world().set_tenant(&format!("t{n}"), TenantSettings { weight: Some(2.0), ..Default::default() });
        deployment.submit_with(&format!("parked-{n}"), 1, json!({ "task": "parked", "tenant": format!("t{n}") }));
    }
    deployment.pass(SECOND * 5);
    assert_eq!(deployment.count("parked", "waiting"), tenants);
    deployment
}

fn lose_events(deployment: &mut Deployment, during: impl FnOnce(&mut Deployment)) {
    deployment.world().odds[Fault::EventLost as usize] = 1.0;
    during(deployment);
    deployment.pass(SECOND);
    deployment.world().odds.fill(0.0);
}

#[test]
fn the_reads_for_a_trial_and_for_healing_do_not_grow_with_the_tenants() {
    let items_read = |tenants| {
        // The world stands still from here on, so that only the scaler reads.
        let deployment = crowd(tenants);
        let table = deployment.world().table.clone();
        let still = Still(deployment.world().now());
        let mut memory = Memory::default();
        let mut pass = |told: Changed| {
            let before = table.counts().items_read;
            block_on(scaler::run(&table, &still, &still, &mut memory, &told, "test", still.0 + HOUR)).unwrap();
            table.counts().items_read - before
        };
        pass(Changed::all());
        let body = json!({ "id": "t", "task": "work" }).to_string();
        let delivery = Delivery { message_id: "m".into(), body, sent_at: still.0, order: None };
        block_on(record_all(&table, &still, &[delivery], still.0 + HOUR));
        let for_the_trial = pass(table.take_keys_for_scaler().into_iter().collect());
        assert_eq!(block_on(view::story(&table, "t", None, still.0)).unwrap().unwrap().trial.state, "running");
        (for_the_trial, pass(Changed::healing()))
    };
    let (alone, among_many) = (items_read(1), items_read(LARGE));
    assert!(among_many.0 <= alone.0 + 1 && among_many.1 <= alone.1 + 16, "{alone:?} items, then {among_many:?}");
    assert_eq!(items_read(2 * LARGE), among_many);
}

#[test]
fn a_small_deployment_makes_up_for_a_lost_event_at_the_next_tick() {
    let mut deployment = crowd(3);
    lose_events(&mut deployment, |deployment| deployment.submit("t", 600));
    assert!(deployment.until_state("t", "running") <= SECOND * 70);
}

#[test]
fn a_large_deployment_that_misses_its_newest_trials_reads_everything() {
    let mut deployment = crowd(LARGE);
    lose_events(&mut deployment, |deployment| {
        for n in 0..20 {
            deployment.submit_with(&format!("lost-{n}"), 1, json!({ "tenant": format!("lost-{n}") }));
        }
    });
    assert!(deployment.until(|d| d.count("lost", "succeeded") == 20) <= MINUTE * 3);
}

#[test]
fn a_large_deployment_finds_a_single_lost_trial_in_its_slices() {
    let mut deployment = crowd(LARGE);
    deployment.until(|d| d.world().now().0 / 1000 % 60 == 20);
    deployment.world().platform.scalers.idle.truncate(1);
    lose_events(&mut deployment, |deployment| deployment.submit("t", 600));
    // Newer trials hide it from the look at the index.
    deployment.submit_many("later", 6, 1, json!({ "task": "parked" }));
    let waited = deployment.until_state("t", "running");
    assert!(waited > MINUTE && waited <= MINUTE * (LARGE as u32 / 8 + 10), "{waited:?}");
}

#[test]
fn what_ops_set_is_obeyed_by_the_next_pass_though_its_event_is_lost() {
    let mut deployment = crowd(LARGE);
    let suspended = TenantSettings { suspended: Some(true), ..Default::default() };
    lose_events(&mut deployment, |deployment| deployment.world().set_tenant("zed", suspended));
    deployment.submit_with("t", 1, json!({ "tenant": "zed" }));
    deployment.pass(SECOND * 10);
    assert_eq!(deployment.state("t"), "waiting");
}

#[test]
fn after_an_absence_a_large_deployment_is_read_whole() {
    let mut deployment = crowd(LARGE);
    let now = deployment.world().now();
    deployment.world().outages.insert(Fault::ScalerOutage, now..now + MINUTE * 3);
    deployment.submit("t", 600);
    deployment.pass(SECOND);
    deployment.submit_many("later", 6, 1, json!({ "task": "parked" }));
    assert!(deployment.until_state("t", "running") <= MINUTE * 4 + SECOND * 10);
}

#[test]
fn the_status_is_read_of_a_machine_that_one_pass_both_enrols_and_releases() {
    let mut deployment = Deployment::new(&gpu(1, ""));
    deployment.submit("t", 60);
    deployment.until(|it| it.desired("gpu") == 1);
    deployment.world().outage(Fault::ScalerOutage, MINUTE * 10);
    deployment.pass(MINUTE * 5);
    let machine = deployment.world().machines(None).remove(0);
    deployment.world().befall(&machine, Fault::AgentStopped, SECOND);
    deployment.world().switch_pool("gpu", PoolMode::Draining);
    assert!(deployment.snapshot().workers.is_empty());
    deployment.world().platform.scalers.idle.clear();
    deployment.until(|it| it.desired("gpu") == 0);
    let world = deployment.world();
    let next = block_on(world.platform.scalers.idle[0].foresee(&world.table, &Changed::default()));
    assert_eq!(next.unwrap().unwrap().statuses.len(), 1);
}

#[test]
fn a_place_in_a_queue_whose_trial_has_gone_is_deleted() {
    let mut deployment = crowd(0);
    let orphan = Trial { id: "gone".into(), task: "work".into(), tenant: "t".into(), ..Trial::default() }.entry();
    let key = orphan.key();
    deployment.world().table.commit_now(&[Write::put(key.clone(), Record::Entry(orphan))]).unwrap();
    // Between two audits, which would not know this trial.
    deployment.world().platform.scalers.idle.clear();
    deployment.submit("t", 1);
    deployment.pass(SECOND * 2);
    assert_eq!(deployment.world().table.get_now(&key), None);
}

#[test]
fn in_a_crowd_a_story_reads_little_and_gives_the_reason_of_a_full_read() {
    let mut deployment = Deployment::new(&gpu(3, ""));
    deployment.world().set_tenant("t7", TenantSettings { suspended: Some(true), ..Default::default() });
    (0..50).for_each(|n| deployment.submit_with(&format!("c{n}"), 100, json!({ "tenant": format!("t{n}") })));
    let mut codes = std::collections::BTreeSet::new();
    for _ in 0..12 {
        deployment.pass(SECOND * 7);
        deployment.until(|d| {
            d.world().table.peek(&Key::lease(), |it| matches!(it, Record::Lease(lease) if lease.holder.is_none()))
                == Some(true)
        });
        let (snapshot, table) = (deployment.snapshot(), deployment.world().table.clone());
        let now = deployment.world().now();
        let explanation = plan::explain(&snapshot, now);
        for entry in snapshot.queues.values().flat_map(|queue| queue.entries.values()) {
            let before = table.counts();
            let story = block_on(view::story(&table, &entry.id, None, now)).unwrap().unwrap();
            let (reads, items) = (table.counts().reads - before.reads, table.counts().items_read - before.items_read);
            assert!(reads <= 8 && items <= 25, "{reads} reads of {items} items");
            assert_eq!(story.trial.reason, explanation.of(entry).to_string());
            codes.insert(story.trial.code);
        }
    }
    assert_eq!(Vec::from_iter(codes), ["booting", "max_workers", "tenant_suspended"]);
    deployment.world().set_tenant("t7", TenantSettings::default());
    deployment.settle();
    assert_eq!(deployment.world().table.get_now(&Key::crowd()), None);
}

#[test]
fn many_tenants_take_turns_and_their_metrics_need_no_account() {
    let mut deployment =
        Deployment::new(&format!("[tenant_defaults]\nmonthly_budget = 10\n{}", gpu(4, "price_per_hour = 36")));
    // A simulation begins ten minutes before the end of a month.
    deployment.pass(MINUTE * 11);
    for round in ["a", "b"] {
        (0..LARGE)
            .for_each(|n| deployment.submit_with(&format!("{round}{n}"), 5, json!({ "tenant": format!("t{n}") })));
    }
    deployment.until(|d| d.count("b", "waiting") < LARGE - 4 && d.count("b", "succeeded") > 0);
    assert_eq!(deployment.count("a", "waiting"), 0);
    deployment.until(|d| d.count("b", "succeeded") == LARGE);
    deployment.until(|d| d.machines() == 0);
    deployment.pass(SECOND * 130);

    let (snapshot, table) = (deployment.snapshot(), deployment.world().table.clone());
    let now = deployment.world().now();
    let spent: f64 = block_on(metrics::usage(&table, &snapshot, &now.month(), now))
        .unwrap()
        .iter()
        .map(|row| f64::from(row.cost))
        .sum();
    let before = table.counts().items_read;
    let published = block_on(metrics::collect(&table, &Still(now), now + HOUR)).unwrap();
    let read = table.counts().items_read - before;
    assert!(read < 30, "{read} items");
    let value = |name: &str| published.iter().find(|metric| metric.name == name).unwrap().value;
    assert!((value("MonthSpend") - spent).abs() < 1e-4 && spent > 0.0, "{spent} {published:?}");
    let most = snapshot.spending(now).into_values().map(f64::from).fold(0.0, f64::max);
    assert!((value("BudgetUsed") - most * 10.0).abs() < 0.01 && most > 0.0);
}

/// A clock that stands, and no group.
pub struct Still(pub Time);

impl Fleet for Still {
    async fn groups(&self) -> Result<Vec<Group>, CloudError> {
        Ok(Vec::new())
    }

    async fn launches(&self, _: &str, _: Time) -> Result<Vec<Launch>, CloudError> {
        Ok(Vec::new())
    }

    async fn call(&self, group: &str, _: &GroupCall) -> Result<(), CloudError> {
        Err(CloudError(format!("there is no group {group}")))
    }
}

impl Clock for Still {
    fn now(&self) -> Time {
        self.0
    }
}

#[test]
fn a_cancel_whose_record_is_lost_starts_no_machine() {
    let mut deployment = Deployment::new(&gpu(3, ""));
    deployment.submit("cancelled", 30);
    deployment.pass(SECOND * 2);
    lose_events(&mut deployment, |deployment| deployment.send(json!({ "action": "cancel", "id": "cancelled" })));
    deployment.submit("wanted", 30);
    deployment.pass(SECOND * 2);
    assert_eq!((deployment.state("cancelled"), deployment.desired("gpu")), ("cancelled", 1));
    deployment.settle();
}
