//! What `spillway local` promises of itself, and that its IAM really holds the roles of `infra/` to their rights.

use std::fs;

use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::types::AttributeValue::S;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spillway_tests::{Stack, binary, is_running, repository_file, variable, wait_for, wait_until};

const CONFIG: &str = r#"
name = "local"

[tasks.hang]
command = ["sh", "-c", 'trap "" TERM; setsid sleep 600 & echo $$ $! >$DIR/pids; wait']

[pools.gpu]
instance_types = ["g5.2xlarge"]
max_workers = 1
"#;

/// Returns the machine, and the processes of the trial on it.
fn start_a_trial(stack: &Stack) -> (String, Vec<i32>) {
    stack.send(json!({"id": "t", "task": "hang"}));
    let pids =
        wait_for("the trial", || fs::read_to_string(stack.path("pids")).ok().filter(|pids| pids.ends_with('\n')));
    (stack.machines("gpu").remove(0).id, pids.split_whitespace().map(|pid| pid.parse().unwrap()).collect())
}

fn with_keys(stack: &Stack, id: &str, secret: &str, token: &str) -> aws_config::SdkConfig {
    let keys = Credentials::new(id, secret, Some(token.to_owned()), None, "test");
    stack.aws.to_builder().credentials_provider(SharedCredentialsProvider::new(keys)).build()
}

#[test]
fn it_leaves_no_process_behind_however_it_ends() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut stack = Stack::start(CONFIG);
        let (machine, mut pids) = start_a_trial(&stack);
        pids.push(stack.agent_pid(&machine));
        pids.extend(["intake", "scaler", "lifecycle"].map(|function| stack.function_pids(function)[0]));

        let status = stack.stop(signal);
        if signal == Signal::SIGINT {
            assert!(status.success() && !stack.path("stack/env").exists());
            assert_eq!(pids.iter().find(|&&pid| is_running(pid)), None);
        }
        wait_until("every process to end", || !pids.iter().any(|&pid| is_running(pid)));
        let emulator = stack.env["AWS_ENDPOINT_URL"].strip_prefix("http://").unwrap();
        wait_until("the emulator to end", || std::net::TcpStream::connect(emulator).is_err());
    }
}

#[test]
fn it_keeps_to_loopback_its_own_folder_and_each_role() {
    let stack = Stack::start(CONFIG);
    for name in ["AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "SPILLWAY_QUEUE_URL", "SPILLWAY_EVENTS_URL"] {
        assert!(stack.env[name].starts_with("http://127.0.0.1:"), "{name} is {}", stack.env[name]);
    }
    let second = stack.try_cli(&["local", "--dir", "stack"]);
    assert!(second.code != 0 && second.stderr.contains("already runs"), "{second:?}");
    fs::create_dir_all(stack.path("project/functions")).unwrap();
    let careless = stack.try_cli(&["local", "--dir", "project"]);
    assert!(careless.code != 0 && careless.stderr.contains("in the way"), "{careless:?}");

    let (machine, _) = start_a_trial(&stack);
    a_machine_keeps_to_its_mailbox(&stack, &machine);
    the_scaler_keeps_to_its_groups(&stack);
}

fn a_machine_keeps_to_its_mailbox(stack: &Stack, machine: &str) {
    let metadata = variable(stack.agent_pid(machine), "AWS_EC2_METADATA_SERVICE_ENDPOINT");
    assert!(metadata.starts_with("http://127.0.0.1:"));
    let keys: Value = stack.block_on(async {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let token = http.put(format!("{metadata}/latest/api/token")).send().await.unwrap().text().await.unwrap();
        let keys = http.get(format!("{metadata}/latest/meta-data/iam/security-credentials/worker"));
        keys.header("x-aws-ec2-metadata-token", token).send().await.unwrap().json().await.unwrap()
    });
    let [id, secret, token] = ["AccessKeyId", "SecretAccessKey", "Token"].map(|key| keys[key].as_str().unwrap());
    let table = aws_sdk_dynamodb::Client::new(&with_keys(stack, id, secret, token));

    let may = |partition: String| {
        let key = [("pk".to_owned(), S(partition)), ("sk".to_owned(), S("unused".to_owned()))];
        let read = table.get_item().table_name("spillway-local").set_key(Some(key.clone().into())).send();
        let write = table.delete_item().table_name("spillway-local").set_key(Some(key.into())).send();
        (stack.block_on(read).is_ok(), stack.block_on(write).is_ok())
    };
    let arn = |id| format!("arn:aws:ec2:us-east-1:123456789012:instance/{id}");
    assert_eq!(may(format!("reports#{}", arn(machine))), (true, true));
    assert_eq!(may(format!("orders#{}", arn(machine))), (true, false));
    assert_eq!(may(format!("reports#{}", arn("i-0123456789abcdef0"))), (false, false));
    assert_eq!(may("state".to_owned()), (false, false));
}

