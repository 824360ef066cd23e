//! Silence, restarts and outages: who is lost, and when.

use serde_json::json;
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND};
use spillway_engine::model::trial::Code;
use spillway_sim::coverage::{Fault, Recovery};

use crate::deployment::{Deployment, TASK, assert_says, gpu};

fn busy(machines: usize, secs: u64) -> Deployment {
    let mut deployment = Deployment::new(&gpu(machines as u32, ""));
    deployment.submit_many("t", machines, secs, json!({}));
    deployment.until(|d| (0..machines).all(|n| d.is_process_running(&format!("t{n}"))));
    deployment
}

#[test]
fn a_silent_worker_keeps_its_attempt_through_the_grace_period_only() {
    let mut deployment = busy(1, 1200);
    let worker = deployment.worker_of("t0");
    deployment.world().befall(&worker, Fault::Partition, SECOND * 160);
    deployment.pass(MINUTE * 4);
    assert_eq!(deployment.endings("t0"), []);

    deployment.world().befall(&worker, Fault::MachineHangs, HOUR);
    let lost_after = deployment.until(|d| !d.endings("t0").is_empty());
    assert!((165..=310).contains(&lost_after.as_secs()), "{lost_after:?}");
    deployment.settle();
    assert_eq!(deployment.endings("t0"), [Code::WorkerLost, Code::Succeeded]);
}

#[test]
fn a_worker_that_comes_back_cannot_write_the_result_and_is_told_to_stop() {
    let mut deployment = Deployment::new(&format!("{TASK}[pools.lab]\nbase = true"));
    deployment.join("first", "g5.2xlarge");
    deployment.submit("t", 900);
    deployment.until(|d| d.is_process_running("t"));
    deployment.join("second", "g5.2xlarge");
    deployment.world().befall("first", Fault::Partition, MINUTE * 8);
    deployment.pass(MINUTE * 8 + SECOND * 20);
    let now = deployment.world().now();
    assert_eq!(deployment.world().computers["first"].running(now).count(), 0);
    assert_eq!(deployment.snapshot().workers["first"].value.state(), "idle");
    deployment.settle();
    assert_eq!(deployment.events("succeeded")[0].worker.as_deref(), Some("second"));
}

#[test]
fn a_restarted_agent_runs_its_trial_again_as_a_new_attempt() {
    let mut deployment = busy(1, 100);
    let worker = deployment.worker_of("t0");
    deployment.world().restart_agent(&worker);
    assert!(deployment.until(|d| d.trial("t0").attempts.len() == 2) < SECOND * 30);
    deployment.settle();
    assert_eq!((deployment.endings("t0"), deployment.launches("gpu")), (vec![Code::WorkerLost, Code::Succeeded], 1));
}

#[test]
fn an_order_that_a_heard_agent_leaves_unanswered_is_lost_after_ten_minutes() {
    let mut deployment = Deployment::new(&format!("{TASK}[pools.lab]\nbase = true"));
    deployment.join("deaf", "g5.2xlarge");
    deployment.world().befall("deaf", Fault::AgentDeaf, HOUR);
    deployment.submit("t", 5);
    deployment.until_state("t", "running");
    deployment.join("sound", "g5.2xlarge");
    let lost_after = deployment.until(|d| !d.endings("t").is_empty());
    assert!((590..=670).contains(&lost_after.as_secs()), "{lost_after:?}");
    assert_says(&deployment.trial("t").attempts[0].outcome.as_ref().unwrap().reason, "never took up");
    deployment.until_state("t", "succeeded");
    assert_eq!(deployment.worker_of("t"), "sound");
}

#[test]
fn a_worker_that_is_silent_for_a_while_gets_no_new_trial() {
    let mut deployment = Deployment::new(&format!("worker_grace = '10m'\n{TASK}[pools.lab]\nbase = true"));
    deployment.join("rig", "g5.2xlarge");
    deployment.world().befall("rig", Fault::Partition, MINUTE * 5);
    assert!(deployment.until(|d| d.snapshot().workers["rig"].value.state() == "silent") >= SECOND * 30);
    deployment.submit("t", 5);
    deployment.pass(MINUTE);
    assert_eq!(deployment.state("t"), "waiting");
    deployment.until_state("t", "succeeded");
}

#[test]
fn without_auto_scaling_trials_are_handed_out_and_no_machine_is_released() {
    let mut deployment = busy(1, 5);
    deployment.world().outage(Fault::FleetOutage, MINUTE * 30);
    deployment.pass(MINUTE * 20);
    assert!(deployment.snapshot().all_workers().map(|worker| worker.state()).eq(["idle"]));
    deployment.submit("meanwhile", 5);
    assert!(deployment.until_state("meanwhile", "succeeded") < SECOND * 15);
    deployment.settle();
}

#[test]
fn a_pass_that_runs_out_of_time_is_continued_by_the_next() {
    let mut deployment = Deployment::new(&gpu(20, ""));
    deployment.world().odds[Fault::Slow as usize] = 1.0;
    deployment.submit_many("t", 20, 5, json!({}));
    deployment.until(|d| d.count("t", "succeeded") == 20);
    assert!(deployment.world().coverage.of(Recovery::PassContinued) > 0);
}

