//! What a scheduler says of jobs, and which of them are ours.

use crate::basics::names::{allocation, parts_of_allocation};
use crate::model::allocator::JobState;

/// What one status call must cover.
#[derive(Clone, Debug, PartialEq)]
pub struct Look {
    /// The ids of the jobs that are known to be alive.
    pub ids: Vec<String>,
    /// There may be others, so all of the user's are wanted. A scheduler for which that costs no more always gives them.
    pub is_search: bool,
}

/// Any job of the user's.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub id: String,
    pub job_name: String,
    /// `Running` until its last process has gone.
    pub state: JobState,
}

/// What came of a submit. Each but the first has the scheduler's words.
#[derive(Clone, Debug, PartialEq)]
pub enum Submitted {
    Job(String),
    Refused(String),
    /// The site's cap on submitted jobs is reached.
    Capped(String),
    /// There may be a job, now or a little later.
    InDoubt(String),
}

pub fn just_submitted() -> JobState {
    JobState::Queued { reason: "just submitted".to_owned(), is_hopeless: false }
}

/// The tag tells the pool's jobs from those of other pools, and from those of a deployment of the same name elsewhere.
pub fn job_name(deployment: &str, tag: &str, name: &str) -> String {
    let id = parts_of_allocation(name).map_or(name, |(_, id)| id);
    format!("spillway-{deployment}-{tag}-{id}")
}

/// The allocation that a job is for, if it is the pool's.
pub(super) fn allocation_of(deployment: &str, tag: &str, pool: &str, job: &str) -> Option<String> {
    let name = allocation(pool, job.strip_prefix(&job_name(deployment, tag, ""))?);
    parts_of_allocation(&name).is_some().then_some(name)
}
