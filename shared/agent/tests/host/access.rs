//! A task's own role and secrets.

use serde_json::{Value, json};
use spillway_engine::basics::time::{DAY, MINUTE, SECOND, Span};
use spillway_engine::model::mailbox::{AttemptSpec, Ending, WorkerSetup};

use crate::rig::{Rig, assert_says, wait_for};

#[test]
fn a_secret_reaches_the_command_as_a_variable() {
    let mut rig = Rig::ready();
    let spec = rig.spec(json!({"command": ["printenv", "TOKEN"], "secrets": {"TOKEN": "lab/token"}}));
    assert_eq!(rig.printed(spec), ["two", "lines"]);
}

fn spec(rig: &Rig, secret: &str) -> AttemptSpec {
    let role = "arn:aws:iam::123456789012:role/pose";
    rig.spec(json!({"command": ["true"], "secrets": {"TOKEN": secret}, "role": role}))
}

#[test]
fn a_missing_secret_or_a_refusal_is_the_tasks_fault() {
    let mut rig = Rig::ready();
    assert_says(rig.run(spec(&rig, "lab/tokne")), &["NotStarted", "lab/tokne", "ResourceNotFound"]);
    rig.refuse("GetSecretValue", 400, "AccessDeniedException", "not authorized");
    assert_says(rig.run(spec(&rig, "lab/token")), &["NotStarted", "lab/token: AccessDenied"]);
    rig.refuse("AssumeRole", 403, "AccessDenied", "not authorized");
    assert_says(rig.run(spec(&rig, "lab/token")), &["NotStarted", "role/pose: AccessDenied"]);
}

#[test]
fn a_key_that_may_not_be_used_is_named_if_aws_tells_it() {
    let mut rig = Rig::ready();
    rig.refuse("GetSecretValue", 400, "AccessDeniedException", "Access to KMS is not allowed");
    assert_says(rig.run(spec(&rig, "lab/token")), &["NotStarted", "key/lab;", "`secret_keys`"]);
    rig.refuse("GetSecretValue", 400, "DecryptionFailure", "cannot decrypt");
    rig.refuse("DescribeSecret", 400, "AccessDeniedException", "not authorized");
    assert_says(rig.run(spec(&rig, "lab/token")), &["NotStarted", "its KMS key;", "`secret_keys`", "cannot decrypt"]);
}

#[test]
fn what_may_pass_is_tried_again_within_the_attempt() {
    let mut rig = Rig::new();
    rig.settings.patience = MINUTE;
    let mut rig = rig.prepared(WorkerSetup::default());
    for (operation, status, code, message) in [
        ("GetSecretValue", 400, "ThrottlingException", "Rate exceeded"),
        ("GetSecretValue", 400, "DecryptionFailure", "KMS says: Rate exceeded"),
        ("GetSecretValue", 500, "InternalServiceError", "sorry"),
        ("GetSecretValue", 429, "", "slow down"),
        ("GetSecretValue", 403, "", "blocked by the proxy"),
        ("AssumeRole", 400, "Throttling", "Rate exceeded"),
        ("AssumeRole", 403, "ExpiredToken", "the token has expired"),
    ] {
        rig.refuse(operation, status, code, message);
        let spec = spec(&rig, "lab/token");
        let attempt = spec.attempt.clone();
        assert_says(rig.printed(spec), &["trying again in", code]);
        assert_eq!(rig.report(&attempt).progress, None);
    }
}

#[test]
fn a_wait_shows_as_progress_and_obeys_a_cancel() {
    let mut rig = Rig::new();
    rig.settings.patience = DAY * 30;
    let mut rig = rig.prepared(WorkerSetup::default());
    rig.refuse("GetSecretValue", 400, "ThrottlingException", "Rate exceeded");
    let attempt = rig.start(spec(&rig, "lab/token"));
    assert_says(wait_for("progress", || rig.report(&attempt).progress), &["waiting to start", "Rate exceeded"]);
    rig.stop(&attempt);
    assert_eq!(rig.ending(&attempt), Ending::Stopped);
}

#[test]
fn an_outage_that_outlasts_patience_and_the_timeout_hands_the_trial_back() {
    let mut rig = Rig::new();
    rig.settings.patience = SECOND;
    let mut rig = rig.prepared(WorkerSetup::default());
    rig.services().is_down = true;
    let mut spec = spec(&rig, "lab/token");
    spec.task.timeout = Span(SECOND / 10);
    assert_says(rig.run(spec), &["HandedBack", "after 1s of trying", "lab/token"]);
    rig.services().is_down = false;
}

#[test]
fn a_role_is_offered_as_a_credential_process() {
    let mut rig = Rig::ready();
    let script = r#"eval "$(sed -n 's/^credential_process = //p' $AWS_CONFIG_FILE)""#;
    let spec = rig.spec(json!({"command": ["sh", "-c", script], "role": "arn:aws:iam::123456789012:role/pose"}));
    let keys: Value = serde_json::from_str(&rig.printed(spec)[0]).unwrap();
    let expected = json!({"Version": 1, "AccessKeyId": "ROLEKEY", "SecretAccessKey": "role-secret",
        "SessionToken": "role-token", "Expiration": "2100-01-01T00:00:00Z"});
    assert_eq!(keys, expected);
    assert_says(&rig.services().assume_role_calls, &["role%2Fpose", "RoleSessionName=spillway-a-1"]);
}
