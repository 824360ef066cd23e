//! Trials that come after others: chains, fan-ins, failures that spread, names that never come, cycles and retries.

use serde_json::{Value, json};
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::plan::Wait;
use spillway_sim::coverage::Fault;
use spillway_sim::world::capacity::{Capacity, Unit};

use crate::deployment::{Deployment, TASK, assert_says, gpu, own_machines, pool};

pub fn rig(slots: u32) -> Deployment {
    let mut deployment = Deployment::new(&own_machines("", &format!("slots = {slots}")));
    deployment.join("rig", "g5.12xlarge");
    deployment
}

impl Deployment {
    /// The code and the reason of its last event.
    pub fn end_of(&self, id: &str) -> String {
        let world = self.world();
        let last = world.events.iter().rfind(|event| event.id.as_deref() == Some(id));
        last.map(|event| format!("{}: {}", event.code, event.reason)).unwrap_or_default()
    }

    pub fn items(&self, partition: &str) -> usize {
        let mut count = 0;
        self.world().table.visit(partition, |_| count += 1);
        count
    }
}

pub fn after(ids: &[&str]) -> Value {
    json!({ "after": ids })
}

pub fn failing(mut more: Value) -> Value {
    more["input"]["fails"] = json!(1);
    more
}

#[test]
fn a_trial_that_waits_for_others_is_in_no_queue_and_starts_as_they_end() {
    let mut deployment = rig(2);
    deployment.submit_with("last", 5, after(&["middle"]));
    deployment.pass(SECOND * 5);
    assert_says(&Wait::of_unqueued(&deployment.trial("last")).unwrap().to_string(), "\"middle\", which has not come");
    deployment.submit_with("middle", 5, after(&["first"]));
    deployment.submit("first", 100);
    deployment.pass(SECOND * 30);
    assert_eq!(Wait::of_unqueued(&deployment.trial("last")).unwrap().code(), "dependencies");
    assert_eq!(deployment.items("waiting#"), 0);
    deployment.until_state("first", "succeeded");
    assert!(deployment.until_state("middle", "running") <= SECOND);
    deployment.settle();
    assert_eq!(deployment.count("", "succeeded"), 3);
}

#[test]
fn a_failure_spreads_at_once_and_after_any_runs_all_the_same() {
    let mut deployment = rig(2);
    deployment.submit("slow", 500);
    deployment.submit_with("bad", 5, failing(json!({})));
    deployment.submit_with("child", 5, after(&["slow", "bad"]));
    deployment.submit_with("grandchild", 5, after(&["child"]));
    deployment.submit_with("cleanup", 5, json!({ "after_any": ["bad", "grandchild"] }));
    assert!(deployment.until_state("cleanup", "succeeded") < SECOND * 30);
    deployment.settle();
    assert_eq!(deployment.end_of("grandchild"), "dependency_failed: it comes after \"child\", which failed");
}

#[test]
fn another_tenants_trial_cannot_be_named_even_while_it_waits() {
    let mut deployment = Deployment::new(&own_machines("", ""));
    deployment.submit_with("theirs", 5, json!({ "tenant": "bo" }));
    deployment.pass(SECOND);
    deployment.submit_with("ours", 5, json!({ "tenant": "ann", "after": ["never"], "after_any": ["theirs"] }));
    deployment.pass(SECOND * 3);
    assert_eq!(deployment.end_of("ours"), "dependency_failed: it comes after \"theirs\", which is not its tenant's");
}

#[test]
fn a_name_that_never_comes_is_given_a_quarter_of_an_hour_or_until_its_notice_lapses() {
    let mut deployment = Deployment::new(&own_machines("", ""));
    deployment.submit_with("typo", 5, after(&["never"]));
    deployment.submit_with("patient", 5, after(&["announced"]));
    deployment.send(json!({ "action": "expect", "id": "announced", "task": "work", "in": "20m" }));
    assert!((15 * 60..=17 * 60).contains(&deployment.until_state("typo", "failed").as_secs()));
    deployment.pass(MINUTE * 10);
    assert_says(&deployment.end_of("typo"), "\"never\", and no trial of that id came within 15m");
    assert_eq!(deployment.state("patient"), "waiting");
    deployment.settle();
}

