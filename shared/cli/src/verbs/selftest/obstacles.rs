//! What stands in a test's way: whether it will pass, and how long it is worth waiting for.

use std::time::Duration;

use spillway_control::view::SCALER_OVERDUE;
use spillway_engine::basics::time::{MINUTE, show};
use spillway_engine::model::group_state::LaunchBackoff;
use spillway_engine::model::switch::PoolMode;
use spillway_engine::model::trial::{Code, Trial};
use spillway_engine::model::worker::{BootFailure, Worker, WorkerState};
use spillway_engine::plan::{Block, Wait, explain};
use spillway_engine::table::Item;
use spillway_engine::table::record::Record;

use super::case::{BY_SCHEDULE, Case, Failure, PROMPTLY, Step, Verdict, failed, waits};
use super::remedy;

/// The scaler gives up on a request after five minutes, and then says why.
const TO_LAUNCH: Duration = MINUTE.saturating_mul(10);

/// Asks the plan what it would do with the trial, so that nothing is sent to a pool that cannot run it, or that could
/// only by taking a machine from other trials.
pub fn before_submit(case: Case) -> Verdict {
    let Case { subject, scene, .. } = case;
    if let Some(failure) = switched_off(case).or_else(|| absent_scaler(case)) {
        return Verdict::Failed(failure);
    }
    let waiting = scene.snapshot.queues.values().flat_map(|queue| queue.entries.values());
    let running = scene.workers_in(&subject.pool).flat_map(|worker| &worker.attempts);
    let mut all = waiting.map(|e| (&e.tenant, &e.id)).chain(running.map(|held| (&held.tenant, &held.trial)));
    if let Some((_, id)) = all.find(|(tenant, _)| **tenant == subject.task) {
        let mend = format!("wait for that one to end or, if it was killed, run `spillway cancel {id}`");
        return waits(subject.room, format!("{id}, a trial of another self-test, is in the pool"), mend);
    }

    let (id, task) = (subject.first.clone(), subject.task.clone());
    let entry = Trial { id, tenant: task.clone(), task, submitted_at: scene.now, ..Trial::default() }.entry();
    let mut snapshot = scene.snapshot.clone();
    snapshot.insert(Item { key: entry.key(), version: 1, record: Record::Entry(entry.clone()) });
    let explanation = explain(&snapshot, scene.now);
    let wait = explanation.of(&entry);
    let verdict = of_wait(case, wait);
    if matches!(verdict, Verdict::Failed(_)) || matches!(wait, Wait::Blocked(_) | Wait::NoBaseWorker) {
        return verdict;
    }
    let blocks =
        explanation.by_queue.values().filter_map(|wait| if let Wait::Blocked(b) = wait { Some(b) } else { None });
    let is_wanted = |(pool, block): &&(String, Block)| match block {
        Block::PoolFull(_) | Block::GroupFull(_) => *pool == subject.pool,
        Block::FleetFull(_) => true,
        _ => false,
    };
    match blocks.flatten().find(is_wanted).filter(|_| subject.settings.kind().has_group()) {
        Some((pool, block)) => {
            waits(subject.room, format!("other trials need the room: {}", block.sentence(pool)), remedy::BUSY)
        }
        None => Verdict::Passed("the functions answer, and the pool takes trials".to_owned()),
    }
}

/// Of the trial that is furthest on without having ended.
pub fn of_trials(case: Case) -> Verdict {
    if let Some(attempt) = case.trials.recorded().find_map(Trial::current_attempt) {
        let worker = &attempt.worker;
        return waits(BY_SCHEDULE, format!("the trial has not ended on {worker}"), remedy::read_agent_log(worker));
    }
    match case.trials.recorded().find_map(|trial| case.scene.wait_of(trial)) {
        Some(wait) => of_wait(case, wait),
        None => waits(PROMPTLY, "neither trial is waiting or running", remedy::AGAIN),
    }
}

