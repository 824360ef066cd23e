//! `spillway doctor` in an account that is not ready, asking the real functions.

use serde_json::{Value, json};
use spillway_engine::plan::ec2::wordings::UNUSABLE_KEY;
use spillway_tests::{Stack, wait_until};

const CONFIG: &str = r#"
name = "lab"

[tasks.hello]
command = ["true"]

[pools.gpu]
instance_types = ["g5.2xlarge"]
max_workers = 1
"#;
const KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab";

/// Each finding that is not `ok`, as one line.
fn findings(stack: &Stack) -> Vec<String> {
    let all: Vec<Value> = serde_json::from_str(&stack.try_cli(&["doctor", "--json"]).stdout).unwrap();
    let line = |it: &Value| ["state", "check", "finding", "mend"].map(|key| it[key].as_str().unwrap_or("")).join(" | ");
    all.iter().filter(|finding| finding["state"] != "ok").map(line).collect()
}

#[track_caller]
fn assert_finds(findings: &[String], start: &str, words: &str) {
    assert!(findings.iter().any(|line| line.starts_with(start) && line.contains(words)), "{words}: {findings:#?}");
}

#[test]
fn what_would_stop_the_first_trial_is_found_before_it() {
    let stack = Stack::start(CONFIG);
    assert_eq!(findings(&stack), [""; 0]);

    stack.set_fault("free-plan", "");
    stack.set_fault("low-concurrency", "");
    stack.set_fault("default-disk-key", KEY);
    let small =
        format!("{CONFIG}disk_size = \"30GiB\"\n[pools.old]\ninstance_types = [\"g9.xlarge\"]\nmax_workers = 1\n");
    std::fs::write(stack.path("spillway.toml"), small).unwrap();
    stack.cli(&["config", "push"]);
    let found = findings(&stack);
    assert_finds(&found, "problem | account", "Free plan, which starts no g5.2xlarge");
    assert_finds(&found, "warning | account", "concurrency is 10");
    assert_finds(&found, "problem | launches", "this region has no g9.xlarge");
    assert_finds(&found, "problem | launches", "has 30 GiB, and its image ami-0123456789abcdef0 needs 75");
    assert_finds(&found, "warning | launches", &format!("create-grant --key-id {KEY}"));

    stack.set_fault("fail-launches.gpu", UNUSABLE_KEY);
    stack.send(json!({"id": "t", "task": "hello", "needs": {"instance_type": "g5.2xlarge"}}));
    wait_until("the reason to name the key", || stack.try_cli(&["show", "t"]).stdout.contains(KEY));
    assert_finds(&findings(&stack), "problem | launches", &format!("{KEY}, which is disabled or closed"));
}

#[test]
fn a_function_that_keeps_failing_is_found() {
    let stack = Stack::start(CONFIG);
    for _ in 0..3 {
        let call = aws_sdk_lambda::Client::new(&stack.aws).invoke().function_name("spillway-lab-scaler");
        stack.set_fault("crash.scaler", "");
        stack.block_on(call.payload(b"{}".to_vec().into()).send()).unwrap();
    }
    wait_until("the failures to be counted", || {
        findings(&stack).iter().any(|line| line.contains("functions | the function spillway-lab-scaler has failed"))
    });
}
