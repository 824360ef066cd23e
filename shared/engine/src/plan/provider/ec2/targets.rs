//! Turns the machines that each pool wants into a desired capacity for its group, within the cap over all pools.

use std::collections::BTreeMap;

use crate::basics::time::Time;
use crate::model::decision::{Action, Decision};
use crate::model::group_state::GroupState;
use crate::model::reason::Cause;
use crate::plan::provider::contract::{Targets, Wanted};
use crate::plan::provider::ec2::groups;
use crate::table::snapshot::Snapshot;

#[derive(Clone, Copy, Default)]
struct Count {
    live: u32,
    taking_room: u32,
    /// Live ones that the group has stopped listing.
    unlisted: u32,
}

fn count_machines(snapshot: &Snapshot) -> BTreeMap<&str, Count> {
    let mut counts: BTreeMap<&str, Count> = BTreeMap::new();
    let others = snapshot.workers.lookalikes().map(|alike| (alike.sample(), alike.others().len() as u32));
    for (worker, times) in snapshot.sampled_workers().map(|worker| (worker, 1)).chain(others) {
        let Some(group) = worker.group() else { continue };
        let count = counts.entry(group).or_default();
        count.live += times * u32::from(worker.state.is_live());
        count.taking_room += times * u32::from(groups::takes_room(worker));
        let is_unlisted = worker.machine.as_ref().is_some_and(|machine| machine.unlisted_since.is_some());
        count.unlisted += u32::from(is_unlisted && worker.state.is_live());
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

/// `wanted` is by group. One that is left out keeps the machines that it has.
pub(in crate::plan) fn decide(snapshot: &Snapshot, mut wanted: BTreeMap<&str, Wanted>, now: Time) -> Targets {
    let (mut targets, counts) = (Targets::default(), count_machines(snapshot));
    let (cap, mut taken) = (snapshot.config.max_workers.unwrap_or(u32::MAX), all_footprints(snapshot, &counts));
    for (name, before) in &snapshot.group_states {
        let live = counts.get(name.as_str()).map_or(0, |count| count.live);
        let (wanted, why_add) = wanted.remove(name.as_str()).map_or((live, None), |it| (it.machines, it.why_add));
        // A machine that may be dead is no reason to lower the target, and none to raise it.
        let unlisted = counts.get(name.as_str()).map_or(0, |count| count.unlisted);
        let wanted = wanted.saturating_sub(unlisted).max(wanted.min(before.value.target));
        let footprint = footprint(&before.value, &counts);
        // A target that was stored and never asked for has no claim on room that others have taken since.
        let listed = snapshot.groups.read().and_then(|groups| groups.get(name));
        let asked = listed.map_or(u32::MAX, |group| group.desired.max(live)).min(before.value.target);
        let target = wanted.min(cap.saturating_sub(taken - footprint).max(asked));
        taken += target.saturating_sub(footprint);
        targets.held_back.extend((target < wanted).then(|| (before.value.pool.clone(), wanted - target)));
        if target != before.value.target {
            let (mut state, decision) = retarget(snapshot, &before.value, target, live, why_add, now);
            state.was_filled = counts.get(name.as_str()).is_some_and(|count| count.taking_room >= state.requested);
            targets.changes.extend(groups::put(before, state).map(|mut change| {
                change.writes.push(decision.into_write());
                change
            }));
        }
    }
    targets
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
        // A launch may be under way for this request too, however long ago another was withdrawn.
        (state.lowered_at, state.withdrawn_at) = (now, None);
        let own = snapshot.sampled_workers().filter(|worker| worker.group() == Some(&before.name));
        let left = own.filter_map(|worker| worker.state.parting());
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
