//! Sharing one machine: which card a trial gets, and who may pass a large trial.

use serde_json::json;
use spillway_engine::basics::time::{MINUTE, SECOND};

use crate::deployment::{Deployment, assert_says, own_machines};

fn rig(like: &str) -> Deployment {
    let mut deployment = Deployment::new(&own_machines("", "slots = 8"));
    deployment.join("rig", like);
    deployment
}

fn cards_of(deployment: &Deployment, id: &str) -> Vec<u32> {
    let snapshot = deployment.snapshot();
    snapshot.workers["rig"].value.attempts.iter().find(|held| held.trial == id).unwrap().gpus.clone()
}

/// The cards are an A10G of 24 GiB, a T4 of 16 and an L40S of 48.
#[test]
fn each_trial_gets_the_smallest_free_card_that_suits_it() {
    let mut deployment = rig("unlike GPUs");
    for (id, needs, card) in [("any", json!({"gpus": 1}), 1), ("large", json!({"vram": "40GiB"}), 2)] {
        deployment.submit_with(id, 100, json!({ "needs": needs }));
        deployment.until_state(id, "running");
        assert_eq!(cards_of(&deployment, id), [card]);
    }
    deployment.submit_with("taken", 100, json!({ "needs": { "gpu": "L40S" } }));
    deployment.submit_with("two", 100, json!({ "needs": { "gpus": 2, "vram": "40GiB" } }));
    deployment.pass(SECOND);
    deployment.submit_with("named", 100, json!({ "needs": { "gpu": "A10G" } }));
    assert!(deployment.until_state("named", "running") < SECOND * 3);
    assert_eq!((cards_of(&deployment, "named"), deployment.state("taken")), (vec![0], "waiting"));
    assert_says(&deployment.why("two"), "it needs vram = 40GiB, which rig does not have");
    deployment.until_state("taken", "running");
    assert_eq!(cards_of(&deployment, "taken"), [2]);
}

#[test]
fn a_trial_passes_a_large_one_only_if_it_cannot_delay_it() {
    let mut deployment = rig("g5.12xlarge");
    deployment.submit_with("first", 60, json!({ "needs": { "gpus": 1 } }));
    deployment.until_state("first", "running");
    deployment.submit_with("large", 10, json!({ "needs": { "gpus": 4, "cpus": 40 } }));
    deployment.pass(SECOND);
    deployment.submit_many("gpu", 3, 600, json!({ "needs": { "gpus": 1 } }));
    deployment.submit_many("cpu", 3, 600, json!({ "needs": { "gpus": 0, "cpus": 4 } }));
    deployment.pass(SECOND * 3);
    assert_eq!((deployment.count("cpu", "running"), deployment.count("gpu", "running")), (2, 0));
    assert!(deployment.until_state("large", "running") < MINUTE);
}

#[test]
fn trials_that_pass_a_large_one_leave_it_a_slot() {
    let mut deployment = rig("g5.12xlarge");
    deployment.submit_with("first", 60, json!({ "needs": { "gpus": 1 } }));
    deployment.until_state("first", "running");
    deployment.submit_with("large", 10, json!({ "needs": { "gpus": 4 } }));
    deployment.pass(SECOND);
    deployment.submit_many("cpu", 30, 600, json!({ "needs": { "gpus": 0 } }));
    assert!(deployment.until_state("large", "running") <= MINUTE);
    assert_eq!(deployment.count("cpu", "running"), 7);
}
