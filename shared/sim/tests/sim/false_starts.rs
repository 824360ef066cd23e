//! A task, or a worker, that cannot start trials.

use serde_json::json;
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND};
use spillway_engine::model::trial::Code;
use spillway_sim::coverage::Fault;
use spillway_sim::world::script::TYPO;

use crate::deployment::{Deployment, assert_says, gpu, own_machines};

fn with_typo(config: &str) -> String {
    config.replace("['work']", &format!("['{TYPO}']"))
}

fn is_held(deployment: &Deployment) -> bool {
    deployment.snapshot().hold_of("work").is_some()
}

fn two_rigs(config: &str) -> Deployment {
    let mut deployment = Deployment::new(config);
    ["broken", "sound"].iter().for_each(|name| deployment.join(name, "g5.2xlarge"));
    deployment
}

#[test]
fn a_typo_costs_a_few_trials_and_a_push_frees_the_rest() {
    for config in [own_machines("", ""), gpu(2, ""), format!("{}[pools.lab]\nbase = true", gpu(1, ""))] {
        let mut deployment = if config.contains("base") { two_rigs(&config) } else { Deployment::new(&config) };
        deployment.push(&with_typo(&config));
        deployment.submit_many("t", 100, 1, json!({}));
        deployment.until(is_held);
        deployment.pass(HOUR);
        let failed = deployment.count("t", "failed");
        assert!((5..=7).contains(&failed) && deployment.machines() == 0, "{failed} failed");
        assert_says(&deployment.why("t99"), "task work is held: ");
        assert_says(&deployment.why("t99"), "there is no program wrok");

        deployment.push(&config);
        deployment.settle();
        assert_eq!(deployment.count("t", "succeeded"), 100 - failed);
        let revision = |id: &str| deployment.trial(id).attempts[0].revision.clone().unwrap();
        assert_eq!(revision("t99"), deployment.snapshot().config.revision());
        assert_ne!(revision("t0"), revision("t99"));
    }
}

#[test]
fn four_trials_that_fail_to_start_hold_nothing() {
    let mut deployment = two_rigs(&with_typo(&own_machines("retries = 2", "")));
    deployment.submit_many("t", 4, 1, json!({}));
    deployment.until(|d| d.count("t", "failed") == 4);
    assert!(!is_held(&deployment));
}

#[test]
fn a_resume_frees_a_task_and_it_is_held_again_if_nothing_was_mended() {
    let mut deployment = Deployment::new(&with_typo(&own_machines("", "")));
    deployment.join("rig", "g5.2xlarge");
    deployment.submit_many("t", 20, 1, json!({}));
    deployment.until(is_held);
    deployment.world().resume_task("work");
    assert!(!is_held(&deployment));
    deployment.until(is_held);
    assert_eq!(deployment.count("t", "failed"), 10);
}

#[test]
fn a_senders_own_image_that_fails_holds_nobody_else() {
    let mut deployment = two_rigs(&with_typo(&own_machines("allowed_images = ['*']", "")));
    deployment.submit_many("t", 12, 1, json!({ "image": "nowhere" }));
    deployment.until(|d| d.count("t", "failed") == 12);
    assert!(!is_held(&deployment));
}

#[test]
fn a_senders_mistyped_command_fails_only_its_own_trial() {
    let config = own_machines("", "").replace("command = ['work']", "any_command = true");
    let mut deployment = Deployment::new(&config);
    deployment.join("rig", "g5.2xlarge");
    deployment.submit_many("typo", 30, 1, json!({ "args": [TYPO] }));
    deployment.until(|d| d.count("typo", "failed") >= 2);
    // Another worker succeeds meanwhile, which is what would put the blame on the first.
    deployment.join("other", "g5.2xlarge");
    deployment.submit_with("good", 0, json!({ "args": ["work"], "priority": 1 }));
    deployment.submit_with("bare", 1, json!({}));
    deployment.until(|d| d.count("typo", "failed") == 30 && d.state("good") == "succeeded");
    assert!((0..30).all(|n| deployment.endings(&format!("typo{n}")) == [Code::NotStarted]));
    assert!(!is_held(&deployment) && deployment.count("bare", "failed") + deployment.count("bare", "waiting") == 0);
    for worker in deployment.snapshot().all_workers() {
        assert!(worker.record.failed.is_empty() && worker.record.quarantined_until.is_none());
    }
}

