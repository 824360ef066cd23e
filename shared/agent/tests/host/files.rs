//! Inputs, outputs and the cache.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use spillway_agent::Account;
use spillway_control::agent::Host;
use spillway_engine::basics::time::{SECOND, Span};
use spillway_engine::basics::units::Size;
use spillway_engine::model::files::access::{Origin, Refusal};
use spillway_engine::model::files::{Address, Mark, Source, sha256};
use spillway_engine::model::mailbox::{AttemptSpec, Condition, Ending, WorkerSetup};
use spillway_fake_s3::Fault::{Cut, Hold, Refuse};

use crate::rig::{Rig, assert_says, wait_for};

const SHOW_A: &str = "cat $SPILLWAY_INPUT_DIR/a";

/// The files that the agent keeps out of any command's sight.
fn kept(rig: &Rig, pattern: &str) -> Vec<PathBuf> {
    let found = Command::new("find").arg(rig.path("state/files")).args(["-type", "f", "-path", pattern]).output();
    String::from_utf8(found.unwrap().stdout).unwrap().lines().map(PathBuf::from).collect()
}

#[test]
fn a_trial_without_files_gets_the_folders_and_calls_nobody() {
    let mut rig = Rig::ready();
    let script = "find $SPILLWAY_INPUT_DIR $SPILLWAY_OUTPUT_DIR $SPILLWAY_CHECKPOINT_DIR -empty | wc -l";
    let spec = rig.shell_with(&[], script);
    let attempt = spec.attempt.clone();
    assert_eq!(rig.printed(spec), ["3"]);
    assert_eq!(rig.run(rig.shell_with(&[], "false")), Ending::Exited(1));
    assert!(rig.report(&attempt).files.is_empty() && rig.s3().count("") == 0 && rig.services().grants.asked.is_empty());
}

#[test]
fn inputs_come_in_and_an_output_goes_on_to_the_next_trial() {
    let mut rig = Rig::ready();
    for (key, text) in [("walk 1.mp4", "video\n"), ("models/v3/重み", "weights\n"), ("models/v3/sub/b", "bias\n")] {
        rig.s3().put(&format!("data/{key}"), text);
    }
    rig.s3().fail("GET walk", Cut);
    let script =
        "cd $SPILLWAY_INPUT_DIR; cat 'видео 1' deep/model/重み; env | grep -ci grant; mv deep $SPILLWAY_OUTPUT_DIR";
    let first = rig.shell_with(&[("видео 1", "walk 1.mp4"), ("deep/model", "models/v3/")], script);
    let attempt = first.attempt.clone();
    assert_eq!(rig.said(first), "video weights 0");
    assert_eq!(rig.stored(&attempt), ["deep/model/sub/b=bias", "deep/model/重み=weights"]);
    assert!(rig.s3().store().keys.iter().all(|key| key.starts_with("GRANT")));

    let stored = rig.report(&attempt).files.stored.unwrap();
    assert_eq!((&*stored.bucket, stored.count, stored.bytes), ("own", 2, 13));
    assert_eq!(stored.manifest, sha256(rig.s3().get("own/out/a-1/manifest.json").unwrap()));
    let second = rig.shell_with(&[("poses", "")], "cat $SPILLWAY_INPUT_DIR/poses/deep/model/sub/b");
    let origin = Origin::Stored { root: Address::new("own", "out/a-1/"), manifest: stored.manifest };
    rig.services().grants.inputs.get_mut(&second.attempt).unwrap()[0].origin = origin;
    assert_eq!(rig.said(second), "bias");
    rig.close();
    assert_eq!(kept(&rig, "*"), Vec::<PathBuf>::new());
}

