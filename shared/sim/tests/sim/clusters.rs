//! A cluster pool, with the real allocator and the real agents.

use std::time::Duration;

use serde_json::json;
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND};
use spillway_engine::model::allocator::JobEnd;
use spillway_engine::model::switch::PoolMode;
use spillway_engine::model::trial::Code;
use spillway_sim::coverage::Fault;
use spillway_sim::scenario::Scenario;
use spillway_sim::simulation::run;
use spillway_sim::world::cluster::{BROKEN, CAP, HOPELESS, Job, POOL, REFUSAL, Site};

use crate::deployment::{Deployment, TASK, assert_says, pool};

fn with_cluster(site: Site, keys: &str) -> Deployment {
    let hpc = "[pools.hpc]\nscheduler = 'slurm'\nsubmit_args = ['--gres=gpu:1']\ntime_limit = '30m'\nmax_workers = 4";
    let mut deployment = Deployment::new(&format!("{TASK}lost_retries = 0\n{hpc}\nidle_timeout = '1m'\n{keys}"));
    deployment.world().add_cluster(site);
    deployment.pass(SECOND * 10);
    deployment
}

fn with_ec2(site: Site, keys: &str) -> Deployment {
    with_cluster(site, &format!("{keys}\n{}", pool("gpu", "g5.2xlarge", 4, "")))
}

fn slow() -> Site {
    Site { wait: 7200..=7200, ..Site::default() }
}

fn jobs(deployment: &Deployment, test: fn(&Job) -> bool) -> usize {
    deployment.world().cluster.count(test)
}

#[test]
fn a_sweep_is_packed_into_a_few_allocations_and_starts_no_machine() {
    let mut deployment = with_ec2(Site::default(), "wait_cost = 0.1");
    deployment.submit_many("t", 60, 20, json!({}));
    deployment.until(|it| it.count("t", "succeeded") == 60);
    assert!(deployment.until(|it| jobs(it, Job::is_alive) == 0) < MINUTE * 2);
    assert_eq!((jobs(&deployment, |_| true), deployment.launches("gpu")), (4, 0));
    assert_eq!(jobs(&deployment, |job| job.fate == Some(JobEnd::Exited)), 4);
    deployment.settle();
}

#[test]
fn queued_jobs_go_with_their_trials() {
    let mut deployment = with_cluster(slow(), "max_queued = 3");
    deployment.submit_many("t", 5, 20, json!({"batch": "b"}));
    deployment.pass(MINUTE * 5);
    assert_eq!(jobs(&deployment, |_| true), 3);
    assert_says(&deployment.why("t0"), "is in the cluster's queue (Priority)");
    deployment.send(json!({"action": "cancel", "batch": "b"}));
    assert!(deployment.until(|it| jobs(it, Job::is_alive) == 0) < SECOND * 45);
    deployment.settle();
}

#[test]
fn a_slow_cluster_spills_at_max_wait_and_at_once_when_that_is_known() {
    let mut deployment = with_ec2(slow(), "max_wait = '100s'");
    deployment.submit("first", 20);
    let waited = deployment.until(|it| it.desired("gpu") == 1);
    assert!((SECOND * 100..SECOND * 110).contains(&waited), "{waited:?}");
    assert_says(&deployment.why("first"), "would pass the max_wait of 1m 40s");
    deployment.until(|it| it.state("first") == "succeeded" && jobs(it, Job::is_alive) == 0 && it.machines() == 0);
    deployment.submit("second", 20);
    assert!(deployment.until(|it| it.desired("gpu") == 1) < SECOND * 10);
    deployment.settle();
}

#[test]
fn pre_emption_uses_no_retry_with_or_without_warning() {
    for (grace, code) in [(SECOND * 30, Code::HandedBack), (Duration::ZERO, Code::Interrupted)] {
        let mut deployment = with_cluster(Site::default(), "");
        deployment.submit("t", 300);
        deployment.until(|it| it.is_process_running("t"));
        deployment.world().stop_job(0, JobEnd::Preempted, grace);
        deployment.until_state("t", "succeeded");
        assert_eq!(deployment.endings("t"), [code, Code::Succeeded]);
        deployment.settle();
    }
}

