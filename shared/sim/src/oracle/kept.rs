//! The promise that a pass which reads only what changed plans as one that reads everything.

use std::collections::BTreeSet;
use std::fmt::Debug;

use futures::executor::block_on;
use spillway_control::load::{self, HEAD};
use spillway_control::scaler::Memory;
use spillway_control::store::Query;
use spillway_engine::basics::time::MINUTE;
use spillway_engine::model::mailbox::Status;
use spillway_engine::model::scaler::Changed;
use spillway_engine::model::worker::Worker;
use spillway_engine::plan::plan;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::JOINING;
use spillway_engine::table::snapshot::{Queue, Snapshot};

use crate::coverage::Recovery;
use crate::world::World;
use crate::world::promise::Invariant;

const LARGE: usize = 200;

/// The process is told of all that is still on its way or was lost, so whatever then differs is its own fault.
pub fn about_to_plan(world: &mut World, memory: &Memory) {
    // The check costs several passes, so in a large world only some get it.
    if world.seen.trials.len() > LARGE && !world.platform.scaler_invocations.is_multiple_of(16) {
        return;
    }
    let mut told = Changed::default();
    world.platform.scalers.batches.values().for_each(|batch| told.merge(batch));
    // A submit that ends as it arrives deletes its notice and wakes nobody.
    let has_come = |id: &&String| {
        world.seen.trials.get(*id).is_some_and(|trial| trial.attempts.is_empty() && trial.state.outcome().is_some())
    };
    told.extend(world.seen.expected.keys().filter(has_come).map(|id| Key::expected_trial(id)));
    // A full read finds joining agents through the index, which lags, so they knock until they are let in.
    let joining = world.table.list_now(&Query::of(JOINING)).items.into_iter().map(|item| item.key);
    told.extend(joining.filter(|_| world.now() < world.calm_from() + MINUTE));
    let foreseen = block_on(memory.foresee(&world.table, &told));
    let (Ok(Some(kept)), Ok(Some(full))) = (foreseen, block_on(load::snapshot(&world.table))) else { return };
    world.coverage.count(Recovery::PlannedOnWhatChanged);
    if let Some(difference) = difference(world, kept, full) {
        world.violate(Invariant::ReadsWhatChanged, difference);
    }
}

fn difference(world: &World, mut kept: Snapshot, mut full: Snapshot) -> Option<String> {
    if let Some(name) = full.queues.keys().find(|name| !kept.queues.contains_key(*name)) {
        return Some(format!("the kept snapshot lacks {:?}", full.queues[name].entries.keys()));
    }
    for (name, queue) in &kept.queues {
        let head = to_the_same_depth(world, name, queue);
        if head.entries != queue.entries || queue.more_after.is_some() && queue.entries.len() < HEAD {
            return Some(format!("the kept head is {queue:?}, and the table has {:?}", head.entries.keys()));
        }
        full.queues.insert(name.clone(), head);
    }
    for mailbox in BTreeSet::from_iter(kept.statuses.keys().chain(full.statuses.keys())) {
        let [old, new] =
            [&kept, &full].map(|snapshot| snapshot.statuses.get(mailbox).map(|status| news(&status.value)));
        if old != new {
            return Some(format!("the kept status of {mailbox} is {old:?}, and the table has {new:?}"));
        }
    }
    let is_behind = |worker: &&Worker| {
        let version = |snapshot: &Snapshot| snapshot.statuses.get(&worker.mailbox).map_or(0, |status| status.version);
        // What was heard of an earlier worker of this name counts for nothing.
        let heard = full.heartbeats.heard.get(&worker.name).filter(|_| worker.came_at <= full.heartbeats.at);
        heard.is_some_and(|heard| heard.1 > 0 && version(&kept) < heard.0 && heard.0 <= version(&full))
    };
    if let Some(worker) = full.all_workers().find(is_behind) {
        return Some(format!("the kept status of {} is older than the one whose silence was counted", worker.name));
    }
    // Heartbeats and progress wake nobody. A pass reads them before it counts silence.
    full.statuses.iter().for_each(|(mailbox, status)| kept.set_status(mailbox, Some(status.clone())));
    let [old, new] = [&kept, &full].map(|it| Vec::from_iter(it.allocators.values().map(|report| &report.value)));
    if old != new {
        return Some(format!("the kept reports of allocators are {old:?}, and the table has {new:?}"));
    }
    let is_same = (&kept.workers, &kept.share_buckets, &kept.crowd)
        == (&full.workers, &full.share_buckets, &full.crowd)
        && kept.heartbeats == full.heartbeats
        && kept.clusters == full.clusters
        && kept.learnt == full.learnt;
    if !is_same || records(&kept) != records(&full) {
        let (old, new) = (records(&kept), records(&full));
        return Some(format!("the kept records differ (workers alike: {is_same}): {old:?} {new:?}"));
    }
    kept.allocators.clone_from(&full.allocators);
    full.workers.break_up_lookalikes();
    let now = full.heartbeats.at;
    let (planned, expected) = (plan(&kept, now), plan(&full, now));
    (planned != expected).then(|| format!("the kept snapshot gives {planned:?}, and a full read {expected:?}"))
}

fn records(snapshot: &Snapshot) -> impl Debug + PartialEq {
    let Snapshot { task_states, drains, tenants, accounts, types, pool_switches, group_states, .. } = snapshot;
    let Snapshot { expected_trials, cancels_in_progress, provider_news, shares, config_pushed_at, .. } = snapshot;
    let settings = (task_states, drains, tenants, accounts, &snapshot.wallets, types, pool_switches, group_states);
    let batches = (&snapshot.batches, &snapshot.batch_failures, &snapshot.cancelled_arrays);
    (settings, batches, expected_trials, cancels_in_progress, provider_news, shares, config_pushed_at)
}

fn to_the_same_depth(world: &World, name: &str, kept: &Queue) -> Queue {
    let any = Key::waiting(name, 0, world.now(), "");
    let until = kept.more_after.as_ref().map_or(any.end_of_queue(), |end| end.sk.clone());
    let items = world.table.query_now(&Query::between(any.pk, name, until)).items;
    let entries = items.into_iter().filter_map(|item| Some((item.key.sk, item.record.try_into().ok()?)));
    Queue { entries: entries.collect(), more_after: kept.more_after.clone() }
}

/// What an agent wakes the scaler for.
fn news(status: &Status) -> impl Debug + PartialEq {
    (&status.session, status.joining, &status.condition, &status.worker_setup, status.wake_timer)
}
