//! All that is known of one trial.

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::needs::Needs;
use spillway_engine::basics::source::Sources;
use spillway_engine::basics::time::Time;
use spillway_engine::explain::estimate::estimate;
use spillway_engine::model::mailbox::AttemptId;
use spillway_engine::model::reason::Reader;
use spillway_engine::model::trial::{Attempt, Cancel, Entry, ExpectedTrial, Payload, Trial};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::{Record, trial_list};

use super::find::find_retries;
use super::pipeline::{Dependencies, dependencies};
use super::trial::{report, summary_of};
use super::used::{SmallerView, UsedView, advice};
use super::{BatchView, Census, Scene, Stamp, TrialView, ViewError, focus, passes};
use crate::arrays;
use crate::store::{Query, Store, StoreError, read};

/// A place further back than this is not worth the reads.
const FURTHEST_PLACE: u32 = 10_000;
const PLACE_PAGE: u32 = 1000;
/// The latest successes, of any task, that run times are taken from.
const HISTORY: u32 = 200;
const HISTORY_IN_A_CROWD: u32 = 5;

/// All that is known of one trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Story {
    #[serde(flatten)]
    pub trial: TrialView,
    pub output: Option<Json>,
    pub input: Json,
    pub args: Vec<String>,
    /// The submit's `files`, as it gave them.
    #[schemars(with = "std::collections::BTreeMap<String, Json>")]
    pub input_files: Sources,
    /// As submitted, without the task's own.
    pub needs: Needs,
    pub image: Option<String>,
    pub timeout_seconds: Option<f64>,
    pub cancel: Option<CancelView>,
    /// The latest twenty, oldest first.
    pub attempts: Vec<AttemptView>,
    /// Null unless it has succeeded on a cloud machine, and a smaller one would do. An array has its own.
    pub smaller: Option<SmallerView>,
    /// Null unless it waits.
    pub queue: Option<Place>,
    /// Null unless it comes after others.
    pub dependencies: Option<Dependencies>,
    /// Null unless it is an array: how its members stand.
    pub array: Option<BatchView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Cancel")]
pub struct CancelView {
    pub at: Stamp,
    pub by: Option<String>,
    pub reason: Option<String>,
    /// Set if the whole batch was cancelled.
    pub batch: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Attempt")]
pub struct AttemptView {
    pub number: u32,
    pub worker: String,
    pub pool: String,
    pub instance_type: Option<String>,
    /// Of the config that it ran under. Null where an earlier release started it.
    pub revision: Option<String>,
    pub started_at: Stamp,
    pub ended_at: Option<Stamp>,
    pub code: Option<String>,
    pub reason: Option<String>,
    /// The reason in one line. Of a traceback it has the exception.
    pub summary: Option<String>,
    /// The number of the last attempt with the same summary, if that is a later one.
    pub ended_like: Option<u32>,
    pub exit_code: Option<i32>,
    /// While it runs, as of its worker's last report.
    pub used: Option<UsedView>,
    /// With `worker`, it names the log stream.
    #[serde(skip)]
    pub log: AttemptId,
}

/// Among the waiting trials of the same tenant, task and needs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Place {
    /// 1 is next.
    pub place: u32,
    pub place_is_lower_bound: bool,
    /// Null where time alone will not start it.
    pub estimated_start: Option<Stamp>,
    pub estimated_from: Option<String>,
}

/// `None` if there is no such trial, or it is another tenant's.
pub async fn story(store: &impl Store, id: &str, tenant: Option<&str>, now: Time) -> Result<Option<Story>, ViewError> {
    if id.len() > spillway_engine::message::MAX_ID_BYTES {
        return Ok(None);
    }
    let (stored, unqueued_ahead) = match store.get(&Key::trial(id)).await? {
        Some(item) => (Some(item.record), 0),
        None => (arrays::find(store, id).await?.map(Record::Trial), unmade_before(store, id).await?),
    };
    let mut trial = match stored {
        Some(Record::Trial(trial)) if passes(tenant, &trial.tenant) => trial,
        // A cancel on its own belongs to no tenant.
        Some(Record::Cancel(cancel)) if tenant.is_none() => {
            let trial = TrialView::cancelled_ahead(id, &cancel);
            return Ok(Some(Story { trial, cancel: Some(CancelView::new(cancel)), ..Story::default() }));
        }
        Some(_) => return Ok(None),
        None => return Ok(expected(store, id, tenant, now).await?),
    };
    find_retries(store, [&mut trial]).await?;
    let payload = read::<Payload>(store, &trial.payload_key()).await?.unwrap_or_default().value;
    let output = if trial.has_output { read::<Json>(store, &Key::output(id)).await? } else { None };
    let scene = focus::scene(store, &trial, now).await?;
    let queue = match scene.as_ref().filter(|_| trial.is_queued()) {
        Some(scene) => Some(place(store, scene, &trial.entry(), unqueued_ahead, now).await?),
        None => None,
    };
    let mut view = TrialView::new(&trial, scene.as_ref(), Reader::of(tenant), now);
    let array = if trial.array.is_some() { Some(members(store, &trial, &mut view, now).await?) } else { None };
    let smaller = if array.is_none() { advice(store, &trial.footprint()).await? } else { None };
    if let Some((current, scene)) = trial.attempts.last_mut().filter(|last| last.outcome.is_none()).zip(scene.as_ref())
    {
        current.used = report(&scene.snapshot, &current.worker, &current.id).and_then(|it| it.used).map(Box::new);
    }
    Ok(Some(Story {
        trial: view,
        smaller,
        array,
        dependencies: dependencies(store, &trial, Reader::of(tenant), now).await?,
        output: output.map(|stored| stored.value),
        input: payload.input,
        args: payload.args,
        input_files: payload.files,
        needs: trial.needs_as_sent().clone(),
        image: trial.image,
        timeout_seconds: trial.timeout.map(|timeout| timeout.0.as_secs_f64()),
        cancel: trial.cancel.map(CancelView::new),
        attempts: AttemptView::all(trial.attempts),
        queue,
    }))
}

