//! The promises about lined-up trials: they wait for their slot, one that is given back has not run, and one that runs
//! is timed from its real start.

use spillway_engine::basics::time::{MINUTE, Time};
use spillway_engine::model::mailbox::AttemptSpec;
use spillway_engine::model::trial::Trial;

use crate::coverage::Recovery;
use crate::world::World;
use crate::world::promise::Invariant;
use crate::world::seen::SKEW;

pub(super) fn written(world: &mut World, before: &Trial, trial: &Trial) {
    let Some(attempt) = before.current_attempt().filter(|attempt| attempt.is_lined_up) else { return };
    match trial.attempts.last().filter(|now| now.id == attempt.id) {
        None => {
            world.coverage.count(Recovery::GivenBack);
            // From now on, a start counts as a second one.
            let never_ran = world.seen.started.insert(attempt.id.clone());
            world.require(never_ran, Invariant::CurrentAttempt, || format!("{} ran, and is given back", trial.id));
        }
        Some(now) if !now.is_lined_up => {
            let run = world.computers[&now.worker].runs.get(&now.id).filter(|_| trial.seq > before.seq);
            let is_lost = now.outcome.is_some() && trial.ran_for.0.is_zero();
            let real = run.filter(|_| !is_lost).map_or(Time(0), |run| run.started_at);
            world.require(now.started_at + SKEW >= real, Invariant::Ledger, || {
                format!("{} is timed from before its start", trial.id)
            });
        }
        Some(_) => {}
    }
}

/// A process is about to start.
pub(super) fn starts(world: &mut World, name: &str, spec: &AttemptSpec) {
    let (now, worker) = (world.now(), &world.seen.workers[name]);
    if spec.behind.is_none() || worker.attempts.iter().all(|held| held.attempt != spec.attempt) {
        return;
    }
    let runs = &world.computers[name].runs;
    let others = Vec::from_iter(
        worker.attempts.iter().filter(|held| runs.get(&held.attempt).is_some_and(|run| now < run.ends_at)),
    );
    let has_room = others.len() < worker.running().count()
        && others.iter().all(|held| held.gpus.iter().all(|gpu| !spec.gpus.contains(gpu)));
    let is_long_cancelled = world.seen.cancelled.get(&spec.trial).is_some_and(|at| now.since(*at) > MINUTE);
    world.coverage.count(Recovery::LinedUp);
    world.require(has_room, Invariant::Limits, || format!("{} starts on {name} before its slot is free", spec.trial));
    world.require(!is_long_cancelled, Invariant::CancelSticks, || format!("{} starts after its cancel", spec.trial));
}
