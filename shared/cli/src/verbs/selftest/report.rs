//! The result, as a table or as JSON for a bug report. What came from AWS or a machine is scrubbed on its way in.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Serialize;
use spillway_control::view::Stamp;
use spillway_engine::basics::text::count;
use spillway_engine::basics::time::Time;
use spillway_engine::table::snapshot::Snapshot;

use super::case::{End, Step};
use super::course::Course;
use super::estimate::Estimate;
use super::scrub::Scrubber;
use crate::support::exit::Exit;
use crate::support::output::{self, Table, now, or_dash, seconds};

#[derive(Debug, Serialize)]
pub struct Report {
    deployment: String,
    region: String,
    version: &'static str,
    scaler_version: String,
    config_revision: String,
    started_at: Stamp,
    seconds: f64,
    /// The worst of the pools'.
    state: &'static str,
    pools: Vec<PoolReport>,
}

#[derive(Debug, Serialize)]
struct PoolReport {
    name: String,
    base: bool,
    spot: bool,
    instance_types: Vec<String>,
    estimate: Estimate,
    machine: Option<String>,
    /// `ok`, `failed` or `interrupted`.
    state: &'static str,
    steps: Vec<StepReport>,
    failure: Option<FailureReport>,
    /// What could not be cleared up.
    left: Vec<String>,
}

#[derive(Debug, Serialize)]
struct StepReport {
    step: &'static str,
    /// A pool's, or else `skipped` or `not_reached`.
    state: &'static str,
    seconds: Option<f64>,
    detail: Option<String>,
}

#[derive(Debug, Serialize)]
struct FailureReport {
    step: &'static str,
    cause: String,
    console: Option<String>,
    mend: String,
}

impl PoolReport {
    fn new(course: &Course, estimate: Estimate, scrubber: &Scrubber) -> PoolReport {
        let (end, ended_at) = course.end.clone().unwrap_or((End::Interrupted, course.step_began));
        let state = match end {
            End::Passed => "ok",
            End::Failed(_) => "failed",
            End::Interrupted => "interrupted",
        };
        let step = |step: Step| {
            let (state, took, detail) = match course.finished.iter().find(|finished| finished.step == step) {
                Some(finished) if finished.detail.is_none() => ("skipped", None, None),
                Some(finished) => ("ok", Some(finished.took), finished.detail.as_deref()),
                None if course.step() == Some(step) => (state, Some(ended_at.since(course.step_began)), None),
                None => ("not_reached", None, None),
            };
            let (seconds, detail) = (took.as_ref().map(Duration::as_secs_f64), detail.map(|text| scrubber.scrub(text)));
            StepReport { step: step.name(), state, seconds, detail }
        };
        let failure = match (&end, course.step()) {
            (End::Failed(failure), Some(step)) => Some(FailureReport {
                step: step.name(),
                cause: scrubber.scrub(&failure.cause),
                console: failure.console.as_ref().map(|console| scrubber.scrub(console)),
                mend: failure.mend.clone(),
            }),
            _ => None,
        };
        let subject = &course.subject;
        PoolReport {
            name: subject.pool.clone(),
            base: subject.settings.base,
            spot: subject.settings.spot,
            instance_types: subject.settings.instance_types.clone(),
            estimate,
            machine: subject.machine.clone(),
            state,
            steps: Step::ALL.map(step).into(),
            failure,
            left: course.tidying.left.iter().map(|left| scrubber.scrub(left)).collect(),
        }
    }

    fn problems(&self) -> String {
        let failure = self.failure.iter().map(|FailureReport { step, cause, console, mend }| {
            let indented = console.as_ref().map(|console| console.replace('\n', "\n    "));
            let console = indented.map(|text| format!("\n  the console ended with:\n    {text}")).unwrap_or_default();
            format!("\npool {} failed at {step}: {cause}{console}\n  to mend: {mend}", self.name)
        });
        failure.chain(self.left.iter().map(|left| format!("\npool {} still has {left}", self.name))).collect()
    }
}

impl Report {
    pub fn new<'a>(
        snapshot: &Snapshot,
        region: String,
        began: Time,
        courses: impl Iterator<Item = (&'a Course, Estimate)>,
        scrubber: &Scrubber,
    ) -> Report {
        let pools: Vec<_> = courses.map(|(course, estimate)| PoolReport::new(course, estimate, scrubber)).collect();
        let worst = ["failed", "interrupted"].into_iter().find(|state| pools.iter().any(|pool| pool.state == *state));
        Report {
            deployment: snapshot.config.name.clone(),
            region,
            version: env!("CARGO_PKG_VERSION"),
            scaler_version: snapshot.heartbeats.version.clone(),
            config_revision: snapshot.config.revision().to_owned(),
            started_at: Stamp(began),
            seconds: now().since(began).as_secs_f64(),
            state: worst.unwrap_or("ok"),
            pools,
        }
    }

    pub fn print(&self) -> Result<()> {
        let rows = self.pools.iter().flat_map(|pool| {
            pool.steps.iter().filter(|step| step.state != "not_reached").map(|step| {
                let (took, detail) = (or_dash(step.seconds.map(seconds)), step.detail.clone().unwrap_or_default());
                [pool.name.clone(), step.step.to_owned(), step.state.to_owned(), took, detail]
            })
        });
        Table::new(["POOL", "STEP", "STATE", "TIME", "DETAIL"], rows).print()
    }

    pub fn conclude(&self) -> Result<()> {
        let problems: String = self.pools.iter().map(PoolReport::problems).collect();
        match self.state {
            "failed" => Err(Exit::Unhealthy.because(format!("the self-test failed{problems}"))),
            "interrupted" if problems.is_empty() => {
                Err(Exit::Interrupted.because("the self-test was interrupted, and has left nothing behind"))
            }
            "interrupted" => Err(Exit::Interrupted.because(format!("the self-test was interrupted{problems}"))),
            _ if !problems.is_empty() => Err(anyhow!("the self-test passed, but did not clear up{problems}")),
            _ => {
                let pools = count(self.pools.len(), "pool");
                output::note(format!("the self-test passed in {pools}, in {}", seconds(self.seconds)));
                Ok(())
            }
        }
    }
}
