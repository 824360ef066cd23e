//! What the report hides, and what it must keep to be of use.

use spillway_engine::config::Config;

use super::scrub::Scrubber;

const CONFIG: &str = r#"
name = "lab"
tasks.t = { command = ["true"], env = { DATABASE = "correct horse", DEBUG = "1" } }
pools.own = { base = true, setup = "login --password 'open sesame' && fetch k3yw0rd99" }
"#;

fn scrub(text: &str) -> String {
    Scrubber::new(&Config::parse(CONFIG).unwrap()).scrub(text)
}

#[test]
fn secrets_are_hidden() {
    let access_key = format!("AKIA{}", "Q7".repeat(8));
    for (text, secret) in [
        ("cannot reach correct horse", "correct horse"),
        ("open sesame was refused", "open sesame"),
        ("k3yw0rd99: not found", "k3yw0rd99"),
        ("fatal: https://me:hunter2@git.example/x", "hunter2"),
        ("GET https://b.example/o?X-Amz-Signature=abc123 failed", "abc123"),
        ("Authorization: Bearer abcdefgh.ijkl", "abcdefgh"),
        ("+ export WANDB_API_KEY=abcdef", "abcdef"),
        ("arn:aws:iam::210987654321:role/worker is not authorized", "210987654321"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE cut off", "MIIE"),
        ("sent to ops@lab.example", "ops@"),
        (&format!("the key {access_key} is unknown"), &access_key),
    ] {
        assert!(!scrub(text).contains(secret), "{}", scrub(text));
    }
}

#[test]
fn what_names_the_cause_is_kept() {
    for text in [
        "machine i-0a1b2c3d4e5f60718 did not report within the boot_timeout of 10m",
        "InsufficientInstanceCapacity: We currently do not have sufficient g5.2xlarge capacity in us-east-1a",
        "not authorized to perform: autoscaling:TerminateInstanceInAutoScalingGroup",
        "/var/lib/cloud/instance/scripts/part-001: line 1: exit 1",
    ] {
        assert_eq!(scrub(text), text);
    }
}
