//! The group of `examples/quota.toml`, as `docs/pools.md` tells it, with a smaller quota.

use std::fs;

use spillway_tests::{Stack, wait_for, wait_until};

use crate::support::{User, assert_says, column, example, reason, replaced};

const NO_QUOTA: &str = "Max spot instance count exceeded. Launching EC2 instance failed.";

#[test]
fn a_long_queue_keeps_to_its_cap_through_failing_launches() {
    let config = replaced(&example("quota"), "max_workers = 12", "max_workers = 1");
    let config =
        replaced(&replaced(&config, "max_workers = 16", "max_workers = 4"), "max_workers = 8", "max_workers = 3");
    let stack = Stack::start(&config);
    stack.record_calls();
    work_moves_on_from_a_pool_that_cannot_launch(&stack);
    each_worker_is_traced_to_its_request(&stack);
    tenants_share_the_cap_by_weight(&stack);
    a_mended_pool_fills_the_cap_and_a_cancel_empties_it(&stack);
}

fn submit_many(stack: &Stack, tenant: &str, count: usize) {
    fs::write(
        stack.path("runs.jsonl"),
        (0..count).map(|n| format!("{{\"id\": \"{tenant}-{n}\"}}\n")).collect::<String>(),
    )
    .unwrap();
    stack.run(&format!("submit runs.jsonl --task train --tenant {tenant} --batch runs"));
    let recorded = || column(&stack.json(&format!("list --tenant {tenant}")), "id").len();
    wait_until("all to be recorded", || recorded() == count);
}

fn work_moves_on_from_a_pool_that_cannot_launch(stack: &Stack) {
    stack.set_fault("fail-launches.spot", NO_QUOTA);
    submit_many(stack, "sweep", 30);
    wait_until("three trials to start", || stack.starts().len() == 3);
    let spot = wait_for("spot to back off", || {
        Some(stack.json("pool list")[0].clone()).filter(|spot| spot["state"] != "active")
    });
    assert_says(reason(&spot), NO_QUOTA);
    assert_says(&stack.run("status"), NO_QUOTA);
    assert_eq!(column(&stack.json("workers"), "pool"), ["on-demand"; 3]);

    wait_until("the request to be withdrawn", || stack.desired("spot") == 0);
    let requests = stack.calls().iter().filter(|call| call.action == "SetDesiredCapacity").count();
    assert!(requests <= 12, "{requests} requests for four machines");
}

fn each_worker_is_traced_to_its_request(stack: &Stack) {
    let (workers, decisions) = (stack.json("workers"), stack.json("decisions --pool on-demand"));
    for worker in workers.as_array().unwrap() {
        assert!(worker["launch"].is_string() && worker["instance_id"] == worker["name"], "{worker}");
        let is_its_request = |decision: &serde_json::Value| {
            decision["action"] == "scale_out" && decision["reason"] == worker["started_because"]
        };
        assert!(decisions.as_array().unwrap().iter().any(is_its_request), "{worker} {decisions}");
    }
}

fn tenants_share_the_cap_by_weight(stack: &Stack) {
    stack.run("pool pause spot");
    submit_many(stack, "thesis", 5);
    stack.starts().iter().for_each(|id| stack.let_go(id));
    wait_until("three more to start", || stack.starts().len() == 6);
    let theirs = stack.starts()[3..].iter().filter(|id| id.starts_with("thesis")).count();
    assert_eq!(theirs, 2, "{:?}", stack.starts());
}

fn a_mended_pool_fills_the_cap_and_a_cancel_empties_it(stack: &Stack) {
    stack.clear_fault("fail-launches.spot");
    stack.run("pool resume spot");
    wait_until("a trial to start on spot", || stack.starts().len() == 7);
    assert_eq!((stack.desired("spot"), stack.desired("on-demand")), (1, 3));
    assert_eq!(stack.json("status")["waiting"], 28);

    stack.run("cancel --batch runs --wait");
    assert_eq!(column(&stack.json("list --batch runs --state cancelled"), "id").len(), 32);
    stack.returns_to_zero(&["spot", "on-demand"]);
}
