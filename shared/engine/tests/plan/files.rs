//! Trials that have files.

use spillway_engine::model::files::{Mark, Source};
use spillway_engine::model::mailbox::{Ending, Status};
use spillway_engine::model::release::Features;

use crate::case::{Case, base_worker, check, machine, trial};

const KEYS: &str = "tasks.t.reads = 's3://lab/*'; pools.rigs.base = true";

fn source(key: &str) -> Source {
    Source::S3(format!("s3://lab/{key}").parse().unwrap())
}

/// A new agent, whose cache holds these of the tenant's.
fn holds(tenant: &str, keys: &[&str]) -> impl FnOnce(&mut Status) + use<> {
    let cached = keys.iter().map(|key| Mark::of(tenant, &source(key))).collect();
    |status| (status.features, status.cached) = (Some(Features::ALL), cached)
}

#[test]
fn files() {
    let reading = |id, keys: &[&str]| {
        trial(id).with(|submit| submit.files = keys.iter().map(|key| ((*key).to_owned(), source(key))).collect())
    };
    let rigs = |keys| Case::new(keys).with(base_worker("r1", "rigs")).with(base_worker("r2", "rigs"));
    let cached = |first, second| rigs(KEYS).status("r1", first).status("r2", second);
    let missing = (1..=5).fold(Case::new(KEYS), |case, n| {
        let (name, ending) = (format!("r{n}"), Ending::NotStarted("it does not exist".into()));
        case.with(base_worker(&name, "rigs").running(trial(&format!("x{n}"))))
            .ends(&name, ending)
            .status(&name, |status| status.attempts[0].files.bad_input = true)
    });
    check(
        "files",
        [
            (
                "each trial goes to the worker that holds the most of its files",
                cached(holds("a", &["model", "y"]), holds("a", &["model", "x"]))
                    .with(reading("x", &["model", "x"]))
                    .with(reading("y", &["model", "y"])),
            ),
            (
                "another tenant's copy does not count",
                cached(holds("a", &[]), holds("b", &["x"])).with(reading("x", &["x"])),
            ),
            (
                "it does not wait for the worker that has them",
                Case::new(KEYS)
                    .with(base_worker("r1", "rigs").running(trial("busy")))
                    .with(base_worker("r2", "rigs"))
                    .status("r1", holds("a", &["x"]))
                    .status("r2", holds("a", &[]))
                    .with(reading("x", &["x"])),
            ),
            (
                "nor does it leave its own workers for a machine",
                Case::new(&format!("{KEYS}; pools.gpu.idle_timeout = '5m'"))
                    .with(base_worker("r1", "rigs"))
                    .with(machine("i-1", "gpu"))
                    .status("r1", holds("a", &[]))
                    .status("i-1", holds("a", &["x"]))
                    .with(reading("x", &["x"])),
            ),
            (
                "it waits for a newer agent, and a trial without files passes it",
                rigs(KEYS).with(reading("x", &["x"]).aged("1m")).with(trial("plain")),
            ),
            (
                "so does every trial of a task that has files of its own",
                rigs("tasks.t.files.model = 's3://lab/model'; pools.rigs.base = true").with(trial("plain")),
            ),
            ("senders' missing files hold no task", missing.with(trial("next"))),
        ],
    );
}
