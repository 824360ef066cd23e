//! Files as a user meets them: attached, passed on, put back and downloaded, by real agents under the real policies.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use aws_sdk_s3::Client;
use serde_json::{Value, json};
use spillway_engine::model::files::Address;
use spillway_tests::{Stack, binary, wait_until};

const CONFIG: &str = r#"
name = "files"
pools.gpu = { instance_types = ["g5.2xlarge"], max_workers = 1, slots = 2, idle_timeout = "5m" }

[tasks.copy]
command = ["sh", "-c", 'cp -r "$SPILLWAY_INPUT_DIR/." "$SPILLWAY_OUTPUT_DIR"']
reads = ["s3://lab-data/{tenant}/"]

[tasks.score]
command = ["sh", "-c", 'cd "$SPILLWAY_INPUT_DIR" && cat weights.pt > "$SPILLWAY_OUTPUT_DIR/score"; exit 3']
files."weights.pt" = "s3://lab-models/v3.pt"

# Member 1 fails until the test has mended it, and leaves a file all the same.
[tasks.part]
command = ["sh", "-c", '''
cd "$SPILLWAY_OUTPUT_DIR"
if [ "$SPILLWAY_INDEX" = 1 ] && [ ! -e $DIR/mended ]; then echo wrong > stale; exit 1; fi
echo "part $SPILLWAY_INDEX" > part
''']

[tasks.train]
command = ["sh", "-c", '''
if [ -e "$SPILLWAY_CHECKPOINT_DIR/step" ]; then exec cp "$SPILLWAY_CHECKPOINT_DIR/step" "$SPILLWAY_OUTPUT_DIR"; fi
echo 7 > "$SPILLWAY_CHECKPOINT_DIR/step"; echo half > "$SPILLWAY_OUTPUT_DIR/stale"; touch $DIR/training; sleep 600
''']
"#;

fn s3(stack: &Stack) -> Client {
    Client::from_conf(aws_sdk_s3::config::Builder::from(&stack.aws).force_path_style(true).build())
}

fn put(stack: &Stack, address: &str, text: &str) {
    let Address { bucket, key } = address.parse().unwrap();
    stack
        .block_on(s3(stack).put_object().bucket(bucket).key(key).body(text.as_bytes().to_vec().into()).send())
        .unwrap();
}

/// The keys under a prefix, without it.
fn listed(stack: &Stack, prefix: &Value) -> Vec<String> {
    let Address { bucket, key } = prefix.as_str().unwrap().parse().unwrap();
    let found = stack.block_on(s3(stack).list_objects_v2().bucket(bucket).prefix(&key).send()).unwrap();
    found.contents().iter().map(|object| object.key().unwrap()[key.len()..].to_owned()).collect()
}

/// Each file that `spillway download` gives, as `PATH: TEXT`.
fn downloaded(stack: &Stack, what: &[&str]) -> Vec<String> {
    let _ = fs::remove_dir_all(stack.path("out"));
    stack.cli(&[&["download"], what, &["out"]].concat());
    let (mut found, mut paths) = (Vec::new(), vec![stack.path("out")]);
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(inside) => paths.extend(inside.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let name = path.strip_prefix(stack.path("out")).unwrap().display();
                found.push(format!("{name}: {}", fs::read_to_string(&path).unwrap().trim()));
            }
        }
    }
    found.sort();
    found
}

#[track_caller]
fn assert_ends(event: &Value, code: &str, words: &str) {
    assert!(event["code"] == code && event["reason"].as_str().unwrap().contains(words), "{event}");
}

#[test]
fn files_go_in_and_come_out() {
    let stack = Stack::start(CONFIG);
    stack.record_calls();
    every_kind_of_source_arrives(&stack);
    a_failed_trial_keeps_its_files_and_so_does_its_retry(&stack);
    a_bad_source_costs_only_its_trial(&stack);
    a_merge_sees_only_what_counted(&stack);
    a_checkpoint_outlives_its_machine(&stack);
    a_new_pattern_needs_a_deploy(&stack);
}