#[test]
fn the_slot_is_free_while_the_output_is_stored_and_the_ending_waits() {
    let mut rig = Rig::ready();
    rig.s3().fail("PUT manifest", Hold);
    let script = "echo partial > $SPILLWAY_OUTPUT_DIR/a; echo 40% > $SPILLWAY_PROGRESS; exit 3";
    let attempt = rig.start(rig.shell_with(&[], script));
    rig.called("PUT manifest", 1);
    let storing = |message: &String| message == "storing 8 of 8 bytes";
    wait_for("progress", || rig.report(&attempt).progress?.message.filter(storing));
    assert!(rig.report(&attempt).is_storing && rig.report(&attempt).ending.is_none());
    rig.s3().release();
    assert_eq!((rig.ending(&attempt), rig.stored(&attempt)), (Ending::Exited(3), vec!["a=partial".into()]));
    assert_eq!(rig.report(&attempt).progress.unwrap().fraction, Some(0.4));
}

#[test]
fn a_fetch_shows_as_progress_outlasts_the_timeout_and_obeys_a_cancel() {
    let mut rig = Rig::ready();
    for (key, is_cancelled) in [("slow", false), ("slower", true)] {
        rig.s3().put(&format!("data/{key}"), "text");
        rig.s3().fail("GET", Hold);
        let mut spec = rig.shell_with(&[("a", key)], "sleep 600");
        spec.task.timeout = Span(SECOND / 2);
        let attempt = rig.start(spec);
        wait_for("progress", || rig.report(&attempt).progress?.message.filter(|it| it == "fetching 0 of 4 bytes"));
        rig.called(&format!("GET data/{key}"), 1);
        if is_cancelled {
            rig.stop(&attempt)
        } else {
            rig.s3().release()
        }
        assert_eq!(rig.ending(&attempt), if is_cancelled { Ending::Stopped } else { Ending::TimedOut });
        assert!(is_cancelled || rig.report(&attempt).ran_for.0 >= SECOND * 3 / 2);
    }
}

#[test]
fn a_bad_input_fails_its_trial_alone_with_the_cause() {
    let mut rig = Rig::ready();
    rig.s3().put("data/secret", "text");
    rig.s3().put("data/bad/../a", "text");
    rig.s3().fail("GET secret", Refuse(403, "AccessDenied"));
    rig.services().grants.refusals.push(Refusal::BadInput("trial t-0 has not succeeded".into()));
    for (key, cause) in [
        ("any", "has not succeeded"),
        ("typo", "s3://data/typo: it does not exist"),
        ("typo/", "nothing is under that prefix"),
        ("secret", "s3://data/secret: AccessDenied"),
        ("bad/", "leads out of the folder"),
    ] {
        let attempt = rig.start(rig.shell_with(&[("a", key)], "true"));
        assert_says(rig.ending(&attempt), &["NotStarted", cause]);
        assert!(rig.report(&attempt).files.bad_input && rig.state().condition == Condition::Ready);
    }
    let mut spec = rig.shell("true");
    spec.task.files.insert("weights".into(), Address::new("data", "typo"));
    let attempt = rig.start(rig.with_files(spec, &[("a", "secret")]));
    assert_says(rig.ending(&attempt), &["NotStarted", "the task's file", "weights"]);
    assert!(!rig.report(&attempt).files.bad_input);
}

#[test]
fn what_cannot_be_stored_is_named_and_the_rest_is_stored() {
    let mut rig = Rig::ready();
    fs::write(rig.path("private"), "private").unwrap();
    let run = |rig: &mut Rig, script: &str| {
        let attempt = rig.start(rig.shell_with(&[], &format!("cd $SPILLWAY_OUTPUT_DIR; echo ok > a; {script}")));
        (rig.ending(&attempt), rig.stored(&attempt).join(" "), rig.log(&attempt))
    };
    let (ending, stored, log) = run(&mut rig, "mkfifo pipe; ln -s $PWD/a b");
    assert_eq!((ending, &*stored), (Ending::Exited(0), "a=ok b=ok"));
    assert_says(log, &["left out of the output", "a named pipe"]);
    for (script, cause, rest) in [
        ("ln -s $DIR/private b", "leads out of the folder", "a=ok"),
        (r"touch $(printf 'caf\351')", "not UTF-8", "a=ok"),
        ("cd ..; rm -r output; ln -s $DIR output", "cannot open the folder", ""),
    ] {
        let (ending, stored, _) = run(&mut rig, script);
        assert_says(ending, &["BadOutput", cause]);
        assert_eq!(stored, rest);
    }
    assert_eq!(run(&mut rig, "ln -s / b; exit 3").0, Ending::Exited(3));
}

