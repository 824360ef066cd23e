//! A trial in one line, as lists show it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::basics::units::Dollars;
use spillway_engine::explain::trials;
use spillway_engine::model::mailbox::{AttemptId, AttemptReport, Progress};
use spillway_engine::model::reason::{Cause, Reader};
use spillway_engine::model::trial::{Attempt, Cancel, ExpectedTrial, Outcome, Trial, TrialState};
use spillway_engine::plan::Wait;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::Snapshot;

use super::find::{find_retries, find_trials};
use super::{Scene, ServiceView, Stamp, ViewError};
use crate::store::Store;

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Trial")]
pub struct TrialView {
    pub id: String,
    /// One that has only been announced is `expected`. No list has those.
    #[schemars(extend("examples" = TrialState::NAMES))]
    pub state: &'static str,
    /// A sentence: why it waits, where it runs, or how it ended.
    pub reason: String,
    /// The reason in one line. Of a traceback it has the exception.
    pub summary: String,
    /// The reason, for programs. Later releases may add codes.
    #[schemars(extend("examples" = [
        "booting", "dependencies", "batch_held", "max_workers", "task_held", "retry_delay", "needs_upgrade", "started", "exit_code",
    ]))]
    pub code: String,
    /// Like `tenant` and `submitted_at`, null for a cancel whose submit has not come.
    pub task: Option<String>,
    pub tenant: Option<String>,
    pub batch: Option<String>,
    /// Of an array's member, or of a retry of one.
    pub index: Option<u32>,
    pub priority: i32,
    /// The trial that this one runs again.
    pub retry_of: Option<String>,
    /// The trial that runs this one again.
    pub retried_as: Option<String>,
    pub submitted_at: Option<Stamp>,
    /// Of the latest attempt, as are `attempt`, `worker`, `pool` and `instance_type`.
    pub started_at: Option<Stamp>,
    pub ended_at: Option<Stamp>,
    pub attempt: Option<u32>,
    pub worker: Option<String>,
    pub pool: Option<String>,
    pub instance_type: Option<String>,
    pub exit_code: Option<i32>,
    /// The `s3://` prefix of its output files, if it has ended and left any.
    pub files: Option<String>,
    /// Of all attempts together, the current one included.
    pub seconds: f64,
    /// Of all attempts together, the current one up to this moment.
    pub cost: Dollars,
    /// The cost leaves out an ended attempt on a machine whose price was unknown.
    pub unpriced: bool,
    pub progress: Option<Progress>,
    pub workspace: Option<String>,
    /// Null unless it is a service.
    pub service: Option<ServiceView>,
    /// While a service is ready: where it answers, as `HOST:PORT`.
    pub address: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct TrialResult {
    #[serde(flatten)]
    pub trial: TrialView,
    pub output: Option<Json>,
}

impl TrialView {
    pub(super) fn new(trial: &Trial, scene: Option<&Scene>, reader: Reader, now: Time) -> TrialView {
        let (latest, current, outcome) = (trial.attempts.last(), trial.current_attempt(), trial.state.outcome());
        let snapshot = scene.map(|scene| &scene.snapshot);
        let running = current.map(|attempt| trials::running(snapshot, trial, attempt, now));
        let (service, address) = ServiceView::of(trial, running.as_ref()).unzip();
        let (code, reason) = match (outcome, running) {
            (Some(outcome), _) => (outcome.shown_code(), outcome.reason.to_string()),
            (None, Some(cause)) => (cause.code().into(), cause.sentence(reader)),
            (None, None) => {
                let queued = || scene.map_or(Wait::Queued, |scene| scene.wait_of(&trial.entry()));
                let wait = Wait::of_unqueued(trial).unwrap_or_else(queued);
                (wait.code().into(), wait.sentence(reader))
            }
        };
        let has_begun = |attempt: &&Attempt| !attempt.is_lined_up;
        let (latest, current) = (latest.filter(has_begun), current.filter(has_begun));
        let summary = outcome.map_or_else(|| first_line(&reason), summary_of);
        let cost_so_far = snapshot.zip(current).map(|(snapshot, attempt)| trials::cost_so_far(snapshot, attempt, now));
        // The date in the queue may be from a clock that is a little ahead of the scaler's.
        let later_steps = [trial.attempts.first().map(|first| first.started_at), outcome.map(|outcome| outcome.at)];
        let submitted_at = later_steps.into_iter().flatten().fold(trial.submitted_at, Time::min);
        let running_for = current.map(|attempt| now.since(attempt.started_at)).unwrap_or_default();
        let progress_of = |attempt: &Attempt| progress(&scene?.snapshot, &attempt.worker, &attempt.id);
        TrialView {
            id: trial.id.clone(),
            state: trial.shown_state(),
            reason,
            summary,
            code,
            task: Some(trial.task.clone()),
            tenant: Some(trial.tenant.clone()),
            batch: trial.batch.clone(),
            index: trial.index(),
            priority: trial.priority,
            retry_of: trial.retry_of.clone(),
            retried_as: trial.retried_as.clone(),
            submitted_at: Some(Stamp(submitted_at)),
            started_at: latest.map(|attempt| Stamp(attempt.started_at)),
            ended_at: outcome.map(|outcome| Stamp(outcome.at)),
            attempt: latest.map(|attempt| attempt.number),
            worker: latest.map(|attempt| attempt.worker.clone()),
            pool: latest.map(|attempt| attempt.pool.clone()),
            instance_type: latest.and_then(|attempt| attempt.instance_type.clone()),
            files: trial.files.as_ref().map(|files| files.address().to_string()),
            exit_code: outcome.and_then(|outcome| outcome.exit_code),
            seconds: trial.ran_for.0.saturating_add(running_for).as_secs_f64(),
            cost: [trial.cost].into_iter().chain(cost_so_far).sum(),
            unpriced: trial.is_unpriced,
            progress: current.and_then(progress_of),
            workspace: trial.workspace.clone(),
            service,
            address: address.flatten(),
        }
    }

