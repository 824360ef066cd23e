//! Whatever a trial or a killed agent leaves behind, the agent goes on, and so does the next.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use spillway_engine::basics::time::Span;
use spillway_engine::model::mailbox::{AttemptId, Ending, WorkerSetup};

use crate::rig::{Rig, assert_says, is_alive, is_rerun_without_privilege, wait_for};

/// Makes folders that are deep, wide and locked, with links that lead out of them.
const THICKET: &str = r#"
import os
for name in range(3000):
    os.makedirs(f"wide/{name}/" + "a/" * (12 if name % 100 == 0 else 0))
os.chmod("wide", 0o500)
for depth in range(20000):
    os.mkdir("d")
    if depth % 1000 == 0:
        os.symlink(os.environ["DIR"], "link")
        os.mkfifo(b"\xff\n")
    os.chdir("d")
    if depth % 3 == 0:
        os.chmod("..", 0o000 if depth % 2 else 0o500)
"#;

fn is_cleared(rig: &Rig) -> bool {
    rig.settings.state_dir.join("runs").read_dir().unwrap().count() == 0
}

fn by_hand(rig: &Rig, script: &str) {
    let mut shell = Command::new("sh");
    let shell =
        shell.args(["-ec", script, THICKET]).current_dir(&rig.settings.state_dir).envs(&rig.settings.environment);
    assert!(shell.status().unwrap().success());
}