#[test]
fn a_worker_without_the_program_costs_one_attempt_however_busy_the_others() {
    let mut deployment = Deployment::new(&own_machines("retries = 2", ""));
    deployment.join("sound", "g5.2xlarge");
    deployment.submit("long", 600);
    deployment.join("broken", "g5.2xlarge");
    deployment.world().befall("broken", Fault::ProgramMissing, HOUR);
    deployment.submit_many("t", 20, 1, json!({}));
    deployment.until(|d| d.count("t", "succeeded") == 20);
    let false_starts = (0..20).flat_map(|n| deployment.endings(&format!("t{n}"))).filter(|c| *c == Code::NotStarted);
    assert_eq!(false_starts.count(), 1);
    assert!(!is_held(&deployment));
}

#[test]
fn a_retry_waits_longer_each_time_and_goes_to_another_worker() {
    let mut deployment = two_rigs(&own_machines("retries = 3\nretry_delay = '10s'", ""));
    deployment.submit_with("t", 1, json!({ "input": { "fails": 3 } }));
    deployment.until(|d| d.state("t") == "waiting" && !d.endings("t").is_empty());
    assert_says(&deployment.why("t"), "the next may start from");
    deployment.until_state("t", "succeeded");
    for (pair, delay) in deployment.trial("t").attempts.windows(2).zip([10, 20, 40]) {
        assert_ne!(pair[0].worker, pair[1].worker);
        assert_eq!(pair[1].started_at.since(pair[0].outcome.as_ref().unwrap().at).as_secs() / 2, delay / 2);
    }
}

#[test]
fn a_trial_that_waits_for_its_retry_keeps_its_machine_and_holds_up_nobody() {
    let config = gpu(1, "idle_timeout = '0s'").replace("['work']", "['work']\nretries = 1\nretry_delay = '30s'");
    let mut deployment = Deployment::new(&config);
    deployment.submit_with("first", 1, json!({ "priority": 1, "input": { "fails": 1 } }));
    deployment.submit("second", 1);
    deployment.until_state("second", "succeeded");
    assert_eq!(deployment.state("first"), "waiting");
    deployment.until_state("first", "succeeded");
    assert_eq!(deployment.launches("gpu"), 1);
}

#[test]
fn minutes_of_hand_backs_use_no_retry_and_do_not_spend_a_workers_time_limit() {
    let mut deployment = Deployment::new(&own_machines("timeout = '5m'", ""));
    deployment.0.add_base_worker("job", "lab", "g5.2xlarge", Default::default(), Some(HOUR));
    deployment.pass(SECOND * 5);
    deployment.world().befall("job", Fault::RegistryDown, MINUTE * 5);
    deployment.submit("t", 1);
    assert!(deployment.until_state("t", "succeeded") < MINUTE * 7);
    let trial = deployment.trial("t");
    assert!(trial.failures == 0 && trial.attempts.len() < 15, "{trial:?}");
}

#[test]
fn a_worker_whose_reboot_ends_its_restarts_works_again() {
    let mut deployment = Deployment::new(&own_machines("", ""));
    deployment.join("rig", "g5.2xlarge");
    deployment.world().befall("rig", Fault::AgentCrashLoop, HOUR);
    deployment.pass(MINUTE * 2);
    deployment.world().befall("rig", Fault::MachineDies, MINUTE);
    deployment.submit("t", 600);
    assert!(deployment.until_state("t", "succeeded") < MINUTE * 15);
}

#[test]
fn an_agent_that_keeps_restarting_loses_its_trials_and_is_shown_as_sick_until_it_stays_up() {
    let mut deployment = Deployment::new(&own_machines("", "slots = 2"));
    deployment.join("rig", "g5.2xlarge");
    deployment.submit_many("t", 2, 400, json!({}));
    deployment.until(|d| d.is_process_running("t0") && d.is_process_running("t1"));
    deployment.world().befall("rig", Fault::AgentCrashLoop, MINUTE * 10);
    deployment.send(json!({ "action": "cancel", "id": "t0" }));
    assert!(deployment.until_state("t0", "cancelled") < MINUTE * 2);
    assert_eq!(deployment.endings("t1"), [Code::WorkerLost]);
    assert_says(deployment.snapshot().workers["rig"].value.sickness().unwrap(), "keeps restarting");
    assert!((9..=14).contains(&(deployment.until_state("t1", "running").as_secs() / 60)));
}
