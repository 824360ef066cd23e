//! The deployment at a glance.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::needs::Needs;
use spillway_engine::basics::time::Time;
use spillway_engine::basics::units::Dollars;
use spillway_engine::explain::queues::{self, Counted};
use spillway_engine::explain::warnings::warnings;
use spillway_engine::model::reason::Reader;
use spillway_engine::model::trial::Entry;
use spillway_engine::model::worker::Held;
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::snapshot::Snapshot;

use super::pools::{WorkerCounts, count_by_state};
use super::workers::is_visible;
use super::{PoolView, Scene, Stamp, ViewError, passes, pools};
use crate::store::{Query, Store, StoreError};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Status {
    pub deployment: String,
    pub at: Stamp,
    pub waiting: u32,
    pub waiting_is_lower_bound: bool,
    pub running: u32,
    /// Live `expect` notices.
    pub expected: u32,
    pub oldest_wait_seconds: f64,
    #[schemars(with = "WorkerCounts")]
    pub workers: BTreeMap<&'static str, u32>,
    pub desired_capacity: u32,
    /// What the machines that exist now cost together.
    pub cost_per_hour: Dollars,
    pub observe_only: bool,
    pub scaler_seen_at: Option<Stamp>,
    /// Set while `spillway destroy` has left only the records.
    pub destroyed_at: Option<Stamp>,
    /// Those that keep failing to start. The warnings say why.
    pub held_tasks: Vec<String>,
    pub pools: Vec<PoolView>,
    /// From the longest wait.
    pub queues: Vec<QueueView>,
    /// What a person should look into.
    pub warnings: Vec<String>,
}

/// The waiting trials of one tenant, task and set of needs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Queue")]
pub struct QueueView {
    pub tenant: String,
    pub task: String,
    pub needs: Needs,
    pub waiting: u32,
    pub waiting_is_lower_bound: bool,
    pub oldest_wait_seconds: f64,
    /// Like `code`, of the first of `reasons`.
    pub reason: String,
    pub code: &'static str,
    /// What a person can act on comes first, and then what holds the most trials.
    pub reasons: Vec<QueueReason>,
}

/// Why some of a queue's trials wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct QueueReason {
    pub waiting: u32,
    pub reason: String,
    pub code: &'static str,
}

struct Tally {
    last: Entry,
    waiting: u32,
    oldest: Time,
    cut_short: bool,
}

/// A lined-up trial has left its queue, but still waits.
fn lined_up(snapshot: &Snapshot, tenant: Option<&str>, now: Time) -> Vec<QueueView> {
    let mut by_task: BTreeMap<_, Vec<&Held>> = BTreeMap::new();
    let attempts = snapshot.all_workers().flat_map(|worker| &worker.attempts);
    for held in attempts.filter(|held| !held.turn.has_begun() && passes(tenant, &held.tenant)) {
        by_task.entry((&held.tenant, &held.task)).or_default().push(held);
    }
    let view = |held: Vec<&Held>| {
        let first = held.iter().min_by_key(|held| held.started_at)?;
        let (waiting, reason, code) = (held.len() as u32, "lined up on a worker, behind a trial that runs", "lined_up");
        Some(QueueView {
            tenant: first.tenant.clone(),
            task: first.task.clone(),
            needs: first.needs.as_deref().cloned().unwrap_or_default(),
            waiting,
            waiting_is_lower_bound: false,
            oldest_wait_seconds: now.since(first.started_at).as_secs_f64(),
            reason: reason.to_owned(),
            code,
            reasons: vec![QueueReason { waiting, reason: reason.to_owned(), code }],
        })
    };
    by_task.into_values().filter_map(view).collect()
}

