//! Many types of machine, and many trials on one.

use serde_json::json;
use spillway_engine::basics::time::{MINUTE, SECOND, Time};
use spillway_engine::plan::ec2::wordings::NO_SPOT_CAPACITY;
use spillway_sim::coverage::Fault;
use spillway_sim::world::group::Quirks;

use crate::deployment::{Deployment, TASK, assert_says, gpu, pool};

#[test]
fn the_cheapest_pool_that_fits_wins_and_the_next_takes_what_it_cannot_hold() {
    let pools = pool("dear", "g5.2xlarge", 5, "price_per_hour = 1.2")
        + &pool("cheap", "g4dn.xlarge", 2, "price_per_hour = 0.5");
    let mut deployment = Deployment::new(&format!("{TASK}{pools}"));
    deployment.submit("plain", 900);
    deployment.submit_with("large", 900, json!({ "needs": { "memory": "32GiB", "vram": "24GB" } }));
    deployment.until(|d| d.count("", "running") == 2);
    assert_eq!((deployment.pool_of("plain").as_str(), deployment.pool_of("large").as_str()), ("cheap", "dear"));
    deployment.submit_many("more", 2, 900, json!({}));
    deployment.until(|d| d.count("", "running") == 4);
    assert_eq!((deployment.launches("cheap"), deployment.launches("dear")), (2, 2));
}

#[test]
fn without_prices_the_first_pool_in_the_file_wins() {
    let mut deployment =
        Deployment::new(&format!("{TASK}{}{}", pool("z", "g5.2xlarge", 1, ""), pool("a", "g6.xlarge", 1, "")));
    deployment.submit("t", 5);
    deployment.until_state("t", "succeeded");
    assert_eq!(deployment.pool_of("t"), "z");
}

#[test]
fn a_trial_fails_at_once_unless_every_type_of_some_pool_fits() {
    let mut deployment = Deployment::new(&format!("{TASK}{}", pool("mixed", "g5.2xlarge', 'g4dn.xlarge", 1, "")));
    deployment.submit_many("t", 30, 5, json!({ "needs": { "vram": "20GiB" } }));
    assert!(deployment.until(|d| d.events("failed").len() == 30) <= SECOND * 3);
    assert_says(
        &deployment.events("failed")[0].reason,
        "vram = 20GiB, which the g4dn.xlarge of pool mixed does not have",
    );
    assert_eq!(deployment.launches("mixed"), 0);
}

#[test]
fn blocked_trials_hide_no_runnable_one() {
    let mut deployment =
        Deployment::new(&format!("{TASK}{}{}", pool("a", "g6.xlarge", 1, ""), pool("b", "g5.2xlarge", 1, "")));
    deployment.submit_many("blocked", 200, 900, json!({ "priority": 9, "needs": { "gpu": "L4" } }));
    deployment.pass(SECOND * 5);
    deployment.submit("t", 5);
    assert!(deployment.until_state("t", "succeeded") < MINUTE * 2);
    assert_says(&deployment.why("blocked199"), "pool a is at max_workers = 1");
}

#[test]
fn idle_machines_make_room_under_the_shared_cap_at_once() {
    let pools = pool("a", "g6.xlarge", 3, "idle_timeout = '1d'") + &pool("b", "g5.2xlarge", 3, "");
    let mut deployment = Deployment::new(&format!("max_workers = 3\n{TASK}{pools}"));
    deployment.submit_many("a", 3, 60, json!({ "needs": { "gpu": "L4" } }));
    deployment.until(|d| d.count("a", "succeeded") == 3);
    deployment.submit_many("b", 2, 60, json!({ "needs": { "gpu": "A10G" } }));
    assert!(deployment.until(|d| d.desired("b") == 2) <= SECOND * 5);
    deployment.until(|d| d.count("b", "running") == 2);
    assert_eq!((deployment.machines_of("a"), deployment.machines_of("b")), (1, 2));
}

#[test]
fn two_types_under_one_cap_do_not_spend_their_time_booting() {
    let pools = pool("a", "g6.xlarge", 1, "") + &pool("b", "g5.2xlarge", 1, "");
    let mut deployment = Deployment::new(&format!("max_workers = 1\n{TASK}{pools}"));
    for n in 0..40 {
        deployment.submit_with(
            &format!("t{n}"),
            20,
            json!({ "needs": { "gpu": if n % 2 == 0 { "L4" } else { "A10G" } } }),
        );
        deployment.pass(SECOND / 10);
    }
    deployment.settle();
    assert!(deployment.launches("a") + deployment.launches("b") <= 8);
}

