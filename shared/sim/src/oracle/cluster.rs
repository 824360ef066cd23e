//! The promises about allocations: none is submitted twice or past a limit, a busy one stays, none outlives its use,
//! and what is said of them is true.

use std::time::Duration;

use spillway_engine::basics::time::{HOUR, MINUTE, SECOND, Time};
use spillway_engine::config::Pool;
use spillway_engine::model::allocator::{AllocatorReport, JobEnd, Request};
use spillway_engine::model::cluster::ClusterState;
use spillway_engine::model::mailbox::{Condition, Status};
use spillway_engine::model::reason::Cause;
use spillway_engine::model::switch::PoolMode;
use spillway_engine::model::trial::Trial;
use spillway_engine::model::worker::WorkerState;
use spillway_engine::plan::ClusterBlock;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use super::fit::Wanted;
use crate::coverage::Recovery;
use crate::world::World;
use crate::world::cluster::{BROKEN, CAP, HOPELESS, Job, POOL, REFUSAL, said_of};
use crate::world::promise::Invariant;
use crate::world::seen::{A_FEW_PASSES, SKEW};

/// For another allocator to take over, list the jobs and cancel one.
const TO_ACT: Duration = MINUTE.saturating_mul(3);

fn pool(world: &World) -> Option<&Pool> {
    world.config.pools.get(POOL)
}

fn stored<T: TryFrom<Record>>(world: &World, key: Key) -> Option<T> {
    world.table.peek(&key, Record::clone)?.try_into().ok()
}

fn state(world: &World) -> Option<ClusterState> {
    stored(world, Key::cluster(POOL))
}

/// The scheduler is about to take a job.
pub fn submits(world: &mut World, allocation: &str) {
    let is_first = world.cluster.job_of(allocation).is_none();
    world.require(is_first, Invariant::Limits, || format!("{allocation} is submitted twice"));
    // An order from before a limit was lowered may be carried out long after.
    let is_current =
        |it: ClusterState| it.allocation(allocation).is_none_or(|it| it.ordered_at > world.config_pushed_at + MINUTE);
    let is_held_to_it = world.config_pushed_at == world.started_at || state(world).is_some_and(is_current);
    let Some(pool) = pool(world).filter(|_| is_held_to_it) else { return };
    let (alive, queued) = (world.cluster.count(Job::is_alive) as u32, world.cluster.count(Job::is_queued) as u32);
    let within = Some(alive) < pool.max_workers && pool.max_queued.is_none_or(|most| queued < most);
    world.require(within, Invariant::Limits, || format!("{allocation} comes on top of {alive} jobs, {queued} queued"));
}

/// An allocator that goes, or has lost AWS, cancels what it last saw queued, which may just have started.
pub fn cancels(world: &mut World, id: Option<usize>, is_by_order: bool) {
    let Some(id) = id else { return world.violate(Invariant::Isolation, "another's job is cancelled".to_owned()) };
    let job = &world.cluster.jobs[id];
    let is_busy = world.seen.workers.get(&job.allocation).is_some_and(|worker| !worker.attempts.is_empty());
    world.require(!(is_busy && is_by_order && job.is_alive()), Invariant::BusyStays, || {
        format!("job {id} is cancelled while it holds a trial")
    });
}

pub(super) fn written(world: &mut World, record: &Record) {
    let recovery = match record {
        Record::AllocatorReport(_) => return world.cluster.reported_at = world.now(),
        Record::Orders(orders) if orders.refusal.as_ref().is_some_and(|it| it.contains("--allocate")) => {
            Recovery::LateJobSentAway
        }
        Record::Decision(decision) => match decision.reason.cause() {
            Cause::AllocationUnneeded => Recovery::JobWithdrawn,
            Cause::SubmitCapReached { .. } => Recovery::KeptToSubmitCap,
            Cause::TooLittleTimeLeft => Recovery::AllocationRenewed,
            Cause::JobTakenBack { .. } => Recovery::TakenBackUnheard,
            Cause::JobGaveNoWorker { output: Some(_), .. } => Recovery::JobOutputKept,
            Cause::Spilled { because, .. } => match *because {
                Cause::WaitCostsMore { .. } => Recovery::SpilledForCost,
                Cause::PassesMaxWait { .. } => Recovery::SpilledForMaxWait,
                _ => Recovery::SpilledForTrouble,
            },
            _ => return,
        },
        _ => return,
    };
    world.coverage.count(recovery);
}

fn could_use_cluster(world: &World, trial: &Trial) -> bool {
    !world.limits_of(&trial.tenant).dedicated && Wanted::by(world, trial).fits_pool(POOL)
}

