//! A cluster pool's allocations, as the views of workers and pools show them.

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::text::clip;
use spillway_engine::model::allocator::{JobState, MAX_SAID_BYTES};
use spillway_engine::model::cluster::Allocation;
use spillway_engine::model::worker::Worker;
use spillway_engine::table::snapshot::Snapshot;

/// All is null outside a cluster pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct JobView {
    /// The scheduler's id for its allocation.
    pub job_id: Option<String>,
    /// As its allocator last saw it.
    #[schemars(extend("examples" = ["submitting", "queued", "running", "ended"]))]
    pub job_state: Option<&'static str>,
    /// The scheduler's own words for why it waits, or how it ended.
    pub job_reason: Option<String>,
}

impl JobView {
    pub(super) fn of(snapshot: &Snapshot, worker: &Worker) -> JobView {
        let Some(allocated) = &worker.allocation else { return JobView::default() };
        let job = snapshot.job(&worker.pool, &worker.name);
        let has_joined = snapshot.workers.contains_key(&worker.name);
        let (state, said) = match job.map(|job| &job.state) {
            Some(JobState::Ended { said, .. }) => ("ended", Some(said)),
            None if worker.state.is_gone() => ("ended", None),
            Some(JobState::Running) => ("running", None),
            // The allocator asks the scheduler only now and then.
            _ if has_joined => ("running", None),
            Some(JobState::Queued { reason, .. }) => ("queued", Some(reason)),
            Some(JobState::Submitting) | None => ("submitting", None),
        };
        let short = |text: &String| clip(text, MAX_SAID_BYTES).to_owned();
        JobView {
            job_id: job.and_then(|job| job.id.as_ref()).or(allocated.job.as_ref()).map(short),
            job_state: Some(state),
            job_reason: said.filter(|said| !said.is_empty()).map(short),
        }
    }
}

/// The allocations that have no worker, each with its pool and the state that it is shown in.
pub(super) fn without_worker(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &Allocation, &'static str)> {
    let all = snapshot.clusters.iter().flat_map(|(pool, it)| it.value.allocations.iter().map(move |it| (pool, it)));
    all.filter(|(_, allocation)| !snapshot.workers.contains_key(&allocation.name)).map(|(pool, allocation)| {
        let state = match allocation {
            Allocation { end: Some(_), .. } => "leaving",
            Allocation { started_at: Some(_), .. } => "booting",
            _ => "queued",
        };
        (pool.as_str(), allocation, state)
    })
}
