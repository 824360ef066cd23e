//! Base workers first, and the cloud for what they do not absorb.

use serde_json::json;
use spillway_engine::basics::needs::Labels;
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::model::trial::Code;
use spillway_sim::coverage::Fault;

use crate::deployment::{Deployment, assert_says, gpu};

fn lab(more: &str) -> Deployment {
    Deployment::new(&format!("{}[pools.lab]\nbase = true\ntrials_per_worker = 5\n{more}", gpu(5, "")))
}

#[test]
fn each_live_base_worker_absorbs_its_trials_and_each_further_one_starts_a_machine() {
    for (workers, trials, machines) in [(0, 1, 1), (1, 5, 0), (1, 6, 1), (2, 10, 0), (2, 13, 3), (1, 40, 5)] {
        let mut deployment = lab("");
        (0..workers).for_each(|n| deployment.join(&format!("rig-{n}"), "g5.2xlarge"));
        deployment.submit_many("t", trials, 900, json!({}));
        deployment.pass(MINUTE * 3);
        assert_eq!(deployment.launches("gpu"), machines, "{trials} trials on {workers} workers");
    }
}

#[test]
fn a_cloud_pools_own_trials_per_worker_divides_the_rest() {
    for (trials, machines) in [(1, 1), (3, 1), (4, 2), (7, 3)] {
        let mut deployment = Deployment::new(&gpu(5, "trials_per_worker = 3"));
        deployment.submit_many("t", trials, 900, json!({}));
        deployment.pass(MINUTE * 3);
        assert_eq!((deployment.launches("gpu"), deployment.count("t", "running")), (machines, machines), "{trials}");
    }
}

#[test]
fn the_machine_takes_the_most_urgent_trial_and_none_once_base_workers_cope() {
    let mut deployment = lab("");
    deployment.join("rig", "g5.2xlarge");
    deployment.submit_many("long", 5, 900, json!({}));
    deployment.pass(SECOND * 5);
    deployment.submit_with("urgent", 10, json!({ "priority": 9 }));
    deployment.until_state("urgent", "succeeded");
    assert_eq!(deployment.pool_of("urgent"), "gpu");
    assert!(deployment.until(|d| d.desired("gpu") == 0) <= SECOND * 125);
    assert_eq!(deployment.count("long", "waiting"), 4);
    assert_says(&deployment.why("long4"), "base worker");
}

#[test]
fn a_base_worker_absorbs_only_what_it_could_run() {
    let mut deployment = lab("");
    deployment.join("rig", "g4dn.xlarge");
    deployment.submit_with("t", 5, json!({ "needs": { "vram": "20GiB" } }));
    deployment.until_state("t", "succeeded");
    assert_eq!(deployment.pool_of("t"), "gpu");
}

#[test]
fn max_wait_lets_a_trial_spill_anyway() {
    let mut deployment = lab("max_wait = '100s'");
    deployment.join("rig", "g5.2xlarge");
    deployment.submit_many("t", 2, 900, json!({}));
    assert!((99..=103).contains(&deployment.until(|d| d.desired("gpu") == 1).as_secs()));
}

#[test]
fn a_notice_holds_an_idle_machine_until_it_is_cancelled() {
    let mut deployment = lab("");
    deployment.submit("t", 5);
    deployment.until_state("t", "succeeded");
    deployment.join("rig", "g5.2xlarge");
    deployment.send(json!({ "action": "expect", "id": "next", "task": "work" }));
    deployment.pass(MINUTE * 10);
    assert_eq!(deployment.machines(), 1);
    deployment.send(json!({ "action": "cancel", "id": "next" }));
    assert!(deployment.until(|d| d.desired("gpu") == 0) <= SECOND * 2);
}

#[test]
fn a_notice_holds_the_machines_that_its_tenant_could_use_and_only_when_its_trial_is_near() {
    for (tenant, due_in, held) in [("shared", "14m", 3), ("shared", "50m", 0), ("alone", "14m", 0)] {
        let mut deployment = Deployment::new(&format!("{}[tenants.alone]\ndedicated = true", gpu(5, "")));
        deployment.submit_many("t", 3, 200, json!({}));
        deployment.until(|d| d.count("t", "succeeded") == 3);
        deployment.send(json!({ "action": "expect", "id": "next", "task": "work", "tenant": tenant, "in": due_in }));
        deployment.pass(MINUTE * 6);
        assert_eq!((deployment.machines(), deployment.launches("gpu")), (held, 3), "{tenant} in {due_in}");
    }
}

#[test]
fn a_notice_starts_a_machine_in_time_and_lapses_if_no_trial_comes() {
    let mut deployment = Deployment::new(&gpu(5, ""));
    deployment.send(json!({ "action": "expect", "id": "t", "task": "work", "in": "20m" }));
    deployment.pass(MINUTE * 13);
    assert_eq!(deployment.machines(), 0);
    deployment.pass(MINUTE * 7);
    assert!(deployment.snapshot().all_workers().any(|worker| worker.state() == "idle"));
    assert!(deployment.until(|d| d.machines() == 0) <= MINUTE * 16);
    assert_eq!(deployment.launches("gpu"), 1);
}

#[test]
fn a_stopped_agent_hands_its_trial_back_at_once() {
    let mut deployment = lab("");
    deployment.join("first", "g5.2xlarge");
    deployment.submit("t", 100);
    deployment.until(|d| d.is_process_running("t"));
    deployment.join("second", "g5.2xlarge");
    deployment.world().befall("first", Fault::AgentStopped, MINUTE);
    assert!(deployment.until(|d| d.worker_of("t") == "second") <= SECOND * 3);
    assert_eq!(deployment.endings("t"), [Code::HandedBack]);
}

#[test]
fn a_worker_with_a_time_limit_gets_only_trials_that_can_finish() {
    let mut deployment = lab("");
    deployment.0.add_base_worker("job", "lab", "g5.2xlarge", Labels::new(), Some(MINUTE * 30));
    deployment.pass(SECOND * 5);
    deployment.submit_with("short", 5, json!({ "timeout": "29m" }));
    deployment.submit_with("long", 5, json!({ "timeout": "31m" }));
    deployment.until(|d| d.count("", "succeeded") == 2);
    assert_eq!((deployment.pool_of("short").as_str(), deployment.pool_of("long").as_str()), ("lab", "gpu"));
    assert_eq!(deployment.endings("long"), [Code::Succeeded]);
}
