//! Turns the workers that a cluster pool wants into orders: new allocations, or the end of queued ones.

use std::time::Duration;

use super::record::ClusterEdit;
use crate::basics::names::{self, ALLOCATION_ID_LENGTH};
use crate::basics::text::digest;
use crate::basics::time::{SECOND, Time};
use crate::config::Pool;
use crate::model::cluster::{Allocation, ClusterState};
use crate::model::decision::Action;
use crate::model::reason::Cause;
use crate::model::switch::PoolMode;
use crate::model::worker::SetWakeTimer;
use crate::plan::change::Change;
use crate::plan::provider::contract::Wanted;
use crate::table::snapshot::Snapshot;

/// Demand that comes and goes within this makes no stream of submits and cancels.
const LINGER: Duration = SECOND.saturating_mul(10);

pub(in crate::plan) fn decide(snapshot: &Snapshot, wanted: &Wanted, now: Time) -> Option<Change> {
    let (before, pool) = (snapshot.clusters.get(wanted.pool)?, snapshot.config.pools.get(wanted.pool)?);
    let is_live = |it: &&Allocation| snapshot.workers.get(&it.name).is_some_and(|stored| stored.value.state.is_live());
    let live = before.value.allocations.iter().filter(is_live).count();
    let to_come = if snapshot.config.observe_only { 0 } else { (wanted.machines as usize).saturating_sub(live) };
    let coming = snapshot.coming_allocations(wanted.pool);
    // One that runs already will be a worker in a moment, and then goes as an idle one does.
    let surplus: Vec<&Allocation> = coming.iter().copied().skip(to_come).filter(|it| it.started_at.is_none()).collect();
    if coming.len() >= to_come && surplus.is_empty() && before.value.surplus_since.is_none() {
        return None;
    }
    let mut edit = ClusterEdit::of(before, now);
    withdraw(&mut edit, &surplus, snapshot);
    order(&mut edit, to_come.saturating_sub(coming.len()), pool, wanted.why_add.as_ref(), snapshot);
    edit.finish()
}

/// The youngest go first, as they would have had the longest to wait.
fn withdraw(edit: &mut ClusterEdit, surplus: &[&Allocation], snapshot: &Snapshot) {
    let (pool, now) = (edit.state.pool.clone(), edit.now);
    edit.state.surplus_since = surplus.first().map(|_| edit.state.surplus_since.unwrap_or(now));
    let cause = match snapshot.pool_mode(&pool) {
        PoolMode::Draining => Cause::PoolDraining { pool },
        PoolMode::Paused => Cause::PoolPaused { pool },
        _ if edit.state.backoff.as_ref().is_some_and(|it| it.next_try().is_none()) => Cause::PoolPaused { pool },
        _ if edit.state.surplus_since.is_some_and(|since| now.since(since) >= LINGER) => Cause::AllocationUnneeded,
        PoolMode::Running => return,
    };
    // It would have taken at least this long. A pool whose work always spills would otherwise learn nothing.
    let waited = surplus.iter().find(|it| !it.is_untimed).map(|oldest| now.since(oldest.ordered_at));
    let usual = edit.state.grant_time(now).unwrap_or_default();
    if let Some(waited) = waited.filter(|waited| *waited > usual + LINGER * 2) {
        edit.state.note_grant(waited, now);
    }
    for allocation in surplus.iter().rev() {
        let index = edit.state.allocations.iter().position(|other| other.name == allocation.name);
        let Some(index) = index.filter(|_| !edit.is_full()) else { return };
        edit.withdraw(index, cause.clone());
    }
    edit.state.surplus_since = None;
}

/// Jobs that are on their way out count against the limits until the allocator has seen them end.
fn order(edit: &mut ClusterEdit, wanted: usize, pool: &Pool, why: Option<&Cause>, snapshot: &Snapshot) {
    let (state, now) = (&mut edit.state, edit.now);
    let room =
        |limit: Option<u32>, taken: usize| limit.map_or(usize::MAX, |limit| (limit as usize).saturating_sub(taken));
    let queued = state.allocations.iter().filter(|allocation| allocation.started_at.is_none()).count();
    let count = wanted.min(room(pool.max_workers, state.allocations.len())).min(room(pool.max_queued, queued));
    let Some(why) = why.filter(|_| count > 0) else { return };
    for _ in 0..count {
        state.ordered += 1;
        let id = digest(format!("{}#{}#{}#{}", snapshot.config.name, state.pool, state.ordered, now.0));
        state.allocations.push(Allocation {
            name: names::allocation(&state.pool, &id[..ALLOCATION_ID_LENGTH]),
            ordered_at: now,
            ordered_because: why.to_string(),
            ..Allocation::default()
        });
    }
    edit.decide(Action::ScaleOut, None, why.clone());
}

pub(in crate::plan) fn deadlines(snapshot: &Snapshot) -> impl Iterator<Item = Time> {
    snapshot.clusters.values().filter_map(|stored| Some(stored.value.surplus_since? + LINGER))
}

/// The allocators that would carry a wake timer, each with the one that it has and has not rung.
pub(in crate::plan) fn listeners(snapshot: &Snapshot) -> impl Iterator<Item = (&str, Option<SetWakeTimer>)> {
    let heard = |state: &&ClusterState| state.closed_at.is_none() && snapshot.hears_allocator(&state.pool);
    snapshot.clusters.values().map(|stored| &stored.value).filter(heard).map(|state| {
        let rung = snapshot.allocator(&state.pool).and_then(|report| report.wake_timer);
        (state.pool.as_str(), state.wake_timer.filter(|set| rung != Some(set.wake_timer.token)))
    })
}

pub(in crate::plan) fn set_wake_timer(snapshot: &Snapshot, pool: &str, due: Time, now: Time) -> Option<Change> {
    let mut edit = ClusterEdit::of(snapshot.clusters.get(pool)?, now);
    edit.state.wake_timer = Some(SetWakeTimer::after(edit.state.wake_timer, due, now));
    edit.finish()
}