#[test]
fn a_worker_that_cannot_reach_s3_hands_back() {
    let mut rig = Rig::new();
    rig.settings.patience = SECOND;
    let mut rig = rig.prepared(WorkerSetup::default());
    rig.s3().store().is_down = true;
    rig.services().grants.refusals.push(Refusal::Passing("throttled".into()));
    assert_says(rig.run(rig.shell_with(&[("a", "a")], "true")), &["HandedBack", "s3://data/a", "of trying"]);
    let attempt = rig.start(rig.shell_with(&[], "echo 1 | tee $SPILLWAY_OUTPUT > $SPILLWAY_OUTPUT_DIR/a"));
    assert_says(rig.ending(&attempt), &["HandedBack", "not stored", "SlowDown"]);
    assert!(rig.output(&attempt).is_none() && rig.report(&attempt).files.is_empty());

    rig.s3().store().is_down = false;
    rig.s3().fail("PUT held", Hold);
    let attempt = rig.start(rig.shell_with(&[], "touch $SPILLWAY_OUTPUT_DIR/held"));
    rig.called("PUT held", 1);
    rig.stop(&attempt);
    assert_eq!(rig.ending(&attempt), Ending::Stopped);
    rig.logged(&attempt, "no time to store");
}

#[test]
fn keys_are_renewed_before_they_expire() {
    let mut rig = Rig::ready();
    rig.services().grants.keys_last = Some(Span::default());
    assert_eq!(rig.run(rig.shell_with(&[], "touch $SPILLWAY_OUTPUT_DIR/a")), Ending::Exited(0));
    assert_eq!(rig.s3().store().keys, ["GRANT2", "GRANT3"]);
}

#[test]
fn the_cache_serves_nothing_stale_altered_forbidden_or_of_another_tenant() {
    let mut rig = Rig::ready();
    let s3 = rig.s3();
    let read = |rig: &mut Rig, tenant: &str| {
        let spec = rig.shell_with(&[("a", "a")], &format!("{SHOW_A}; printf 'bad' > $SPILLWAY_INPUT_DIR/a"));
        (rig.said(AttemptSpec { tenant: tenant.into(), ..spec }), s3.count("GET data/a"))
    };
    s3.put("data/a", "one");
    assert_eq!([read(&mut rig, "ada"), read(&mut rig, "ada")], [("one".into(), 1), ("one".into(), 1)]);
    assert_eq!(rig.state().cached, [Mark::of("ada", &Source::S3(Address::new("data", "a")))].into());
    fs::write(&kept(&rig, "*/cache/*")[0], "bad").unwrap();
    assert_eq!(read(&mut rig, "ada"), ("one".into(), 2));
    assert_eq!(read(&mut rig, "bob"), ("one".into(), 3));
    s3.put("data/a", "two");
    assert_eq!(read(&mut rig, "bob"), ("two".into(), 4));
    ["HEAD", "GET"].iter().for_each(|method| s3.fail(method, Refuse(403, "AccessDenied")));
    assert_says(rig.run(AttemptSpec { tenant: "bob".into(), ..rig.shell_with(&[("a", "a")], "true") }), &["Denied"]);
}

