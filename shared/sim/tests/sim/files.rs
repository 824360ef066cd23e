//! Files that pass from trial to trial, and checkpoints, while workers die. The oracle checks each byte and each key.

use serde_json::{Value, json};
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::model::files::Address;
use spillway_engine::model::trial::Code;
use spillway_sim::coverage::{Fault, Recovery};
use spillway_sim::world::bucket::{self, BUCKET, READS};

use crate::deployment::{Deployment, own_machines};

fn rigs(names: &[&str]) -> Deployment {
    let task = format!("reads = ['{READS}']\ncheckpoint_every = '10s'");
    let mut deployment = Deployment::new(&own_machines(&task, ""));
    names.iter().for_each(|name| deployment.join(name, "g5.2xlarge"));
    deployment
}

fn files_of(id: &str) -> Value {
    json!({ "files": { "in": { "trial": id } } })
}

impl Deployment {
    fn reached(&self, recovery: Recovery) -> u64 {
        self.world().coverage.of(recovery)
    }

    /// What all its attempts have stored.
    fn objects_of(&self, id: &str) -> usize {
        self.world().buckets.under(&Address::new(BUCKET, format!("tenants/default/outputs/{id}/"))).len()
    }
}

#[test]
fn a_child_gets_nothing_of_an_attempt_that_died_or_was_superseded_in_its_upload() {
    for (fate, objects) in [(Fault::MachineDies, 21..42), (Fault::AgentRestarts, 21..42), (Fault::Partition, 42..43)] {
        let mut deployment = rigs(&["one", "two"]);
        deployment.submit_with("child", 5, files_of("parent"));
        deployment.submit_with("parent", 5, json!({ "input": { "outputs": 20 } }));
        deployment.until(|d| d.objects_of("parent") > 0);
        let worker = deployment.worker_of("parent");
        deployment.world().befall(&worker, fate, SECOND * 290);
        deployment.settle();
        assert_eq!(deployment.endings("parent"), [Code::WorkerLost, Code::Succeeded], "{fate:?}");
        assert!(objects.contains(&deployment.objects_of("parent")), "{fate:?}");
        assert_eq!((deployment.state("child"), deployment.reached(Recovery::PartialPassedOver)), ("succeeded", 1));
    }
}

#[test]
fn the_next_attempt_goes_on_from_the_last_checkpoint_on_another_worker() {
    let mut deployment = rigs(&["one", "two"]);
    deployment.submit_with("long", 500, json!({ "input": { "saves": true } }));
    deployment.pass(SECOND * 400);
    let worker = deployment.worker_of("long");
    deployment.world().befall(&worker, Fault::MachineDies, MINUTE * 10);
    deployment.until(|d| d.trial("long").attempts.len() == 2);
    assert!((100..=120).contains(&deployment.until_state("long", "succeeded").as_secs()));
    assert_ne!(deployment.worker_of("long"), worker);
}

#[test]
fn a_merge_gets_a_folder_for_each_index_and_a_retrys_files_for_its_member() {
    let mut deployment = rigs(&["one"]);
    deployment.submit_with("fit", 30, json!({ "array": 3, "input": { "outputs": 2 } }));
    deployment.submit_with("merge", 5, files_of("fit"));
    deployment.until_state("fit[1]", "running");
    deployment.send(json!({ "action": "cancel", "id": "fit[1]" }));
    deployment.until_state("merge", "failed");
    deployment.world().retry(vec!["fit[1]".into()]);
    deployment.settle();
    assert_eq!((deployment.state("merge-retry-1"), deployment.reached(Recovery::FilesPassedOn)), ("succeeded", 1));
}

#[test]
fn a_missing_source_costs_its_trial_alone_however_many_have_one() {
    let mut deployment = rigs(&["one"]);
    deployment.submit_many("bad", 30, 1, json!({ "tenant": "ann", "files": { "data": bucket::lacking("ann") } }));
    deployment.submit_with("good", 1, json!({ "tenant": "ann", "files": { "data": bucket::sources("ann")[1] } }));
    deployment.submit_with("nosy", 1, json!({ "tenant": "bo", "files": { "data": bucket::sources("ann")[2] } }));
    deployment.pass(MINUTE * 2);
    assert_eq!((deployment.count("bad", "failed"), deployment.state("good")), (30, "succeeded"));
    assert_eq!(deployment.events("rejected")[0].code, "source_not_allowed");
    deployment.settle();
}

#[test]
fn missing_sources_put_no_worker_in_quarantine() {
    let mut deployment = rigs(&["one"]);
    deployment.submit("good", 60);
    deployment.until_state("good", "running");
    deployment.join("two", "g5.2xlarge");
    deployment.submit_many("bad", 10, 1, json!({ "tenant": "ann", "files": { "data": bucket::lacking("ann") } }));
    deployment.until_state("good", "succeeded");
    deployment.pass(MINUTE);
    assert_eq!((deployment.count("bad", "failed"), deployment.reached(Recovery::Quarantined)), (10, 0));
}

#[test]
fn a_success_whose_output_cannot_be_stored_runs_again_without_a_retry() {
    let mut deployment = rigs(&["one"]);
    deployment.world().outage(Fault::BucketOutage, MINUTE * 7);
    deployment.submit_with("t", 5, json!({ "input": { "outputs": 1 } }));
    deployment.settle();
    assert_eq!(deployment.endings("t"), [Code::HandedBack, Code::Succeeded]);
}

#[test]
fn a_worker_gets_no_keys_for_anothers_attempt() {
    let mut deployment = rigs(&["one", "two"]);
    deployment.submit_many("t", 2, 60, json!({ "input": { "saves": true } }));
    deployment.pass(SECOND * 30);
    assert!(deployment.world().pry());
    deployment.settle();
    assert_eq!(deployment.reached(Recovery::KeysRefused), 4);
}
