//! Scaling in safely, whatever people and other software do to the group.

use serde_json::json;
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND};
use spillway_engine::model::decision::Action;
use spillway_engine::model::group::GroupCall;
use spillway_engine::model::switch::PoolMode;
use spillway_engine::model::trial::Code;
use spillway_sim::coverage::Fault;
use spillway_sim::world::group::Quirks;

use crate::deployment::{Deployment, TASK, assert_says, gpu, pool};

#[test]
fn a_trial_that_races_the_fence_runs_once_whichever_wins() {
    let mut outcomes = std::collections::BTreeSet::new();
    for offset_ms in (0..3000).step_by(60) {
        let mut deployment = Deployment::new(&gpu(1, "idle_timeout = '20s'"));
        deployment.submit("first", 5);
        deployment.until_state("first", "succeeded");
        deployment.pass(SECOND * 18 + SECOND * offset_ms / 1000);
        deployment.submit("second", 30);
        deployment.until_state("second", "succeeded");
        assert_eq!(deployment.endings("second"), [Code::Succeeded]);
        outcomes.insert(deployment.launches("gpu"));
    }
    assert_eq!(outcomes.into_iter().collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn a_busy_machine_stays_while_its_idle_neighbours_go() {
    for launches_protected in [true, false] {
        let mut deployment = Deployment::with(&gpu(6, ""), Quirks { launches_protected, ..Quirks::default() });
        deployment.submit("long", 1500);
        deployment.submit_many("short", 5, 200, json!({}));
        deployment.until(|d| d.machines() == 6);
        deployment.until(|d| d.machines() == 1);
        let busy = deployment.worker_of("long");
        assert_eq!(deployment.world().machines(None), [busy]);
        deployment.settle();
    }
}

#[test]
fn constant_demand_gives_a_constant_desired_capacity() {
    for rule in ["idle_timeout = '1s'", "wait_cost = 1"] {
        let mut deployment =
            Deployment::new(&format!("{TASK}[pools.gpu]\ninstance_types = ['g5.2xlarge']\nmax_workers = 3\n{rule}"));
        deployment.submit_many("t", 80, 60, json!({}));
        deployment.until(|d| d.count("t", "running") == 3);
        let decisions = deployment.decisions().len();
        deployment.until(|d| d.count("t", "succeeded") >= 70);
        assert_eq!((deployment.desired("gpu"), deployment.decisions().len()), (3, decisions), "{rule}");
    }
}

#[test]
fn meddling_is_repaired_by_the_next_pass() {
    let mut deployment = Deployment::new(&gpu(4, ""));
    deployment.submit("t", 1200);
    deployment.until_state("t", "running");
    let worker = deployment.worker_of("t");
    for call in [GroupCall::Unprotect(vec![worker.clone()]), GroupCall::Resume("AZRebalance")] {
        deployment.world().call_group("gpu", &call).unwrap();
    }
    // A tick that comes soon after a look at the groups makes no other.
    deployment.pass(MINUTE * 2);
    let group = deployment.world().groups["gpu"].shown.clone();
    assert!(group.instance(&worker).unwrap().protected && group.suspension("AZRebalance").is_some());

    for desired in [0, 4] {
        deployment.world().call_group("gpu", &GroupCall::SetDesired(desired)).unwrap();
        deployment.pass(MINUTE * 6);
        assert_eq!((deployment.desired("gpu"), deployment.machines()), (1, 1));
    }
    deployment.settle();
    assert_eq!(deployment.endings("t"), [Code::Succeeded]);
}

#[test]
fn a_groups_own_min_and_max_are_respected_without_churn() {
    let mut deployment = Deployment::new(&gpu(5, ""));
    deployment.world().set_bounds("gpu", 1, 2);
    deployment.pass(MINUTE * 2);
    deployment.submit_many("t", 6, 100, json!({}));
    deployment.until(|d| d.count("t", "running") == 2);
    assert_says(&deployment.why("t5"), "its own maximum size of 2");
    deployment.pass(MINUTE * 15);
    deployment.world().switch_pool("gpu", PoolMode::Draining);
    deployment.pass(MINUTE * 15);
    assert_eq!((deployment.machines(), deployment.launches("gpu")), (1, 2));
}

#[test]
fn a_fenced_machine_that_the_group_will_not_end_is_ended_by_id() {
    let mut deployment = Deployment::new(&gpu(1, ""));
    deployment.world().call_group("gpu", &GroupCall::Suspend("Terminate")).unwrap();
    deployment.submit("t", 5);
    deployment.until_state("t", "succeeded");
    assert!(deployment.until(|d| d.machines() == 0) <= MINUTE * 5 + SECOND * 10);
    deployment.settle();
}

#[test]
fn a_machine_that_cannot_be_ended_stays_tracked_and_charged() {
    let mut deployment = Deployment::new(&gpu(1, "price_per_hour = 1"));
    deployment.submit("t", 5);
    deployment.until_state("t", "succeeded");
    deployment.world().outage(Fault::FleetOutage, HOUR);
    deployment.settle();
    let cost: u64 = crate::tenants::ledger(&deployment).iter().map(|row| row.cost.micros).sum();
    assert!((1_000_000..1_100_000).contains(&cost), "{cost}");
}

#[test]
fn sixty_machines_go_at_once_through_short_pages() {
    let mut deployment = Deployment::with(&gpu(60, ""), Quirks { agent_poll: SECOND * 5, ..Quirks::default() });
    deployment.world().odds[Fault::ShortPage as usize] = 0.5;
    deployment.submit_many("t", 60, 120, json!({}));
    deployment.until(|d| d.count("t", "running") == 60);
    deployment.settle();
    assert_eq!(deployment.launches("gpu"), 60);
}

#[test]
fn a_removed_pools_machines_finish_their_trials_and_go() {
    let mut deployment = Deployment::new(&gpu(1, "idle_timeout = '1d'"));
    deployment.submit_many("t", 2, 300, json!({}));
    deployment.until(|d| d.count("t", "running") == 1);
    deployment.push(&format!("{TASK}{}", pool("renamed", "g5.2xlarge", 1, "")));
    deployment.until(|d| d.machines() == 0);
    assert_eq!((deployment.count("t", "succeeded"), deployment.count("t", "waiting")), (1, 1));
    let waiting = if deployment.state("t0") == "waiting" { "t0" } else { "t1" };
    assert_says(&deployment.why(waiting), "pool renamed has no Auto Scaling group");
}

#[test]
fn a_removed_tasks_trials_wait_with_a_reason_and_run_when_it_is_back() {
    let mut deployment = Deployment::new(&gpu(1, ""));
    deployment.submit("t", 5);
    deployment.pass(SECOND);
    deployment.push(&gpu(1, "").replace("tasks.work", "tasks.other"));
    deployment.pass(HOUR);
    assert_eq!((deployment.why("t").as_str(), deployment.machines()), ("task work was removed from the config", 0));
    deployment.push(&gpu(1, ""));
    deployment.until_state("t", "succeeded");
}

#[test]
fn an_outdated_machine_is_replaced_between_trials() {
    let mut deployment = Deployment::new(&gpu(1, ""));
    deployment.submit("first", 200);
    deployment.until_state("first", "running");
    deployment.submit("second", 5);
    deployment.world().meddle("gpu", Fault::TemplateChanged, MINUTE);
    deployment.settle();
    assert_eq!(deployment.endings("first"), [Code::Succeeded]);
    assert_ne!(deployment.worker_of("first"), deployment.worker_of("second"));
}

/// A group that had one machine, with no agent, before the deployment saw it.
fn adopt(top: &str) -> (Deployment, String) {
    let mut deployment = Deployment::with(TASK, Quirks { launches_protected: false, ..Quirks::default() });
    let theirs = {
        let mut world = deployment.world();
        world.create_group("theirs", "gpu", &["g5.2xlarge".to_owned()], 3);
        world.change_group("theirs", |group| group.desired = 1);
        let now = world.now();
        let theirs = world.start_instance("theirs", now);
        world.power_off(&theirs);
        theirs
    };
    deployment.push(&format!("{top}\n{}", gpu(3, "group = 'theirs'")));
    deployment.pass(MINUTE * 2);
    (deployment, theirs)
}

#[test]
fn an_adopted_groups_machines_are_protected_and_left_alone_until_released() {
    let (mut deployment, theirs) = adopt("");
    deployment.submit("t", 5);
    deployment.pass(MINUTE * 40);
    assert_eq!((deployment.state("t"), deployment.world().machines(None)), ("succeeded", vec![theirs.clone()]));
    assert!(deployment.world().groups["theirs"].shown.instance(&theirs).unwrap().protected);
    deployment.world().drain_worker(&theirs);
    deployment.settle();
}

#[test]
fn observe_only_explains_and_changes_nothing() {
    let (mut deployment, _) = adopt("observe_only = true");
    let before = deployment.world().groups["theirs"].shown.clone();
    deployment.submit("t", 5);
    deployment.pass(MINUTE * 30);
    assert_eq!(deployment.world().groups["theirs"].shown, before);
    assert_says(&deployment.why("t"), "observe_only");
    let last = deployment.decisions().pop().unwrap();
    assert_eq!((last.action, last.desired), (Action::ScaleOut, Some(2)));
}