/// Counting reads every waiting trial, so a caller that asks often stops each queue at about `count_up_to`.
pub async fn status(
    store: &impl Store,
    tenant: Option<&str>,
    count_up_to: u32,
    now: Time,
) -> Result<Status, ViewError> {
    let shards = try_join_all((0..key::WAITING_SHARDS).map(|shard| tally(store, shard, tenant, count_up_to)));
    let (scene, shards) = futures::join!(Scene::load(store, now), shards);
    let Scene { snapshot, explanation } = &scene?;
    let mut tallies: Vec<Tally> = shards?.into_iter().flatten().collect();
    tallies.sort_by_key(|tally| tally.oldest);
    let queue = |tally: Tally| {
        let reasons = queues::reasons(snapshot, explanation, &tally.last.queue, tally.waiting, Reader::of(tenant));
        let reason = |Counted { code, sentence, trials }| QueueReason { waiting: trials, reason: sentence, code };
        let reasons: Vec<QueueReason> = reasons.into_iter().map(reason).collect();
        let QueueReason { reason, code, .. } = reasons.first().cloned().unwrap_or_default();
        QueueView {
            waiting: tally.waiting,
            waiting_is_lower_bound: tally.cut_short,
            oldest_wait_seconds: now.since(tally.oldest).as_secs_f64(),
            reason,
            code,
            reasons,
            tenant: tally.last.tenant,
            task: tally.last.task,
            needs: tally.last.needs,
        }
    };
    let queues: Vec<QueueView> = tallies.into_iter().map(queue).chain(lined_up(snapshot, tenant, now)).collect();

    let pools = pools(snapshot, now);
    let workers = || snapshot.all_workers().filter(|worker| !worker.state.is_gone() && is_visible(worker, tenant));
    let running = workers().flat_map(|worker| worker.running()).filter(|held| passes(tenant, &held.tenant));
    let expected_trials = snapshot.expected_trials.values().map(|stored| &stored.value);
    Ok(Status {
        deployment: snapshot.config.name.clone(),
        at: Stamp(now),
        waiting: queues.iter().map(|queue| queue.waiting).sum(),
        waiting_is_lower_bound: queues.iter().any(|queue| queue.waiting_is_lower_bound),
        running: running.count() as u32,
        expected: expected_trials
            .filter(|expected_trial| expected_trial.expires > now && passes(tenant, &expected_trial.tenant))
            .count() as u32,
        oldest_wait_seconds: queues.first().map_or(0.0, |queue| queue.oldest_wait_seconds),
        workers: count_by_state(workers()),
        desired_capacity: pools.iter().filter_map(|pool| pool.desired_capacity).sum(),
        cost_per_hour: workers().filter(|worker| worker.machine.is_some()).map(|w| w.meter.price_per_hour).sum(),
        observe_only: snapshot.config.observe_only,
        scaler_seen_at: Some(Stamp(snapshot.heartbeats.at)).filter(|at| at.0 > Time::default()),
        destroyed_at: snapshot.heartbeats.destroyed_at.map(Stamp),
        held_tasks: snapshot.holds_on_tasks().map(|(task, _)| task.to_owned()).collect(),
        warnings: warnings(snapshot, tenant, now),
        pools,
        queues,
    })
}

async fn tally(store: &impl Store, shard: u32, tenant: Option<&str>, up_to: u32) -> Result<Vec<Tally>, StoreError> {
    let mut query = Query { limit: Some(up_to.saturating_add(1)), ..Query::of(key::waiting_partition(shard)) };
    let mut tallies: Vec<Tally> = Vec::new();
    loop {
        let page = store.query(&query).await?;
        for entry in page.items.into_iter().filter_map(|item| Entry::try_from(item.record).ok()) {
            match tallies.last_mut().filter(|tally| tally.last.queue == entry.queue) {
                Some(tally) => {
                    (tally.waiting, tally.oldest) = (tally.waiting + 1, tally.oldest.min(entry.submitted_at));
                    tally.last = entry;
                }
                None => tallies.push(Tally { waiting: 1, oldest: entry.submitted_at, cut_short: false, last: entry }),
            }
        }
        let Some(sk) = page.next else { break };
        let next = Key { pk: query.partition.clone(), sk };
        let is_enough = |tally: &&mut Tally| {
            tally.last.queue == next.queue() && (tally.waiting > up_to || !passes(tenant, &tally.last.tenant))
        };
        query.after = Some(match tallies.last_mut().filter(is_enough) {
            Some(tally) => {
                tally.cut_short = true;
                next.end_of_queue()
            }
            None => next.sk,
        });
    }
    tallies.retain(|tally| passes(tenant, &tally.last.tenant));
    Ok(tallies)
}
