//! Arrays, and the limits, holds and priorities of batches.

use futures::executor::block_on;
use serde_json::json;
use spillway_control::arrays::{self, Tally};
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::model::batch::Limits;
use spillway_engine::model::trial::Trial;

use crate::deployment::{Deployment, assert_says, gpu, own_machines};
use crate::pipelines::{after, failing, rig};

impl Deployment {
    fn find(&self, id: &str) -> Option<Trial> {
        let table = self.world().table.clone();
        block_on(arrays::find(&table, id)).unwrap()
    }

    fn tally(&self, id: &str) -> Tally {
        let table = self.world().table.clone();
        block_on(arrays::tally(&table, &self.find(id).unwrap())).unwrap()
    }

    fn started(&self) -> Vec<String> {
        self.events("running").into_iter().filter_map(|event| event.id).collect()
    }

    fn cancel(&self, id: &str) {
        self.send(json!({ "action": "cancel", "id": id }));
    }
}

#[test]
fn an_array_runs_in_the_order_of_its_indices_and_its_id_stands_for_all() {
    let mut deployment = rig(1);
    deployment.submit_with("report", 1, after(&["fit"]));
    deployment.submit_with("fit", 30, json!({ "array": 12 }));
    deployment.settle();
    let order = Vec::from_iter((0..12).map(|index| format!("fit[{index}]")).chain(["report".into()]));
    assert_eq!(deployment.started(), order);
    let last = &deployment.events("succeeded")[11];
    assert_eq!((last.index, last.batch.as_deref()), (Some(11), Some("fit")));
}

#[test]
fn an_array_of_a_hundred_thousand_is_made_only_as_far_as_machines_could_use_it() {
    let mut deployment = rig(2);
    deployment.submit_with("fit", 600, json!({ "array": 100_000 }));
    assert!(deployment.until_state("fit[0]", "running") <= SECOND * 3);
    deployment.submit_with("urgent", 5, json!({ "priority": 1, "after": ["fit[99999]"] }));
    deployment.cancel("fit[99998]");
    deployment.submit("fit[99997]", 5);
    deployment.pass(MINUTE);
    let (made, tally) = (deployment.count("fit[", "waiting") + 2, deployment.tally("fit"));
    assert!((980..=1000).contains(&made), "{made}");
    assert_eq!((tally.open.len(), tally.unmade as usize, tally.unsuccessful.len()), (made, 99_999 - made, 1));
    assert_eq!(deployment.find("fit[99999]").map(|it| (it.index(), it.state.name())), Some((Some(99_999), "waiting")));
    assert_eq!((deployment.find("fit[100000]"), deployment.state("urgent")), (None, "waiting"));
    assert_eq!(deployment.end_of("fit[99998]"), "cancelled: cancelled");
    assert_eq!(deployment.events("rejected")[0].code, "id_taken");
    assert_eq!(deployment.items("trial#fit[1]"), 1, "its input is stored with the array alone");
}

#[test]
fn an_array_that_is_larger_than_the_look_ahead_runs_to_its_end() {
    let mut deployment = rig(8);
    deployment.submit_with("fit", 0, json!({ "array": 1300 }));
    deployment.submit_with("of-one", 0, after(&["fit[1299]"]));
    deployment.submit_with("of-all", 0, after(&["fit"]));
    deployment.until_state("of-all", "succeeded");
    assert_eq!(deployment.tally("fit"), Tally { succeeded: 1300, ..Tally::default() });
    deployment.settle();
}

#[test]
fn a_cancel_of_an_array_ends_every_member_and_holds_up_no_other_trial() {
    let mut deployment = rig(2);
    deployment.submit_with("fit", 600, json!({ "array": 3000, "batch": "shared" }));
    deployment.pass(SECOND * 20);
    deployment.cancel("fit");
    assert!(deployment.until(|d| !d.is_process_running("fit[0]")) <= SECOND * 3);
    deployment.until(|d| d.count("fit[", "cancelled") > 1000);
    deployment.submit_with("other", 1, json!({ "batch": "shared" }));
    assert!(deployment.until_state("other", "running") <= SECOND * 3);
    assert!(deployment.count("fit[", "cancelled") < 3000);
    deployment.settle();
    assert_eq!((deployment.events("cancelled").len(), deployment.started().len()), (3000, 3));
}

#[test]
fn the_retry_of_a_member_keeps_its_index_and_stands_for_it() {
    let mut deployment = rig(3);
    deployment.submit_with("fit", 60, json!({ "array": 3 }));
    deployment.submit_with("report", 1, after(&["fit"]));
    deployment.until_state("fit[1]", "running");
    deployment.cancel("fit[1]");
    deployment.until(|d| d.count("fit[", "succeeded") == 2);
    assert_eq!(deployment.end_of("report"), "dependency_failed: it comes after \"fit[1]\", which was cancelled");
    deployment.world().retry(vec!["fit[1]".into()]);
    deployment.until_state("report-retry-1", "succeeded");
    assert_eq!(deployment.trial("fit[1]-retry-1").index(), Some(1));
    assert_eq!(deployment.tally("fit"), Tally { succeeded: 3, ..Tally::default() });
    deployment.settle();
}

