//! What agents report, and what their silence means.

use spillway_engine::model::mailbox::{Condition, Ending, Status};
use spillway_engine::model::news::{MachineNews, ProviderNews};
use spillway_engine::model::switch::{Drain, PoolMode};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::case::{Case, NOW, base_worker, check, machine, trial};

const RIGS: &str = "pools.rigs.base = true";
const GPU: &str = "pools.gpu.idle_timeout = '1h'";

fn busy_rig(keys: &str) -> Case {
    Case::new(&format!("{RIGS}; {keys}")).with(base_worker("rig", "rigs").running(trial("x").aged("1m")))
}

fn busy_machine() -> Case {
    Case::new(GPU).with(machine("i-1", "gpu").running(trial("x")))
}

#[test]
fn results() {
    let restart = |status: &mut Status| status.session = "second".to_owned();
    let overrun = |age| {
        Case::new(&format!("{RIGS}; tasks.t = {{ timeout = '10m', kill_grace = '1m' }}"))
            .with(base_worker("rig", "rigs").running(trial("x").aged(age)))
    };
    let unanswered = |age| {
        let case = Case::new(RIGS).with(base_worker("rig", "rigs").running(trial("x").aged(age)));
        case.status("rig", |status| status.attempts.clear())
    };
    check(
        "results",
        [
            ("a success frees the slot for the next", busy_rig("").with(trial("y")).ends("rig", Ending::Exited(0))),
            ("a failure with no retry", busy_rig("").ends("rig", Ending::Exited(3))),
            (
                "a failure with one",
                busy_rig("tasks.t = { retries = 1, retry_delay = '30s' }").ends("rig", Ending::Exited(3)),
            ),
            (
                "the end of another attempt counts for nothing",
                busy_rig("")
                    .ends("rig", Ending::Exited(0))
                    .status("rig", |status| status.attempts[0].attempt.0.push('0')),
            ),
            ("a restarted agent keeps what it found", busy_rig("").status("rig", restart)),
            (
                "and loses what it did not",
                busy_rig("").status("rig", restart).status("rig", |status| status.attempts.clear()),
            ),
            ("an agent that stops hands back", busy_rig("").status("rig", |status| status.condition = Condition::Left)),
            ("an order may go unanswered for ten minutes", unanswered("10m")),
            ("and no longer", unanswered("10m 1s")),
            ("the agent has an hour past the timeout and the grace", overrun("1h 11m")),
            ("then the scaler orders the stop", overrun("1h 11m 1s")),
        ],
    );
}

#[test]
fn silence() {
    let silent = || busy_rig("").silence("rig");
    let all_silent = |names: &[&str]| {
        let add = |case: Case, name: &&str| case.with(base_worker(name, "rigs")).silence(name);
        names.iter().fold(Case::new(RIGS), add)
    };
    check(
        "silence",
        [
            ("a heartbeat that is a little late", silent().after("44s")),
            ("one that is 15 s late", silent().after("45s")),
            ("just within worker_grace", silent().after("2m 59s")),
            ("at worker_grace", silent().after("3m")),
            ("a worker that is heard again keeps its attempt", silent().after("2m").status("rig", |_| ())),
            ("after the scaler's own absence the grace starts again", silent().away_for("1h").after("3m")),
            ("two that fall silent together are lost", all_silent(&["rig-1", "rig-2"]).after("3m")),
            ("three point at the network, up to the ceiling", all_silent(&["rig-1", "rig-2", "rig-3"]).after("75m")),
        ],
    );
}

