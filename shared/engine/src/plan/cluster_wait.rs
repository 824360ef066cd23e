//! The reasons for waiting that only a cluster pool gives.

use std::fmt;

use crate::basics::text::{clip, count};
use crate::basics::time::Span;
use crate::model::allocator::{JobReport, JobState, MAX_SAID_BYTES};

/// Why a cluster pool orders no allocation.
#[derive(Clone, Debug, PartialEq)]
pub enum ClusterBlock {
    NoAllocator,
    AllocatorSilent {
        host: String,
        has_left: bool,
    },
    /// With what the allocator says.
    AllocatorTroubled(String),
    QueueFull(u32),
    SubmitCap {
        jobs: u32,
        said: String,
    },
    /// Only an allocation can show whether the trial would fit one.
    Probing,
    /// A need, as it is written, that the latest allocation did not meet.
    Lacks(String),
    TooShort {
        needed: Span,
        usable: Span,
        is_timeout: bool,
    },
    /// On each of its workers.
    CannotStart,
}

impl ClusterBlock {
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoAllocator | Self::AllocatorSilent { .. } | Self::AllocatorTroubled(_) => "no_allocator",
            Self::QueueFull(_) | Self::SubmitCap { .. } => "max_workers",
            Self::Probing => "queued",
            Self::Lacks(_) | Self::TooShort { .. } | Self::CannotStart => "no_worker",
        }
    }

    /// Whether it ends as allocations come and go.
    pub fn passes(&self) -> bool {
        matches!(self, Self::QueueFull(_) | Self::SubmitCap { .. } | Self::Probing)
    }

    pub fn sentence(&self, pool: &str) -> String {
        let start = format!("run `spillway-agent --pool {pool} --allocate` on a login node");
        match self {
            Self::NoAllocator => format!("no allocator of pool {pool} has reported; {start}"),
            Self::AllocatorSilent { host, has_left } => {
                let how = if *has_left { "was stopped, and is silent" } else { "is silent" };
                format!("the allocator of pool {pool} on {host} {how}; {start}")
            }
            Self::AllocatorTroubled(said) => format!("the allocator of pool {pool} cannot act: {said}"),
            Self::QueueFull(limit) => format!("pool {pool} is at max_queued = {limit}"),
            Self::SubmitCap { jobs, said } => {
                let jobs = count(*jobs as usize, "job");
                format!("pool {pool} is at the site's limit on submitted jobs, with {jobs} of its own ({said})")
            }
            Self::Probing => format!("an allocation of pool {pool} has yet to show whether it would fit"),
            Self::Lacks(need) => format!(
                "it needs {need}, which the last allocation of pool {pool} did not have; ask for that in submit_args"
            ),
            Self::TooShort { needed, usable, is_timeout } => {
                let (need, advice) = match is_timeout {
                    true => ("its timeout is", "shorten the timeout"),
                    false => ("trials of its task may take", "add a pool that has no time limit"),
                };
                format!(
                    "{need} {needed}, and an allocation of pool {pool} has {usable} for trials; \
                     {advice}, raise time_limit, or set checkpoint_every for the task"
                )
            }
            Self::CannotStart => format!("its task failed to start on each worker of pool {pool}"),
        }
    }
}

/// How far an allocation has got that takes no trials yet.
#[derive(Clone, Debug, PartialEq)]
pub struct JobProgress {
    pub id: Option<String>,
    words: String,
}

impl JobProgress {
    pub fn of(job: Option<&JobReport>, has_worker: bool) -> JobProgress {
        let short = |text: &String| clip(text, MAX_SAID_BYTES).to_owned();
        let words = match job.map(|job| &job.state) {
            _ if has_worker => "runs, and its worker is being set up".to_owned(),
            None | Some(JobState::Submitting) => "is being submitted".to_owned(),
            Some(JobState::Queued { reason, .. }) if reason.is_empty() => "is in the cluster's queue".to_owned(),
            Some(JobState::Queued { reason, .. }) => format!("is in the cluster's queue ({})", short(reason)),
            Some(JobState::Running) => "runs, and its agent has yet to join".to_owned(),
            Some(JobState::Ended { .. }) => "has ended".to_owned(),
        };
        JobProgress { id: job.and_then(|job| job.id.as_ref()).map(short), words }
    }

    /// What it has in common with others.
    pub(super) fn without_id(&self) -> JobProgress {
        JobProgress { id: None, words: self.words.clone() }
    }
}

impl fmt::Display for JobProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.id {
            Some(id) => write!(f, "job {id} {}", self.words),
            None => write!(f, "its job {}", self.words),
        }
    }
}