    pub(super) fn cancelled_ahead(id: &str, cancel: &Cancel) -> TrialView {
        let cause = Cause::CancelledAhead { cancel: Box::new(cancel.cause()) };
        TrialView { ended_at: Some(Stamp(cancel.at)), ..TrialView::unsubmitted(id, "cancelled", &cause) }
    }

    pub(super) fn expected(trial: &ExpectedTrial) -> TrialView {
        let cause = Cause::Expected { due: trial.due, until: trial.expires };
        let (task, tenant) = (Some(trial.task.clone()), Some(trial.tenant.clone()));
        TrialView { task, tenant, ..TrialView::unsubmitted(&trial.id, "expected", &cause) }
    }

    fn unsubmitted(id: &str, state: &'static str, cause: &Cause) -> TrialView {
        let (reason, summary) = (cause.to_string(), cause.summary(Reader::Ops));
        TrialView { id: id.to_owned(), state, reason, summary, code: state.to_owned(), ..TrialView::default() }
    }
}

/// Whoever may see a trial may see all of how it ended.
pub(super) fn summary_of(outcome: &Outcome) -> String {
    outcome.reason.cause().summary(Reader::Ops)
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().to_owned()
}

pub(super) fn progress(snapshot: &Snapshot, worker: &str, attempt: &AttemptId) -> Option<Progress> {
    report(snapshot, worker, attempt)?.progress.clone()
}

pub(super) fn report<'a>(snapshot: &'a Snapshot, worker: &str, attempt: &AttemptId) -> Option<&'a AttemptReport> {
    let status = snapshot.status(&snapshot.workers.get(worker)?.value)?;
    status.attempts.iter().find(|report| report.attempt == *attempt)
}

/// An ended trial tells its own story, so the fleet is read only for the others.
pub(super) async fn scene_for<'a>(
    store: &impl Store,
    trials: impl IntoIterator<Item = &'a Trial>,
    now: Time,
) -> Result<Option<Scene>, ViewError> {
    let is_live = trials.into_iter().any(|trial| trial.is_queued() || trial.state == TrialState::Running);
    Ok(if is_live { Some(Scene::load(store, now).await?) } else { None })
}

/// These trials with their outputs, in the order given. Unknown ids are left out.
pub async fn results(store: &impl Store, ids: &[String], now: Time) -> Result<Vec<TrialResult>, ViewError> {
    let mut trials = find_trials(store, ids).await?;
    find_retries(store, Vec::from_iter(trials.values_mut())).await?;
    let found = results_of(store, &Vec::from_iter(trials.values()), now).await?;
    let mut found = BTreeMap::from_iter(trials.keys().zip(found));
    let others = BTreeMap::from_iter(ids.iter().filter(|id| !found.contains_key(id)).map(|id| (Key::trial(id), id)));
    for item in store.get_many(&Vec::from_iter(others.keys().cloned())).await? {
        if let (Some(id), Record::Cancel(cancel)) = (others.get(&item.key), &item.record) {
            found.insert(id, TrialResult { trial: TrialView::cancelled_ahead(id, cancel), output: None });
        }
    }
    Ok(ids.iter().filter_map(|id| found.get(id).cloned()).collect())
}

/// One for each.
pub(super) async fn results_of(
    store: &impl Store,
    trials: &[&Trial],
    now: Time,
) -> Result<Vec<TrialResult>, ViewError> {
    let keys: Vec<Key> = trials.iter().filter(|trial| trial.has_output).map(|trial| Key::output(&trial.id)).collect();
    let scene = scene_for(store, trials.to_vec(), now).await?;
    let outputs = store.get_many(&keys).await?.into_iter();
    let outputs: BTreeMap<Key, Json> = outputs.filter_map(|it| Some((it.key, it.record.try_into().ok()?))).collect();
    let result = |trial: &&Trial| TrialResult {
        trial: TrialView::new(trial, scene.as_ref(), Reader::Ops, now),
        output: outputs.get(&Key::output(&trial.id)).cloned(),
    };
    Ok(trials.iter().map(result).collect())
}
