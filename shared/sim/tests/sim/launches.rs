//! Launches that give no worker.

use serde_json::json;
use spillway_engine::basics::time::{HOUR, MINUTE, Time};
use spillway_engine::explain::metrics::{Backlog, metrics};
use spillway_engine::model::decision::Action;
use spillway_engine::model::switch::PoolMode;
use spillway_engine::plan::ec2::refusal::Verdict;
use spillway_engine::plan::ec2::wordings::{NO_SPOT_CAPACITY, TYPE_NOT_IN_ZONE};
use spillway_engine::plan::ec2::wordings::{UNUSABLE_KEY, WORDINGS};
use spillway_sim::coverage::Fault;
use spillway_sim::world::group::Quirks;

use crate::deployment::{Deployment, TASK, assert_says, gpu, pool};

fn refuse_launches(deployment: &Deployment, group: &str, length: std::time::Duration) {
    let mut world = deployment.world();
    let until = world.now() + length;
    world.groups.get_mut(group).unwrap().refusal = Some((until, NO_SPOT_CAPACITY));
}

fn paused_pools(deployment: &Deployment) -> f64 {
    let now = deployment.world().now();
    let all = metrics(&deployment.snapshot(), Backlog::default(), Default::default(), now);
    all.iter().find(|metric| metric.name == "PausedPools").unwrap().value
}

#[test]
fn a_broken_image_pauses_the_pool_with_its_console_output_until_it_is_resumed() {
    let mut deployment = Deployment::new(&gpu(4, "boot_timeout = '5m'"));
    deployment.world().groups.get_mut("gpu").unwrap().broken_until = Time(u64::MAX);
    deployment.submit_many("t", 4, 5, json!({}));
    deployment.pass(HOUR * 2);
    assert_eq!((deployment.launches("gpu"), deployment.machines(), paused_pools(&deployment)), (4 + 1 + 1, 0, 1.0));
    for words in ["pool gpu is paused", "boot_timeout of 5m", "spillway pool resume gpu", "cannot fetch the agent"] {
        assert_says(&deployment.why("t0"), words);
    }
    assert!(!deployment.why("t0").contains("Stopp"), "{}", deployment.why("t0"));
    deployment.world().groups.get_mut("gpu").unwrap().broken_until = Time(0);
    deployment.world().switch_pool("gpu", PoolMode::Running);
    deployment.until(|d| d.count("t", "succeeded") == 4);
    assert_eq!(paused_pools(&deployment), 0.0);
}

#[test]
fn hours_without_capacity_cause_no_storm_and_the_pool_resumes_by_itself() {
    for suspends_launches in [false, true] {
        let mut deployment = Deployment::with(&gpu(10, ""), Quirks { suspends_launches, ..Quirks::default() });
        refuse_launches(&deployment, "gpu", HOUR * 4);
        deployment.submit_many("t", 30, 60, json!({}));
        deployment.pass(HOUR * 4);
        let raises = deployment.decisions().into_iter().filter(|decision| decision.action == Action::ScaleOut);
        let asked: Vec<u32> = raises.filter_map(|decision| decision.desired).skip_while(|to| *to < 10).collect();
        assert!(asked.len() <= 1 + 25 && asked[1..].iter().all(|to| *to == 1), "{asked:?}");
        assert_eq!(paused_pools(&deployment), 1.0);
        assert_says(&deployment.why("t29"), "no Spot capacity");
        assert!(deployment.until(|d| d.count("t", "succeeded") == 30) < MINUTE * 25);
        assert_eq!(paused_pools(&deployment), 0.0);
    }
}

#[test]
fn demand_moves_to_the_next_pool_whether_or_not_the_failure_is_reported() {
    let pools = pool("demand", "g5.2xlarge", 3, "price_per_hour = 1.2")
        + &pool("spot", "g5.2xlarge", 3, "price_per_hour = 0.4");
    for (reports_failures, within) in [(true, MINUTE * 5), (false, MINUTE * 10)] {
        let mut deployment =
            Deployment::with(&format!("{TASK}{pools}"), Quirks { reports_failures, ..Quirks::default() });
        refuse_launches(&deployment, "spot", HOUR);
        deployment.submit_many("t", 3, 5, json!({}));
        assert!(deployment.until(|d| d.count("t", "succeeded") == 3) <= within);
        assert_eq!(deployment.pool_of("t0"), "demand");
        deployment.settle();
    }
}

#[test]
fn a_zone_that_lacks_the_type_holds_no_machine_back() {
    let mut deployment = Deployment::new(&gpu(5, ""));
    deployment.world().odds[Fault::ZoneRefuses as usize] = 1.0;
    deployment.submit_many("t", 5, 600, json!({}));
    assert!(deployment.until(|d| d.count("t", "running") == 5) <= MINUTE * 3);
    assert_eq!(deployment.launches("gpu"), 10);
    assert!(deployment.decisions().iter().all(|decision| decision.action != Action::BackOff));
}

