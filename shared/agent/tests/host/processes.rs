//! Every process ends, however it behaves, with a cgroup where the machine allows one and without.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use spillway_engine::model::mailbox::{Ending, WorkerSetup};

use crate::rig::{Rig, assert_says, is_alive, wait_for};

/// Leaves four processes that hold the output pipe, and lists them in `$DIR/pids`: a plain child, one that ignores
/// SIGTERM, a stopped one, and a daemon that ignores SIGTERM and has shed its parent, session and environment.
const LITTER: &str = r#"
    sleep 600 & echo $! >> $DIR/pids
    sh -c 'trap "" TERM; echo $$ >> $DIR/pids; exec sleep 600' &
    sh -c 'echo $$ >> $DIR/pids; kill -STOP $$' &
    (setsid env -i /bin/sh -c 'trap "" TERM; echo $$ >> $0/pids; exec /bin/sleep 600' $DIR &)
    until [ $(wc -l < $DIR/pids) = 4 ]; do sleep 0.05; done
"#;

fn rigs() -> [Rig; 2] {
    [false, true].map(|use_cgroups| {
        let mut rig = Rig::new();
        rig.settings.use_cgroups = use_cgroups;
        rig.prepared(WorkerSetup::default())
    })
}

#[track_caller]
fn assert_gone(pids: &[String]) {
    assert_eq!(pids.iter().filter(|pid| is_alive(pid)).collect::<Vec<_>>(), [""; 0]);
}

fn signal(pid: &str, signal: Signal) {
    kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
}

#[test]
fn a_cancel_ends_every_process_before_the_slot_is_free() {
    for mut rig in rigs() {
        let attempt = rig.start(rig.shell(&format!("{LITTER} trap '' TERM; sleep 600")));
        let pids = rig.lines("pids", 4);
        assert!(pids.iter().all(|pid| is_alive(pid)));
        rig.stop(&attempt);
        assert_eq!(rig.ending(&attempt), Ending::Stopped);
        assert_gone(&pids);
    }
}

#[test]
fn the_commands_own_exit_ends_what_it_left() {
    for mut rig in rigs() {
        assert_eq!(rig.run(rig.spec(json!({"command": ["sh", "-c", LITTER], "kill_grace": "1h"}))), Ending::Exited(0));
        assert_gone(&rig.lines("pids", 4));
    }
}

#[test]
fn a_timeout_ends_a_trial_that_keeps_forking() {
    for mut rig in rigs() {
        let script = "trap '' TERM; while :; do (setsid sleep 600 & echo $! >> $DIR/pids); sleep 0.02; done";
        let spec = rig.spec(json!({"command": ["sh", "-c", script], "timeout": "3s", "kill_grace": "200ms"}));
        assert_eq!(rig.run(spec), Ending::TimedOut);
        assert_gone(&rig.lines("pids", 1));
    }
}

#[test]
fn a_child_gets_the_whole_grace_period_to_save_its_work() {
    let mut rig = Rig::ready();
    let child = "trap 'sleep 2; echo saved; exit' TERM; echo > $DIR/up; while :; do sleep 0.1; done 2>/dev/null";
    let attempt = rig.start(rig.spec(json!({"command": ["sh", "-c", "sh -c \"$0\"; :", child], "kill_grace": "1h"})));
    rig.lines("up", 1);
    rig.stop(&attempt);
    assert_eq!(rig.ending(&attempt), Ending::Stopped);
    assert_eq!(rig.log(&attempt), ["saved"]);
}

#[test]
fn a_trial_that_is_stopped_at_once_leaves_nothing() {
    let mut rig = Rig::ready();
    let attempt = rig.start(rig.shell("sleep 600"));
    rig.stop(&attempt);
    assert_eq!(rig.ending(&attempt), Ending::Stopped);
    assert_eq!(rig.path("state/runs").read_dir().unwrap().count(), 0);
}

#[test]
fn the_agents_death_ends_the_trial_and_the_next_agent_reports_it_lost() {
    for mut rig in rigs() {
        let attempt =
            rig.start(rig.spec(json!({"command": ["sh", "-c", format!("{LITTER} wait")], "kill_grace": "1h"})));
        let pids = rig.lines("pids", 4);
        rig.crash();
        wait_for("the processes to end", || pids.iter().all(|pid| !is_alive(pid)).then_some(()));
        rig.boot();
        assert_says(rig.ending(&attempt), &["Lost", "restarted"]);
        wait_for("its folder to go", || rig.path("state/runs").read_dir().unwrap().next().is_none().then_some(()));
    }
}

/// Lists its keeper, then itself, a daemon, and a child without an environment.
const WITH_KEEPER: &str = "echo $PPID > $DIR/pids; echo $$ >> $DIR/pids; (setsid sleep 600 & echo $! >> $DIR/pids)
    (env -i /bin/sleep 600 & echo $! >> $DIR/pids); sleep 600";

#[test]
fn processes_end_even_if_their_keeper_is_killed() {
    for mut rig in rigs() {
        let attempt = rig.start(rig.shell(WITH_KEEPER));
        let pids = rig.lines("pids", 4);
        signal(&pids[0], Signal::SIGKILL);
        assert_says(rig.ending(&attempt), &["Lost"]);
        assert_gone(&pids);
    }
}

#[test]
fn a_restarted_agent_finds_what_outlived_both_the_agent_and_the_keeper() {
    for mut rig in rigs() {
        let attempt = rig.start(rig.shell(WITH_KEEPER));
        let pids = rig.lines("pids", 4);
        signal(&pids[0], Signal::SIGSTOP);
        rig.crash();
        signal(&pids[0], Signal::SIGKILL);
        // Another test's agent may already have cleared a cgroup.
        assert!(rig.settings.use_cgroups || pids[1..].iter().all(|pid| is_alive(pid)));
        rig.boot();
        assert_says(rig.ending(&attempt), &["Lost"]);
        assert_gone(&pids[1..]);
    }
}

#[test]
fn ending_one_trial_spares_its_neighbour() {
    for mut rig in rigs() {
        let neighbour = rig.start(rig.shell("until [ -e $DIR/go ]; do sleep 0.05; done"));
        assert_eq!(rig.run(rig.shell(LITTER)), Ending::Exited(0));
        rig.touch("go");
        assert_eq!(rig.ending(&neighbour), Ending::Exited(0));
    }
}

#[test]
fn a_trial_that_is_signalled_together_with_the_agent_has_not_failed() {
    let mut rig = Rig::ready();
    let attempt = rig.start(rig.shell("echo $$ > $DIR/pids; exec sleep 600"));
    signal(&rig.lines("pids", 1)[0], Signal::SIGTERM);
    rig.stop(&attempt);
    assert_eq!(rig.ending(&attempt), Ending::Stopped);
}

#[test]
#[ignore = "needs a delegated cgroup"]
fn in_a_delegated_cgroup_memory_is_limited_and_nothing_escapes() {
    let mut rig = Rig::ready();
    assert_says(rig.with_host(|host| host.describe()), &["cgroups that limit memory"]);
    let limited = |rig: &Rig, megabytes: u32| {
        let mut spec = rig.shell(&format!("dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 || exit 1"));
        spec.share.memory.mib = 32;
        spec
    };
    assert_eq!(rig.run(limited(&rig, 100)), Ending::OutOfMemory);
    assert_eq!(rig.run(limited(&rig, 10)), Ending::Exited(0));
    assert_says(rig.run(rig.shell(&format!("{LITTER} kill -KILL $PPID; wait"))), &["Lost"]);
    assert_gone(&rig.lines("pids", 4));
}
