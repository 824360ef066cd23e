//! The promise that a batch's limits hold, and that it is held only with cause.

use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::plan::Wait;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::coverage::{Fault, Recovery};
use crate::world::World;
use crate::world::pipelines::SeenBatch;
use crate::world::platform::Caller;
use crate::world::promise::Invariant;
use crate::world::seen::READ_LAG;

/// Called before the oracle takes the record in.
pub(super) fn written(world: &mut World, caller: &Caller, record: &Record) {
    let now = world.now();
    match record {
        Record::Batch(batch) => {
            let seen = world.seen.pipelines.batches.entry(batch.name.clone()).or_default();
            let before = std::mem::replace(&mut seen.record, batch.clone());
            if !matches!(caller, Caller::Scaler(_)) {
                seen.was_changed |= !before.name.is_empty() && before != *batch;
                (seen.steered_at, seen.failures) = (now, Vec::new());
            } else if before.hold != batch.hold {
                let is_due =
                    before.hold.is_none() && batch.max_failures.is_some_and(|limit| seen.all_failures >= limit);
                world.coverage.count(Recovery::BatchHeld);
                world.require(is_due, Invariant::Reasons, || format!("the scaler makes {before:?} into {batch:?}"));
            }
            (before != *batch).then(|| world.log(|| format!("{batch:?}")));
        }
        Record::Trial(trial) => {
            let has_failed = matches!(&trial.state, TrialState::Failed(outcome) if !outcome.is_of_dependency());
            let seen = trial.batch.as_ref().and_then(|name| world.seen.pipelines.batches.get_mut(name));
            if let Some(seen) = seen.filter(|_| has_failed && trial.is_set_apart) {
                seen.failures.extend(trial.state.outcome().map(|outcome| outcome.at));
                seen.all_failures += 1;
            }
            if trial.state == TrialState::Running && world.seen.trials.get(&trial.id).is_some_and(Trial::is_queued) {
                check_start(world, trial);
            }
        }
        _ => {}
    }
}

fn seen_of<'a>(world: &'a World, trial: &Trial) -> Option<&'a SeenBatch> {
    world.seen.pipelines.batches.get(trial.batch.as_ref()?)
}

pub(super) fn is_held(world: &World, trial: &Trial) -> bool {
    seen_of(world, trial).is_some_and(|seen| seen.record.hold.is_some())
}

/// Of the batch's trials, those that hold a slot.
fn running(world: &World, trial: &Trial) -> usize {
    let attempts = world.seen.workers.values().flat_map(|worker| worker.running());
    attempts.filter(|held| held.batch == trial.batch).count()
}

fn check_start(world: &mut World, trial: &Trial) {
    let Some(seen) = seen_of(world, trial) else { return };
    // A limit that came with the trial itself holds from its first moment. Of any other a pass may not know yet.
    let is_its_own =
        world.seen.pipelines.sent.get(&trial.digest).is_some_and(|it| it.max_running.or(it.max_failures).is_some());
    if world.now().since(seen.steered_at) <= READ_LAG && (seen.was_changed || !is_its_own) {
        return;
    }
    let (batch, takes_a_slot) = (&seen.record, trial.lined_up_on().is_none());
    let is_within =
        batch.max_running.is_none_or(|limit| running(world, trial) + usize::from(takes_a_slot) <= limit as usize);
    // One plan may both start a trial and fail another that fits nothing.
    let planned_at = trial.attempts.last().map(|attempt| attempt.started_at);
    let failures = seen.failures.iter().filter(|at| Some(**at) != planned_at).count() as u32;
    // A failure whose write lands late is unknown to the pass.
    let may_go_on = batch.hold.is_none() && batch.max_failures.is_none_or(|limit| failures < limit)
        || world.odds[Fault::LandsLate as usize] > 0.0
            && batch.hold.as_ref().is_none_or(|hold| world.now().since(hold.at) <= READ_LAG);
    let what =
        (!is_within || !may_go_on).then(|| format!("{} starts after {failures} failures in {batch:?}", trial.id));
    what.into_iter().for_each(|what| world.violate(Invariant::Limits, what));
}

/// `placed` is how many of the batch's waiting trials have a place.
pub(super) fn bears_out(world: &World, trial: &Trial, wait: &Wait, placed: usize) -> bool {
    let Some(seen) = seen_of(world, trial) else { return false };
    match wait {
        Wait::BatchMaxRunning(limit) => {
            seen.record.max_running == Some(*limit)
                && running(world, trial) + placed + world.due_later() >= *limit as usize
        }
        Wait::BatchHeld(_) => {
            seen.record.hold.is_some() || seen.record.max_failures.is_some_and(|limit| seen.all_failures >= limit)
        }
        _ => !trial.is_set_apart || world.table.peek(&Key::active_batch(&seen.record.name), |_| ()).is_none(),
    }
}