#[test]
fn a_type_that_no_zone_gives_is_a_failure_that_may_pass() {
    let mut deployment = Deployment::new(&gpu(2, ""));
    let until = deployment.world().now() + HOUR;
    deployment.world().groups.get_mut("gpu").unwrap().refusal = Some((until, TYPE_NOT_IN_ZONE));
    deployment.submit("t", 5);
    deployment.until_state("t", "waiting");
    assert!(deployment.until(|d| d.why("t").contains("not supported in your requested")) <= MINUTE * 3);
    deployment.pass(MINUTE * 50);
    assert_eq!(paused_pools(&deployment), 1.0);
    assert!(deployment.until_state("t", "succeeded") <= MINUTE * 25);
}

#[test]
fn each_of_aws_wordings_is_shown_and_pauses_the_pool_for_good_only_if_it_lasts() {
    for wording in WORDINGS {
        let mut deployment = Deployment::new(&gpu(1, ""));
        let began = deployment.world().now();
        deployment.world().groups.get_mut("gpu").unwrap().refusal = Some((began + HOUR, wording.message));
        deployment.submit("t", 5);
        deployment.until_state("t", "waiting");
        deployment.until(|d| d.why("t").contains(wording.message.trim_end_matches('.')));
        let first = deployment.decisions().into_iter().filter(|it| it.action == Action::BackOff).map(|it| it.at).min();
        let other_zones_had_time = first.unwrap().since(began).as_secs() >= 90;
        assert_eq!(other_zones_had_time, wording.verdict == Verdict::OfOneZone, "{}", wording.message);

        deployment.pass(HOUR * 2);
        let expected = if wording.verdict == Verdict::Lasting { "waiting" } else { "succeeded" };
        assert_eq!(deployment.state("t"), expected, "{}", wording.message);
    }
}

#[test]
fn a_machine_that_cannot_use_its_disks_key_names_the_key_whether_or_not_aws_says_why() {
    let key = "arn:aws:kms:us-east-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab";
    for (reports_failures, loses_events) in [(true, false), (true, true), (false, false)] {
        let quirks = Quirks { reports_failures, ..Quirks::default() };
        let mut deployment = Deployment::with(&gpu(1, &format!("disk_key = '{key}'")), quirks);
        deployment.world().groups.get_mut("gpu").unwrap().refusal = Some((Time(u64::MAX), UNUSABLE_KEY));
        deployment.world().odds[Fault::EventLost as usize] = f64::from(u8::from(loses_events));
        deployment.submit("t", 5);
        deployment.pass(HOUR);
        assert_says(&deployment.why("t"), &format!("allowed to use the pool's disk_key, {key}"));
        if reports_failures {
            assert_says(&deployment.why("t"), "Client.InvalidKMSKey.InvalidState");
            assert_says(&deployment.why("t"), "spillway pool resume gpu");
        }
    }
}

#[test]
fn one_pools_failing_calls_hold_up_no_other() {
    let mut deployment =
        Deployment::new(&format!("{TASK}{}{}", pool("a", "g6.xlarge", 1, ""), pool("b", "g5.2xlarge", 1, "")));
    deployment.world().groups.get_mut("a").unwrap().denies_calls = true;
    deployment.submit_with("on-a", 5, json!({ "needs": { "gpu": "L4" } }));
    deployment.submit_with("on-b", 5, json!({ "needs": { "gpu": "A10G" } }));
    assert!(deployment.until(|d| d.desired("b") == 1).as_secs() <= 2);
    deployment.until(|d| d.state("on-b") == "succeeded" && d.machines() == 0);
    assert_eq!(deployment.state("on-a"), "waiting");
}

#[test]
fn demand_moves_on_from_a_pool_whose_calls_keep_failing() {
    let mut deployment =
        Deployment::new(&format!("{TASK}{}{}", pool("a", "g6.xlarge", 1, ""), pool("b", "g5.2xlarge", 1, "")));
    deployment.world().groups.get_mut("a").unwrap().denies_calls = true;
    deployment.submit("t", 5);
    assert!(deployment.until_state("t", "succeeded") <= MINUTE * 10);
    assert!(
        deployment
            .decisions()
            .iter()
            .any(|decision| decision.reason.contains("refuses the scaler's calls: AccessDenied"))
    );
}

#[test]
fn a_paused_pool_uses_the_machines_that_it_has_and_a_draining_one_does_not() {
    let mut deployment = Deployment::new(&gpu(5, "idle_timeout = '1h'"));
    deployment.submit("first", 5);
    deployment.until_state("first", "succeeded");
    deployment.world().switch_pool("gpu", PoolMode::Paused);
    deployment.submit_many("t", 3, 100, json!({}));
    deployment.until(|d| d.count("t", "succeeded") == 1);
    deployment.world().switch_pool("gpu", PoolMode::Draining);
    deployment.until(|d| d.machines() == 0);
    assert_eq!(
        (deployment.launches("gpu"), deployment.count("t", "succeeded"), deployment.count("t", "waiting")),
        (1, 2, 1)
    );
}

#[test]
fn a_change_of_type_that_was_not_deployed_starts_no_series_of_useless_machines() {
    let mut deployment = Deployment::new(&gpu(3, ""));
    deployment.push(&gpu(3, "").replace("g5.2xlarge", "g6e.xlarge"));
    deployment.submit_with("t", 5, json!({ "needs": { "gpu": "L40S" } }));
    deployment.pass(HOUR);
    assert_eq!((deployment.launches("gpu"), deployment.machines()), (1, 0));
    assert_says(&deployment.why("t"), "launches g5.2xlarge, which does not fit; run `spillway deploy`");
}
