//! The last release beside this one. Under load, the functions go back to it one by one and then forward again, while
//! an agent of each release works and each release's CLI reads.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::json;
use spillway_engine::basics::names;
use spillway_tests::{Daemon, Stack, binary, wait_until};

const CONFIG: &str = r#"
name = "bench"
tasks.note.command = ["sh", "-c", 'echo $SPILLWAY_TRIAL_ID >>$DIR/runs; sleep 0.2']
tasks.fail.command = ["sh", "-c", "exit 3"]
tasks.long.command = ["sleep", "3000"]
pools.lab = { base = true, slots = 2 }
pools.gpu = { instance_types = ["g5.2xlarge"], max_workers = 2, idle_timeout = "5s", price_per_hour = 1.2 }
"#;
/// Both ways they change in this order, so that no mix comes twice. `api` only reads, with the CLI's code.
const FUNCTIONS: [&str; 5] = ["scaler", "intake", "notifier", "lifecycle", "metrics"];

pub fn run(trials: usize) {
    let last = PathBuf::from(std::env::var_os("LAST_RELEASE").expect("LAST_RELEASE names a folder of its programs"));
    let stack = Stack::start(CONFIG);
    let join = |name: &str, agent: PathBuf| {
        let mut agent = stack.command(agent);
        Daemon::spawn(
            agent.args(["--pool", "lab", "--name", name, "--state-dir", name]),
            &stack.path(&format!("{name}.log")),
        )
    };
    let _agents = [join("old", last.join("spillway-agent")), join("new", binary("spillway-agent"))];
    stack.send(json!({"id": "throughout", "task": "long"}));
    stack.running("throughout");

    let back = FUNCTIONS.map(|function| (function, last.join(function)));
    let forward = FUNCTIONS.map(|function| (function, todays(function)));
    let mut workers = BTreeSet::new();
    for (step, (function, program)) in back.into_iter().chain(forward).enumerate() {
        let ids = Vec::from_iter((0..trials).map(|n| format!("note-{step}-{n}")));
        let (failing, long) = (format!("fail-{step}"), format!("long-{step}"));
        stack.send_all([json!({"id": long, "task": "long"}), json!({"id": failing, "task": "fail"})]);
        stack.send_all(ids.iter().map(|id| json!({"id": id, "task": "note"})));
        stack.running(&long);
        let proof = stack.path(&format!("ran-{step}"));
        replace(&stack, function, &format!("#!/bin/sh\n: >{proof:?}\nexec {program:?}\n"));
        stack.send(json!({"action": "cancel", "id": long}));
        for outcome in ids.iter().map(|id| stack.outcome(id)) {
            assert_eq!(outcome["state"], "succeeded", "{outcome}");
            workers.insert(outcome["worker"].as_str().unwrap().to_owned());
        }
        assert_eq!(stack.outcome(&failing)["exit_code"], 3);
        assert_eq!(stack.outcome(&long)["state"], "cancelled");
        ["lifecycle", "metrics"].into_iter().for_each(|function| stack.tick(function));
        assert!(proof.exists(), "{program:?} did not run");
        for cli in [last.join("spillway"), binary("spillway")] {
            for verb in [&["status"][..], &["workers"], &["list"], &["usage"], &["decisions"], &["show", &ids[0]]] {
                let output = stack.command(&cli).args(verb).output().unwrap();
                assert!(output.status.success(), "{cli:?} {verb:?}: {}", String::from_utf8_lossy(&output.stderr));
            }
        }
    }
    stack.cli(&["cancel", "throughout", "--wait"]);
    assert_eq!(stack.outcome("throughout")["attempt"], 1);
    wait_until("the machines to go", || stack.machines("gpu").is_empty());

    let runs = fs::read_to_string(stack.path("runs")).unwrap();
    let (mixes, distinct) = (2 * FUNCTIONS.len(), runs.lines().collect::<BTreeSet<_>>().len());
    println!("{mixes} mixes: {distinct} short trials ran {} times, on {workers:?}.", runs.lines().count());
    assert_eq!([distinct, runs.lines().count()], [mixes * trials; 2]);
    assert!(workers.contains("old") && workers.contains("new"));
}

/// From a build folder or a release archive.
fn todays(function: &str) -> PathBuf {
    let released =
        format!("../lib/spillway/{}/{function}/bootstrap", std::env::consts::ARCH.replace("aarch64", "arm64"));
    Some(binary("spillway").with_file_name(released)).filter(|path| path.is_file()).unwrap_or_else(|| binary(function))
}

/// As `cargo lambda deploy` does.
fn replace(stack: &Stack, function: &str, script: &str) {
    fs::write(stack.path("bootstrap"), script).unwrap();
    fs::set_permissions(stack.path("bootstrap"), fs::Permissions::from_mode(0o755)).unwrap();
    let zipped = stack.command("python3").args(["-m", "zipfile", "--create", "code.zip", "bootstrap"]).status();
    assert!(zipped.unwrap().success());
    let call = aws_sdk_lambda::Client::new(&stack.aws).update_function_code();
    let code = fs::read(stack.path("code.zip")).unwrap();
    stack.block_on(call.function_name(names::function(&stack.name, function)).zip_file(code.into()).send()).unwrap();
}