#[test]
fn a_terminated_machine_is_noticed_at_once_with_an_event_and_soon_without() {
    for (silence, within) in [(None, SECOND * 2), (Some(Fault::Ec2Outage), MINUTE * 5)] {
        let mut deployment = busy(1, 900);
        let worker = deployment.worker_of("t0");
        silence.map(|outage| deployment.world().outage(outage, HOUR));
        deployment.world().befall(&worker, Fault::EndedByHand, MINUTE);
        assert!(deployment.until(|d| !d.endings("t0").is_empty()) <= within);
        deployment.settle();
        assert_eq!(deployment.launches("gpu"), 2);
        assert_eq!(deployment.endings("t0"), [Code::WorkerLost, Code::Succeeded]);
    }
}

#[test]
fn an_hours_outage_loses_no_attempt() {
    for outage in [Fault::TableOutage, Fault::FleetOutage, Fault::ScalerOutage, Fault::MassPartition] {
        let mut deployment = busy(3, 1800);
        deployment.world().outage(outage, HOUR);
        deployment.submit("meanwhile", 5);
        deployment.settle();
        for id in ["t0", "t1", "t2", "meanwhile"] {
            assert_eq!(deployment.endings(id), [Code::Succeeded], "{outage:?}");
        }
    }
}

#[test]
fn an_attempt_whose_order_an_outage_held_up_gets_its_whole_timeout() {
    let mut deployment = Deployment::new(&format!("{TASK}timeout = '10m'\n[pools.lab]\nbase = true"));
    ["a", "b", "c"].into_iter().for_each(|name| deployment.join(name, "g5.2xlarge"));
    deployment.world().outage(Fault::MassPartition, MINUTE * 65);
    deployment.submit("t", 580);
    deployment.until_state("t", "running");
    assert!(deployment.until(|d| d.is_process_running("t")) > HOUR);
    deployment.settle();
    assert_eq!(deployment.endings("t"), [Code::Succeeded]);
}

#[test]
fn an_outage_during_a_boot_is_not_taken_for_a_slow_boot() {
    let mut deployment = Deployment::new(&gpu(1, "boot_timeout = '5m'\n[tenants.ann]\ndedicated = true"));
    deployment.submit_many("t", 60, 60, json!({}));
    deployment.until(|d| d.desired("gpu") == 1);
    deployment.world().outage(Fault::ScalerOutage, HOUR);
    deployment.until(|d| d.count("t", "running") == 1);
    deployment.submit_with("own", 5, json!({ "tenant": "ann" }));
    assert!(deployment.until_state("own", "succeeded") < MINUTE * 30);
    assert!(deployment.snapshot().group_states["gpu"].value.boot_time.is_some_and(|boot| boot.0 < MINUTE * 5));
    deployment.settle();
}

#[test]
fn the_excuse_for_mass_silence_has_a_ceiling() {
    let mut deployment = busy(3, 600);
    for id in ["t0", "t1", "t2"] {
        let worker = deployment.worker_of(id);
        deployment.world().befall(&worker, Fault::MachineHangs, HOUR);
    }
    let lost_after = deployment.until(|d| !d.endings("t0").is_empty());
    assert!((MINUTE * 74..MINUTE * 78).contains(&lost_after), "{lost_after:?}");
    deployment.settle();
}

#[test]
fn listings_that_leave_machines_out_end_nothing() {
    let mut deployment = busy(2, 900);
    deployment.world().odds[Fault::Omission as usize] = 0.9;
    deployment.until(|d| d.count("t", "succeeded") == 2);
    assert_eq!((deployment.endings("t0").len(), deployment.endings("t1").len()), (1, 1));
}

#[test]
fn an_unhealthy_machine_is_replaced_and_does_not_drain_the_queue() {
    let mut deployment = busy(1, 30);
    let sick = deployment.worker_of("t0");
    deployment.submit_many("later", 5, 5, json!({}));
    deployment.world().befall(&sick, Fault::GpuFails, HOUR);
    deployment.until(|d| d.count("later", "succeeded") == 5);
    assert!((0..5).all(|n| deployment.worker_of(&format!("later{n}")) != sick));
    assert!(deployment.decisions().iter().any(|decision| decision.reason.contains("fallen off the bus")));
}

#[test]
fn a_worker_is_quarantined_only_if_others_pass_what_it_fails() {
    let mut deployment = Deployment::new(&format!("{TASK}[pools.lab]\nbase = true"));
    deployment.join("good", "g5.2xlarge");
    deployment.join("bad", "g5.2xlarge");
    deployment.submit_many("doomed", 20, 1, json!({ "input": { "fails": 1 } }));
    deployment.until(|d| d.count("doomed", "failed") == 20);
    assert!(deployment.snapshot().all_workers().all(|worker| worker.state() == "idle"));

    deployment.world().befall("bad", Fault::WorkerFailsAll, MINUTE * 10);
    deployment.submit_many("t", 40, 4, json!({}));
    deployment.until(|d| d.count("t", "waiting") + d.count("t", "running") == 0 && d.count("t", "failed") > 0);
    assert!(deployment.count("t", "failed") <= 6);
    assert_says(deployment.snapshot().workers["bad"].value.state.reason().unwrap(), "quarantine");
    deployment.pass(MINUTE * 31);
    assert_eq!(deployment.snapshot().workers["bad"].value.state(), "idle");
}
