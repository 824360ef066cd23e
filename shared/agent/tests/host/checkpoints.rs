//! Checkpoints: stored while a command runs and when it is stopped, and put back whole or not at all.

use spillway_control::agent::Host;
use spillway_engine::basics::time::{SECOND, Span};
use spillway_engine::model::files::access::Refusal;
use spillway_engine::model::mailbox::{AttemptId, AttemptSpec, Ending};
use spillway_fake_s3::Fault::Hold;

use crate::rig::{Rig, assert_says, wait_for};

/// The script runs in the checkpoint folder. `pause NAME` logs the name and waits for a file of that name.
fn attempt(rig: &Rig, number: u32, script: &str) -> AttemptSpec {
    let prelude =
        "pause() { echo paused at $1; until [ -e $DIR/$1 ]; do sleep 0.05; done; }; cd $SPILLWAY_CHECKPOINT_DIR";
    AttemptSpec { number, ..rig.shell_with(&[], &format!("{prelude}; {script}")) }
}

fn start_eager(rig: &mut Rig, script: &str) -> AttemptId {
    let mut spec = attempt(rig, 1, script);
    spec.files.as_mut().unwrap().checkpoint_every = Span(SECOND / 5);
    rig.start(spec)
}

/// What an attempt of this number finds, on a worker of its own or not.
fn found_by(rig: &mut Rig, number: u32) -> String {
    rig.said(attempt(rig, number, "grep -r . | sort"))
}

fn interrupt_at(rig: &mut Rig, attempt: &AttemptId, pause: &str) {
    rig.logged(attempt, &format!("paused at {pause}"));
    rig.with_host(|host| host.stop(attempt, Ending::Interrupted));
    assert_eq!(rig.ending(attempt), Ending::Interrupted);
}

#[test]
fn what_a_stopped_command_saves_is_stored_before_its_output_and_put_back() {
    let mut rig = Rig::ready();
    let script = "mkdir step-1; echo one > step-1/a; touch -d @1000000 step-1/a; ln -s step-1 latest; mkdir empty
        touch $SPILLWAY_OUTPUT_DIR/partial; trap 'echo two > b; exit' TERM; pause go";
    let first = rig.start(attempt(&rig, 1, script));
    interrupt_at(&mut rig, &first, "go");
    let calls = rig.s3().store().calls.clone();
    let at = |words| calls.iter().position(|call| call.contains(words)).unwrap();
    assert!(at("saved/1/manifest.json") < at("partial"));

    let script = "cat b latest/a; readlink latest; stat -c %Y step-1/a; ls -d empty; echo three > b";
    assert_eq!(rig.said(attempt(&rig, 3, script)), "two one step-1 1000000 empty");
    assert_eq!(rig.s3().list("own/saved/3/"), [""; 0], "a trial that succeeded has no use for a checkpoint");
}

#[test]
fn only_changed_files_are_sent_and_old_ones_are_removed() {
    let mut rig = Rig::ready();
    let script = "mkdir ../new; echo big > ../new/a; echo 1 > ../new/b; echo x > ../new/c; mv ../new set
        pause go; echo 2 > set/b; pause more; rm set/c; pause end";
    let first = start_eager(&mut rig, script);
    let holds = |rig: &Rig, objects: &[&str]| {
        wait_for("the objects", || (rig.s3().list("own/saved/1/files/") == objects).then_some(()));
    };
    rig.called("PUT manifest", 1);
    rig.touch("go");
    holds(&rig, &["1/set/a", "1/set/c", "2/set/b"]);
    rig.touch("more");
    holds(&rig, &["1/set/a", "2/set/b"]);
    interrupt_at(&mut rig, &first, "end");
    assert_eq!(rig.s3().count("PUT"), 7);
    assert_eq!(found_by(&mut rig, 2), "set/a:big set/b:2");
}

#[test]
fn a_file_that_is_being_written_never_gives_a_torn_checkpoint() {
    for (death, cause) in [
        ("pause end", "was open for writing"),
        ("trap '' TERM; pause end", "was open for writing"),
        ("kill -9 $$", "the command was killed"),
    ] {
        let mut rig = Rig::ready();
        let script = format!("echo whole > a; pause go; exec 3> a; echo half >&3; pause die; {death}");
        let first = start_eager(&mut rig, &script);
        rig.called("PUT manifest", 1);
        rig.touch("go");
        rig.logged(&first, r#"not stored yet: "a" was open for writing"#);
        rig.touch("die");
        if death.contains("pause") {
            interrupt_at(&mut rig, &first, "end");
        }
        rig.ending(&first);
        assert_says(rig.log(&first), &["the last checkpoint was not stored", cause]);
        assert_eq!(found_by(&mut rig, 2), "a:whole");
    }
}

#[test]
fn an_open_log_or_draft_does_not_hold_up_a_checkpoint() {
    let mut rig = Rig::ready();
    let script =
        "exec 3>> events 4> train.log 5> a.tmp; echo 1 >&3; echo 2 >&4; echo half >&5; echo whole > a; pause go";
    let first = rig.start(attempt(&rig, 1, script));
    interrupt_at(&mut rig, &first, "go");
    assert_eq!(found_by(&mut rig, 2), "a:whole events:1 train.log:2");
}

#[test]
fn a_command_may_write_on_while_its_checkpoint_is_sent() {
    let mut rig = Rig::ready();
    rig.s3().store().is_down = true;
    rig.s3().fail("PUT 2/a", Hold);
    let first = start_eager(&mut rig, "echo one > a; pause go; echo two > a; pause end");
    rig.called("PUT 1/a", 1);
    rig.touch("go");
    rig.logged(&first, "paused at end");
    rig.s3().store().is_down = false;
    // The worker dies in the middle of the next upload.
    rig.called("PUT 2/a", 1);
    rig.crash();
    let mut rig = rig.prepared(Default::default());
    assert_eq!(found_by(&mut rig, 2), "a:one");
}

#[test]
fn a_checkpoint_is_put_back_whole_or_not_at_all() {
    let mut rig = Rig::ready();
    for number in [1, 2] {
        assert_eq!(rig.run(attempt(&rig, number, "echo $SPILLWAY_ATTEMPT | tee a > b; false")), Ending::Exited(1));
    }
    assert_eq!(rig.run(attempt(&rig, 3, "false")), Ending::Exited(1));
    assert_eq!((rig.s3().list("own/saved/3/").len(), found_by(&mut rig, 4)), (0, "a:2 b:2".into()));
    rig.s3().remove("own/saved/2/files/1/b");
    assert_eq!(found_by(&mut rig, 4), "a:1 b:1");
    rig.s3().put("own/saved/1/files/1/a", "9\n");
    assert_says(rig.printed(attempt(&rig, 4, "test -z \"$(ls)\"")), &["attempt 1 is not whole"]);
}

#[test]
fn a_retry_runs_where_files_are_not_set_up() {
    let mut rig = Rig::ready();
    rig.services().grants.refusals.push(Refusal::NotSetUp("run `spillway deploy`".into()));
    assert_eq!(rig.run(attempt(&rig, 2, "true")), Ending::Exited(0));
    let under_an_older_scaler = AttemptSpec { files: None, ..attempt(&rig, 2, "touch a $SPILLWAY_OUTPUT_DIR/a") };
    assert_says(rig.printed(under_an_older_scaler), &["no file is stored"]);
    assert_eq!(rig.s3().count(""), 0);
}
