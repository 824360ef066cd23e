//! The real deploy path, into the pretend account of a local stack that has another deployment in it already.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use aws_sdk_cloudformation::types::{Capability, Parameter, StackStatus};
use aws_sdk_dynamodb::types::AttributeValue::S;
use serde_json::json;
use spillway_tests::{Stack, binary, repository_file, wait_until};

const CONFIG: &str = r#"
name = "lab"

[tasks.hold]
command = ["sh", "-c", "echo $SPILLWAY_TRIAL_ID >>$DIR/runs; until [ -e $DIR/go ]; do sleep 0.1; done"]

[pools.gpu]
instance_types = ["g5.2xlarge"]
max_workers = 2
idle_timeout = "2s"
"#;

const OLDER_FUNCTION: &str = r#"#!/usr/bin/env python3
import http.client, os
while True:
    runtime = http.client.HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"])
    runtime.request("GET", "/2018-06-01/runtime/invocation/next")
    event = runtime.getresponse()
    event.read()
    runtime.request("POST", f"/2018-06-01/runtime/invocation/{event.headers['Lambda-Runtime-Aws-Request-Id']}/response", "null")
    runtime.getresponse().read()
"#;

fn edit_config(stack: &Stack, from: &str, to: &str) {
    let text = fs::read_to_string(stack.path("spillway.toml")).unwrap();
    assert!(text.contains(from));
    fs::write(stack.path("spillway.toml"), text.replacen(from, to, 1)).unwrap();
}

fn runs(stack: &Stack) -> usize {
    fs::read_to_string(stack.path("runs")).unwrap_or_default().lines().count()
}

fn stacks_of(stack: &Stack, deployment: &str) -> Vec<String> {
    let all = stack.block_on(aws_sdk_cloudformation::Client::new(&stack.aws).describe_stacks().send()).unwrap();
    let live = all.stacks().iter().filter(|found| found.stack_status != Some(StackStatus::DeleteComplete));
    let prefix = format!("spillway-{deployment}-");
    let mut parts: Vec<_> =
        live.filter_map(|found| Some(found.stack_name()?.strip_prefix(&prefix)?.to_owned())).collect();
    parts.sort();
    parts
}

/// The hash of a function's code, and its memory.
fn function(stack: &Stack, name: &str) -> (String, i32) {
    let call = aws_sdk_lambda::Client::new(&stack.aws).get_function_configuration();
    let found = stack.block_on(call.function_name(format!("spillway-lab-{name}")).send()).unwrap();
    (found.code_sha256.unwrap(), found.memory_size.unwrap())
}

/// A real binary in place of the local stack's script. Without its symbols it is small enough for Lambda.
fn build_of(stack: &Stack, name: &str) -> PathBuf {
    let path = stack.path(&format!("{name}/bootstrap"));
    fs::create_dir(stack.path(name)).unwrap();
    assert!(stack.command("strip").arg(binary(name)).arg("-o").arg(&path).status().unwrap().success());
    path
}

