//! The promise that no trial waits for others without cause, held against each while passes run undisturbed.

use std::collections::BTreeMap;
use std::time::Duration;

use spillway_engine::basics::time::{MINUTE, Time};
use spillway_engine::model::trial::Trial;
use spillway_engine::plan::Wait;

use super::lineage::{has_succeeded, is_closed, names, owner, reach, submit_of};
use crate::world::World;
use crate::world::promise::Invariant;
use crate::world::seen::A_FEW_PASSES;

/// The times that users are told.
const FOR_A_NAME: Duration = MINUTE.saturating_mul(17);
const FOR_A_CYCLE: Duration = MINUTE.saturating_mul(7);

pub(super) fn audit(world: &mut World) {
    let (now, pipelines) = (world.now(), &world.seen.pipelines);
    if pipelines.sent.is_empty() {
        return;
    }
    let (calm_from, mut decided, mut wrong) = (world.calm_from(), BTreeMap::new(), None);
    for trial in world.seen.trials.values().chain(pipelines.heads.values()).filter(|it| it.blocked_by().is_some()) {
        let id = &trial.id;
        if is_decided(world, trial) {
            let since = pipelines.decided.get(id).copied().unwrap_or(now);
            decided.insert(id.clone(), since);
            if now > since.max(calm_from) + A_FEW_PASSES {
                wrong = Some((Invariant::Progress, format!("{id} waits for trials that have ended")));
            }
        }
        let is_old = now > pipelines.came[id].0.max(calm_from) + FOR_A_CYCLE;
        if is_old && trial.is_unlinked() && must_fail_by(world, trial).is_some_and(|deadline| now > deadline) {
            wrong = Some((Invariant::Progress, format!("{id} can never start, and waits beyond the stated time")));
        }
        if let Some(Wait::Dependencies(Some((name, _)))) = Wait::of_unqueued(trial)
            && owner(world, &name).is_some_and(|it| now > pipelines.came[&it.id].0.max(calm_from) + A_FEW_PASSES)
        {
            wrong = Some((Invariant::Reasons, format!("{id} is said to wait for {name} to come")));
        }
    }
    world.seen.pipelines.decided = decided;
    wrong.into_iter().for_each(|(invariant, what)| world.violate(invariant, what));
}

/// A name that has not come, or a parent that waits for one, may hide a failure behind it.
fn is_decided(world: &World, trial: &Trial) -> bool {
    let Some(submit) = submit_of(world, trial) else { return false };
    let has_fallen = |name: &String| is_closed(world, name) && !has_succeeded(world, name);
    names(submit).all(|name| is_closed(world, name)) || !trial.is_unlinked() && submit.after.iter().any(has_fallen)
}

/// If it names an id that has not come, or is part of a cycle. The time counts from the last arrival among all that
/// it waits for, directly or not.
fn must_fail_by(world: &World, trial: &Trial) -> Option<Time> {
    let own = Vec::from_iter(names(submit_of(world, trial)?).cloned());
    let is_missing = |name: &String| owner(world, name).is_none();
    let names_a_missing_one = own.iter().any(is_missing);
    let all = reach(world, own, |it| it.blocked_by().is_some());
    if !names_a_missing_one && !all.contains(&trial.id) {
        return None;
    }
    let arrivals = all.iter().chain([&trial.id]).filter_map(|name| Some(world.seen.pipelines.came.get(name)?.0));
    // A scaler that has died holds its lease past the next tick.
    let last_arrival = arrivals.fold(world.calm_from() + MINUTE, Time::max);
    let lapses = all.iter().filter(|name| is_missing(name)).filter_map(|name| world.seen.expected.get(name));
    let stated = if all.iter().any(is_missing) { FOR_A_NAME } else { FOR_A_CYCLE };
    Some(lapses.map(|notice| notice.expires + MINUTE * 2).fold(last_arrival + stated, Time::max))
}