/// While passes and the allocator run, no more jobs are queued than trials could use, and none runs for nothing.
pub(super) fn audit(world: &mut World) {
    if world.cluster.count(Job::is_alive) == 0 {
        return;
    }
    let now = world.now();
    let calm_from = world.calm_from().max(world.cluster.unattended_at);
    let waiting = world.seen.trials.values().filter(|trial| trial.is_queued() && could_use_cluster(world, trial));
    let demand = if world.mode_of(POOL) == PoolMode::Running { waiting.count() + world.due_later() } else { 0 };
    let queued = world.cluster.count(Job::is_queued);
    if queued <= demand {
        world.cluster.queue_wanted_at = now;
    }
    let is_withdrawn = now <= world.cluster.queue_wanted_at.max(calm_from) + A_FEW_PASSES + TO_ACT;
    world.require(is_withdrawn, Invariant::NoMachineOutlivesItsUse, || {
        format!("{queued} jobs queue for {demand} trials")
    });

    let is_overdue = |job: &&Job| {
        let due = if job.is_hopeless { Some(job.eligible_at) } else { deadline(world, job) };
        job.is_alive() && due.is_some_and(|due| now > due.max(calm_from) + A_FEW_PASSES + TO_ACT)
    };
    let overdue =
        world.cluster.jobs.iter().find(is_overdue).map(|job| format!("the job of {} is of no use", job.allocation));
    overdue.into_iter().for_each(|what| world.violate(Invariant::NoMachineOutlivesItsUse, what));
}

/// When a running job that holds no trial must go. A trial that waits or is expected may be about to use it.
fn deadline(world: &World, job: &Job) -> Option<Time> {
    let (started_at, pool) = (job.started_at?, pool(world));
    let Some(worker) = world.seen.workers.get(&job.allocation) else {
        return Some(started_at + pool.map_or(Duration::ZERO, |pool| pool.boot_timeout.0));
    };
    let unused_from = world.seen.state_changed_at[&worker.name].max(world.computers[&worker.name].attempt_ended_at);
    let pool = pool.filter(|_| worker.state.is_live());
    match (&worker.state, pool) {
        _ if !worker.attempts.is_empty() => None,
        (_, None) | (WorkerState::Draining { .. }, _) => Some(unused_from),
        (WorkerState::Booting { .. }, Some(pool)) => Some(unused_from + pool.boot_timeout.0 + pool.setup_timeout.0),
        (_, Some(pool)) => {
            let expected = world.seen.expected.values().map(|expected| expected.expires).max().unwrap_or_default();
            (world.due_later() == 0).then(|| (unused_from + pool.idle_time()).max(expected))
        }
    }
}

pub(super) fn unfinished(world: &World) -> Option<(Invariant, String)> {
    let job = world.cluster.jobs.iter().find(|job| job.is_alive()).map(|job| job.allocation.clone());
    let ordered = || state(world)?.allocations.pop().map(|allocation| allocation.name);
    job.or_else(ordered).map(|name| (Invariant::NoMachineOutlivesItsUse, format!("{name} stays")))
}