#[test]
fn the_retry_of_a_member_stands_for_it_while_it_still_waits_for_others() {
    let mut deployment = rig(3);
    deployment.submit("prepare", 300);
    deployment.submit_with("fit", 5, json!({ "array": 2, "after": ["prepare"] }));
    deployment.submit_with("report", 1, after(&["fit"]));
    deployment.pass(SECOND * 5);
    deployment.cancel("fit");
    deployment.until_state("report", "failed");
    for member in ["fit[0]", "fit[1]"] {
        assert_eq!(deployment.state("report-retry-1"), "unknown");
        deployment.world().retry(vec![member.into()]);
        deployment.pass(SECOND * 20);
    }
    deployment.submit_with("late", 1, after(&["fit"]));
    deployment.settle();
    assert_eq!([deployment.state("report-retry-1"), deployment.state("late")], ["succeeded"; 2]);
}

#[test]
fn a_batch_at_its_limit_starts_no_more_machines_and_hides_no_other_trial() {
    let mut deployment = Deployment::new(&gpu(10, ""));
    deployment.submit_with("fit", 300, json!({ "array": 20, "max_running": 2 }));
    deployment.submit_with("more", 300, json!({ "batch": "fit", "needs": { "gpus": 1 } }));
    deployment.until(|d| d.count("", "running") == 2);
    assert_eq!((deployment.why("fit[9]").as_str(), deployment.desired("gpu")), ("its batch is at max_running = 2", 2));
    deployment.submit("other", 5);
    deployment.until_state("other", "succeeded");
    assert_eq!(deployment.count("fit[", "succeeded"), 0);
    deployment.settle();
    assert!(deployment.snapshot().batches.is_empty());
}

#[test]
fn a_batch_is_held_at_max_failures_and_goes_on_when_it_is_resumed() {
    let mut deployment = rig(1);
    deployment.submit("good", 0);
    deployment.submit_with("fit", 0, failing(json!({ "array": 7, "max_failures": 3 })));
    deployment.pass(MINUTE * 10);
    assert_eq!(deployment.count("fit[", "failed"), 3);
    assert_says(&deployment.why("fit[6]"), "as it reached max_failures = 3; run `spillway batch resume fit`");
    deployment.world().resume_batch("fit", Limits::default());
    deployment.pass(MINUTE * 10);
    assert_eq!(deployment.count("fit[", "failed"), 6);
    deployment.settle();
}

#[test]
fn any_batch_can_be_held_by_hand_and_its_lineup_comes_back() {
    let mut deployment = rig(1);
    deployment.submit_many("s", 200, 1, json!({ "batch": "plain" }));
    deployment.until(|d| d.count("s", "succeeded") > 5 && d.count("s", "running") > 1);
    deployment.world().hold_batch("plain");
    deployment.submit("other", 1);
    assert!(deployment.until_state("other", "succeeded") <= SECOND * 15);
    let done = deployment.count("s", "succeeded");
    deployment.submit_with("s-late", 1, json!({ "batch": "plain" }));
    deployment.pass(MINUTE * 10);
    assert_eq!(deployment.count("s", "waiting"), 201 - done);
    assert_says(&deployment.why("s-late"), "by hand");
    deployment.settle();
}

#[test]
fn a_batchs_limit_outlasts_its_stay_in_the_state() {
    let mut deployment = rig(4);
    deployment.submit_with("first", 1, json!({ "batch": "b", "max_running": 1 }));
    deployment.pass(MINUTE * 5);
    assert!(deployment.snapshot().batches.is_empty());
    deployment.submit_many("later", 3, 60, json!({ "batch": "b" }));
    deployment.pass(SECOND * 5);
    assert_eq!((0..3).filter(|n| deployment.is_process_running(&format!("later{n}"))).count(), 1);
    deployment.settle();
}

#[test]
fn a_new_priority_moves_a_trial_or_a_whole_array() {
    let mut deployment = Deployment::new(&own_machines("", ""));
    for (id, more) in [("a", json!({})), ("fit", json!({ "array": 2 })), ("z", json!({}))] {
        deployment.submit_with(id, 30, more);
        deployment.pass(SECOND * 2);
    }
    deployment.world().set_priority("fit", 1);
    deployment.world().set_priority("z", 2);
    deployment.pass(SECOND * 2);
    deployment.join("rig", "g5.12xlarge");
    deployment.settle();
    assert_eq!(deployment.started(), ["z", "fit[0]", "fit[1]", "a"]);
}