fn of_wait(case: Case, wait: &Wait) -> Verdict {
    let (pool, cause) = (&case.subject.settings, format!("the trial waits: {wait}"));
    match wait {
        Wait::Assigning { .. } | Wait::MaxRunning(_) | Wait::RetryDelay(_) => waits(BY_SCHEDULE, cause, remedy::SCALER),
        Wait::Launching { .. } => waits(TO_LAUNCH, cause, remedy::LAUNCH),
        Wait::Allocating { .. } => waits(case.subject.room.max(pool.boot_timeout.0), cause, remedy::QUEUED),
        Wait::Booting { worker, .. } => {
            waits(pool.boot_timeout.0 + pool.setup_timeout.0 + BY_SCHEDULE, cause, remedy::read_agent_log(worker))
        }
        Wait::Deferred { .. } | Wait::Backlog { .. } | Wait::Base | Wait::BaseBusy | Wait::Queued => {
            waits(case.subject.room, cause, remedy::BUSY)
        }
        Wait::NoBaseWorker => without_base_worker(case),
        Wait::Blocked(blocks) if !blocks.is_empty() => of_block(case, &blocks[0].1),
        Wait::ObserveOnly => failed(wait.to_string(), remedy::OBSERVE_ONLY),
        _ => failed(format!("the trial cannot run: {wait}"), remedy::AGAIN),
    }
}

fn of_block(Case { subject, .. }: Case, block: &Block) -> Verdict {
    let (pool, cause) = (&subject.pool, block.sentence(&subject.pool));
    match block {
        Block::PoolFull(0) | Block::GroupFull(0) | Block::FleetFull(0) => failed(cause, remedy::NO_ROOM_AT_ALL),
        Block::PoolFull(_) | Block::GroupFull(_) | Block::FleetFull(_) | Block::TenantFull(_) => {
            waits(subject.room, cause, remedy::BUSY)
        }
        Block::Cluster(block) if block.passes() => waits(subject.room, cause, remedy::BUSY),
        _ if subject.settings.scheduler.is_some() => failed(cause, remedy::CLUSTER),
        Block::LaunchBackoff(backoff) if backoff.pauses() => Verdict::Failed(of_backoff(pool, backoff)),
        // An earlier failure may have been mended since, and only the next try tells.
        Block::LaunchBackoff(backoff) => {
            waits(subject.room.max(BY_SCHEDULE), cause, remedy::for_launch(&backoff.cause))
        }
        Block::NoGroup if subject.lacks_group => failed(cause, remedy::AGAIN),
        Block::NoGroup => waits(BY_SCHEDULE, format!("the scaler has seen no group of pool {pool}"), remedy::NO_GROUP),
        Block::FactsPending(_) => waits(BY_SCHEDULE, cause, remedy::LIFECYCLE),
        Block::LaunchSuspended => failed(cause, remedy::LAUNCH_SUSPENDED),
        _ => failed(cause, remedy::AGAIN),
    }
}

fn without_base_worker(Case { subject, scene, .. }: Case) -> Verdict {
    let pool = &subject.pool;
    let workers = || scene.workers_in(pool);
    if let Some(Worker { name, .. }) = workers().find(|worker| matches!(worker.state, WorkerState::Booting { .. })) {
        let cause = format!("{name} is running its set-up, or pulling images");
        return waits(subject.settings.setup_timeout.0 + BY_SCHEDULE, cause, remedy::read_agent_log(name));
    }
    let describe = |worker: &Worker| match worker.state.reason() {
        Some(reason) => format!("; {} is {}: {reason}", worker.name, worker.state()),
        None => format!("; {} is {}", worker.name, worker.state()),
    };
    let each: String = workers().take(5).map(describe).collect();
    failed(format!("base pool {pool} has no worker that takes trials{each}"), remedy::no_base_worker(pool))
}

/// Something that has gone wrong for good, whatever the step was waiting for.
pub fn fault(step: Step, case: Case) -> Option<Failure> {
    let on_the_way = || {
        (bad_machine(case).or_else(|| bad_end(case)))
            .or_else(|| failed_launch(case))
            .or_else(|| switched_off(case).filter(|_| case.trials.attempts().next().is_none()))
    };
    let during = (Step::Requested..Step::Gone).contains(&step).then(on_the_way).flatten();
    let before = (step == Step::Ready).then(|| failed_launch(case)).flatten();
    during.or(before).or_else(|| refused_call(case).filter(|_| step > Step::Accepted)).or_else(|| absent_scaler(case))
}

