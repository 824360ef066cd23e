//! Turns each pool's sizing into fences and into a target for its group, within the cap over all pools.

use std::collections::BTreeMap;

use crate::basics::time::Time;
use crate::model::reason::Cause;
use crate::model::state::{Action, Decision, GroupState};
use crate::model::worker::{Worker, WorkerState};
use crate::plan::Change;
use crate::plan::change::Edit;
use crate::plan::observe::worker_state;
use crate::plan::place::Allocation;
use crate::plan::provider::ec2::groups;
use crate::plan::size::sizing;
use crate::table::snapshot::Snapshot;

#[derive(Default)]
pub(in crate::plan) struct Capacity<'a> {
    pub fences: Vec<Change>,
    /// They count the machines that are live now, so they are committed only when no fence is left to store.
    pub targets: Vec<Change>,
    /// By pool: the machines that its policy wants beside those that exist.
    pub added: BTreeMap<&'a str, u32>,
    /// By pool: those of them that the cap over all pools does not allow until others have gone.
    pub held_back: BTreeMap<String, u32>,
    pub wake_at: Option<Time>,
}

#[derive(Clone, Copy, Default)]
struct Count {
    live: u32,
    taking_room: u32,
    /// Live ones that the group has stopped listing.
    unlisted: u32,
}

fn count_machines(snapshot: &Snapshot) -> BTreeMap<&str, Count> {
    let mut counts: BTreeMap<&str, Count> = BTreeMap::new();
    for worker in snapshot.in_play() {
        let Some(group) = worker.group() else { continue };
        let count = counts.entry(group).or_default();
        count.live += u32::from(worker.state.is_live());
        count.taking_room += u32::from(groups::takes_room(worker));
        let is_unlisted = worker.machine.as_ref().is_some_and(|machine| machine.unlisted_since.is_some());
        count.unlisted += u32::from(is_unlisted && worker.state.is_live());
    }
    for occupied in snapshot.occupied() {
        let count = counts.entry(&occupied.group).or_default();
        count.live += occupied.started.len() as u32;
        count.taking_room += occupied.started.len() as u32;
    }
    counts
}

fn footprint(state: &GroupState, counts: &BTreeMap<&str, Count>) -> u32 {
    state.requested.max(counts.get(state.name.as_str()).map_or(0, |count| count.taking_room))
}

fn all_footprints(snapshot: &Snapshot, counts: &BTreeMap<&str, Count>) -> u32 {
    snapshot.group_states.values().map(|stored| footprint(&stored.value, counts)).sum()
}

/// Whether the cap over all pools is reached at this moment. Machines that are leaving still count.
pub(in crate::plan) fn is_at_cap(snapshot: &Snapshot) -> bool {
    snapshot.config.max_workers.is_some_and(|cap| all_footprints(snapshot, &count_machines(snapshot)) >= cap)
}

pub(in crate::plan) fn decide<'a>(snapshot: &Snapshot, allocation: &Allocation<'a>, now: Time) -> Capacity<'a> {
    let mut capacity = Capacity::default();
    let counts = count_machines(snapshot);
    let mut releases: Vec<(&Worker, Cause)> = allocation.evicted().cloned().collect();
    releases.extend(retirements(snapshot, &counts, now));
    let mut wanted: BTreeMap<&str, (u32, Option<Cause>)> = BTreeMap::new();
    for pool in allocation.pools() {
        let sizing = sizing::size(allocation, pool, now);
        releases.extend(sizing.release.into_iter().take(pool.live.saturating_sub(pool.floor) as usize));
        capacity.wake_at = capacity.wake_at.into_iter().chain(sizing.wake_at).min();
        capacity.added.insert(pool.name, sizing.add);
        wanted.extend(
            pool.group.map(|group| (group.name.as_str(), ((pool.live + sizing.add).min(pool.cap), sizing.why_add))),
        );
    }
    if !snapshot.config.observe_only {
        let fence = |(worker, cause): (&Worker, Cause)| {
            let mut edit = Edit::of(snapshot.workers.get(&worker.name)?, now);
            edit.fence(cause, None);
            edit.finish()
        };
        capacity.fences = releases.into_iter().filter_map(fence).collect();
    }

    let (cap, mut taken) = (snapshot.config.max_workers.unwrap_or(u32::MAX), all_footprints(snapshot, &counts));
    for (name, before) in &snapshot.group_states {
        let live = counts.get(name.as_str()).map_or(0, |count| count.live);
        let (wanted, why_add) = wanted.remove(name.as_str()).unwrap_or((live, None));
        // A machine that may be dead is no reason to lower the target, and none to raise it.
        let unlisted = counts.get(name.as_str()).map_or(0, |count| count.unlisted);
        let wanted = wanted.saturating_sub(unlisted).max(wanted.min(before.value.target));
        let footprint = footprint(&before.value, &counts);
        let target = wanted.min(cap.saturating_sub(taken - footprint).max(before.value.target));
        taken += target.saturating_sub(footprint);
        capacity.held_back.extend((target < wanted).then(|| (before.value.pool.clone(), wanted - target)));
        if target != before.value.target {
            let (mut state, decision) = retarget(snapshot, &before.value, target, live, why_add, now);
            state.was_filled = counts.get(name.as_str()).is_some_and(|count| count.taking_room >= state.requested);
            capacity.targets.extend(groups::put(before, state).map(|mut change| {
                change.writes.push(decision.into_write());
                change
            }));
        }
    }
    capacity
}

