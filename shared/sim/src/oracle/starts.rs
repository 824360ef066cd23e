//! The promises about attempts that fail: they do not burn the backlog, and a retry waits.

use spillway_engine::basics::time::SECOND;
use spillway_engine::model::hold::TaskState;
use spillway_engine::model::mailbox::Ending;
use spillway_engine::model::trial::{Code, Trial, TrialState};
use spillway_engine::table::record::Record;

use crate::world::World;
use crate::world::pipelines::Pipelines;
use crate::world::promise::Invariant;

const TRIALS_TO_HOLD: usize = 5;

/// Called before the oracle takes the record in.
pub(super) fn written(world: &mut World, record: &Record) {
    let seen = &mut world.seen;
    match record {
        Record::Config(_) => seen.unstarted_on.clear(),
        Record::Task(TaskState { task, hold: None, .. }) => seen.unstarted_on.retain(|(_, of), _| of != task),
        Record::Task(TaskState { task, hold: Some(_), .. }) => {
            let failed = seen.unstarted.get(task).map_or(0, |trials| trials.len());
            world.require(failed >= TRIALS_TO_HOLD, Invariant::BacklogIsKept, || {
                format!("task {task} is held after {failed} trials")
            });
        }
        Record::Worker(worker) if seen.workers.get(&worker.name).is_some_and(|old| old.session != worker.session) => {
            seen.unstarted_on.retain(|(name, _), _| *name != worker.name);
        }
        Record::Trial(trial) => match (seen.trials.get(&trial.id).map(|before| &before.state), &trial.state) {
            (Some(TrialState::Waiting), TrialState::Running) => check_delay(world, trial),
            (Some(TrialState::Running), _) => count_false_start(world, trial),
            _ => {}
        },
        _ => {}
    }
}

fn check_delay(world: &mut World, trial: &Trial) {
    let [.., before, current] = &trial.attempts[..] else { return };
    let Some(failure) = before.outcome.as_ref().filter(|outcome| outcome.code == Code::ExitCode) else { return };
    let delay = world.config.tasks.get(&trial.task).and_then(|task| task.retry_delay).map_or(SECOND, |delay| delay.0);
    let waited = current.started_at.since(failure.at) >= delay || trial.failures == 0;
    world.require(waited, Invariant::Limits, || format!("{} runs again before its retry_delay", trial.id));
}

fn count_false_start(world: &mut World, trial: &Trial) {
    let Some(attempt) = trial.attempts.last() else { return };
    let Some(outcome) = &attempt.outcome else { return };
    if world.config.tasks.get(&trial.task).is_some_and(|task| task.takes_any_command()) {
        return;
    }
    // A cancel replaces the attempt's outcome, whatever that was.
    let run = world.computers.get(&attempt.worker).and_then(|computer| computer.runs.get(&attempt.id));
    let is_hidden = outcome.code == Code::Cancelled && run.is_some_and(|it| matches!(it.ending, Ending::NotStarted(_)));
    let (seen, place) = (&mut world.seen, (attempt.worker.clone(), trial.task.clone()));
    if outcome.code != Code::NotStarted {
        seen.unstarted_on.remove(&place);
    }
    // What a submit's own files cause says nothing of the task or the worker.
    let is_senders_own = seen.pipelines.sent.get(&trial.digest).is_some_and(Pipelines::lacks_a_source);
    if is_senders_own || outcome.code != Code::NotStarted && !is_hidden {
        return;
    }
    seen.unstarted
        .entry(trial.task.clone())
        .or_default()
        .entry(trial.id.clone())
        .or_default()
        .insert(attempt.worker.clone());
    let burnt = seen.unstarted_on.entry(place).or_default();
    burnt.insert(trial.id.clone());
    // Each slot may be trying one when the limit is reached, and another worker's success earns a second round.
    let (burnt, slots) = (burnt.len(), seen.workers[&attempt.worker].slots as usize);
    world.require(burnt <= 2 * (TRIALS_TO_HOLD + slots), Invariant::BacklogIsKept, || {
        format!("{} failed to start {burnt} trials in a row", attempt.worker)
    });
}