fn every_kind_of_source_arrives(stack: &Stack) {
    put(stack, "s3://lab-data/ada/歩く 1+?.mp4", "video");
    put(stack, "s3://lab-data/ada/set/a/b", "deep");
    fs::create_dir(stack.path("code")).unwrap();
    fs::write(stack.path("code/run.sh"), "script").unwrap();
    fs::set_permissions(stack.path("code/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(stack.path("notes.txt"), "notes").unwrap();
    let sources = ["s3://lab-data/ada/歩く 1+?.mp4", "data/set=s3://lab-data/ada/set/", "code", "n=notes.txt"];
    let flags = sources.map(|source| format!("--attach={source}"));
    let submit =
        [&["submit", "copy", "--id=a/1", "--tenant=ada", "--batch=b"], &flags.each_ref().map(String::as_str)[..]];
    stack.cli(&submit.concat());

    let event = stack.outcome("a/1");
    assert_eq!(listed(stack, &event["files"]), ["code/run.sh", "data/set/a/b", "n", "歩く 1+?.mp4"], "{event}");
    assert_eq!(
        downloaded(stack, &["a/1"]),
        ["code/run.sh: script", "data/set/a/b: deep", "n: notes", "歩く 1+?.mp4: video"]
    );
    assert_ne!(fs::metadata(stack.path("out/code/run.sh")).unwrap().permissions().mode() & 0o100, 0);
    assert_eq!(downloaded(stack, &["--batch", "b"])[2], "a%2F1/n: notes");
    let shown = stack.cli_json(&["show", "a/1"]);
    assert_eq!(
        (&shown["files"], &shown["input_files"]["data/set"]),
        (&event["files"], &json!("s3://lab-data/ada/set/"))
    );

    // A second upload would undo this.
    let upload = shown["input_files"]["n"].as_str().unwrap();
    put(stack, upload, "other");
    assert!(stack.try_cli(&submit.concat()).stderr.contains("had been submitted before"));
    let Address { bucket, key } = upload.parse().unwrap();
    let body = stack.block_on(s3(stack).get_object().bucket(bucket).key(key).send()).unwrap().body;
    assert_eq!(stack.block_on(body.collect()).unwrap().to_vec(), b"other");
}

fn a_failed_trial_keeps_its_files_and_so_does_its_retry(stack: &Stack) {
    put(stack, "s3://lab-models/v3.pt", "weights");
    assert_eq!(stack.try_cli(&["submit", "score", "--id=s", "--attach=notes.txt", "--wait"]).code, 4);
    assert_eq!(downloaded(stack, &["s"]), ["score: weights"]);
    stack.cli(&["retry", "s"]);
    assert_eq!(stack.outcome("s-retry-1")["exit_code"], 3);
    let [first, again] = ["s", "s-retry-1"].map(|id| stack.cli_json(&["show", id])["input_files"].clone());
    assert!(first["notes.txt"].is_string() && first == again);
}

fn a_bad_source_costs_only_its_trial(stack: &Stack) {
    let send = |id: &str, source: Value| {
        stack.send(json!({"id": id, "task": "copy", "tenant": "bob", "files": {"x": source}}))
    };
    send("outside", json!("s3://lab-data/ada/set/"));
    assert_ends(&stack.event("a rejection", |event| event["refers_to"] == "outside"), "source_not_allowed", "{tenant}");
    send("theirs", json!({"trial": "a/1"}));
    assert_eq!(stack.outcome("theirs")["code"], "dependency_failed");
    let ids = Vec::from_iter((0..6).map(|n| format!("missing-{n}")));
    ids.iter().for_each(|id| drop(send(id, json!("s3://lab-data/bob/none"))));
    ids.iter().for_each(|id| assert_ends(&stack.outcome(id), "not_started", "does not exist"));

    let grants = || stack.calls().iter().filter(|call| call.action == "AssumeRole").count();
    let before = grants();
    assert_eq!(stack.cli_json(&["submit", "copy", "--id=none", "--wait"])["state"], "succeeded");
    assert!(stack.outcome("none").get("files").is_none() && before > 0 && grants() == before);
    assert_eq!(downloaded(stack, &["none"]), [""; 0]);
}

fn a_merge_sees_only_what_counted(stack: &Stack) {
    stack.send(json!({"id": "merge", "task": "copy", "files": {"all": {"trial": "fit"}, "none": {"trial": "none"}}}));
    stack.send(json!({"id": "fit", "task": "part", "array": 3}));
    stack.send(json!({"id": "plot", "task": "part", "array": 1, "after": "fit"}));
    assert_eq!(stack.outcome("merge")["code"], "dependency_failed");
    assert_eq!(stack.try_cli(&["wait", "plot"]).code, 4);
    fs::write(stack.path("mended"), "").unwrap();
    stack.cli(&["retry", "fit[1]"]);
    assert_eq!(stack.outcome("merge-retry-1")["state"], "succeeded");
    assert_eq!(
        downloaded(stack, &["merge-retry-1"]),
        ["all/0/part: part 0", "all/1/part: part 1", "all/2/part: part 2"]
    );
    assert!(stack.path("out/none").is_dir());
    assert_eq!(downloaded(stack, &["fit"]), ["0/part: part 0", "1/part: part 1", "2/part: part 2"]);
    assert_eq!(downloaded(stack, &["--batch", "fit"])[1], "fit[1]/part: part 1");
    stack.cli(&["wait", "plot"]);
    assert_eq!(downloaded(stack, &["--batch", "plot"]), ["plot[0]/part: part 0"]);
}

fn a_checkpoint_outlives_its_machine(stack: &Stack) {
    stack.cli(&["submit", "train", "--id=long"]);
    wait_until("the training to start", || stack.path("training").exists());
    assert!(stack.try_cli(&["download", "long", "out"]).stderr.contains("has not ended"));
    let first = stack.running("long")["worker"].as_str().unwrap().to_owned();
    stack.set_fault(&format!("interrupt.{first}"), "");
    let event = stack.outcome("long");
    assert!(event["attempt"] == 2 && event["worker"] != first, "{event}");
    assert_eq!(downloaded(stack, &["long"]), ["step: 7"]);
}

fn a_new_pattern_needs_a_deploy(stack: &Stack) {
    let config = fs::read_to_string(stack.path("spillway.toml")).unwrap();
    fs::write(stack.path("spillway.toml"), config.replace("s3://lab-data/{tenant}/", "s3://lab-models/")).unwrap();
    assert_eq!(stack.cli_json(&["config", "push"])["needs_deploy"], true);
    assert!(stack.try_cli(&["doctor"]).stdout.contains("which the files role may not read"));
    put(stack, "s3://lab-models/v4.pt", "newer");
    let submit = ["submit", "copy", "--attach=s3://lab-models/v4.pt", "--wait"];
    assert_eq!(stack.try_cli(&submit).code, 4);
    stack.cli(&["deploy", "--yes"]);
    stack.cli(&submit);
}

#[test]
fn a_deployment_without_grants_runs_what_it_ran_and_refuses_files() {
    let stack = Stack::start("name = 'old'\ntasks.t.command = ['true']\npools.own.base = true");
    let lambda = aws_sdk_lambda::Client::new(&stack.aws);
    stack.block_on(lambda.delete_function().function_name("spillway-old-grants").send()).unwrap();
    let mut agent = stack.command(binary("spillway-agent"));
    agent.args(["--pool", "own", "--name", "rig", "--state-dir", "rig", "--exit-when-idle", "2m"]);
    let mut agent = agent.stderr(File::create(stack.path("rig.log")).unwrap()).spawn().unwrap();
    let plain = stack.try_cli(&["submit", "t", "--id=plain", "--wait"]);
    stack.send(json!({"id": "sent", "task": "t", "files": {"x": {"trial": "plain"}}}));
    let sent = stack.outcome("sent");
    agent.kill().and_then(|()| agent.wait()).unwrap();
    assert_eq!(plain.code, 0);
    assert_ends(&sent, "not_started", "run `spillway deploy`");

    let push = |keys: &str| {
        fs::write(stack.path("spillway.toml"), format!("name = 'old'\ntasks.t = {{ command = ['true'], {keys} }}"))
            .unwrap();
        stack.try_cli(&["config", "push"])
    };
    assert_eq!(push("retry_delay = '5s'").code, 0);
    let attach = |source| stack.try_cli(&["submit", "t", "--attach", source]);
    for refused in [push("reads = 's3://lab/'"), attach("trial:plain"), attach("spillway.toml")] {
        assert!(refused.code == 2 && refused.stderr.contains("un `spillway deploy`"), "{refused:?}");
    }
}