/// Idle machines that will take no more trials. One that has fallen silent is not worth its grace period either.
fn retirements<'a>(snapshot: &'a Snapshot, counts: &BTreeMap<&str, Count>, now: Time) -> Vec<(&'a Worker, Cause)> {
    let mut above_minimum: BTreeMap<&str, u32> = BTreeMap::new();
    let retire = |worker: &'a Worker| {
        let group = worker.group().filter(|_| worker.attempts.is_empty())?;
        let cause = match &worker.state {
            WorkerState::Draining { reason } => reason.cause(),
            WorkerState::Silent
                if now.since(worker.idle_since) >= snapshot.config.pools.get(&worker.pool)?.idle_time() =>
            {
                Cause::IdleAndSilent
            }
            _ => return None,
        };
        // A group replaces what goes below its own minimum, so emptying it further would only start new machines.
        if worker_state::closure(worker, snapshot, now).is_some() {
            let min = snapshot.group_states.get(group).map_or(0, |stored| stored.value.min);
            let left = above_minimum.entry(group).or_insert_with(|| counts[group].live.saturating_sub(min));
            *left = left.checked_sub(1)?;
        }
        Some((worker, cause))
    };
    snapshot.in_play().filter_map(retire).collect()
}

fn retarget(
    snapshot: &Snapshot,
    before: &GroupState,
    target: u32,
    live: u32,
    why_add: Option<Cause>,
    now: Time,
) -> (GroupState, Decision) {
    let mut state = GroupState { target, ..before.clone() };
    let (action, cause) = if target > before.target {
        if target >= state.requested {
            (state.requested, state.withdrawn_at) = (target, None);
        }
        let why_add = why_add.filter(|_| target > live);
        if let Some(cause) = &why_add {
            (state.raised_because, state.raise_cause) = (cause.to_string(), Some(Box::new(cause.clone())));
        }
        (Action::ScaleOut, why_add.unwrap_or(Cause::UnaskedMachines))
    } else {
        state.lowered_at = now;
        let left = snapshot
            .in_play()
            .filter(|worker| worker.group() == Some(&state.name))
            .filter_map(|worker| worker.state.parting());
        let cause = match (
            left.filter(|parting| parting.at > before.lowered_at).max_by_key(|parting| parting.at),
            &state.backoff,
        ) {
            (Some(parting), _) => Cause::MachineLeft { because: Box::new(parting.reason.cause()) },
            (None, Some(backoff)) => Cause::RequestFailed { because: Box::new(backoff.last_failure()) },
            (None, None) => Cause::RequestsNotNeeded,
        };
        (Action::ScaleIn, cause)
    };
    let reason =
        if snapshot.config.observe_only { Cause::ObservedOnly { because: Box::new(cause) } } else { cause }.into();
    let decision = Decision { at: now, pool: state.pool.clone(), action, worker: None, desired: Some(target), reason };
    (state, decision)
}
