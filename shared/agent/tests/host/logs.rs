//! Output reaches the log whatever it is like, and whatever state the service is in.

use spillway_engine::basics::units::Size;
use spillway_engine::model::mailbox::{Ending, WorkerSetup};

use crate::rig::{Rig, wait_for};

#[test]
fn output_is_logged_as_it_comes_even_without_a_line_break() {
    let mut rig = Rig::ready();
    let attempt = rig.start(rig.shell("echo one; printf loading...; sleep 600"));
    wait_for("both lines", || (rig.log_so_far(&attempt) == ["one", "loading..."]).then_some(()));
    rig.stop(&attempt);
    assert_eq!(rig.ending(&attempt), Ending::Stopped);
}

#[test]
fn only_a_success_that_prints_nothing_has_no_log() {
    let mut rig = Rig::ready();
    let [silent, failed, unfinished_line] = ["true", "false", "printf x"].map(|script| {
        let attempt = rig.start(rig.shell(script));
        rig.ending(&attempt);
        attempt
    });
    assert_eq!([&silent, &failed, &unfinished_line].map(|it| rig.report(it).is_silent), [true, false, false]);
    assert_eq!((rig.log(&failed), rig.log(&unfinished_line)), (vec![], vec!["x".to_owned()]));
    assert_eq!(rig.log_so_far(&silent), [""; 0]);
}

#[test]
fn a_burst_within_the_limit_loses_no_line() {
    let mut rig = Rig::ready();
    let expected: Vec<String> = (1..=30_000).map(|number| number.to_string()).collect();
    assert_eq!(rig.printed(rig.shell("seq 30000")), expected);
}

#[test]
fn binary_output_and_empty_lines_are_accepted() {
    let mut rig = Rig::ready();
    let printed =
        rig.printed(rig.shell("head -c 300000 /dev/urandom; head -c 100000 /dev/zero; printf '\\n\\n\\nend'"));
    assert_eq!(printed[printed.len() - 3..], [" ", " ", "end"]);
}

#[test]
fn what_a_flood_loses_is_counted_and_its_end_is_kept() {
    let mut rig = Rig::new();
    rig.settings.log_limit = Size { mib: 1 };
    let mut rig = rig.prepared(WorkerSetup::default());
    let printed = rig.printed(rig.shell("head -c 50000000 /dev/zero | tr '\\0' x; printf END"));
    let (notes, output): (Vec<_>, Vec<_>) = printed.into_iter().partition(|line| line.starts_with("[spillway]"));
    let logged = output.concat();
    assert!(logged.ends_with("xEND") && (1_000_000..1_200_000).contains(&logged.len()), "{}", logged.len());
    assert_eq!(
        notes[1..],
        [format!("[spillway] dropped {} bytes of output past the limit", 50_000_003 - logged.len())]
    );
}

#[test]
fn an_outage_holds_up_no_trial_and_the_log_follows_even_after_a_restart() {
    let mut rig = Rig::ready();
    rig.services().is_down = true;
    let attempt = rig.start(rig.shell("echo kept"));
    assert_eq!(rig.ending(&attempt), Ending::Exited(0));
    assert_eq!(rig.log_so_far(&attempt), [""; 0]);
    rig.crash();
    rig.boot();
    rig.services().is_down = false;
    assert_eq!(rig.log(&attempt), ["kept"]);
    wait_for("the spool to go", || rig.path("state/logs").read_dir().unwrap().next().is_none().then_some(()));
}