fn the_scaler_keeps_to_its_groups(stack: &Stack) {
    fs::write(stack.path("other.toml"), CONFIG.replace("\"local\"", "\"other\"")).unwrap();
    stack.cli(&["deploy", "--yes", "--config", "other.toml"]);
    let is_ours = |pid: &i32| variable(*pid, "SPILLWAY_DEPLOYMENT") == "local";
    let scaler = stack.function_pids("scaler").into_iter().find(is_ours).unwrap();
    let [id, secret, token] =
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(|name| variable(scaler, name));
    let fleet = aws_sdk_autoscaling::Client::new(&with_keys(stack, &id, &secret, &token));

    let scale = |group| fleet.set_desired_capacity().auto_scaling_group_name(group).desired_capacity(1).send();
    stack.block_on(scale("spillway-local-pool-gpu")).unwrap();
    assert_eq!(stack.block_on(scale("spillway-other-pool-gpu")).unwrap_err().code(), Some("AccessDenied"));
}

#[test]
fn it_runs_in_another_region() {
    let config = r#"
        name = "far"
        secret_keys = ["arn:aws:kms:ap-southeast-2:123456789012:key/for-secrets"]
        tasks.hello = { command = ["echo", "hello"] }

        [pools.gpu]
        instance_types = ["g5.2xlarge"]
        max_workers = 1
        idle_timeout = "1s"
        disk_key = "arn:aws:kms:ap-southeast-2:123456789012:key/for-disks"
    "#;
    let stack = Stack::start_in("ap-southeast-2", config);
    assert_eq!(stack.env["AWS_REGION"], "ap-southeast-2");
    assert!(stack.group("gpu").auto_scaling_group_arn.unwrap().contains(":ap-southeast-2:"));
    let described = aws_sdk_cloudformation::Client::new(&stack.aws).describe_stacks();
    let described = stack.block_on(described.stack_name("spillway-far-pool-gpu").send()).unwrap();
    for (key, end) in [("DiskKey", ":key/for-disks"), ("SecretKeys", ":key/for-secrets")] {
        let given = described.stacks()[0].parameters().iter().find(|given| given.parameter_key() == Some(key));
        assert!(given.unwrap().parameter_value().unwrap().ends_with(end), "{given:?}");
    }

    stack.record_calls();
    stack.send(json!({"id": "t", "task": "hello"}));
    assert_eq!(stack.outcome("t")["state"], "succeeded");
    wait_until("the machine to go", || stack.machines("gpu").is_empty());
    assert_eq!(stack.cli(&["logs", "t"]), "hello\n");
    assert!(!stack.calls().iter().any(|call| call.denied));

    let elsewhere = stack.try_cli(&["status", "--region", "us-east-1"]);
    assert!(elsewhere.code != 0 && elsewhere.stderr.contains("far"), "{elsewhere:?}");
    let nowhere = stack.try_cli(&["local", "--dir", "nowhere", "--region", "eu-wets-1"]);
    assert!(nowhere.code != 0 && nowhere.stderr.contains("no region eu-wets-1"), "{nowhere:?}");
}

#[test]
fn the_demo_runs_with_only_what_make_demo_builds() {
    let built = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let makefile = fs::read_to_string(repository_file("Makefile")).unwrap();
    let programs = makefile.lines().find_map(|line| line.strip_prefix("programs: PROGRAMS = ")).unwrap();
    for program in programs.split(' ') {
        fs::hard_link(binary(program), built.path().join(program)).unwrap();
    }
    let output = std::process::Command::new(built.path().join("spillway")).arg("demo").output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && said.contains("from 0 machines to 4 and back to 0"), "{said}");
}
