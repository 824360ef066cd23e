//! What a command is given, and what becomes of what it gives back.

use std::path::Path;

use serde_json::json;
use spillway_agent::Account;
use spillway_control::agent::Host;
use spillway_engine::basics::json::Json;
use spillway_engine::model::mailbox::{AttemptSpec, Ending, Progress, WorkerSetup};

use crate::rig::{Rig, assert_says, is_rerun_without_privilege, wait_for};

#[test]
fn input_and_output_pass_unchanged() {
    let mut rig = Rig::ready();
    let text = "{\"b\": 1.10,\n \"a\": [123456789012345678901234567890, \"\\u00e9$(x)\"]}";
    let spec =
        AttemptSpec { input: Json::parse(text).unwrap(), ..rig.shell(r#"cp "$SPILLWAY_INPUT" "$SPILLWAY_OUTPUT""#) };
    let attempt = rig.start(spec);
    assert_eq!(rig.ending(&attempt), Ending::Exited(0));
    assert_eq!(rig.output(&attempt).as_deref(), Some(text));
}

#[test]
fn ids_and_arguments_meet_no_shell() {
    let mut rig = Rig::ready();
    let spec =
        rig.shell(r#"printf '%s\n' "$SPILLWAY_TRIAL_ID" "$SPILLWAY_ATTEMPT $SPILLWAY_WORKER $SPILLWAY_POOL" "$@""#);
    let spec =
        AttemptSpec { trial: "../$(id)\0'".into(), number: 2, args: vec!["a b".into(), "; exit 1".into()], ..spec };
    assert_eq!(rig.printed(spec), ["../$(id)\u{fffd}'", "2 rig-1 gpu", "a b", "; exit 1"]);
}

#[test]
fn a_trial_has_an_empty_stdin_and_a_scratch_folder_that_is_removed() {
    let mut rig = Rig::ready();
    let printed = rig.printed(rig.shell("cat; ls -A; mkdir -p a/b; ln -s $DIR a/b/link; chmod 500 a/b a; pwd"));
    assert_eq!(printed.len(), 1, "{printed:?}");
    assert!(printed[0].ends_with("/scratch") && !Path::new(&printed[0]).parent().unwrap().exists());
    assert!(rig.path("nvidia-smi").exists(), "a link was followed");
}

#[test]
fn a_trial_inherits_the_environment_without_credentials() {
    let mut rig = Rig::new();
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN"] {
        rig.set(name, "the agent's");
    }
    rig.set("CONDA_PREFIX", "/opt/conda");
    let mut rig = rig.prepared(WorkerSetup::default());
    let printed = rig.printed(rig.spec(json!({"command": ["env"], "env": {"MODE": "fast"}})));
    assert!(!printed.concat().contains("the agent's"), "{printed:?}");
    assert_says(printed, &["CONDA_PREFIX=/opt/conda", "MODE=fast", "\"CUDA_VISIBLE_DEVICES=\""]);
}

#[test]
fn a_trial_gets_the_hard_limit_of_open_files_and_a_users_name() {
    if !is_rerun_without_privilege("ulimit -Sn 256; ulimit -Hn 1000") {
        return;
    }
    let mut rig = Rig::ready();
    let script = r#"ulimit -Sn; [ "$USER $LOGNAME" = "$(id -un) $(id -un)" ]"#;
    assert_eq!(rig.printed(rig.shell(script)), ["1000"]);
}

#[test]
fn a_failure_comes_with_its_code_and_the_end_of_stderr() {
    let mut rig = Rig::ready();
    let attempt = rig.start(rig.shell("seq 100000 >&2; echo 'no such video' >&2; echo fine; exit 3"));
    assert_eq!(rig.ending(&attempt), Ending::Exited(3));
    let tail = rig.report(&attempt).stderr_tail.unwrap();
    assert!(tail.ends_with("100000\nno such video") && tail.len() <= 1500, "{tail}");

    assert_eq!(rig.run(rig.shell("kill -SEGV $$")), Ending::Signalled(11));
    assert_eq!(rig.run(rig.shell("kill -TERM 0")), Ending::Signalled(15));
    assert_says(rig.run(rig.shell("kill -40 $$")), &["Signalled"]);
    assert_says(rig.run(rig.spec(json!({"command": ["pyhton"]}))), &["NotStarted", "pyhton", "No such file"]);
}

#[test]
fn an_output_must_be_a_plain_file_of_at_most_64_kib_of_json() {
    let mut rig = Rig::ready();
    let string_of = |bytes: usize| format!(r#"printf '"%0{}d"\n' 0 > $SPILLWAY_OUTPUT"#, bytes - 2);
    assert_eq!(rig.run(rig.shell(&string_of(65_536))), Ending::Exited(0));
    for (script, words) in [
        (string_of(65_537).as_str(), "larger than 64 KiB"),
        ("truncate -s 10G $SPILLWAY_OUTPUT", "larger than 64 KiB"),
        ("echo {oops} > $SPILLWAY_OUTPUT", "not valid JSON"),
        ("echo '[1, NaN]' > $SPILLWAY_OUTPUT", "holds NaN"),
        ("(printf %01100d | tr 0 [; printf %01100d | tr 0 ]) > $SPILLWAY_OUTPUT", "past a limit"),
        ("printf 1%05000d > $SPILLWAY_OUTPUT", "past a limit"),
        ("mkfifo $SPILLWAY_OUTPUT", "a named pipe"),
        ("mkdir $SPILLWAY_OUTPUT", "a folder"),
        ("ln -s $SPILLWAY_INPUT $SPILLWAY_OUTPUT", "a link"),
    ] {
        assert_says(rig.run(rig.shell(script)), &["BadOutput", words]);
    }
    assert_eq!(rig.run(rig.shell("echo {oops} > $SPILLWAY_OUTPUT; exit 2")), Ending::Exited(2));
}

#[test]
fn progress_shows_while_the_trial_runs() {
    let mut rig = Rig::ready();
    let attempt = rig.start(rig.shell("printf '0.1\\n40%% epoch 2\\n' > $SPILLWAY_PROGRESS; sleep 600"));
    let progress = wait_for("progress", || rig.report(&attempt).progress);
    assert_eq!(progress, Progress { fraction: Some(0.4), message: Some("epoch 2".into()) });
    rig.stop(&attempt);
    assert_eq!(rig.ending(&attempt), Ending::Stopped);
}

#[test]
fn a_result_survives_restarts_until_it_is_forgotten() {
    let mut rig = Rig::ready();
    let attempt = rig.start(rig.shell("echo '[1.0]' > $SPILLWAY_OUTPUT"));
    rig.ending(&attempt);
    let report = rig.report(&attempt);
    rig.crash();
    rig.boot();
    assert_eq!((rig.report(&attempt), rig.output(&attempt)), (report, Some("[1.0]".into())));

    rig.with_host(|host| host.forget(&attempt));
    rig.crash();
    rig.boot();
    assert_eq!(rig.state().attempts, []);
}

#[test]
fn two_agents_cannot_share_a_state_folder() {
    let (first, mut second) = (Rig::ready(), Rig::new());
    second.settings.state_dir = first.settings.state_dir.clone();
    assert_says(second.try_boot(), &["another agent is using"]);
}

#[test]
#[ignore = "needs root"]
fn under_a_root_agent_a_trial_is_unprivileged() {
    assert!(nix::unistd::Uid::effective().is_root(), "only root can run a trial as another user");
    let mut rig = Rig::new();
    let nobody = Account::find("nobody").unwrap().unwrap();
    rig.settings.user = Some(nobody.clone());
    let mut rig = rig.prepared(WorkerSetup::default());
    let script =
        "set -e; grep -E '^(Uid|Groups|CapPrm)' /proc/self/status | xargs; cat $SPILLWAY_INPUT > $SPILLWAY_OUTPUT
        touch file; echo ok > /dev/stdout
        if kill -0 $PPID || ls $DIR/state/attempts || cat /proc/$PPID/environ; then exit 1; fi 2>/dev/null";
    let (uid, gid) = (nobody.uid, nobody.gid);
    let identity = format!("Uid: {uid} {uid} {uid} {uid} Groups: {gid} CapPrm: 0000000000000000");
    assert_eq!(rig.printed(rig.shell(script)), [identity.as_str(), "ok"]);
}
