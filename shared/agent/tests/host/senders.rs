//! Commands that their senders bring: the folder that they start in, and the one that outlasts them.

use std::fs;
use std::path::Path;

use nix::sys::statvfs::statvfs;
use serde_json::json;
use spillway_engine::basics::units::Size;
use spillway_engine::model::mailbox::{AttemptSpec, WorkerSetup};

use crate::rig::{Rig, assert_says, wait_for};

const PACKS: [(&str, &str); 2] = [(".workdir/list.json", "list"), (".workdir/0", "pack")];
const KEEP: &str = "echo x >> $SPILLWAY_CACHE_DIR/seen; wc -l < $SPILLWAY_CACHE_DIR/seen; echo $SPILLWAY_CACHE_DIR";

fn shell(rig: &Rig, script: &str) -> AttemptSpec {
    rig.senders(&["sh", "-c", script], json!({}))
}

#[test]
fn it_starts_among_the_files_of_its_list_and_sees_no_others() {
    let mut rig = Rig::ready();
    let list = json!({"entries": {"src/a": {"file": {"size": 4, "object": "0/7"}}, "b": {"link": "src/a"}}});
    rig.s3().put("data/list", list.to_string());
    rig.s3().put("data/pack", "deletedcode");
    assert_eq!(rig.said(rig.with_files(shell(&rig, "ls -A ..; cat b"), &PACKS)), "workdir code");
    // A task's own command gets its inputs as they are.
    assert_eq!(rig.said(rig.shell_with(&PACKS, "ls -A $SPILLWAY_INPUT_DIR; echo $SPILLWAY_CACHE_DIR.")), ".workdir .");

    let clash = rig.with_files(shell(&rig, "true"), &[PACKS[0], PACKS[1], ("workdir/a", "pack")]);
    assert_says(rig.run(clash), &["NotStarted", "another file has the name workdir"]);
    let attempt = rig.start(rig.with_files(shell(&rig, "true"), &PACKS[..1]));
    assert_says(rig.ending(&attempt), &["NotStarted", "the folder that was sent"]);
    assert!(rig.report(&attempt).files.bad_input);
    assert_says(rig.run(rig.senders(&[], json!({"image": "a"}))), &["NotStarted", "no args"]);
}

#[test]
fn each_tenant_keeps_a_cache_of_its_own_until_the_agent_goes() {
    let mut rig = Rig::ready();
    let mut keep = |tenant: &str| rig.printed(AttemptSpec { tenant: tenant.into(), ..shell(&rig, KEEP) });
    let [first, other, second] = ["ada", "bob", "ada"].map(&mut keep);
    assert_eq!([&first[0], &other[0], &second[0]], ["1", "1", "2"]);
    rig.close();
    assert!(!Path::new(&first[1]).exists());
}

#[test]
fn a_cache_goes_when_the_disk_is_short_of_room_and_its_command_has_ended() {
    let mut rig = Rig::new();
    let disk = statvfs(&rig.path("")).unwrap();
    let [free, whole] = [disk.blocks_available(), disk.blocks()].map(|blocks| (blocks * disk.fragment_size()) >> 20);
    rig.settings.min_free_disk = Size { mib: free.saturating_sub((whole / 10).min(10 << 10) / 2) };
    let mut rig = rig.prepared(WorkerSetup::default());
    let waits = format!("({KEEP}) > $DIR/kept; until [ -e $DIR/go ]; do sleep 0.1; done");
    let attempt = rig.start(shell(&rig, &waits));
    let folder = rig.lines("kept", 2).remove(1);
    assert_eq!(rig.printed(shell(&rig, KEEP))[0], "2");
    assert!(fs::exists(&folder).unwrap());
    rig.touch("go");
    rig.ending(&attempt);
    wait_for("the cache to go", || (!fs::exists(&folder).unwrap()).then_some(()));
}
