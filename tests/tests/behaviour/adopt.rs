//! An existing group, with a machine in it, is first only observed and then taken over.

use aws_sdk_autoscaling::types::Tag;
use serde_json::json;
use spillway_tests::{Stack, wait_until};

use crate::support::{HOLD, User, assert_says, column};

const CONFIG: &str = r#"
name = "adopter"
observe_only = true

[pools.gpu]
group = "theirs"
instance_types = ["g5.2xlarge"]
max_workers = 3
idle_timeout = "1s"

[tasks.hold]
"#;

#[test]
fn an_adopted_group_is_observed_and_then_used_and_its_old_machine_is_left_alone() {
    let stack = Stack::start(&format!("{CONFIG}{HOLD}"));
    let autoscaling = aws_sdk_autoscaling::Client::new(&stack.aws);
    stack.set_fault("no-agent.gpu", "");
    stack
        .block_on(autoscaling.set_desired_capacity().auto_scaling_group_name("theirs").desired_capacity(1).send())
        .unwrap();
    wait_until("their machine to be in service", || stack.machines("gpu").iter().any(|machine| machine.in_service));
    let theirs = stack.machines("gpu").remove(0).id;
    let unprotect = autoscaling.set_instance_protection().auto_scaling_group_name("theirs").instance_ids(&theirs);
    stack.block_on(unprotect.protected_from_scale_in(false).send()).unwrap();

    stack.record_calls();
    stack.run("submit hold --id t");
    stack.shown_as("t", "observe_only");
    wait_until("the machine to be seen", || column(&stack.json("workers"), "state") == ["inherited"]);
    wait_until("a decision", || column(&stack.json("decisions"), "desired_capacity").contains(&"2".to_owned()));
    assert_says(&stack.run("decisions"), "observed only, not done: 1 trial waiting");
    let changes =
        ["SetDesiredCapacity", "SetInstanceProtection", "SuspendProcesses", "TerminateInstanceInAutoScalingGroup"];
    assert!(!stack.calls().iter().any(|call| changes.contains(&call.action.as_str())));
    assert_eq!(stack.desired("gpu"), 1);

    // The fault must outlast the boot of their machine, which takes a second.
    wait_until("their machine to have booted", || stack.json("status")["oldest_wait_seconds"].as_f64() > Some(3.0));
    stack.clear_fault("no-agent.gpu");
    stack.edit_config("observe_only = true", "");
    stack.run("config push");
    stack.let_all_go();
    assert_ne!(stack.outcome("t")["worker"], json!(theirs));
    wait_until("our machine to go", || stack.machines("gpu").len() == 1 && stack.desired("gpu") == 1);
    let left = stack.machines("gpu").remove(0);
    assert!(left.id == theirs && left.protected, "{left:?}");

    assert_says(&stack.run(&format!("worker drain {theirs}")), "is released");
    stack.returns_to_zero(&["gpu"]);
}

#[test]
fn the_deploy_says_what_the_machines_need_and_the_doctor_sees_what_their_owner_undoes() {
    let stack = Stack::start(&format!("{CONFIG}{HOLD}"));
    let needs = stack.json("deploy --yes")["endpoints"]["adopted"]["gpu"].clone();
    let need = |key: &str| needs[key].as_str().unwrap();
    assert!(need("worker_policy").starts_with("arn:aws:iam::") && need("agent_url").starts_with("s3://"), "{needs}");
    assert_says(need("agent_command"), "--deployment adopter --pool gpu --instance-arn arn:aws:ec2:");
    assert_says(&stack.run("deploy --yes"), need("agent_url"));
    stack.run("doctor");

    // What `terraform apply` does to a group whose definition has neither.
    let autoscaling = aws_sdk_autoscaling::Client::new(&stack.aws);
    let tag = |key| Tag::builder().resource_type("auto-scaling-group").resource_id("theirs").key(key).build();
    let untag = autoscaling.delete_tags().tags(tag("spillway:deployment")).tags(tag("spillway:pool"));
    stack.block_on(untag.send()).unwrap();
    let update = autoscaling.update_auto_scaling_group().auto_scaling_group_name("theirs");
    stack.block_on(update.new_instances_protected_from_scale_in(false).send()).unwrap();
    let report = stack.fails(6, "doctor").stdout;
    assert_says(&report, "the group theirs lacks the tags");
    assert_says(&report, "protect_from_scale_in = true");

    assert_says(&stack.run("deploy --yes"), "+ tags on the group theirs");
    assert!(!stack.fails(6, "doctor").stdout.contains("lacks the tags"));
}
