//! What people and applications may see of a deployment, for the command line, the `api` function and the dashboard.
//!
//! Nothing here writes. The JSON of these types is a public contract: times are RFC 3339, durations are seconds, money
//! is dollars, and no stored record appears as it is. Given a tenant, a view shows nothing of any other.

mod batch;
mod books;
mod check;
mod decisions;
mod find;
mod focus;
mod jobs;
mod list;
mod log;
mod many;
mod pipeline;
mod pools;
mod preview;
mod service;
mod status;
mod story;
mod tasks;
mod tenants;
#[cfg(test)]
mod tests;
mod trial;
mod usage;
mod used;
mod wallet;
mod workers;
mod workspaces;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use spillway_engine::basics::time::Time;
use spillway_engine::explain::destroyed;
pub use spillway_engine::explain::warnings::SCALER_OVERDUE;
use spillway_engine::model::mailbox::AttemptId;
use spillway_engine::model::trial::Entry;
use spillway_engine::plan::{Explanation, Wait, explain};
use spillway_engine::table::key::Key;
use spillway_engine::table::snapshot::Snapshot;

pub use self::batch::{
    BatchRow, BatchView, Census, Counts, Failure, Origin, batch, batch_origins, batch_rows, is_batch, latest,
};
pub use self::check::{RejectionView, Verdict, check};
pub use self::decisions::{DecisionFilter, DecisionView, decisions};
pub use self::list::{TrialFilter, Unmade, batch_ids, trials, unmade};
pub use self::log::{LogLine, LogPage};
pub use self::many::{Outcomes, Results, members, outcomes, rows};
pub use self::pipeline::Dependencies;
pub use self::pools::{MachineType, PoolView, pools};
pub use self::preview::{Stranded, stranded, waiting};
pub use self::service::ServiceView;
pub use self::status::{QueueReason, QueueView, Status, status};
pub use self::story::{AttemptView, CancelView, Place, Story, story};
pub use self::tasks::{TaskView, tasks};
pub use self::tenants::{TenantView, known_tenants, tenants};
pub use self::trial::{TrialResult, TrialView, results};
pub use self::usage::{Grouping, UsageFilter, UsageReport, UsageRow, usage};
pub use self::used::{SmallerView, UsedView};
pub use self::wallet::{WalletEntry, WalletView, wallet};
pub use self::workers::{CardView, HardwareView, RunningTrial, WorkerView, workers};
pub use self::workspaces::{WorkspaceView, workspaces};
use crate::load;
use crate::store::{Store, StoreError};

/// Each round doubles what is read of a queue, so this reaches past a thousand trials with a machine each.
const DEEPENINGS: u32 = 8;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ViewError {
    #[error("the deployment has no config yet; run `spillway deploy`")]
    NotConfigured,
    /// The question is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A time that is written as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(inline, with = "String", description = "", extend("format" = "date-time"))]
pub struct Stamp(pub Time);

impl Serialize for Stamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// One page.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "{T}s")]
pub struct Listing<T> {
    pub items: Vec<T>,
    /// Pass it as `after` to go on. A page may be short or empty and still have one.
    pub next: Option<String>,
}

/// A whole list. It comes inside an object, so that paging can be added to it later.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}s")]
pub struct Items<T> {
    pub items: Vec<T>,
}

/// Why there is no answer.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorView {
    pub error: String,
}

/// What `pools` and `tenants` are made from: the state and the agents' reports, without the queues.
pub async fn fleet(store: &impl Store) -> Result<Snapshot, ViewError> {
    let mut snapshot = load::state(store).await?.ok_or(ViewError::NotConfigured)?;
    let statuses = snapshot.all_workers().map(|worker| Key::status(&worker.mailbox));
    let keys: Vec<Key> = statuses.chain(snapshot.allocator_reports()).collect();
    store.get_many(&keys).await?.into_iter().for_each(|item| snapshot.insert(item));
    destroyed::catch_up(&mut snapshot);
    Ok(snapshot)
}

/// The deployment as the scaler would see it now, with its reasons.
struct Scene {
    snapshot: Snapshot,
    explanation: Explanation,
}

impl Scene {
    async fn load(store: &impl Store, now: Time) -> Result<Scene, ViewError> {
        let mut snapshot = load::snapshot(store).await?.ok_or(ViewError::NotConfigured)?;
        destroyed::catch_up(&mut snapshot);
        Scene::explained(store, snapshot, now).await
    }

    /// A trial is read before its scene, and may have been handed out in between.
    fn wait_of(&self, entry: &Entry) -> Wait {
        let next = AttemptId::new(&entry.id, entry.submitted_at, entry.attempt).after_returns(entry.returns);
        match self.snapshot.all_workers().find(|worker| worker.attempts.iter().any(|held| held.attempt == next)) {
            Some(worker) => Wait::Assigning { worker: worker.name.clone() },
            None => self.explanation.of(entry).clone(),
        }
    }

    async fn explained(store: &impl Store, mut snapshot: Snapshot, now: Time) -> Result<Scene, ViewError> {
        let mut explanation = explain(&snapshot, now);
        for _ in 0..DEEPENINGS {
            let unexplained = (snapshot.queues.iter())
                .filter(|(name, queue)| queue.more_after.is_some() && !explanation.by_queue.contains_key(*name));
            let unexplained: Vec<String> = unexplained.map(|(name, _)| name.clone()).collect();
            if unexplained.is_empty() {
                break;
            }
            load::deepen(store, &mut snapshot, &unexplained).await?;
            explanation = explain(&snapshot, now);
        }
        Ok(Scene { snapshot, explanation })
    }
}

fn passes(filter: Option<&str>, value: &str) -> bool {
    filter.is_none_or(|wanted| wanted == value)
}