/// `None` for a cause that is not of a cluster. `worker` is whom it is about, if anybody.
pub(super) fn bears_out(world: &World, pool_name: &str, worker: &str, cause: &Cause) -> Option<bool> {
    let (cluster, is_cluster) = (&world.cluster, pool_name == POOL);
    let job = cluster.job_of(worker);
    let by_settings = |holds: bool| holds || !world.settings_are_settled();
    // A job that the controller has dropped is known only to be gone.
    let ended_as = |job: &Job, said: &str| {
        !job.is_alive() && (job.fate.map(said_of) == Some(said) || said.contains(' ') || said == "cancelled")
    };
    let waiting = || world.seen.trials.values().filter(|trial| world.was_waiting(trial));
    Some(match cause {
        // No machine starts for what a cluster could run, unless a cause says why.
        Cause::TrialsWaiting { .. } if !is_cluster && pool(world).is_some() => {
            return (!by_settings(waiting().any(|trial| !could_use_cluster(world, trial)))).then_some(false);
        }
        Cause::Spilled { trials, because } => {
            by_settings((1..=waiting().filter(|trial| could_use_cluster(world, trial)).count()).contains(trials))
                && bears_out(world, pool_name, worker, because)?
        }
        Cause::WaitCostsMore { waited, wait_cost, .. } => {
            let is_set = world.config.pools.values().any(|pool| pool.wait_cost.unwrap_or(1.0) == *wait_cost);
            let machines = world.seen.workers.values().filter(|worker| worker.machine.is_some());
            let boots = machines.filter_map(|worker| Some(worker.first_ready_at?.since(worker.came_at)));
            let boot = boots.fold(SECOND * 30, Duration::min);
            // A machine costs its boot at least, and spares the trial only the rest of its wait.
            by_settings(is_set) && (waited.0 + SKEW).saturating_sub(boot).mul_f64(*wait_cost) + SKEW >= boot
        }
        Cause::PassesMaxWait { max_wait, .. } => {
            let is_known = state(world).is_some_and(|it| !it.grants.is_empty() || !it.run_times.is_empty());
            let has_passed = waiting().any(|trial| world.now().since(trial.submitted_at) + SKEW >= max_wait.0);
            by_settings(world.config.pools.values().any(|pool| pool.max_wait == Some(*max_wait)))
                && (is_known || has_passed)
        }
        // It repeats a block, which is checked as a reason for waiting.
        Cause::ClusterBlocked { said } => said.contains(POOL),
        // It states a judgement of the scaler's. The audit holds it to the facts.
        Cause::AllocationUnneeded => is_cluster,
        Cause::SubmitCapReached { said } => said == CAP && cluster.refusals.contains(&CAP),
        Cause::SubmitRefused { said } => said == REFUSAL && cluster.refusals.contains(&REFUSAL),
        Cause::NeverStarts { said } => said == HOPELESS && job.is_some_and(|job| job.is_hopeless),
        Cause::AllocationOutdated => world.config_pushed_at > world.started_at,
        Cause::TooLittleTimeLeft => {
            job.is_some() && by_settings(waiting().any(|trial| could_use_cluster(world, trial)))
        }
        Cause::JobTakenBack { said } => {
            job.is_some_and(|job| ended_as(job, said) && job.fate != Some(JobEnd::NodeFailed))
        }
        Cause::JobEnded { said } => job.is_some_and(|job| ended_as(job, said)),
        Cause::JobGaveNoWorker { job: id, because, output } => {
            let is_named = |(number, _): &(usize, &Job)| id.as_ref().is_none_or(|id| *id == number.to_string());
            cluster.jobs.iter().enumerate().filter(is_named).any(|(_, job)| {
                let worker = world.seen.workers.get(&job.allocation);
                let is_true = match worker {
                    Some(worker) => worker.first_ready_at.is_none() && worker.state.cause().as_ref() == Some(because),
                    None => bears_out(world, POOL, &job.allocation, because) == Some(true),
                };
                is_true && output.as_ref().is_none_or(|output| output == BROKEN && job.is_broken)
            })
        }
        _ if !is_cluster => return None,
        Cause::NeverReported { boot_timeout } => {
            let has_run = job?.started_at.is_some_and(|at| world.now().since(at) + SKEW >= boot_timeout.0);
            has_run && !world.seen.workers.contains_key(worker)
        }
        Cause::AgentIdle | Cause::AgentDismissed => {
            stored::<Status>(world, Key::status(worker)).is_none_or(|status| status.condition == Condition::Left)
                && world.computers.get(worker)?.running(world.now()).next().is_none()
        }
        Cause::PoolPaused { .. } if state(world)?.backoff.is_some_and(|backoff| backoff.pauses()) => true,
        Cause::PoolOverLimit { limit, .. } => by_settings(pool(world).is_some_and(|it| it.max_workers == Some(*limit))),
        _ => return None,
    })
}

/// An hour after an allocation had too little time for the trial, another is tried.
fn found_too_little_time(world: &World, trial: &Trial) -> bool {
    let sample = state(world).and_then(|state| state.sample);
    sample.zip(world.config.tasks.get(&trial.task)).is_some_and(|(sample, task)| {
        let needed = trial.timeout.unwrap_or(task.timeout).0 + task.kill_grace.0;
        world.now().since(sample.at) + SKEW >= HOUR && needed + SECOND * 10 > sample.usable.0
    })
}

pub(super) fn blocks(world: &World, trial: &Trial, block: &ClusterBlock) -> bool {
    let report: Option<AllocatorReport> = stored(world, Key::allocator_report(POOL));
    match block {
        ClusterBlock::NoAllocator => report.is_none(),
        ClusterBlock::AllocatorSilent { has_left: true, .. } => report.is_some_and(|report| report.has_left),
        ClusterBlock::AllocatorSilent { .. } => world.now().since(world.cluster.reported_at) >= MINUTE,
        ClusterBlock::AllocatorTroubled(said) => report.is_some_and(|report| report.trouble.as_ref() == Some(said)),
        ClusterBlock::QueueFull(most) => pool(world).is_some_and(|pool| pool.max_queued == Some(*most)),
        ClusterBlock::SubmitCap { said, .. } => said == CAP && world.cluster.refusals.contains(&CAP),
        ClusterBlock::Probing => Wanted::by(world, trial).names_a_card() || found_too_little_time(world, trial),
        // Each allocation has what its arguments ask for, and a card that any trial takes.
        ClusterBlock::Lacks(_) => false,
        ClusterBlock::TooShort { needed, usable, .. } => {
            let whole = pool(world).and_then(Request::of).map(|request| request.usable());
            Some(usable.0) <= whole && needed.0 + SECOND * 10 > usable.0
        }
        ClusterBlock::CannotStart => world.seen.unstarted.contains_key(&trial.task),
    }
}
