//! Which trial goes where, and why the others wait.

use std::collections::BTreeSet;

use spillway_engine::basics::needs::Needs;
use spillway_engine::basics::time::Span;
use spillway_engine::model::mailbox::Ending;
use spillway_engine::model::switch::PoolMode;

use crate::case::{Case, NOW, base_worker, check, machine, span, trial};

const GPU: &str = "pools.gpu = { max_workers = 2, idle_timeout = '5m' }";
const RIGS: &str = "pools.rigs.base = true";

fn dedicated(max_workers: u32) -> Case {
    let pool = format!("pools.gpu = {{ max_workers = {max_workers}, idle_timeout = '5m' }}");
    Case::new(&format!("{pool}; tenant_defaults.dedicated = true"))
}

#[test]
fn make_room() {
    let idle_of_b = |age| dedicated(1).with(machine("i-1", "gpu").owned_by("b").aged(age));
    // Each tenant has a busy machine, and the third has just finished a trial of b's.
    let level = |max_workers| {
        dedicated(max_workers)
            .with(machine("i-1", "gpu").owned_by("a").running(trial("a0")))
            .with(machine("i-2", "gpu").owned_by("b").running(trial("b0").of("b")))
            .with(machine("i-3", "gpu").owned_by("b"))
    };
    let two_pools = |keys: &str| {
        let pools = "pools.cpu.instance_types = ['c7i.large']; pools.cpu.idle_timeout = '5m'";
        Case::new(&format!("max_workers = 1; {GPU}; {pools}; {keys}"))
    };
    let gpu_trial = || trial("x").needs(r#"{"gpus": 1}"#);
    check(
        "make_room",
        [
            ("an idle machine that nobody wants is traded", idle_of_b("5m").with(trial("a1"))),
            ("a notice is not worth a trade", idle_of_b("2h").with(trial("a1").expected_in("1m"))),
            (
                "a machine within four times its boot stays with its tenant",
                idle_of_b("19m 59s").with(trial("a1").aged("1h")).with(trial("b1").of("b")),
            ),
            (
                "after that it goes to an equal tenant for whom none will come free",
                idle_of_b("20m").with(trial("a1").aged("1m")).with(trial("b1").of("b")),
            ),
            (
                "a busy machine of its own is a prospect, so the trial waits for that",
                level(3).with(trial("a1").aged("15m 59s")).with(trial("b1").of("b")),
            ),
            (
                "until it has waited four boots longer than its rival",
                level(3).with(trial("a1").aged("16m")).with(trial("b1").of("b")),
            ),
            (
                "it stays a prospect when another tenant's trial is placed first",
                level(4)
                    .with(machine("i-4", "gpu").booting_for("1m"))
                    .with(trial("c1").of("c"))
                    .with(trial("a1").aged("1m"))
                    .with(trial("b1").of("b")),
            ),
            (
                "a smaller share takes even a young machine",
                dedicated(2)
                    .with(machine("i-1", "gpu").owned_by("b").running(trial("b0").of("b")))
                    .with(machine("i-2", "gpu").owned_by("b").aged("5m"))
                    .with(trial("a1"))
                    .with(trial("b1").of("b").aged("1h")),
            ),
            (
                "the shared cap takes a machine of another pool",
                two_pools("").with(machine("i-1", "cpu")).with(gpu_trial()),
            ),
            (
                "but not one of its minimum",
                two_pools("pools.cpu.min_workers = 1").with(machine("i-1", "cpu")).with(gpu_trial()),
            ),
            (
                "within a tenant, priority takes a young machine",
                two_pools("").with(machine("i-1", "cpu").aged("5m")).with(gpu_trial().priority(1)).with(trial("y")),
            ),
            (
                "and age does not",
                two_pools("").with(machine("i-1", "cpu").aged("5m")).with(gpu_trial().aged("1h")).with(trial("y")),
            ),
            (
                "a busy machine in the way takes no more trials, so that it falls idle",
                two_pools("pools.cpu.slots = 2")
                    .with(machine("i-1", "cpu").running(trial("r")))
                    .with(gpu_trial().aged("1m"))
                    .with(trial("y").needs(r#"{"instance_type": "c7i.large"}"#)),
            ),
        ],
    );
}

#[test]
fn turns() {
    let rig = |slots: u32, keys: &str| {
        Case::new(&format!("{RIGS}; pools.rigs.slots = {slots}; {keys}")).with(base_worker("rig", "rigs"))
    };
    let both = |case: Case| case.with(trial("a").times(4).aged("1h")).with(trial("b").of("b").times(4));
    check(
        "turns",
        [
            (
                "priority, then age",
                rig(2, "").with(trial("new")).with(trial("old").aged("1m")).with(trial("urgent").priority(1)),
            ),
            ("tenants share evenly, whoever came first", both(rig(4, ""))),
            ("or by weight", both(rig(4, "tenants.b.weight = 3"))),
            ("max_running leaves the rest to others", both(rig(4, "tenants.a.max_running = 1"))),
            ("a suspended tenant starts nothing", both(rig(2, "tenants.a.suspended = true"))),
            (
                "tenants alternate on one slot",
                both(rig(1, "")).after("1m").ends("rig", Ending::Exited(0)).after("1m").ends("rig", Ending::Exited(0)),
            ),
            ("a queue is read as far as there are places", rig(9, "").with(trial("t").times(30))),
        ],
    );
}

#[test]
fn base_workers() {
    let busy =
        |keys: &str| Case::new(&format!("{GPU}; {RIGS}; {keys}")).with(base_worker("rig", "rigs").running(trial("r")));
    let patient = "pools.rigs.trials_per_worker = 3; pools.rigs.max_wait = '10m'";
    let leaving_in = |left: &str| {
        Case::new(&format!("{RIGS}; tasks.t.kill_grace = '10s'"))
            .with(base_worker("rig", "rigs"))
            .worker("rig", |worker| worker.leaves_at = Some(NOW + span(left)))
            .with(trial("x").with(|submit| submit.timeout = Some(Span(span("30m")))))
    };
    let four_gpus = || Case::new(&format!("{RIGS}; pools.rigs.slots = 4"));
    let gpus = |id, count: u32| trial(id).needs(&format!(r#"{{"gpus": {count}}}"#));
    check(
        "base_workers",
        [
            (
                "a base worker comes before an idle machine",
                Case::new(&format!("{GPU}; {RIGS}"))
                    .with(machine("i-1", "gpu"))
                    .with(base_worker("rig", "rigs"))
                    .with(trial("x")),
            ),
            ("what it cannot take overflows", busy("").with(trial("x"))),
            ("it absorbs the last in turn, up to trials_per_worker", busy(patient).with(trial("t").times(3))),
            ("just within max_wait", busy(patient).with(trial("x").aged("9m 59s"))),
            ("at max_wait", busy(patient).with(trial("x").aged("10m"))),
            (
                "a dedicated tenant never uses one",
                Case::new(&format!("{GPU}; {RIGS}; tenants.a.dedicated = true"))
                    .with(base_worker("rig", "rigs"))
                    .with(trial("x")),
            ),
            ("none has joined", Case::new(RIGS).with(trial("x"))),
            ("none has what it needs", Case::new(RIGS).with(base_worker("rig", "rigs")).with(gpus("x", 2))),
            ("just enough time left", leaving_in("30m 12s")),
            ("a second too little", leaving_in("30m 11s")),
            (
                "small trials do not take what a large one waits for",
                four_gpus()
                    .with(base_worker("rig", "rigs").like("g5.12xlarge").running(gpus("r", 1)))
                    .with(gpus("large", 4).aged("1m"))
                    .with(gpus("small", 1))
                    .with(gpus("without", 0)),
            ),
            (
                "a retry goes to another worker",
                Case::new(&format!("{RIGS}; tasks.t = {{ retries = 1, retry_delay = '0s' }}"))
                    .with(base_worker("rig-1", "rigs").running(trial("x")))
                    .with(base_worker("rig-2", "rigs").idle_for("1h"))
                    .ends("rig-1", Ending::Exited(1)),
            ),
        ],
    );
}

#[test]
fn cloud_pools() {
    let priced = "pools.a_dear = { price_per_hour = 2, idle_timeout = '5m' }; \
                  pools.cheap = { price_per_hour = 1, idle_timeout = '5m', max_workers = 1 }";
    let stranded = |time| {
        Case::new(GPU)
            .with(trial("x").needs(r#"{"gpus": 1}"#).aged("1m"))
            .switch("gpu", PoolMode::Paused)
            .push("pools.gpu.instance_types = ['c7i.large']")
            .away_for(time)
    };
    check(
        "cloud_pools",
        [
            (
                "the machine that was used last is used first",
                Case::new(GPU)
                    .with(machine("i-1", "gpu").idle_for("2m"))
                    .with(machine("i-2", "gpu").idle_for("1m"))
                    .with(trial("x")),
            ),
            (
                "a booting machine is waited for, and the cap stops the third",
                Case::new(GPU).with(machine("i-1", "gpu").booting_for("1m")).with(trial("t").times(3)),
            ),
            ("the cheaper pool fills first", Case::new(priced).with(trial("t").times(3))),
            ("a paused pool is passed over", Case::new(priced).switch("cheap", PoolMode::Paused).with(trial("x"))),
            ("the shared cap", Case::new(&format!("max_workers = 2; {priced}")).with(trial("t").times(3))),
            ("a tenant's cap", Case::new(&format!("{GPU}; tenants.a.max_workers = 1")).with(trial("t").times(2))),
            (
                "slots share a machine",
                Case::new("pools.gpu = { slots = 2, idle_timeout = '5m' }")
                    .with(trial("t").times(3).needs(r#"{"gpus": 0}"#)),
            ),
            (
                "trials queue for a machine up to trials_per_worker",
                Case::new("pools.gpu.trials_per_worker = 2")
                    .with(machine("i-1", "gpu").running(trial("r")))
                    .with(trial("t").times(2)),
            ),
            (
                "a dedicated tenant takes an unused machine, and no used one",
                dedicated(3).with(machine("i-1", "gpu")).with(machine("i-2", "gpu").unused()).with(trial("t").times(2)),
            ),
            ("what no pool fits fails at once", Case::new(GPU).with(trial("x").needs(r#"{"gpus": 2}"#))),
            ("what a push has stranded waits", stranded("23h 59m")),
            ("for a day", stranded("24h")),
            (
                "observe_only starts nothing",
                Case::new(&format!("observe_only = true; {GPU}")).with(machine("i-1", "gpu")).with(trial("t").times(2)),
            ),
        ],
    );
}

#[test]
fn nearly_equal_needs() {
    let of = |id: &str, mib: u32| trial(id).needs(&format!(r#"{{"memory": "{mib}MiB"}}"#));
    let rig = |slots: u32, mib| {
        let case = Case::new(&format!("pools.rigs = {{ base = true, slots = {slots} }}"));
        case.with(base_worker("rig", "rigs")).status("rig", move |status| status.hardware.memory_mib = mib)
    };
    check(
        "nearly_equal_needs",
        [
            (
                "each takes its own share, not that of its class",
                rig(4, 16_384).with(of("a", 5200)).with(of("b", 5201)).with(of("c", 5202)).with(of("d", 5203)),
            ),
            (
                "those that no worker can run hide no smaller one of their class",
                rig(1, 14_500).with(of("a", 16_000).aged("1m").times(9)).with(of("b", 14_400)),
            ),
        ],
    );
    let queue = |mib: u32| {
        let needs: Needs = serde_json::from_str(&format!(r#"{{"memory": "{mib}MiB", "cpus": 1.{mib}}}"#)).unwrap();
        serde_json::to_string(&needs.class()).unwrap()
    };
    assert_eq!((10_300..11_300).map(queue).collect::<BTreeSet<_>>().len(), 1);
}