#[test]
fn worker_states() {
    let joins = |pool: &str| {
        let status = Status { session: "first".to_owned(), pool: pool.to_owned(), joining: true, ..Status::default() };
        Case::new(&format!("{RIGS}; {GPU}")).record(Key::status("rig"), Record::Status(status))
    };
    let booting = |age| Case::new(GPU).with(machine("i-1", "gpu").booting_for(age)).with(trial("x"));
    let drain = Record::Drain(Drain { worker: "i-1".to_owned(), at: NOW });
    check(
        "worker_states",
        [
            ("an agent joins a base pool", joins("rigs")),
            ("but no cloud pool", joins("gpu")),
            ("nor a misspelt one", joins("rig")),
            ("a machine whose agent reports gets its trial", booting("4m").status("i-1", |_| ())),
            ("just within boot_timeout", booting("14m 59s")),
            ("at boot_timeout", booting("15m")),
            ("a new machine that lacks a GPU", booting("4m").status("i-1", |status| status.hardware.gpus = 0)),
            (
                "a drained machine finishes its trial, and then goes",
                busy_machine().record(Key::drain("i-1"), drain).after("1m").ends("i-1", Ending::Exited(0)),
            ),
            (
                "an unhealthy base worker gets no trial",
                Case::new(RIGS)
                    .with(base_worker("rig", "rigs"))
                    .status("rig", |status| status.condition = Condition::Unhealthy("the disk is full".to_owned()))
                    .with(trial("x")),
            ),
            ("a paused base pool", busy_rig("").switch("rigs", PoolMode::Paused)),
            ("a paused cloud pool keeps its machines at work", busy_machine().switch("gpu", PoolMode::Paused)),
            ("a pool that has left the config", busy_machine().push(RIGS)),
            ("a pool that has become another kind", busy_machine().push("pools.gpu.base = true")),
        ],
    );
}

#[test]
fn false_starts() {
    let broken = || Ending::NotStarted("no such file".to_owned());
    let failing = |trials: u32| {
        Case::new(&format!("{RIGS}; pools.rigs.slots = 5"))
            .with(base_worker("rig", "rigs").running(trial("r").times(trials)))
            .ends("rig", broken())
            .with(trial("x"))
    };
    // One machine fails to start the task, and then another runs it. Both are drained.
    let excused = |trials: u32| {
        let drain = |case: Case, name: &str| {
            case.record(Key::drain(name), Record::Drain(Drain { worker: name.to_owned(), at: NOW }))
        };
        let case = Case::new(&format!("{GPU}; pools.gpu.slots = 5"))
            .with(machine("i-1", "gpu").running(trial("early")))
            .with(machine("i-2", "gpu").running(trial("sound")))
            .ends("i-1", broken());
        drain(drain(case, "i-1"), "i-2")
            .after("1m")
            .ends("i-2", Ending::Exited(3))
            .after("1m")
            .with(machine("i-3", "gpu").running(trial("r").times(trials)))
            .ends("i-3", broken())
            .with(trial("x"))
    };
    check(
        "false_starts",
        [
            ("four trials that fail to start", failing(4)),
            ("the fifth holds the task", failing(5)),
            (
                "a worker that could not start it is passed over while another may",
                busy_rig("")
                    .with(base_worker("other", "rigs").running(trial("r")))
                    .ends("rig", broken())
                    .with(trial("y")),
            ),
            ("a machine that fails after another has started the task is passed over", excused(1)),
            ("even if it fails five at once", excused(5)),
            (
                "a start excuses only the failures before it, so two that fail after it hold the task",
                excused(3).with(machine("i-4", "gpu").running(trial("s").times(2))).ends("i-4", broken()),
            ),
        ],
    );
}

/// Four lookalikes, whose samples are the first and the last. Every case's plans are held against those that
/// look at each machine.
fn four_lookalikes(keys: &str) -> Case {
    let with_one = |case: Case, n| case.with(machine(&format!("i-{n}"), "gpu").running(trial(&format!("a{n}"))));
    (1..=4).fold(Case::new(&format!("{GPU}; {keys}")), with_one)
}

#[test]
fn lookalikes() {
    let usual = || four_lookalikes("");
    let warning = ProviderNews::Machine { instance: "i-2".to_owned(), news: MachineNews::SpotWarning, at: NOW };
    check(
        "lookalikes",
        [
            ("one ends its trial", usual().ends("i-2", Ending::Exited(0))),
            ("one falls silent", usual().silence("i-2").after("2m")),
            ("one is warned of a reclaim", usual().news(warning)),
            ("one loses its protection", usual().group("gpu", |group| group.instances[1].protected = false)),
            ("one leaves the listing", usual().group("gpu", |group| drop(group.instances.remove(1))).after("3m")),
            ("the listing is in no order", usual().group("gpu", |group| group.instances.swap(0, 2))),
            ("all are drained", usual().switch("gpu", PoolMode::Draining)),
            (
                "all count against the pool's cap",
                four_lookalikes("pools.gpu.max_workers = 5").with(trial("b").times(2)),
            ),
            ("all count against their tenant", four_lookalikes("tenants.a.max_running = 4").with(trial("b"))),
            ("each absorbs a backlog", four_lookalikes("pools.gpu.trials_per_worker = 2").with(trial("b").times(4))),
        ],
    );
}