#[test]
fn a_new_user_deploys_mends_a_failure_and_destroys() {
    let stack = Stack::start(CONFIG);
    let cli = |args: &[&str]| stack.try_cli(&[args, &["--config", "new.toml"]].concat());
    assert_eq!(cli(&["init", "--name", "new"]).code, 0);
    assert!(cli(&["init"]).stderr.contains("exists"));

    assert!(cli(&["deploy", "--dry-run"]).stdout.contains("+ stack spillway-new-pool-gpu"));
    assert!(cli(&["deploy"]).stderr.contains("--yes"));
    assert_eq!(stacks_of(&stack, "new"), [""; 0]);

    let config = fs::read_to_string(stack.path("new.toml")).unwrap();
    fs::write(stack.path("new.toml"), config.replace("g4dn.xlarge", "g4dn.huge")).unwrap();
    let failed = cli(&["deploy", "--yes"]);
    assert!(failed.code != 0 && failed.stderr.contains("g4dn.huge does not exist"), "{failed:?}");
    fs::write(stack.path("new.toml"), config).unwrap();
    let mended = cli(&["deploy", "--yes"]);
    assert_eq!(mended.code, 0, "{mended:?}");
    assert_eq!(stacks_of(&stack, "new"), ["core", "monitoring", "pool-gpu", "storage"]);
    assert_eq!(stack.cli_json(&["deploy", "--dry-run", "--config", "new.toml"]), json!({"changes": []}));

    let url = |label| mended.stdout.lines().find_map(|line| line.strip_prefix(label)).unwrap();
    let trial = json!({"id": "first", "task": "hello", "input": {"n": 1}}).to_string();
    stack.block_on(stack.sqs().send_message().queue_url(url("Send trials to ")).message_body(trial).send()).unwrap();
    wait_until("the new deployment to run a trial", || {
        let events = stack.block_on(stack.sqs().receive_message().queue_url(url("Read outcomes from ")).send());
        events.unwrap().messages().iter().any(|event| event.body().unwrap().contains("succeeded"))
    });

    let destroyed = cli(&["destroy", "--yes", "--force", "--delete-data"]);
    assert_eq!(destroyed.code, 0, "{destroyed:?}");
    assert_eq!(stacks_of(&stack, "new"), [""; 0]);
    assert_eq!(stacks_of(&stack, "lab"), ["core", "monitoring", "pool-gpu", "storage"]);
    assert_eq!(stack.events(), [json!(null); 0], "the other deployment saw nothing of it");
}

#[test]
fn an_update_under_load_loses_nothing_and_undoes_no_upgrade() {
    let stack = Stack::start(CONFIG);
    let ids = ["a", "b", "c", "d", "e", "f"];
    stack.send_all(ids.map(|id| json!({"id": id, "task": "hold"})));
    wait_until("two trials to run", || runs(&stack) == 2);
    let (machines, old_scaler) = (stack.machines("gpu"), function(&stack, "scaler"));

    edit_config(&stack, "max_workers = 2", "max_workers = 2\ndisk_size = \"300GiB\"");
    fs::copy(build_of(&stack, "scaler"), stack.path("stack/artifacts/x86_64/scaler/bootstrap")).unwrap();
    let plan = stack.cli(&["deploy", "--yes"]);
    assert!(plan.contains("DiskGiB: 200 -> 300") && plan.contains("~ code of scaler"), "{plan}");
    assert!(!plan.contains("intake"), "{plan}");
    assert_ne!(function(&stack, "scaler"), old_scaler);
    assert_eq!((stack.desired("gpu"), stack.machines("gpu")), (2, machines));

    let old_notifier = function(&stack, "notifier");
    let mut upgrade = stack.command(cargo_lambda());
    upgrade.current_dir(repository_file(""));
    upgrade.args(["lambda", "deploy", "spillway-lab-notifier", "--endpoint-url", &stack.env["AWS_ENDPOINT_URL"]]);
    let upgrade = upgrade.arg("--binary-path").arg(build_of(&stack, "notifier")).env("DO_NOT_TRACK", "1").output();
    assert!(upgrade.as_ref().unwrap().status.success(), "{upgrade:?}");
    let upgraded = function(&stack, "notifier");
    assert_ne!(upgraded, old_notifier);

    // The stack goes to another version of its template and back, which changes every function twice.
    let template = fs::read_to_string(repository_file("infra/core.yaml")).unwrap();
    let update = aws_sdk_cloudformation::Client::new(&stack.aws).update_stack().stack_name("spillway-lab-core");
    let update = update.parameters(Parameter::builder().parameter_key("Name").parameter_value("lab").build());
    let update = update.parameters(Parameter::builder().parameter_key("FilesBucket").use_previous_value(true).build());
    let update = update.template_body(template.replace("MemorySize: 128", "MemorySize: 256"));
    stack.block_on(update.capabilities(Capability::CapabilityIam).send()).unwrap();
    wait_until("the other template to apply", || function(&stack, "notifier").1 == 256);
    assert!(stack.cli(&["deploy", "--yes"]).contains("~ stack spillway-lab-core"));
    assert_eq!(function(&stack, "notifier"), upgraded);

    // The user of a release archive may have no cargo.
    let old_intake = function(&stack, "intake");
    let script = stack.path("stack/artifacts/x86_64/intake/bootstrap");
    fs::write(&script, fs::read_to_string(&script).unwrap() + "# A new build.\n").unwrap();
    let deploy = stack.command(binary("spillway")).args(["deploy", "--yes"]).env("PATH", "").output().unwrap();
    assert!(deploy.status.success() && function(&stack, "intake") != old_intake, "{deploy:?}");

    fs::write(stack.path("go"), "").unwrap();
    for outcome in ids.map(|id| stack.outcome(id)) {
        assert_eq!((&outcome["state"], &outcome["attempt"]), (&json!("succeeded"), &json!(1)), "{outcome}");
    }
    assert_eq!(runs(&stack), ids.len());
}