#[test]
fn slots_pack_trials_within_the_machines_resources() {
    let mut deployment = Deployment::new(&format!("{TASK}{}", pool("big", "g5.12xlarge", 5, "slots = 8")));
    deployment.submit_many("t", 6, 900, json!({ "needs": { "gpus": 1 } }));
    deployment.submit_many("cpu", 4, 900, json!({ "needs": { "gpus": 0, "cpus": 8 } }));
    deployment.until(|d| d.count("", "running") == 10);
    assert_eq!(deployment.launches("big"), 2);
}

#[test]
fn a_large_trial_does_not_starve_behind_small_ones() {
    for (pools, joins) in
        [(pool("big", "g5.12xlarge", 1, "slots = 4"), false), ("[pools.lab]\nbase = true\nslots = 4".into(), true)]
    {
        let mut deployment = Deployment::new(&format!("{TASK}{pools}"));
        joins.then(|| deployment.join("rig", "g5.12xlarge"));
        (0..4).for_each(|n| deployment.submit(&format!("first{n}"), 30 + n * 7));
        deployment.until(|d| d.count("first", "running") == 4);
        deployment.submit_with("large", 5, json!({ "needs": { "gpus": 4 } }));
        deployment.pass(SECOND);
        deployment.submit_many("small", 60, 30, json!({}));
        assert!(deployment.until_state("large", "running") < MINUTE);
    }
}

#[test]
fn a_withdrawn_request_holds_the_shared_cap_for_a_while_and_says_so() {
    let pools = pool("a", "g6.xlarge", 1, "") + &pool("b", "g5.2xlarge", 1, "");
    let mut deployment = Deployment::new(&format!("max_workers = 1\n{TASK}{pools}"));
    deployment.world().groups.get_mut("a").unwrap().refusal = Some((Time(u64::MAX), NO_SPOT_CAPACITY));
    deployment.submit("t", 5);
    deployment.until(|d| d.launches("a") > 0 && d.desired("a") == 0);
    assert_eq!(
        (deployment.why("t").as_str(), deployment.desired("b")),
        ("all pools together are at max_workers = 1", 0)
    );
    assert!(deployment.until_state("t", "succeeded") < MINUTE * 4, "the failing pool took the cap again");
}

#[test]
fn a_second_withdrawn_request_holds_the_shared_cap_for_as_long_as_the_first() {
    let pools = pool("a", "g6.xlarge", 2, "") + &pool("b", "g5.2xlarge", 2, "");
    let quirks = Quirks { reaction: 1_000_000, ..Quirks::default() };
    let mut deployment = Deployment::with(&format!("max_workers = 2\n{TASK}{pools}"), quirks);
    deployment.submit_many("t", 2, 5, json!({ "needs": { "instance_type": "g6.xlarge" } }));
    deployment.until(|d| d.desired("a") == 2);
    deployment.send(json!({ "action": "cancel", "id": "t0" }));
    deployment.pass(SECOND * 80);
    deployment.send(json!({ "action": "cancel", "id": "t1" }));
    deployment.until(|d| d.desired("a") == 0);
    deployment.submit_many("other", 2, 5, json!({ "needs": { "instance_type": "g5.2xlarge" } }));
    assert!(deployment.until(|d| d.desired("b") == 2) >= SECOND * 85);
}

#[test]
fn a_machine_that_is_first_seen_after_its_pool_was_removed_is_billed_at_the_pools_price() {
    let mut deployment = Deployment::new(&gpu(1, "price_per_hour = 1.5"));
    deployment.submit("t", 5);
    deployment.until(|d| d.desired("gpu") == 1);
    deployment.world().outage(Fault::ScalerOutage, MINUTE);
    deployment.push(TASK);
    assert!(deployment.world().seen.workers.is_empty());
    deployment.until(|d| d.world().seen.workers.values().any(|worker| worker.state.is_gone()));
    let price = deployment.world().seen.workers.values().map(|worker| worker.meter.price_per_hour).next();
    assert_eq!(price.map(f64::from), Some(1.5));
}