#[test]
fn the_cache_drops_the_least_recently_used_and_does_not_outlive_the_agent() {
    let mut rig = Rig::new();
    rig.settings.cache_size = Size { mib: 1 };
    let mut rig = rig.prepared(WorkerSetup::default());
    for (key, size) in [("a", 400_000), ("b", 400_000), ("c", 400_000), ("huge", 1_100_000)] {
        rig.s3().put(&format!("data/{key}"), vec![0; size]);
    }
    for key in ["a", "b", "a", "c", "huge", "a", "b", "huge"] {
        assert_eq!(rig.run(rig.shell_with(&[("a", key)], "test -s $SPILLWAY_INPUT_DIR/a")), Ending::Exited(0));
    }
    assert_eq!(["a", "b", "c", "huge"].map(|key| rig.s3().count(&format!("GET data/{key}"))), [1, 2, 1, 2]);
    assert_eq!((kept(&rig, "*/cache/*").len(), rig.state().cached.len()), (2, 2));
    rig.crash();
    rig.boot();
    wait_for("the cache to go", || kept(&rig, "*").is_empty().then_some(()));
}

#[test]
fn the_next_step_finds_a_large_output_where_it_was_made() {
    let mut rig = Rig::ready();
    let first = rig.start(rig.shell_with(&[], "cd $SPILLWAY_OUTPUT_DIR; seq 200000 > large; echo small > small"));
    assert_eq!(rig.ending(&first), Ending::Exited(0));
    assert_eq!(rig.state().cached, [Mark::of("default", &Source::Trial { trial: "t-1".into() })].into());
    let second = rig.shell_with(&[("a", "")], "cd $SPILLWAY_INPUT_DIR/a; tail -n 1 large; cat small");
    let manifest = rig.report(&first).files.stored.unwrap().manifest;
    let origin = Origin::Stored { root: Address::new("own", "out/a-1/"), manifest };
    rig.services().grants.inputs.get_mut(&second.attempt).unwrap()[0].origin = origin;
    assert_eq!(rig.said(second), "200000 small");
    assert_eq!(["manifest", "large", "small"].map(|name| rig.s3().count(&format!("GET {name}"))), [1, 0, 1]);
}

#[test]
fn a_source_that_is_replaced_in_mid_fetch_is_fetched_again() {
    let mut rig = Rig::ready();
    rig.s3().put("data/a", "old");
    rig.s3().fail("GET", Hold);
    let attempt = rig.start(rig.shell_with(&[("a", "a")], SHOW_A));
    rig.called("GET", 1);
    rig.s3().put("data/a", "newer");
    rig.s3().release();
    assert_eq!((rig.ending(&attempt), rig.log(&attempt)), (Ending::Exited(0), vec!["newer".into()]));
}

#[test]
fn an_expected_attempt_has_its_inputs_before_it_starts() {
    let mut rig = Rig::ready();
    rig.s3().put("data/a", "text");
    let [next, recalled, missing] = ["a", "a", "late"].map(|key| rig.shell_with(&[("a", key)], SHOW_A));
    [&next, &recalled, &missing].iter().for_each(|spec| rig.with_host(|host| host.expect(spec)));
    wait_for("the inputs", || (kept(&rig, "*/a").len() == 2).then_some(()));
    rig.called("GET data/late", 1);
    rig.with_host(|host| host.forget(&recalled.attempt));
    rig.s3().store().is_down = true;
    assert_eq!((rig.said(next), rig.s3().count("GET data/a")), ("text".into(), 1));
    wait_for("the recalled inputs to go", || kept(&rig, "*/a").is_empty().then_some(()));

    rig.s3().store().is_down = false;
    rig.s3().put("data/late", "late");
    assert_eq!(rig.said(missing), "late");
}

