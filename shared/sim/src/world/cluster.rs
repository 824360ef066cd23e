//! A Slurm cluster as it really is, whatever the allocator has seen of it. It serves one pool.

use std::ops::RangeInclusive;

use spillway_engine::basics::time::Time;
use spillway_engine::model::allocator::{JobEnd, Request};

use super::executor::TaskId;

pub const POOL: &str = "hpc";
/// The callers' names, in the order of `Cluster::allocators`.
pub const ALLOCATORS: [&str; 2] = ["allocator", "second allocator"];
pub const REFUSAL: &str = "Invalid account or account/partition combination specified";
pub const CAP: &str = "QOSMaxSubmitJobPerUserLimit";
pub const HOPELESS: &str = "PartitionTimeLimit";
pub const BROKEN: &str = "cannot reach AWS";

/// What a site is like.
#[derive(Clone, Debug)]
pub struct Site {
    /// Each allocation has the hardware of this instance type.
    pub like: &'static str,
    /// How many jobs run at once.
    pub nodes: usize,
    /// Seconds in the queue, before any wait for a node.
    pub wait: RangeInclusive<u64>,
    /// On queued and running jobs together.
    pub submit_cap: usize,
}

impl Default for Site {
    fn default() -> Site {
        Site { like: "g5.2xlarge", nodes: 100, wait: 5..=10, submit_cap: usize::MAX }
    }
}

#[derive(Default)]
pub struct Cluster {
    pub site: Site,
    /// Every job that there has been. Its id is its position.
    pub jobs: Vec<Job>,
    /// The first is kept running, as by systemd. The second is somebody's mistake.
    pub(crate) allocators: [Option<AllocatorRun>; 2],
    pub(crate) sessions: u32,
    /// When the first allocator was last found not to run.
    pub(crate) unattended_at: Time,
    /// When an allocator's report last reached the table.
    pub(crate) reported_at: Time,
    /// When there were last no more jobs in the queue than trials could use.
    pub(crate) queue_wanted_at: Time,
    /// The words of each kind of refusal that there has been.
    pub(crate) refusals: Vec<&'static str>,
    pub calls: usize,
}

pub(crate) struct AllocatorRun {
    pub task: TaskId,
    pub stepped_at: Time,
    pub is_signalled: bool,
}

pub struct Job {
    pub allocation: String,
    pub job_name: String,
    pub request: Request,
    pub eligible_at: Time,
    pub is_hopeless: bool,
    /// Its script fails before the agent starts.
    pub is_broken: bool,
    pub started_at: Option<Time>,
    /// Set when it is told to end, which takes a while.
    pub fate: Option<JobEnd>,
    pub ended_at: Option<Time>,
    /// The controller drops it as soon as it has ended.
    pub is_forgotten: bool,
}

impl Job {
    pub fn is_alive(&self) -> bool {
        self.ended_at.is_none()
    }

    pub fn is_queued(&self) -> bool {
        self.is_alive() && self.started_at.is_none()
    }

    pub fn is_running(&self) -> bool {
        self.is_alive() && self.started_at.is_some()
    }
}

impl Cluster {
    pub fn id_of(&self, allocation: &str) -> Option<usize> {
        self.jobs.iter().position(|job| job.allocation == allocation)
    }

    pub fn job_of(&self, allocation: &str) -> Option<&Job> {
        self.id_of(allocation).map(|id| &self.jobs[id])
    }

    pub fn count(&self, test: impl Fn(&Job) -> bool) -> usize {
        self.jobs.iter().filter(|job| test(job)).count()
    }
}

/// Slurm's word for it.
pub fn said_of(how: JobEnd) -> &'static str {
    match how {
        JobEnd::Preempted => "PREEMPTED",
        JobEnd::TimeLimit => "TIMEOUT",
        JobEnd::NodeFailed => "NODE_FAIL",
        JobEnd::Cancelled | JobEnd::Withdrawn => "CANCELLED",
        _ => "COMPLETED",
    }
}
