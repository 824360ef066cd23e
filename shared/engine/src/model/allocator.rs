//! What the scaler and a cluster pool's allocator say to each other. As with a worker, orders flow one way and the
//! report the other, both say how things are, and only durations cross between the two clocks.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::basics::time::{SECOND, Span};
use crate::config::{Pool, Scheduler};
use crate::model::mailbox::WakeTimer;

/// An allocator writes its report at least this often, whether or not the scheduler answers.
pub const ALLOCATOR_HEARTBEAT: Duration = SECOND.saturating_mul(30);
/// Of each text in a report, so that a full pool's fits one item.
pub const MAX_SAID_BYTES: usize = 300;
/// Of a job's output. At most `MAX_OUTPUTS` jobs of one report have any.
pub const MAX_OUTPUT_BYTES: usize = 2000;
pub const MAX_OUTPUTS: usize = 16;
/// The scaler gets several passes to end an idle allocation before its agent does.
const IDLE_BACKSTOP: Duration = SECOND.saturating_mul(300);

/// What each allocation of a pool asks the scheduler for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub scheduler: Scheduler,
    pub submit_args: Vec<String>,
    pub time_limit: Span,
    /// The job's script reads this before it starts the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// After this long without a trial the agent leaves by itself, in case the scaler is away.
    pub idle_timeout: Span,
}

impl Request {
    /// `None` unless it is a cluster pool.
    pub fn of(pool: &Pool) -> Option<Request> {
        Some(Request {
            scheduler: pool.scheduler?,
            time_limit: pool.time_limit?,
            submit_args: pool.submit_args.clone(),
            setup: pool.setup.clone(),
            idle_timeout: Span(pool.idle_time().saturating_add(IDLE_BACKSTOP)),
        })
    }

    /// Whether an allocation of the one is as good as one of the other.
    pub fn gives_the_same_as(&self, other: &Request) -> bool {
        *self == Request { idle_timeout: self.idle_timeout, ..other.clone() }
    }

    /// The most that an allocation has for trials.
    pub fn usable(&self) -> Duration {
        self.time_limit.0 - self.margin()
    }

    /// How long before the limit an allocation's agent hands back its trials, so that their checkpoints are stored.
    pub fn margin(&self) -> Duration {
        (self.time_limit.0 / 6).min(SECOND * 120)
    }
}

/// The item that an allocator polls. It is there as soon as the pool is. A job of the pool that it does not list is
/// cancelled and forgotten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocatorOrders {
    pub request: Request,
    /// Oldest first, which is the order to submit them in.
    #[serde(default)]
    pub allocations: Vec<AllocationOrder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_timer: Option<WakeTimer>,
    /// Why no more will be ordered: the pool has left the config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed: Option<String>,
}

/// One job, to be submitted at most once. It stays in the orders until the report says that it has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocationOrder {
    /// The name and mailbox of its worker, as `names::allocation` makes it. It is never used again.
    pub name: String,
    /// Cancel it, or never submit it, and report `JobState::Ended`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub end: bool,
}

/// The item that an allocator writes, always on condition of the version that it read. The version is its heartbeat.
/// A write that changes anything else wakes the scaler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatorReport {
    /// New each time an allocator starts.
    pub session: String,
    pub host: String,
    /// Where it runs. One that starts in the same place takes over at once.
    pub seat: String,
    /// In its jobs' names, which keeps apart two deployments of one name.
    pub tag: String,
    pub agent_version: String,
    /// The last word of an allocator that was told to stop.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_left: bool,
    /// Why it cannot act now, such as a controller that does not answer. The jobs are then as they were last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// Each allocation that it has taken up, until the orders drop it and its job is gone.
    pub jobs: Vec<JobReport>,
    /// The token of the last wake timer that went off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_timer: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobReport {
    /// As in its order.
    pub name: String,
    /// The scheduler's id for it, such as `53` or `53.server`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub state: JobState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// Stored before the submit, and kept while it is not known whether that made a job.
    Submitting,
    Queued {
        /// The scheduler's own, such as `Resources`.
        reason: String,
        /// As it was asked for it can never start, as with `PartitionTimeLimit`.
        is_hopeless: bool,
    },
    Running,
    /// It has no job any more, and never will. This is final.
    Ended {
        how: JobEnd,
        /// The scheduler's words, such as `FAILED (NonZeroExitCode)`, or the refusal.
        said: String,
        /// The end of what the job printed, or why that could not be read.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobEnd {
    /// The scheduler would not take it.
    Refused,
    /// It was refused only because the site's cap on submitted jobs is reached.
    Capped,
    /// It never had a job: it was withdrawn in time, its submit was lost, or one before it was refused or capped.
    NotSubmitted,
    /// Its script ended, well or badly, or could not be started.
    Exited,
    /// The allocator cancelled it, as it was ordered to or as it stopped.
    Withdrawn,
    /// By somebody else.
    Cancelled,
    TimeLimit,
    Preempted,
    NodeFailed,
    /// The scheduler answers, and no longer knows it.
    Forgotten,
}

impl AllocatorReport {
    pub fn job(&self, name: &str) -> Option<&JobReport> {
        self.jobs.iter().find(|job| job.name == name)
    }
}
