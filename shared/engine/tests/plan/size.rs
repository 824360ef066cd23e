//! How many machines a pool asks for, and which it lets go.

use spillway_engine::model::switch::PoolMode;

use crate::case::{Case, check, machine, trial};

const FIXED: &str = "pools.gpu.idle_timeout = '5m'";

fn idle(keys: &str, times: &[&str]) -> Case {
    let add = |case: Case, (n, time): (u32, &&str)| case.with(machine(&format!("i-{n}"), "gpu").idle_for(time));
    (1..).zip(times).fold(Case::new(keys), add)
}

#[test]
fn fixed_rule() {
    let minimum = format!("{FIXED}; pools.gpu.min_workers = 1");
    let schedule =
        |hours: &str| Case::new(&format!("{FIXED}; pools.gpu.schedule = [{{ min_workers = 2, hours = '{hours}' }}]"));
    check(
        "fixed_rule",
        [
            ("just within idle_timeout", idle(FIXED, &["4m 59s"])),
            ("at idle_timeout", idle(FIXED, &["5m"])),
            ("the minimum keeps the one that was used last", idle(&minimum, &["9m", "6m", "7m"])),
            ("and is filled with no trial", Case::new(&minimum)),
            ("a schedule before its hours", schedule("13-14")),
            ("and in them", schedule("12-13")),
            (
                "with no agent to wake the scaler, a notice waits until a boot and a minute are left",
                Case::new(FIXED).with(trial("x").expected_in("5m 1s")),
            ),
            ("then it gets a machine", Case::new(FIXED).with(trial("x").expected_in("5m"))),
            (
                "a notice within 15 minutes holds every idle machine",
                idle(FIXED, &["6m", "7m"]).with(trial("x").expected_in("15m")),
            ),
            ("a later one does not", idle(FIXED, &["6m"]).with(trial("x").expected_in("15m 1s"))),
            ("nor does any for over an hour", idle(FIXED, &["65m"]).with(trial("x").expected_in("15m"))),
        ],
    );
}

#[test]
fn adaptive_policy() {
    let adaptive = "pools.gpu = {}";
    let booting = |age| Case::new(adaptive).with(machine("i-1", "gpu").booting_for(age));
    let owned = |idle| {
        Case::new("pools.gpu.wait_cost = 4; tenants.a.dedicated = true")
            .with(machine("i-1", "gpu").owned_by("a").idle_for(idle))
    };
    check(
        "adaptive_policy",
        [
            ("with no history, a machine for each trial", Case::new(adaptive).with(trial("t").times(3))),
            ("an idle machine goes when no trial is likely", idle(adaptive, &["1s"])),
            ("a needless boot is kept for the minute that is billed anyway", booting("59s")),
            ("and then given up", booting("1m")),
            ("a dedicated tenant's machine stays for the root of wait_cost in boots", owned("7m 59s")),
            ("and no longer", owned("8m")),
            ("the minimum holds", idle("pools.gpu.min_workers = 1", &["1h", "2h"])),
        ],
    );
}

#[test]
fn limits() {
    let one_busy = || idle(FIXED, &["1m", "2m"]).with(machine("i-3", "gpu").running(trial("r")));
    let draining = |min| one_busy().group("gpu", |group| group.min = min).switch("gpu", PoolMode::Draining);
    check(
        "limits",
        [
            (
                "a lowered cap takes idle machines, the least used first",
                one_busy().push(&format!("{FIXED}; pools.gpu.max_workers = 2")),
            ),
            ("so does the shared one", one_busy().push(&format!("max_workers = 1; {FIXED}"))),
            ("a draining pool keeps its busy machine", draining(0)),
            ("and its group's own minimum", draining(2)),
            ("a group's own maximum", Case::new(FIXED).group("gpu", |group| group.max = 1).with(trial("t").times(2))),
            ("no machine is fenced without a look at the groups", idle(FIXED, &["1h"]).groups_unreadable()),
            ("nor under observe_only", idle(&format!("observe_only = true; {FIXED}"), &["1h"])),
        ],
    );
}