/// The one that `spillway deploy` has installed.
fn cargo_lambda() -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or(std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let tools = cache.join("spillway").read_dir().unwrap().map(|tool| tool.unwrap().path());
    tools.map(|tool| tool.join("bin/cargo-lambda")).find(|program| program.exists()).unwrap()
}

#[test]
fn destroy_drains_first_and_keeps_the_table() {
    let stack = Stack::start(&CONFIG.replace("max_workers = 2", "max_workers = 1"));
    stack.send(json!({"id": "running", "task": "hold"}));
    wait_until("a trial to run", || runs(&stack) == 1);
    stack.send(json!({"id": "waiting", "task": "hold"}));
    wait_until("the second trial to be recorded", || stack.try_cli(&["show", "waiting"]).code == 0);
    // With no terminal to ask at, a destroy shows its preview and stops.
    let preview = stack.try_cli(&["destroy", "--delete-data"]).stdout;
    for line in [r#"1 running trial ("running")"#, r#"- 1 waiting trial ("waiting")"#, "- the ledger"] {
        assert!(preview.contains(line), "{preview}");
    }
    fs::write(stack.path("other.toml"), CONFIG.replace("tasks.hold", "tasks.other")).unwrap();
    let preview = stack.try_cli(&["config", "push", "other.toml", "--dry-run"]).stdout;
    assert!(preview.contains(r#"1 waiting trial ("waiting") will fail"#), "{preview}");

    let mut destroy = stack.command(binary("spillway"));
    let said = fs::File::create(stack.path("destroy.log")).unwrap();
    let mut destroy = destroy.args(["destroy", "--yes"]).stdout(Stdio::null()).stderr(said).spawn().unwrap();
    wait_until("destroy to wait", || {
        fs::read_to_string(stack.path("destroy.log")).unwrap().contains("running trials: 1")
    });
    let said = fs::read_to_string(stack.path("destroy.log")).unwrap();
    assert!(said.contains("`spillway pool resume gpu --deployment lab`"), "{said}");
    assert!(stack.machines("gpu")[0].protected);
    fs::write(stack.path("go"), "").unwrap();
    wait_until("destroy to end", || destroy.try_wait().unwrap().is_some());
    assert!(destroy.wait().unwrap().success());
    assert_eq!((stacks_of(&stack, "lab"), runs(&stack)), (vec!["storage".to_owned()], 1));
    let status = stack.cli_json(&["status"]);
    assert!(status["destroyed_at"].is_string() && status["pools"][0]["state"] == "not_deployed", "{status}");

    stack.cli(&["deploy", "--yes"]);
    assert_eq!(stack.outcome("waiting")["state"], "succeeded");
    assert_eq!(stack.cli_json(&["show", "running"])["state"], "succeeded");
}

/// The Terraform module makes the stacks and leaves the table empty.
#[test]
fn a_deployment_with_no_config_takes_its_first_push() {
    let stack = Stack::start(CONFIG);
    let delete = aws_sdk_dynamodb::Client::new(&stack.aws).delete_item().table_name("spillway-lab");
    stack.block_on(delete.key("pk", S("state".to_owned())).key("sk", S("config".to_owned())).send()).unwrap();
    assert!(stack.cli(&["config", "push"]).contains("pushed the first config"));
    fs::write(stack.path("go"), "").unwrap();
    stack.send(json!({"id": "t", "task": "hold"}));
    assert_eq!(stack.outcome("t")["state"], "succeeded");
}

#[test]
fn an_adopted_group_is_tagged_used_and_given_back() {
    let stack = Stack::start(&format!("{CONFIG}group = \"theirs\""));
    assert_eq!(stack.group("gpu").auto_scaling_group_name(), Some("theirs"));
    fs::write(stack.path("go"), "").unwrap();
    stack.send(json!({"id": "t", "task": "hold"}));
    assert_eq!(stack.outcome("t")["state"], "succeeded");

    fs::write(stack.path("rival.toml"), format!("{CONFIG}group = \"theirs\"").replace("\"lab\"", "\"rival\"")).unwrap();
    let rival = stack.try_cli(&["deploy", "--yes", "--config", "rival.toml"]);
    assert!(rival.stderr.contains("pool gpu of the deployment lab"), "{rival:?}");
    edit_config(&stack, "theirs", "nobodys");
    assert_ne!(stack.try_cli(&["deploy", "--yes"]).code, 0);

    stack.cli(&["destroy", "--yes"]);
    let groups = stack.block_on(aws_sdk_autoscaling::Client::new(&stack.aws).describe_auto_scaling_groups().send());
    let groups = groups.unwrap().auto_scaling_groups.unwrap();
    let [group] = &groups[..] else { panic!("{groups:?}") };
    assert_eq!((group.auto_scaling_group_name(), group.tags(), group.instances()), (Some("theirs"), &[][..], &[][..]));
}

#[test]
fn pools_come_and_go_with_the_config() {
    let stack = Stack::start(CONFIG);
    let more = r#"[pools.mixed]
instance_types = ["g6.xlarge", "g5.xlarge"]
max_workers = 3
spot = true
subnets = ["subnet-0123456789abcdef0"]
tags = { team = "vision" }

[pools.warm]
instance_types = ["g5g.xlarge"]
max_workers = 3
warm_workers = 1

[pools.gpu]"#;
    edit_config(&stack, "[pools.gpu]", more);
    stack.cli(&["deploy", "--yes"]);
    let mixed = stack.group("mixed");
    let policy = mixed.mixed_instances_policy().unwrap();
    let types: Vec<_> = policy.launch_template().unwrap().overrides().iter().map(|o| o.instance_type()).collect();
    assert_eq!(types, [Some("g6.xlarge"), Some("g5.xlarge")]);
    assert_eq!(policy.instances_distribution().unwrap().on_demand_percentage_above_base_capacity(), Some(0));
    assert!(mixed.tags().iter().any(|tag| (tag.key(), tag.value()) == (Some("team"), Some("vision"))));
    assert_eq!(stack.group("warm").warm_pool_configuration().unwrap().min_size(), Some(1));

    edit_config(&stack, more, "[pools.gpu]");
    assert!(stack.cli(&["deploy", "--yes"]).contains("- stack spillway-lab-pool-warm"));
    assert_eq!(stacks_of(&stack, "lab"), ["core", "monitoring", "pool-gpu", "storage"]);
}

#[test]
fn lowering_max_workers_below_the_busy_machines_ends_none_and_waits_for_none() {
    let stack = Stack::start(&CONFIG.replace("max_workers = 2", "max_workers = 3"));
    let ids = ["a", "b", "c"];
    stack.send_all(ids.map(|id| json!({"id": id, "task": "hold"})));
    wait_until("three trials to run", || runs(&stack) == 3);
    let machines = stack.machines("gpu");

    edit_config(&stack, "max_workers = 3", "max_workers = 1\ndisk_size = \"300GiB\"");
    let lowered = stack.try_cli(&["deploy", "--yes"]);
    assert!(lowered.code == 0 && lowered.stderr.contains("still has 3 machines"), "{lowered:?}");
    // On AWS, a stack does not finish while its group is above its maximum.
    assert_eq!((stack.group("gpu").max_size, stack.machines("gpu")), (Some(3), machines));
    assert_eq!(stack.desired("gpu"), 1);

    fs::write(stack.path("go"), "").unwrap();
    assert_eq!(ids.map(|id| stack.outcome(id)["attempt"].clone()), [1, 1, 1]);
    wait_until("the machines to go", || stack.machines("gpu").len() <= 1);
    assert!(stack.cli(&["deploy", "--yes"]).contains("MaxWorkers: 3 -> 1"));
    assert_eq!(stack.group("gpu").max_size, Some(1));
}

#[test]
fn a_forced_destroy_ends_machines_in_any_state_and_those_that_it_started_in_an_adopted_group() {
    let theirs = "[pools.theirs]\ngroup = \"theirs\"\ninstance_types = [\"g6.xlarge\"]\nmax_workers = 1\n";
    let stack = Stack::start(&format!("{}{theirs}", CONFIG.replace("max_workers = 2", "max_workers = 3")));
    stack.send_all(["a", "b"].map(|id| json!({"id": id, "task": "hold", "needs": {"gpu": "A10G"}})));
    stack.send(json!({"id": "c", "task": "hold", "needs": {"gpu": "L4"}}));
    wait_until("three trials to run", || runs(&stack) == 3);
    stack.set_fault("stay-pending.gpu", "");
    let autoscaling = aws_sdk_autoscaling::Client::new(&stack.aws);
    let standby = autoscaling.enter_standby().auto_scaling_group_name("spillway-lab-pool-gpu");
    let standby = standby.instance_ids(&stack.machines("gpu")[0].id).should_decrement_desired_capacity(false);
    stack.block_on(standby.send()).unwrap();
    wait_until("a machine to be pending", || stack.machines("gpu").iter().filter(|it| !it.in_service).count() >= 2);

    stack.cli(&["destroy", "--yes", "--force"]);
    assert_eq!(stacks_of(&stack, "lab"), ["storage"]);
    let groups = stack.block_on(autoscaling.describe_auto_scaling_groups().send()).unwrap();
    let [left] = groups.auto_scaling_groups() else { panic!("{groups:?}") };
    assert_eq!(
        (left.auto_scaling_group_name(), left.desired_capacity, left.instances()),
        (Some("theirs"), Some(0), &[][..])
    );
}

#[test]
fn a_deploy_and_a_destroy_ride_out_throttling() {
    let stack = Stack::start(CONFIG);
    edit_config(&stack, "max_workers = 2", "max_workers = 3");
    let runs = [
        (["DescribeStacks", "GetTemplate", "UpdateStack", "DescribeStackEvents"].as_slice(), "deploy"),
        (&["DeleteStack"], "destroy"),
    ];
    for (actions, verb) in runs {
        let faults = Vec::from_iter(actions.iter().map(|action| format!("throttle.{action}")));
        // As often as the SDK tries by default.
        faults.iter().for_each(|fault| stack.set_fault(fault, "3"));
        stack.cli(&[verb, "--yes"]);
        assert!(!faults.iter().any(|fault| stack.has_fault(fault)));
    }
    assert_eq!(stacks_of(&stack, "lab"), ["storage"]);
}

#[test]
fn a_config_with_a_new_key_is_pushed_only_once_every_function_knows_it() {
    let stack = Stack::start(CONFIG);
    // Like an older function, it gives no answer to the question of what it can take.
    let script = stack.path("stack/artifacts/x86_64/notifier/bootstrap");
    let current = fs::read_to_string(&script).unwrap();
    fs::write(&script, OLDER_FUNCTION).unwrap();
    edit_config(
        &stack,
        "max_workers = 2",
        "max_workers = 2\ndisk_key = \"arn:aws:kms:us-east-1:123456789012:key/lab\"",
    );
    // With no cargo, the code is sent as it is. cargo-lambda would refuse a script.
    let deploy = || stack.command(binary("spillway")).args(["deploy", "--yes"]).env("PATH", "").output().unwrap();
    let refused = deploy();
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(!refused.status.success() && said.contains("disk_key, which these builds of notifier"), "{said}");
    assert!(stack.cli(&["deploy", "--dry-run"]).contains("~ config"));

    fs::write(&script, current).unwrap();
    let mended = deploy();
    assert!(mended.status.success(), "{mended:?}");
    assert_eq!(stack.cli_json(&["deploy", "--dry-run"]), json!({"changes": []}));
}
