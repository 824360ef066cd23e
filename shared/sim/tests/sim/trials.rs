//! One trial's life: its result, retries, priority, and a cancel at each moment.

use serde_json::json;
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::model::trial::Code;
use spillway_sim::coverage::Fault;

use crate::deployment::{Deployment, TASK, assert_says, gpu, pool};

#[test]
fn a_trial_brings_a_machine_and_the_machine_goes_after_its_idle_timeout() {
    let mut deployment = Deployment::new(&gpu(3, ""));
    deployment.submit("t", 30);
    assert!(deployment.until(|d| d.desired("gpu") == 1) <= SECOND * 2);
    deployment.until(|d| d.snapshot().workers.len() == 1);
    assert_says(&deployment.why("t"), "is booting for it");
    deployment.until_state("t", "succeeded");
    let idle = deployment.until(|d| d.desired("gpu") == 0);
    assert!((119..=123).contains(&idle.as_secs()), "{idle:?}");
    deployment.settle();
    let events: Vec<_> = deployment.world().events.iter().map(|e| (e.state.clone(), e.seq)).collect();
    assert_eq!(events, [("running".to_owned(), 1), ("succeeded".to_owned(), 2)]);
    assert_eq!(deployment.launches("gpu"), 1);
}

#[test]
fn a_higher_priority_goes_first_and_equals_by_age() {
    let mut deployment = Deployment::new(&gpu(1, ""));
    for (id, priority) in [("low", -1), ("old", 0), ("young", 0), ("high", 5)] {
        deployment.submit_with(id, 5, json!({ "priority": priority }));
        deployment.pass(SECOND);
    }
    deployment.settle();
    let order: Vec<String> = deployment.events("running").into_iter().filter_map(|event| event.id).collect();
    assert_eq!(order, ["high", "old", "young", "low"]);
}

#[test]
fn retries_cover_the_commands_own_failures_and_no_more() {
    let mut deployment =
        Deployment::new(&format!("{TASK}retries = 1\ntimeout = '1m'\n{}", pool("gpu", "g5.2xlarge", 3, "")));
    deployment.submit_with("once", 5, json!({ "input": { "fails": 1 } }));
    deployment.submit_with("twice", 5, json!({ "input": { "fails": 2 } }));
    deployment.submit("slow", 600);
    deployment.settle();
    assert_eq!(deployment.endings("once"), [Code::ExitCode, Code::Succeeded]);
    assert_eq!(deployment.endings("twice"), [Code::ExitCode, Code::ExitCode]);
    assert_eq!(deployment.endings("slow"), [Code::Timeout, Code::Timeout]);
    assert_eq!(deployment.count("", "failed"), 2);
}

#[test]
fn a_repeat_does_nothing_and_other_content_is_rejected() {
    let mut deployment = Deployment::new(&gpu(3, ""));
    for secs in [5, 5, 6] {
        deployment.submit("t", secs);
        deployment.pass(SECOND);
    }
    deployment.settle();
    assert_eq!(deployment.events("running").len(), 1);
    let rejected = deployment.events("rejected");
    let summary: Vec<_> = rejected.iter().map(|e| (e.id.clone(), e.refers_to.clone(), e.code.as_str())).collect();
    assert_eq!(summary, [(None, Some("t".to_owned()), "id_taken")]);
}

#[test]
fn a_cancel_sticks_before_the_submit_and_changes_nothing_after_the_end() {
    let mut deployment = Deployment::new(&gpu(3, ""));
    deployment.send(json!({ "action": "cancel", "id": "early", "by": "web", "reason": "wrong camera" }));
    deployment.pass(SECOND);
    deployment.submit("early", 5);
    deployment.pass(MINUTE);
    assert_eq!(deployment.events("cancelled")[0].reason, "cancelled by web: wrong camera");
    assert_eq!(deployment.launches("gpu"), 0);

    deployment.submit("late", 5);
    deployment.until_state("late", "succeeded");
    let ended = deployment.trial("late");
    deployment.send(json!({ "action": "cancel", "id": "late" }));
    deployment.settle();
    assert_eq!(deployment.trial("late"), ended);
}