#[test]
fn the_waits_for_names_that_never_come_do_not_add_up_along_a_chain() {
    let mut deployment = rig(1);
    deployment.submit_with("c0", 5, after(&["never0"]));
    for n in 1..4 {
        let names = [format!("c{}", n - 1), format!("never{n}")];
        deployment.submit_with(&format!("c{n}"), 5, json!({ "after_any": names }));
    }
    assert!((15 * 60..=17 * 60).contains(&deployment.until(|d| d.count("c", "failed") == 4).as_secs()));
    deployment.settle();
}

#[test]
fn a_trial_that_is_stalled_behind_a_parent_goes_on_whichever_parent_tells_it() {
    let mut deployment = Deployment::new(&own_machines("", ""));
    deployment.submit("first", 5);
    deployment.submit_with("stalled", 5, after(&["never"]));
    deployment.submit_many("other", 100, 5, after(&["never"]));
    deployment.submit_with("child", 5, json!({ "after_any": ["first", "stalled"] }));
    deployment.pass(SECOND * 20);
    // The others' chores come between those of the two parents, so that the first finds both ended.
    deployment.world().outage(Fault::ScalerOutage, SECOND * 10);
    let others = Vec::from_iter((0..100).map(|n| format!("other{n}")));
    for ids in [&["first".to_owned()][..], &others, &["stalled".to_owned()]] {
        ids.iter().for_each(|id| deployment.send(json!({ "action": "cancel", "id": id })));
        deployment.pass(SECOND * 2);
    }
    assert!(deployment.until(|d| d.trial("child").is_queued()) <= SECOND * 80);
}

#[test]
fn a_cycle_through_an_array_that_has_lost_a_member_is_found() {
    let mut deployment = rig(1);
    deployment.submit_with("fit", 5, json!({ "array": 2, "after": ["report"] }));
    deployment.pass(SECOND * 2);
    deployment.send(json!({ "action": "cancel", "id": "fit[0]" }));
    deployment.pass(SECOND * 2);
    deployment.submit_with("report", 5, json!({ "after_any": ["fit"] }));
    assert!(deployment.until_state("report", "failed") <= MINUTE);
    assert_says(&deployment.end_of("report"), "part of a cycle");
    deployment.settle();
}

#[test]
fn a_short_cycle_fails_at_once_and_a_long_one_within_minutes() {
    for (length, limit) in [(1, SECOND * 2), (3, SECOND * 5), (200, MINUTE * 7)] {
        let mut deployment = rig(1);
        (0..length)
            .for_each(|n| deployment.submit_with(&format!("c{n}"), 5, after(&[&format!("c{}", (n + 1) % length)])));
        deployment.submit_with("tail", 5, after(&["c0"]));
        assert!(deployment.until(|d| d.count("", "failed") == length + 1) <= limit, "{length}");
        deployment.settle();
        let told = (0..length).filter(|n| deployment.end_of(&format!("c{n}")).contains("part of a cycle"));
        assert!(told.count() >= length.min(3));
    }
}

#[test]
fn a_chain_of_a_thousand_runs_though_it_is_sent_backwards() {
    let mut deployment = rig(1);
    (1..1000).rev().for_each(|n| deployment.submit_with(&format!("c{n}"), 0, after(&[&format!("c{}", n - 1)])));
    deployment.submit("c0", 0);
    deployment.until_state("c999", "succeeded");
    deployment.settle();
}

#[test]
fn a_trial_comes_after_a_list_of_ten_thousand() {
    let mut deployment = rig(16);
    let ids = Vec::from_iter((0..10_000).map(|n| format!("{n:090}")));
    deployment.submit_with("merge", 5, json!({ "after": ids }));
    for some in ids.chunks(100) {
        some.iter().for_each(|id| deployment.submit(id, 0));
        deployment.pass(SECOND);
        assert!(deployment.items("state") < 10, "a pass reads none of its links");
    }
    deployment.until_state("merge", "succeeded");
    deployment.settle();
}

