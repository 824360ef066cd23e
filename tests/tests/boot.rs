//! A machine's user data, as CloudFormation wrote it, run with that machine's role and instance metadata.
//!
//! Its paths are moved into the test's folder, and the commands that would change this machine only say their name.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use spillway_tests::{Stack, binary, wait_for};

const CONFIG: &str = r#"
name = "boot"

[tasks.hang]
command = ["sleep", "600"]

[pools.gpu]
instance_types = ["g5.2xlarge"]
max_workers = 1
"#;

const READ_USER_DATA: &str = r#"
curl -fsS --user test:test --aws-sigv4 aws:amz:us-east-1:ec2 "$AWS_ENDPOINT_URL/" -d Version=2016-11-15 \
  -d Action=DescribeLaunchTemplateVersions -d LaunchTemplateName=spillway-boot-pool-gpu -d 'LaunchTemplateVersion.1=$Latest' |
  sed -n 's/.*<userData>\(.*\)<.userData>.*/\1/p' | base64 --decode
"#;

fn write_script(path: &Path, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
fn output_of(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn user_data_fetches_the_agent_and_starts_it_with_flags_that_it_knows() {
    let stack = Stack::start(CONFIG);
    let agent = format!("echo \"agent $*\"; exec {} \"$@\" --help", binary("spillway-agent").display());
    write_script(&stack.path("stack/artifacts/x86_64/spillway-agent/bootstrap"), &agent);
    stack.cli(&["deploy", "--yes"]);
    stack.send(json!({"id": "t", "task": "hang"}));
    let machine = wait_for("a machine", || stack.machines("gpu").pop()).id;
    let metadata = spillway_tests::variable(stack.agent_pid(&machine), "AWS_EC2_METADATA_SERVICE_ENDPOINT");
    assert!(metadata.starts_with("http://127.0.0.1:"));

    let root = stack.path("root");
    for folder in ["bin", "usr/local/bin", "usr/local/sbin", "etc/systemd/system"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    for command in ["id", "useradd", "systemctl", "iptables"] {
        write_script(&root.join("bin").join(command), &format!("echo {command} \"$*\""));
    }
    let user_data = output_of(stack.command("sh").args(["-c", READ_USER_DATA]));
    let moved = |path| format!("{}{path}", root.display());
    let user_data = user_data.replace("/usr/local/", &moved("/usr/local/")).replace("/etc/", &moved("/etc/"));
    let run = |args: &[&str]| {
        let mut bash = stack.command("bash");
        bash.env("PATH", format!("{}:{}", moved("/bin"), std::env::var("PATH").unwrap()));
        output_of(bash.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &metadata).args(args))
    };

    assert!(run(&["-c", &user_data]).contains("systemctl enable --now"));
    let unit = fs::read_to_string(moved("/etc/systemd/system/spillway-agent.service")).unwrap();
    let spared = fs::read_to_string(moved("/etc/needrestart/conf.d/spillway.conf")).unwrap();
    assert_eq!(spared, "$nrconf{override_rc}{qr(^spillway-agent)} = 0;\n");
    stack.record_calls();
    let started = run(&[unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap()]);
    assert!(started.contains("agent --deployment boot --pool gpu"), "{started}");
    assert!(started.contains(&format!("--instance-arn arn:aws:ec2:us-east-1:123456789012:instance/{machine}")));
    assert!(stack.calls().iter().any(|call| call.caller == machine && call.action == "spillway-agent"));
}