#[test]
fn a_slow_abort_keeps_its_slot_until_the_worker_confirms() {
    let mut deployment = Deployment::new(&format!("{TASK}kill_grace = '1m'\n{}", pool("gpu", "g5.2xlarge", 1, "")));
    deployment.submit_with("slow", 900, json!({ "input": { "stubborn": true } }));
    deployment.until(|d| d.is_process_running("slow"));
    deployment.submit("next", 5);
    deployment.send(json!({ "action": "cancel", "id": "slow" }));
    deployment.pass(SECOND * 55);
    assert_eq!((deployment.state("slow"), deployment.state("next")), ("running", "waiting"));
    deployment.pass(SECOND * 10);
    assert_eq!(deployment.state("slow"), "cancelled");
    deployment.settle();
}

#[test]
fn a_cancel_reaches_its_process_while_the_scaler_is_down() {
    let mut deployment = Deployment::new(&gpu(1, ""));
    deployment.submit("t", 900);
    deployment.until(|d| d.is_process_running("t"));
    deployment.world().outage(Fault::ScalerOutage, MINUTE * 5);
    deployment.send(json!({ "action": "cancel", "id": "t" }));
    assert!(deployment.until(|d| !d.is_process_running("t")) <= SECOND * 3);
    deployment.settle();
    assert_eq!(deployment.state("t"), "cancelled");
}

#[test]
fn a_batch_is_cancelled_whole_with_its_later_members() {
    let mut deployment = Deployment::new(&gpu(2, ""));
    deployment.submit_many("in", 130, 900, json!({ "batch": "b" }));
    deployment.pass(SECOND * 5);
    deployment.submit("other", 5);
    deployment.until(|d| d.count("in", "running") == 2);
    deployment.send(json!({ "action": "cancel", "batch": "b" }));
    deployment.pass(SECOND * 5);
    deployment.submit_with("in-late", 5, json!({ "batch": "b" }));
    deployment.settle();
    assert_eq!((deployment.count("in", "cancelled"), deployment.state("other")), (131, "succeeded"));
    assert_eq!(deployment.events("running").len(), 3);
}

#[test]
fn a_trial_that_kills_every_machine_is_given_up() {
    let mut deployment = Deployment::new(&gpu(1, ""));
    deployment.submit_with("t", 60, json!({ "input": { "deadly": true } }));
    deployment.settle();
    assert_eq!(deployment.endings("t"), [Code::WorkerLost; 4]);
    assert_says(&deployment.events("failed")[0].reason, "gave up after 4 lost attempts");
}

#[test]
fn a_spot_interruption_uses_up_no_retry() {
    let mut deployment = Deployment::new(&format!("{TASK}lost_retries = 0\n{}", pool("gpu", "g5.2xlarge", 1, "")));
    deployment.submit("t", 600);
    for attempt in 1..=3 {
        deployment.until(|d| d.is_process_running("t") && d.trial("t").attempts.len() == attempt);
        let worker = deployment.worker_of("t");
        deployment.world().befall(&worker, Fault::SpotReclaim, MINUTE);
    }
    deployment.settle();
    assert_eq!(deployment.endings("t"), [Code::Interrupted, Code::Interrupted, Code::Interrupted, Code::Succeeded]);
}

#[test]
fn the_largest_inputs_fit_every_item_and_transaction() {
    let mut deployment =
        Deployment::new(&format!("{TASK}accepts_args = true\n{}", pool("gpu", "g5.2xlarge", 1, "slots = 20")));
    deployment.world().be_thorough();
    let input = "\"".repeat(128 * 1024 - 1);
    for n in 0..20 {
        let id = format!("{n:\u{1}>256}");
        deployment.send(json!({ "id": id, "task": "work", "input": input, "args": ["a".repeat(32_000)] }));
    }
    deployment.settle();
    assert_eq!(deployment.count("", "succeeded"), 20);
}