#[test]
fn a_trial_that_outlasts_an_allocation_goes_on_on_a_machine() {
    let mut deployment = with_ec2(Site::default(), "");
    deployment.submit("t", 2400);
    deployment.until_state("t", "succeeded");
    assert_eq!(
        (deployment.endings("t"), deployment.pool_of("t")),
        (vec![Code::HandedBack, Code::Succeeded], "gpu".into())
    );
    deployment.settle();
}

#[test]
fn failures_pause_the_pool_with_the_schedulers_words() {
    for (fault, words) in
        [(Fault::SubmitsRefused, REFUSAL), (Fault::JobsNeverStart, HOPELESS), (Fault::JobsBroken, BROKEN)]
    {
        let mut deployment = with_cluster(Site::default(), "boot_timeout = '1m'");
        deployment.world().trouble_cluster(fault, MINUTE * 20);
        deployment.submit_many("t", 4, 20, json!({}));
        deployment.pass(MINUTE * 21);
        assert_says(&deployment.why("t0"), "pool hpc is paused: 3 launches in a row");
        assert_says(&deployment.why("t0"), words);
        assert!(jobs(&deployment, |_| true) <= 6 && jobs(&deployment, Job::is_alive) == 0);
        deployment.world().switch_pool(POOL, PoolMode::Running);
        deployment.until(|it| it.count("t", "succeeded") == 4);
    }
}

#[test]
fn the_submit_cap_limits_the_pool_and_never_pauses_it() {
    let mut deployment = with_cluster(Site { submit_cap: 2, ..Site::default() }, "");
    deployment.submit_many("t", 12, 240, json!({}));
    deployment.pass(MINUTE * 10);
    assert_says(&deployment.why("t9"), CAP);
    deployment.until(|it| it.count("t", "succeeded") == 12);
    assert!(deployment.decisions().iter().all(|decision| !decision.reason.contains("backing off")));
    deployment.settle();
}

#[test]
fn without_its_allocator_a_pool_spills_and_its_jobs_end_by_themselves() {
    let mut deployment = with_ec2(Site { nodes: 1, ..Site::default() }, "wait_cost = 0.01");
    deployment.submit_many("t", 2, 600, json!({}));
    deployment.until(|it| it.count("t", "running") == 1 && jobs(it, Job::is_queued) == 1);
    deployment.world().trouble_cluster(Fault::AllocatorKilled, HOUR);
    assert!(deployment.until(|it| it.desired("gpu") == 1) < MINUTE * 4);
    assert!(
        deployment.decisions().iter().any(|it| it.reason.contains("the allocator of pool hpc on login-0 is silent"))
    );
    assert!(deployment.until(|it| jobs(it, Job::is_alive) == 0) < MINUTE * 12);
    deployment.settle();
}

#[test]
fn two_allocators_and_a_controller_that_times_out_submit_nothing_twice() {
    let mut deployment = with_cluster(Site::default(), "");
    deployment.world().odds[Fault::ControllerTimesOut as usize] = 0.5;
    deployment.world().trouble_cluster(Fault::AllocatorDoubled, MINUTE * 20);
    deployment.submit_many("t", 12, 100, json!({}));
    deployment.pass(SECOND * 20);
    deployment.world().trouble_cluster(Fault::AllocatorCutOff, MINUTE * 3);
    deployment.until(|it| it.count("t", "succeeded") == 12);
    deployment.world().odds.fill(0.0);
    deployment.settle();
}

#[test]
fn seeds_with_a_cluster_keep_every_promise() {
    for seed in 0..32 {
        run(seed, Scenario::clusters).unwrap_or_else(|failure| panic!("{failure}"));
    }
}
