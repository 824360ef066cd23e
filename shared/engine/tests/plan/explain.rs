//! Reasons that are easy to get wrong: which cap holds, what no worker has, why a machine stays, why an agent went.

use spillway_engine::basics::time::Span;
use spillway_engine::model::mailbox::{Condition, Ending, Farewell};
use spillway_engine::model::switch::{Drain, PoolMode};
use spillway_engine::model::worker::Ended;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::case::{Case, NOW, base_worker, check, machine, span, trial};

const RIGS: &str = "pools.rigs.base = true";
const GPU: &str = "pools.gpu.idle_timeout = '10m'";

#[test]
fn caps_in_force() {
    let one_busy = |keys: &str| {
        Case::new(&format!("{GPU}; {keys}")).with(machine("i-1", "gpu").running(trial("x"))).with(trial("y").times(2))
    };
    let patient = |keys: &str| {
        let case = Case::new(&format!("pools.gpu.wait_cost = 1; {keys}"));
        let case = case.with(machine("i-1", "gpu").running(trial("x"))).with(trial("y").times(3));
        let quick = Ended { task: "t".to_owned(), held_for: Span(span("2s")), at: NOW };
        case.worker("i-1", |worker| worker.last_ended = vec![quick; 50])
    };
    check(
        "caps_in_force",
        [
            ("the pool's alone", one_busy("pools.gpu.max_workers = 1; max_workers = 5")),
            ("the shared one alone", one_busy("max_workers = 1")),
            ("both, the shared one first", one_busy("pools.gpu.max_workers = 1; max_workers = 1")),
            (
                "the shared one, while a machine that leaves keeps the pool below its own",
                Case::new(&format!("{GPU}; pools.gpu.max_workers = 1; pools.old.idle_timeout = '1m'; max_workers = 1"))
                    .with(machine("i-1", "old"))
                    .switch("old", PoolMode::Draining)
                    .groups_unreadable()
                    .with(trial("y").times(2)),
            ),
            ("no pool's, where the policy stops short of it", patient("pools.gpu.max_workers = 2")),
            ("nor the shared one", patient("max_workers = 2")),
            ("nor the tenant's", patient("tenants.a.max_workers = 2")),
            ("none where nothing is started anyway", one_busy("pools.gpu.max_workers = 2; observe_only = true")),
        ],
    );
}

#[test]
fn what_no_worker_meets() {
    let rig = || Case::new(RIGS).with(base_worker("rig", "rigs"));
    let leaving_in = |left: &str| rig().worker("rig", |worker| worker.leaves_at = Some(NOW + span(left)));
    let lasting = |timeout: &str| trial("x").with(|submit| submit.timeout = Some(Span(span(timeout))));
    let four_gpus = || trial("x").needs(r#"{"gpus": 4}"#);
    let big = || base_worker("big", "rigs").like("g5.12xlarge");
    let mixed = || Case::new("pools.gpu.instance_types = ['g5.xlarge', 'g5.12xlarge']");
    check(
        "what_no_worker_meets",
        [
            ("a need", rig().with(trial("x").needs(r#"{"vram": "240GiB"}"#))),
            ("a timeout", leaving_in("3h 55m").with(lasting("24h"))),
            ("a timeout that fits, but not with the grace", leaving_in("1h 5s").with(lasting("1h"))),
            ("the one that fits is busy", rig().with(big().running(trial("y"))).with(four_gpus())),
            (
                "the one that fits is drained",
                (rig().with(big()).with(four_gpus()))
                    .record(Key::drain("big"), Record::Drain(Drain { worker: "big".into(), at: NOW })),
            ),
            ("one type of two, by name", mixed().with(trial("x").needs(r#"{"instance_type": "g5.xlarge"}"#))),
            ("one type of two, by a need", mixed().with(four_gpus())),
            ("neither type", mixed().with(trial("x").needs(r#"{"gpus": 8}"#))),
        ],
    );
}

#[test]
fn idle_machines() {
    let idle = |keys: &str, idle: &str| Case::new(keys).with(machine("i-1", "gpu").idle_for(idle)).showing_idle();
    let dedicated = Case::new("pools.gpu.slots = 1; tenants.a.dedicated = true");
    check(
        "idle_machines",
        [
            ("the timeout", idle(GPU, "4m")),
            ("the minimum", idle(&format!("{GPU}; pools.gpu.min_workers = 1"), "1h")),
            ("a trial that is expected", idle(GPU, "11m").with(trial("x").expected_in("12m"))),
            ("one that is all but due", idle(GPU, "11m").with(trial("x").expected_in("1m"))),
            (
                "the adaptive policy, with no forecast",
                dedicated.with(machine("i-1", "gpu").owned_by("a")).showing_idle(),
            ),
            ("observe_only", idle(&format!("{GPU}; observe_only = true"), "1h")),
            ("no look at the groups", idle(GPU, "1h").groups_unreadable()),
        ],
    );
}

#[test]
fn agents_that_go() {
    let left = |case: Case, name, farewell| {
        case.status(name, |status| (status.condition, status.farewell) = (Condition::Left, farewell))
    };
    let idle_machine = || Case::new(GPU).with(machine("i-1", "gpu"));
    let busy_machine = || Case::new(GPU).with(machine("i-1", "gpu").running(trial("x")));
    let rig = || Case::new(RIGS).with(base_worker("rig", "rigs"));
    check(
        "agents_that_go",
        [
            ("a reclaim that only the agent heard of", left(idle_machine(), "i-1", Some(Farewell::Interrupted))),
            (
                "an older agent tells it by its attempt",
                left(busy_machine().ends("i-1", Ending::Interrupted), "i-1", None),
            ),
            (
                "any agent, if EC2 told",
                left(idle_machine(), "i-1", None).worker("i-1", |it| it.machine.as_mut().unwrap().spot_warning = true),
            ),
            ("a stop", left(idle_machine(), "i-1", Some(Farewell::Stopped))),
            ("a time limit", left(rig(), "rig", Some(Farewell::TimeLimit))),
            ("nothing to do", left(rig(), "rig", Some(Farewell::Idle))),
            ("no more to come", left(rig(), "rig", Some(Farewell::Closed))),
        ],
    );
}