#[test]
fn trials_that_wait_for_others_cost_a_pass_nothing() {
    let units_in_ten_minutes = |waiting: usize| {
        let mut deployment = Deployment::new(&gpu(5, ""));
        deployment.world().hold_batch("held");
        deployment.pass(SECOND);
        deployment.submit_with("c0", 5, json!({ "batch": "held" }));
        (0..waiting).for_each(|n| deployment.submit_with(&format!("d{n}"), 5, after(&["c0"])));
        deployment.pass(MINUTE * 5);
        deployment.world().capacity = Some(Capacity::default());
        deployment.pass(MINUTE * 10);
        assert_eq!((deployment.count("", "waiting"), deployment.launches("gpu")), (waiting + 1, 0));
        let used = deployment.world().capacity.take().unwrap().used;
        let of_scaler = used.units.iter().filter(|((unit, caller, _), _)| *unit == Unit::Read && *caller == "scaler");
        of_scaler.map(|(_, units)| units).sum::<f64>()
    };
    let (without, with) = (units_in_ten_minutes(0), units_in_ten_minutes(500));
    assert!(without > 0.0 && with <= without * 1.1, "{with} against {without}");
}

#[test]
fn a_retry_brings_back_what_failed_only_because_of_it() {
    let mut deployment = rig(4);
    deployment.submit_with("a", 600, json!({}));
    deployment.submit_with("other", 5, failing(json!({})));
    deployment.submit_with("b", 5, after(&["a"]));
    deployment.submit_with("fit", 1, json!({ "after": ["a"], "array": 3 }));
    deployment.submit_with("report", 5, after(&["b", "fit"]));
    deployment.submit_with("one", 5, after(&["fit[2]"]));
    deployment.submit_with("both", 5, after(&["b", "other"]));
    deployment.until_state("other", "failed");
    deployment.send(json!({ "action": "cancel", "id": "a" }));
    deployment.until_state("a", "cancelled");
    deployment.world().odds[Fault::MessageLate as usize] = 0.5;
    deployment.world().retry(vec!["a".into()]);
    deployment.until_state("a-retry-1", "running");
    deployment.submit_with("late", 5, after(&["a"]));
    deployment.settle();
    for id in ["b-retry-1", "fit-retry-1[2]", "report-retry-1", "one-retry-1", "late"] {
        assert_eq!(deployment.state(id), "succeeded", "{id}");
    }
    assert_eq!(deployment.state("both-retry-1"), "unknown");
}

#[test]
fn a_machine_is_ready_when_the_parent_ends_and_none_is_held_before() {
    let config = format!("{TASK}{}{}", pool("small", "g5.2xlarge", 1, ""), pool("big", "g5.12xlarge", 1, ""));
    let mut deployment = Deployment::new(&config);
    let small = json!({ "needs": { "instance_type": "g5.2xlarge" } });
    deployment.submit_with("before", 1200, small.clone());
    deployment.until_state("before", "succeeded");
    deployment.submit_with("parent", 1200, small);
    deployment.submit_with("child", 5, json!({ "after": ["parent"], "needs": { "gpus": 4 } }));
    deployment.pass(MINUTE * 10);
    assert_eq!(deployment.machines_of("big"), 0);
    deployment.until_state("parent", "succeeded");
    assert!(deployment.until_state("child", "running") <= SECOND * 2);
    deployment.settle();
}

#[test]
fn a_child_that_can_take_its_parents_slot_needs_no_second_machine() {
    let mut deployment = Deployment::new(&gpu(3, "idle_timeout = '0s'"));
    deployment.submit("c0", 300);
    (1..4).for_each(|n| deployment.submit_with(&format!("c{n}"), 300, after(&[&format!("c{}", n - 1)])));
    deployment.settle();
    assert_eq!((deployment.count("c", "succeeded"), deployment.launches("gpu")), (4, 1));
}

#[test]
fn retry_on_names_the_exit_codes_that_run_again() {
    for (codes, state) in [("[1, 75]", "succeeded"), ("[75]", "failed")] {
        let mut deployment = Deployment::new(&own_machines(&format!("retries = 2\nretry_on = {codes}"), ""));
        deployment.join("rig", "g5.12xlarge");
        deployment.submit_with("t", 5, failing(json!({})));
        deployment.settle();
        assert_eq!(deployment.state("t"), state);
    }
}
