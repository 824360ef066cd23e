//! The promise that order holds: a trial starts only after those that it names, and fails for them only with cause.

use spillway_engine::basics::time::MINUTE;
use spillway_engine::model::array::{INDEX_VARIABLE, split_member_id};
use spillway_engine::model::mailbox::AttemptSpec;
use spillway_engine::model::reason::Cause;
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::table::record::Record;

use super::lineage::{has_ended, has_succeeded, is_success, members, names, owner, reach, story, submit_of};
use crate::coverage::Recovery;
use crate::world::World;
use crate::world::promise::Invariant;
use crate::world::seen::{READ_LAG, SKEW};

/// Whether the other checks must pass over this record, as it is an array's head or only tells a trial of its retry.
pub(super) fn takes(world: &mut World, record: &Record) -> bool {
    let Record::Trial(trial) = record else { return false };
    let (now, came) = (world.now(), &mut world.seen.pipelines.came);
    if !came.contains_key(&trial.id) {
        came.insert(trial.id.clone(), (now, came.len()));
    }
    if trial.array.is_some() {
        head_written(world, trial);
        return true;
    }
    let before = world.seen.trials.get(&trial.id);
    let is_marked = |before: &Trial| *trial == Trial { retried_as: trial.retried_as.clone(), ..before.clone() };
    if before.is_some_and(|before| before.state.outcome().is_some() && is_marked(before)) {
        world.seen.trials.insert(trial.id.clone(), trial.clone());
        return true;
    }
    let (is_running, was_queued) = (trial.state == TrialState::Running, before.is_some_and(Trial::is_queued));
    if before.is_none_or(|before| before.state == TrialState::Waiting)
        && !was_queued
        && (trial.is_queued() || is_running)
    {
        check_release(world, trial);
    }
    if is_running && was_queued {
        let cancelled_at = trial.member_of().and_then(|array| world.seen.cancelled.get(array));
        let is_late = cancelled_at.is_some_and(|at| now.since(*at) > READ_LAG);
        world.require(!is_late, Invariant::CancelSticks, || format!("{} starts after its array's cancel", trial.id));
    }
    false
}

fn head_written(world: &mut World, head: &Trial) {
    let (id, Some(array)) = (&head.id, &head.array) else { return };
    let before = world.seen.pipelines.heads.insert(id.clone(), head.clone()).unwrap_or_default();
    world.log(|| format!("array {id} is {}: {} made, {} ended", head.state.name(), array.made, array.ended));
    if let Some(fate) = array.fate.as_ref().filter(|_| before.array.as_ref().is_some_and(|it| it.fate.is_none())) {
        let is_true = bears_out(world, head, &fate.reason.cause());
        world.require(is_true, Invariant::Reasons, || format!("of array {id}: {}", fate.reason));
    }
    let keeps_its_end = before.state.outcome().is_none() || before.state == head.state;
    world.require(keeps_its_end, Invariant::OneOutcome, || format!("array {id} changes after its end"));
    if before.state.outcome().is_none() && head.state.outcome().is_some() {
        world.coverage.count(Recovery::ArrayEnded);
        let has_fallen = |member: String| story(world, &member).into_iter().any(|it| !is_success(it));
        let is_true = has_ended(world, id)
            && if is_success(head) { has_succeeded(world, id) } else { members(head).any(has_fallen) };
        world.require(is_true, Invariant::NothingLost, || format!("array {id} is not {}", head.state.name()));
    }
}

/// It joins its queue.
fn check_release(world: &mut World, trial: &Trial) {
    let Some(submit) = submit_of(world, trial) else { return };
    let came = |id: &str| world.seen.pipelines.came[id].1;
    // A retry that was recorded before this trial stands for its original.
    let is_over = |name: &String| {
        let retries =
            std::iter::successors(world.seen.recorded(name), |it| world.seen.recorded(it.retried_as.as_ref()?));
        retries.take_while(|it| it.id == *name || came(&it.id) < came(&submit.id)).all(|it| has_ended(world, &it.id))
    };
    let is_its_own = |name: &String| world.seen.recorded(name).is_some_and(|parent| parent.tenant == trial.tenant);
    let unmet = (submit.after.iter().find(|name| !has_succeeded(world, name)))
        .or_else(|| names(submit).find(|name| !is_its_own(name) || !is_over(name)))
        .cloned();
    let (has_parents, is_retry) = (names(submit).next().is_some(), submit.retry_of.is_some());
    has_parents.then(|| world.coverage.count(if is_retry { Recovery::BroughtBack } else { Recovery::Released }));
    world.require(unmet.is_none(), Invariant::Order, || format!("{} may start before {unmet:?} allows", trial.id));
}

/// A process is about to start.
pub(super) fn starts(world: &mut World, spec: &AttemptSpec) {
    let mut first = &world.seen.trials[&spec.trial];
    while let Some(original) = first.retry_of.as_ref().and_then(|id| world.seen.trials.get(id)) {
        first = original;
    }
    let index = split_member_id(&first.id).filter(|(array, _)| world.seen.pipelines.heads.contains_key(*array));
    let is_right = spec.task.env.get(INDEX_VARIABLE) == index.map(|(_, index)| index.to_string()).as_ref();
    world.require(is_right, Invariant::Order, || format!("{} is given the wrong index", spec.trial));
}

/// Of a trial that fails for what it comes after.
pub(super) fn bears_out(world: &World, trial: &Trial, cause: &Cause) -> bool {
    if let Some(array) = trial.member_of() {
        let fate = world.seen.recorded(array).and_then(|head| head.array.as_ref()?.fate.as_ref());
        return fate.is_some_and(|fate| fate.reason.cause() == *cause);
    }
    let Some(submit) = submit_of(world, trial) else { return false };
    let (now, came) = (world.now(), &world.seen.pipelines.came);
    match cause {
        Cause::DependencyFailed { id, cancelled } => {
            let Some(fallen) = world.seen.trials.get(id) else { return false };
            let is_it = |it: &Trial| it.id == *id || fallen.element.as_ref().is_some_and(|of| of.array == it.id);
            // What a retry brings back does not fail again for the trial that was retried.
            let is_brought_back = fallen.retried_as.as_ref().is_some_and(|retry| submit.after.contains(retry));
            fallen.state.name() == if *cancelled { "cancelled" } else { "failed" }
                && submit.after.iter().any(|name| story(world, name).into_iter().any(is_it))
                && !(is_brought_back && submit.retry_of.is_some())
        }
        Cause::DependencyMissing { id, waited } => {
            names(submit).any(|name| name == id)
                && waited.0 == MINUTE * 15
                && now.since(came[&trial.id].0) + SKEW >= waited.0
                && owner(world, id).is_none_or(|late| now.since(came[&late.id].0) <= READ_LAG)
        }
        Cause::DependencyForeign { id } => {
            let is_named = |name: &String| name == id || story(world, name).iter().any(|it| it.id == *id);
            names(submit).any(is_named) && owner(world, id).is_some_and(|it| it.tenant != trial.tenant)
        }
        Cause::DependencyCycle { id } => {
            let is_itself =
                |name: &String| *name == trial.id || split_member_id(name).is_some_and(|it| it.0 == trial.id);
            reach(world, vec![id.clone()], |_| true).iter().any(is_itself)
        }
        _ => false,
    }
}