fn switched_off(Case { subject, scene, .. }: Case) -> Option<Failure> {
    let block = match scene.snapshot.pool_mode(&subject.pool) {
        _ if scene.snapshot.config.observe_only => {
            return Some(Failure::new(Wait::ObserveOnly.to_string(), remedy::OBSERVE_ONLY));
        }
        PoolMode::Running => return None,
        PoolMode::Paused => Block::PausedByHand,
        PoolMode::Draining => Block::Draining,
    };
    Some(Failure::new(block.sentence(&subject.pool), remedy::AGAIN))
}

pub fn absent_scaler(Case { scene, .. }: Case) -> Option<Failure> {
    let silence = scene.now.since(scene.snapshot.heartbeats.at.max(scene.snapshot.config_pushed_at));
    (silence >= SCALER_OVERDUE)
        .then(|| Failure::new(format!("the scaler has not run for {}", show(silence)), remedy::SCALER))
}

/// Throttling and the like pass, and the scaler tries again.
fn refused_call(Case { subject, scene, .. }: Case) -> Option<Failure> {
    let refusal = scene.snapshot.group_of(&subject.pool, scene.now)?.refusal.as_ref()?;
    remedy::is_refusal(refusal).then(|| Failure::new(format!("the scaler's call failed: {refusal}"), remedy::RIGHTS))
}

/// A back-off that the group did not have when the test began.
pub fn new_backoff(Case { subject, scene, .. }: Case<'_>) -> Option<&LaunchBackoff> {
    let backoff = scene.snapshot.group_of(&subject.pool, scene.now)?.backoff.as_ref();
    backoff.filter(|backoff| Some(backoff.at) != subject.earlier_backoff)
}

/// With a machine of its own under way, a failed launch was for other trials.
fn failed_launch(case: Case) -> Option<Failure> {
    let backoff = new_backoff(case).filter(|_| case.machine().is_none_or(|machine| !machine.state.is_live()));
    backoff.map(|backoff| of_backoff(&case.subject.pool, backoff))
}

fn of_backoff(pool: &str, backoff: &LaunchBackoff) -> Failure {
    let mend = backoff.instance.as_deref().map_or_else(|| remedy::for_launch(&backoff.cause), remedy::never_reported);
    let (cause, mend) = if backoff.pauses() {
        let cause = format!("{} launches in a row gave no worker, so the pool is paused", backoff.failures);
        (format!("{cause}: {}", backoff.cause), format!("{mend}. Then run `spillway pool resume {pool}`"))
    } else {
        (format!("the launch gave no worker: {}", backoff.cause), mend)
    };
    Failure { cause, mend, silent_machine: backoff.instance.clone(), console: backoff.console.clone() }
}

/// The machine will never take a trial, through a fault of its own.
pub fn failed_to_boot(machine: &Worker) -> bool {
    machine.is_sick || machine.state.parting().is_some_and(|parting| parting.boot_failure.is_some())
}

fn bad_machine(case: Case) -> Option<Failure> {
    let machine = case.machine().filter(|machine| failed_to_boot(machine))?;
    let (name, reason) = (&machine.name, machine.state.reason()?);
    let cause = format!("machine {name} is of no use: {reason}");
    Some(match machine.state.parting().and_then(|parting| parting.boot_failure) {
        Some(BootFailure::NeverReported) => {
            Failure { silent_machine: Some(name.clone()), ..Failure::new(cause, remedy::never_reported(name)) }
        }
        Some(BootFailure::EndedEarly) => Failure::new(cause, remedy::ENDED_EARLY),
        _ => Failure::new(cause, remedy::for_unfit(name, reason)),
    })
}

fn bad_end(Case { subject, trials, .. }: Case) -> Option<Failure> {
    trials.recorded().find_map(|trial| {
        let outcome = trial.state.outcome()?;
        let is_meant = match outcome.code {
            Code::Succeeded => trial.id == subject.first,
            Code::Cancelled => trial.id == subject.second && subject.is_cancel_sent,
            _ => false,
        };
        let worker = trial.attempts.last().map(|attempt| &attempt.worker).filter(|_| outcome.code != Code::Cancelled);
        let place = worker.map(|worker| format!(" on {worker}")).unwrap_or_default();
        let mend = worker.map_or(remedy::AGAIN.to_owned(), |worker| remedy::for_unfit(worker, &outcome.reason));
        (!is_meant).then(|| Failure::new(format!("{} ended{place}: {}", trial.id, outcome.reason), mend))
    })
}
