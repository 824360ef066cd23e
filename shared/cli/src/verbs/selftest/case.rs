//! The words in which a test's steps are judged.

use std::time::Duration;

use spillway_aws::logs::Stream;
use spillway_engine::basics::time::SECOND;
use spillway_engine::message::Message;
use spillway_engine::model::worker::Worker;
use spillway_engine::table::key::Key;

use super::look::{Scene, Trials};
use super::subject::Subject;

/// For what takes a second or two when all is well.
pub const PROMPTLY: Duration = SECOND.saturating_mul(90);
/// For what may have to wait for a function's schedule, which is a minute and imprecise.
pub const BY_SCHEDULE: Duration = SECOND.saturating_mul(180);
/// Auto Scaling drains and ends a machine, and EC2 takes minutes to shut a large one down.
pub const TO_END_A_MACHINE: Duration = SECOND.saturating_mul(20 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Ready,
    Accepted,
    Requested,
    Launched,
    Joined,
    Gpus,
    Protected,
    Log,
    Outcome,
    Cancelled,
    Gone,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Passed(String),
    Skipped,
    /// For at most this long, and then this is the failure.
    Waits(Duration, Failure),
    Failed(Failure),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    pub cause: String,
    pub mend: String,
    /// The machine whose console may tell more.
    pub silent_machine: Option<String>,
    pub console: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Send(Vec<Message>),
    /// In the table, so that it works while intake does not.
    Cancel(String),
    Drain(String),
    /// Runs `lifecycle` now, which would otherwise fetch a console within a minute.
    FetchConsole,
    DeleteRecords(Vec<Key>),
    DeleteLog(Stream),
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Passed,
    Failed(Failure),
    Interrupted,
}

/// One pool in one round.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub subject: &'a Subject,
    pub scene: &'a Scene,
    pub trials: &'a Trials,
}

impl Step {
    pub const ALL: [Step; 11] = {
        use Step::*;
        [Ready, Accepted, Requested, Launched, Joined, Gpus, Protected, Log, Outcome, Cancelled, Gone]
    };

    pub fn name(self) -> &'static str {
        match self {
            Step::Ready => "ready",
            Step::Accepted => "accepted",
            Step::Requested => "machine_requested",
            Step::Launched => "launched",
            Step::Joined => "agent_joined",
            Step::Gpus => "gpus_seen",
            Step::Protected => "protected",
            Step::Log => "log_written",
            Step::Outcome => "outcome",
            Step::Cancelled => "cancelled",
            Step::Gone => "machine_gone",
        }
    }

    pub fn needs_a_machine(self) -> bool {
        (Step::Requested..=Step::Protected).contains(&self) || self == Step::Gone
    }
}

impl Failure {
    pub fn new(cause: impl Into<String>, mend: impl Into<String>) -> Failure {
        Failure { cause: cause.into(), mend: mend.into(), ..Failure::default() }
    }
}

pub fn failed(cause: impl Into<String>, mend: impl Into<String>) -> Verdict {
    Verdict::Failed(Failure::new(cause, mend))
}

pub fn waits(limit: Duration, cause: impl Into<String>, mend: impl Into<String>) -> Verdict {
    Verdict::Waits(limit, Failure::new(cause, mend))
}

impl<'a> Case<'a> {
    pub fn machine(self) -> Option<&'a Worker> {
        self.scene.worker(self.subject.machine.as_ref()?)
    }

    /// The machines that ran one of the trials and are still there, or still to be billed.
    pub fn used_machines(self) -> impl Iterator<Item = &'a Worker> {
        let ran_one = move |worker: &&Worker| self.trials.attempts().any(|attempt| attempt.worker == worker.name);
        self.scene.workers_in(&self.subject.pool).filter(ran_one).filter(|worker| lingers(worker))
    }
}

pub fn lingers(worker: &Worker) -> bool {
    worker.machine.is_some() && !(worker.state.is_gone() && worker.meter.unbilled.is_empty())
}
