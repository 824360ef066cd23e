//! A push with a typo in it, and one that a function is too old for.

use std::fs;

use serde_json::json;
use spillway_tests::{Stack, wait_until};

use crate::support::{User, assert_says, column, reason};

const CONFIG: &str = r#"
name = "pushed"

[pools.gpu]
instance_types = ["g5.2xlarge"]
max_workers = 1
idle_timeout = "10m"

[tasks.work]
command = ["sh", "-c", "true"]
"#;

/// A function that does not know the question, and so answers as it does on its schedule.
const OLDER_FUNCTION: &str = r#"#!/usr/bin/env python3
import os, urllib.request
api = f"http://{os.environ['AWS_LAMBDA_RUNTIME_API']}/2018-06-01/runtime/invocation"
while True:
    request = urllib.request.urlopen(f"{api}/next").headers["Lambda-Runtime-Aws-Request-Id"]
    urllib.request.urlopen(f"{api}/{request}/response", b"null")
"#;

#[test]
fn a_bad_push_is_caught_and_undone() {
    let stack = Stack::start(CONFIG);
    assert_says(&stack.fails(3, "config rollback").stderr, "no config from before");
    stack.run("submit work --id first --wait");
    a_typo_holds_its_task_until_a_rollback(&stack);
    a_script_that_has_only_failed_since_it_was_changed_is_held_too(&stack);
    a_new_key_waits_for_every_function(&stack);
}

/// Returns the id of the last, which still waits.
fn submit_until_held(stack: &Stack, batch: &str) -> String {
    stack.send_all((10..30).map(|n| json!({"id": format!("{batch}{n}"), "task": "work", "batch": batch})));
    wait_until("the hold", || {
        stack.json("status")["held_tasks"] == json!(["work"]) && stack.json("status")["waiting"] == 15
    });
    assert_eq!(column(&stack.json(&format!("list --batch {batch} --state failed")), "id").len(), 5);
    column(&stack.json(&format!("list --batch {batch} --state waiting")), "id").remove(0)
}

fn a_typo_holds_its_task_until_a_rollback(stack: &Stack) {
    stack.edit_config(r#"["sh", "#, r#"["hs", "#);
    let bad = stack.json("config push")["revision"].clone();
    let waiting = submit_until_held(stack, "typo");
    assert_says(reason(&stack.shown_as(&waiting, "task_held")), "hs");
    assert_says(&stack.run("status"), "task work is held");
    assert_says(&stack.fails(6, "doctor").stdout, "task work is held");
    assert_eq!(column(&stack.json("task list"), "state"), ["held"]);

    let history = stack.json("config history");
    assert_eq!((&history[0]["revision"], &history[0]["changed"]), (&bad, &json!(["tasks.work.command"])));
    let failed = column(&stack.json("list --batch typo --state failed"), "id").remove(0);
    assert_eq!(stack.json(&format!("show {failed}"))["attempts"][0]["revision"], bad);
    assert_says(&stack.run(&format!("config show {}", bad.as_str().unwrap())), r#"["hs", "#);

    stack.run("config rollback --dry-run");
    assert_eq!(stack.json("config history"), history);
    assert_says(&stack.run("config rollback"), "task work is held no more");
    stack.run(&format!("wait {waiting}"));
    assert_eq!(stack.json(&format!("show {waiting}"))["attempts"][0]["revision"], history[1]["revision"]);
    stack.fails(4, "wait --batch typo");
}

fn a_script_that_has_only_failed_since_it_was_changed_is_held_too(stack: &Stack) {
    let script = stack.path("script");
    stack.edit_config(r#"["hs", "-c", "true"]"#, &format!(r#"["python3", "{}"]"#, script.display()));
    stack.run("config push");
    let waiting = submit_until_held(stack, "script");
    assert_says(reason(&stack.shown_as(&waiting, "task_held")), "exited at once with code 2");
    fs::write(script, "").unwrap();
    assert_says(&stack.fails(3, "task resume wrok").stderr, "did you mean work?");
    stack.run("task resume work");
    stack.run(&format!("wait {waiting}"));
}

fn a_new_key_waits_for_every_function(stack: &Stack) {
    stack.edit_config("[tasks.work]", "[tasks.work]\nretry_delay = '5s'");
    stack.run("config push");
    stack.run("config rollback");

    fs::write(stack.path("bootstrap"), OLDER_FUNCTION).unwrap();
    let pack = "chmod +x bootstrap && python3 -m zipfile -c older.zip bootstrap";
    assert!(stack.command("sh").args(["-c", pack]).status().unwrap().success());
    let update =
        aws_sdk_lambda::Client::new(&stack.aws).update_function_code().function_name("spillway-pushed-metrics");
    stack.block_on(update.zip_file(fs::read(stack.path("older.zip")).unwrap().into()).send()).unwrap();

    let in_force = stack.run("config show");
    for line in ["config push", "config push --dry-run", "config rollback"] {
        assert_says(&stack.fails(2, line).stderr, "does not know retry_delay: metrics.");
    }
    assert_eq!(stack.run("config show"), in_force);
    stack.edit_config("retry_delay = '5s'", "retries = 1");
    assert_eq!(stack.json("config push")["pushed"], true);
}
