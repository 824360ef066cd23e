//! Agents of several releases side by side.

use serde_json::json;
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND};
use spillway_engine::model::release::Features;

use crate::deployment::{Deployment, assert_says, gpu, own_machines};

const NEEDS_MORE: &str = "[tasks.more]\ncommand = ['more']\nenv = { A = 'b' }\n";

fn with_agent(features: Option<Features>) -> Deployment {
    let mut deployment = Deployment::new(&format!("{}{NEEDS_MORE}", own_machines("retry_delay = '5s'", "")));
    deployment.join("rig", "g5.2xlarge");
    deployment.world().install_older_agent("rig", features);
    deployment.world().restart_agent("rig");
    deployment.pass(MINUTE);
    deployment.submit_with("more", 1, json!({ "task": "more" }));
    deployment.pass(SECOND);
    deployment.submit("plain", 1);
    deployment.until_state("plain", "succeeded");
    deployment
}

#[test]
fn an_agent_that_reports_no_features_runs_all_that_the_last_release_could() {
    assert_eq!(with_agent(None).state("more"), "succeeded");
}

#[test]
fn a_trial_that_needs_more_waits_for_a_newer_agent_and_says_so() {
    let mut deployment = with_agent(Some(Features::default()));
    deployment.pass(HOUR);
    assert!(deployment.trial("more").attempts.is_empty());
    assert_says(&deployment.why("more"), "it uses env, for which the agent of rig is too old");
    deployment.world().upgrade_agent("rig");
    deployment.until_state("more", "succeeded");
}

#[test]
fn a_pool_that_brings_an_older_agent_does_not_start_machine_after_machine() {
    let mut deployment = Deployment::new(&format!("{}{NEEDS_MORE}", gpu(3, "")));
    deployment.submit_with("more", 1, json!({ "task": "more" }));
    deployment.until(|d| d.machines() == 1);
    let machine = deployment.world().machines(None).remove(0);
    deployment.world().install_older_agent(&machine, Some(Features::default()));
    deployment.pass(HOUR);
    assert_eq!((deployment.launches("gpu"), deployment.machines()), (1, 0));
    assert_says(&deployment.why("more"), "the agent on the machines of pool gpu is too old");
    deployment.world().resume_what_waits();
    deployment.until_state("more", "succeeded");
}