#[test]
fn a_resident_keeps_its_tasks_files_and_sees_only_each_trials_own() {
    const SERVER: &str = r#"cd $SPILLWAY_OUTPUT_DIR; weights=$(cat $SPILLWAY_INPUT_DIR/in/weights); n=0
        while read -r line; do n=$((n + 1)); seen=$(ls . ; ls $SPILLWAY_INPUT_DIR/in)
        echo $weights $seen > $n; echo "${line%%,*}, \"output\": 1}"; done"#;
    let mut rig = Rig::ready();
    let serve = |rig: &mut Rig, name: &str| {
        let mut spec = rig.spec(json!({"command": ["sh", "-c", SERVER], "resident": true}));
        spec.task.files.insert("in/weights".into(), Address::new("data", "weights"));
        let attempt = rig.start(rig.with_files(spec, &[(name, "a")]));
        assert_eq!(rig.ending(&attempt), Ending::Exited(0));
        rig.stored(&attempt).join(", ")
    };
    rig.s3().put("data/a", "text");
    rig.s3().put("data/weights", "v1");
    assert_eq!([serve(&mut rig, "in/a"), serve(&mut rig, "in/b")], ["1=v1 a weights", "2=v1 b weights"]);
    rig.s3().put("data/weights", "v2");
    assert_eq!(serve(&mut rig, "in/c"), "1=v2 c weights");
}

#[test]
#[ignore = "needs root"]
fn under_a_root_agent_a_trial_owns_its_files_and_reaches_no_others() {
    let mut rig = Rig::new();
    rig.settings.user = Account::find("nobody").unwrap();
    let mut rig = rig.prepared(WorkerSetup::default());
    rig.s3().put("data/p/sub/a", "text");
    let script =
        "set -e; mv $SPILLWAY_INPUT_DIR/in/p $SPILLWAY_OUTPUT_DIR; cd $SPILLWAY_OUTPUT_DIR; echo more >> p/sub/a
        if ls $DIR/state/files; then exit 1; fi; echo up; until [ -e $DIR/go ]; do sleep 0.05; done";
    let attempt = rig.start(rig.shell_with(&[("in/p", "p/")], script));
    rig.logged(&attempt, "up");
    // As where the kernel lets anyone make a hard link to any file.
    rig.touch("private");
    fs::hard_link(rig.path("private"), rig.path("state/runs/a-1/output/linked")).unwrap();
    rig.touch("go");
    assert_says(rig.ending(&attempt), &["BadOutput", "linked", "belongs to another user"]);
    assert_eq!(rig.stored(&attempt), ["p/sub/a=textmore"]);
}

/// A disk of 16 MiB for the state folder.
struct SmallDisk(PathBuf);

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs the right to mount"]
fn too_much_for_the_disk_fails_that_trial_alone() {
    let mut rig = Rig::new();
    fs::create_dir(rig.path("state")).unwrap();
    let mounted =
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=16m", "small"]).arg(rig.path("state")).status();
    assert!(mounted.unwrap().success());
    rig.settings.min_free_disk = Size { mib: 1 };
    let mut rig = rig.prepared(WorkerSetup::default());
    let _disk = SmallDisk(rig.path("state"));
    for (key, megabytes) in [("huge", 20), ("cached", 5), ("large", 13)] {
        rig.s3().put(&format!("data/{key}"), vec![0; megabytes * 1_000_000]);
    }
    let attempt = rig.start(rig.shell_with(&[("a", "huge")], "true"));
    assert_says(rig.ending(&attempt), &["NotStarted", "the inputs have 20 MB, and the worker's disk has room for 15"]);
    assert!(rig.report(&attempt).files.bad_input && rig.s3().count("GET") == 0);
    for (key, cached) in [("cached", 1), ("large", 0)] {
        assert_eq!(rig.run(rig.shell_with(&[("a", key)], "true")), Ending::Exited(0));
        assert_eq!(kept(&rig, "*/cache/*").len(), cached);
    }
    let attempt = rig.start(rig.shell_with(&[], "cat /dev/zero > $SPILLWAY_OUTPUT_DIR/flood"));
    assert_eq!((rig.ending(&attempt), rig.state().condition), (Ending::Exited(1), Condition::Ready));
    assert_says(rig.report(&attempt), &["No space left", "stored: Some"]);
    rig.close();
}