#[test]
fn a_folder_goes_however_deep_wide_or_locked_with_few_open_files() {
    if !is_rerun_without_privilege("ulimit -n 100") {
        return;
    }
    // On some disks this many folders take minutes.
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut rig = Rig::new();
    rig.settings.state_dir = memory.path().to_owned();
    let mut rig = rig.prepared(WorkerSetup::default());
    assert_eq!(rig.run(rig.spec(json!({"command": ["python3", "-c", THICKET]}))), Ending::Exited(0));
    wait_for("the folder to go", || is_cleared(&rig).then_some(()));

    rig.crash();
    by_hand(&rig, r#"mkdir runs/left; (cd runs/left; python3 -c "$0"); chmod 0 runs/left"#);
    let rig = rig.prepared(WorkerSetup::default());
    wait_for("the leftover to go", || is_cleared(&rig).then_some(()));
    assert!(rig.path("nvidia-smi").exists(), "a link was followed");
}

#[test]
#[ignore = "needs the right to mount"]
fn a_mount_in_a_trials_folder_keeps_its_files() {
    let mut rig = Rig::ready();
    fs::create_dir(rig.path("data")).unwrap();
    rig.touch("data/precious");
    let attempt = rig.start(rig.shell("mkdir a mounted z; touch a/x z/x; pwd; mount --bind $DIR/data mounted"));
    assert_eq!(rig.ending(&attempt), Ending::Exited(0), "{:?}", rig.report(&attempt));
    let scratch = PathBuf::from(&rig.log(&attempt)[0]);
    assert!(Command::new("umount").arg(scratch.join("mounted")).status().unwrap().success());
    assert!(rig.path("data/precious").exists());
    assert_eq!(scratch.read_dir().unwrap().count(), 1);
}

#[test]
fn a_trial_that_locks_or_removes_the_agents_folders_costs_no_other() {
    if !is_rerun_without_privilege("true") {
        return;
    }
    let mut rig = Rig::ready();
    for script in [
        "mkfifo ../engine $SPILLWAY_PROGRESS $DIR/state/probe",
        "ln -s /dev/zero $SPILLWAY_PROGRESS; echo $DIR/planted > ../engine",
        "chmod 0 ../out .. ../.. $DIR/state",
        "rm -rf $DIR/state/attempts; touch $DIR/state/attempts",
        "rm -rf $DIR/state",
    ] {
        rig.run(rig.shell(script));
        assert_eq!(rig.printed(rig.shell("echo next")), ["next"], "after {script}");
    }
}

#[test]
fn an_agent_starts_whatever_is_in_its_state_folder() {
    let mut rig = Rig::ready();
    rig.crash();
    rig.install("planted", "touch $DIR/ran");
    by_hand(
        &rig,
        r#"rm lock; mkdir -p runs/a runs/b attempts/folder/x logs/folder/x
        mkfifo lock setup.done probe attempts/pipe logs/pipe runs/pipe runs/a/engine
        printf %s $DIR/planted > runs/b/engine
        truncate -s 100G attempts/huge logs/huge; ln -s /dev/zero attempts/link; ln -s $DIR runs/link
        echo '{"report": {"attempt": "cut-sh' > attempts/cut; touch 'attempts/no id'
        echo '{"report": {"attempt": "other", "ending": "stopped"}}' > attempts/posing
        printf '{"report": {"attempt": "wordy", "ending": "stopped", "has_output": true}, "output": "%0500000d"}' 0 \
            > attempts/wordy"#,
    );
    let mut rig = rig.prepared(WorkerSetup { setup: Some("true".into()), ..WorkerSetup::default() });
    let names: Vec<String> = rig.state().attempts.into_iter().map(|report| report.attempt.0).collect();
    assert_eq!(names, ["cut", "folder", "huge", "link", "pipe", "posing", "wordy"]);
    for attempt in names.into_iter().map(AttemptId) {
        assert_says(rig.ending(&attempt), &["Lost"]);
        assert_eq!(rig.output(&attempt), None);
    }
    assert!(is_cleared(&rig) && !rig.path("ran").exists() && !rig.path("state/logs/huge").exists());
    assert_eq!(rig.printed(rig.shell("echo next")), ["next"]);
}

/// Starts a trial, and kills the agent and the keeper in such a way that neither can end it. Gives the trial's process.
fn orphan(rig: &mut Rig, script: &str) -> String {
    rig.start(rig.shell(&format!("{script}\necho $PPID > $DIR/pids; echo $$ >> $DIR/pids; exec sleep 600")));
    let pids = rig.lines("pids", 2);
    by_hand(rig, &format!("kill -STOP {}", pids[0]));
    rig.crash();
    let _ = Command::new("sh").args(["-c", "kill -KILL $0", &pids[0]]).status();
    pids[1].clone()
}

#[test]
fn an_agent_that_cannot_start_still_ends_what_the_last_one_left() {
    let mut rig = Rig::new();
    rig.settings.use_cgroups = false;
    let mut rig = rig.prepared(WorkerSetup::default());
    let pid = orphan(&mut rig, "");
    assert!(is_alive(&pid));
    by_hand(&rig, "chmod 700 .");
    rig.settings.user = spillway_agent::Account::find("nobody").unwrap();
    assert_says(rig.try_boot(), &["may not enter"]);
    wait_for("the process to end", || (!is_alive(&pid)).then_some(()));
}

#[test]
#[ignore = "needs a writable cgroup"]
fn any_agent_clears_the_cgroups_of_a_dead_one_and_spares_those_of_the_living() {
    const NOTE_CGROUP: &str = r#"for mount in /sys/fs/cgroup /sys/fs/cgroup/unified; do
        [ ! -e $mount/cgroup.controllers ] || group=$mount$(sed -n 's/^0:://p' /proc/self/cgroup); done
        mkdir -p $group/inner/most; echo $group > $DIR/cgroup"#;
    let (mut killed, mut living) = (Rig::ready(), Rig::ready());
    assert_says(killed.with_host(|host| host.describe()), &["in cgroups"]);
    let spared = living.start(living.shell(&format!("{NOTE_CGROUP}; until [ -e $DIR/go ]; do sleep 0.05; done")));
    let pid = orphan(&mut killed, NOTE_CGROUP);
    let [dead, alive] = [&killed, &living].map(|rig| PathBuf::from(&rig.lines("cgroup", 1)[0]));
    let of_last_release = dead.with_file_name(format!("spillway-{:016x}", fastrand::u64(..)));
    fs::create_dir(&of_last_release).unwrap();

    let _another = Rig::ready();
    wait_for("the cgroups to go", || (!dead.exists() && !of_last_release.exists() && !is_alive(&pid)).then_some(()));
    assert!(alive.join("inner/most").exists());
    living.touch("go");
    assert_eq!(living.ending(&spared), Ending::Exited(0));
    assert!(!alive.exists());
}

#[test]
fn a_panic_ends_its_own_attempt_and_processes_and_no_other() {
    let mut rig = Rig::ready();
    let neighbour = rig.start(rig.shell("until [ -e $DIR/go ]; do sleep 0.05; done"));
    for (count, resident) in [(1, false), (2, true)] {
        let mut spec =
            rig.spec(json!({"command": ["sh", "-c", "echo $$ >> $DIR/pids; sleep 600"], "resident": resident}));
        // No config allows this, and adding to it overflows.
        spec.task.kill_grace = Span(Duration::MAX);
        let attempt = rig.start(spec);
        let pid = rig.lines("pids", count).pop().unwrap();
        rig.stop(&attempt);
        assert_says(rig.ending(&attempt), &["Lost", "a bug of its own", "overflow"]);
        assert!(!is_alive(&pid));
        rig.log(&attempt);
    }
    rig.touch("go");
    assert_eq!(rig.ending(&neighbour), Ending::Exited(0));
    assert!(is_cleared(&rig));
}