/// An array's own record knows neither what runs, nor of retries after its end.
async fn members(store: &impl Store, head: &Trial, view: &mut TrialView, now: Time) -> Result<BatchView, ViewError> {
    let mut census = Census::of_array(head);
    census.recount(store).await?;
    let array = census.view(store, now).await?;
    let counts = array.counts;
    let (state, code, reason) = match view.state {
        _ if counts.total == 0 => (view.state, None, None),
        "waiting" if view.code != "members" => (view.state, None, None),
        _ if counts.running > 0 => ("running", Some("members"), Some("its members run".into())),
        _ if counts.waiting > 0 => {
            ("waiting", Some("members"), array.reason.clone().or(Some("its members wait".into())))
        }
        "failed" | "cancelled" if counts.succeeded == counts.total => {
            ("succeeded", Some("succeeded"), Some("each of its members succeeded, or has a retry that did".into()))
        }
        state => (state, None, None),
    };
    if let (Some(code), Some(reason)) = (code, reason) {
        view.ended_at = view.ended_at.filter(|_| state == "succeeded");
        (view.state, view.code, view.summary, view.reason) = (state, code.into(), reason.clone(), reason);
    }
    view.cost = array.cost;
    Ok(array)
}

async fn expected(store: &impl Store, id: &str, tenant: Option<&str>, now: Time) -> Result<Option<Story>, StoreError> {
    let stored = read::<ExpectedTrial>(store, &Key::expected_trial(id)).await?.map(|stored| stored.value);
    let live = stored.filter(|trial| trial.expires > now && passes(tenant, &trial.tenant));
    Ok(live.map(|it| Story { trial: TrialView::expected(&it), needs: it.needs, ..Story::default() }))
}

/// The members that an array has yet to make before this one. They are ahead of it, and in no queue.
async fn unmade_before(store: &impl Store, id: &str) -> Result<u32, StoreError> {
    let maker = arrays::maker_of(store, id).await?;
    Ok(maker.and_then(|(head, index)| index.checked_sub(head.value.array?.made)).unwrap_or(0))
}

async fn place(
    store: &impl Store,
    scene: &Scene,
    entry: &Entry,
    unqueued_ahead: u32,
    now: Time,
) -> Result<Place, StoreError> {
    let history = if scene.snapshot.crowd.is_some() { HISTORY_IN_A_CROWD } else { HISTORY };
    let latest = Query { backwards: true, limit: Some(history), ..Query::of(trial_list("succeeded")) };
    let (queued, latest) = futures::try_join!(count_ahead(store, entry), store.list(&latest))?;
    let ahead = queued + unqueued_ahead;
    let latest = latest.items.into_iter().filter_map(|item| Trial::try_from(item.record).ok());
    let run_times = latest.filter(|trial| trial.task == entry.task).map(|trial| trial.ran_for.0).collect();
    let (start, basis) = estimate(&scene.snapshot, &scene.wait_of(entry), entry, ahead, run_times, now).unzip();
    Ok(Place {
        place: ahead + 1,
        place_is_lower_bound: queued >= FURTHEST_PLACE,
        estimated_start: start.map(Stamp),
        estimated_from: basis,
    })
}

async fn count_ahead(store: &impl Store, entry: &Entry) -> Result<u32, StoreError> {
    let own = entry.key();
    let mut query = Query { limit: Some(PLACE_PAGE), ..Query::between(&own.pk, &entry.queue, &own.sk) };
    let mut ahead = 0;
    while query.after.is_some() && ahead < FURTHEST_PLACE {
        let page = store.query(&query).await?;
        ahead += page.items.iter().filter(|item| item.key != own).count() as u32;
        query.after = page.next;
    }
    Ok(ahead)
}

impl CancelView {
    fn new(Cancel { at, by, reason, batch }: Cancel) -> CancelView {
        CancelView { at: Stamp(at), by, reason, batch }
    }
}

impl AttemptView {
    fn all(attempts: Vec<Attempt>) -> Vec<AttemptView> {
        let begun = attempts.into_iter().filter(|attempt| !attempt.is_lined_up);
        let mut views: Vec<AttemptView> = begun.map(AttemptView::new).collect();
        for place in 0..views.len() {
            let alike = views[place + 1..].iter().rfind(|later| later.summary == views[place].summary);
            views[place].ended_like = alike.map(|later| later.number);
        }
        views
    }

    fn new(attempt: Attempt) -> AttemptView {
        let outcome = attempt.outcome.as_ref();
        AttemptView {
            number: attempt.number,
            started_at: Stamp(attempt.started_at),
            ended_at: outcome.map(|outcome| Stamp(outcome.at)),
            code: outcome.map(|outcome| outcome.shown_code()),
            reason: outcome.map(|outcome| outcome.reason.to_string()),
            summary: outcome.map(summary_of),
            ended_like: None,
            exit_code: outcome.and_then(|outcome| outcome.exit_code),
            used: attempt.used.as_deref().and_then(UsedView::new),
            worker: attempt.worker,
            pool: attempt.pool,
            instance_type: attempt.instance_type,
            revision: attempt.revision,
            log: attempt.id,
        }
    }
}
