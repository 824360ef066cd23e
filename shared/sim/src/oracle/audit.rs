//! The promises that take time to break, and the rest that must come at the end.

use std::time::Duration;

use spillway_engine::basics::time::{MINUTE, SECOND, Time};
use spillway_engine::model::worker::{Tenancy, Worker};
use spillway_engine::table::key::STATE;
use spillway_engine::table::pipeline_keys::CHORES;
use spillway_engine::table::record::Record;

use super::{bus, cluster, deadlines, idleness, prices, silence, trials, used, views, waits};
use crate::coverage::Fault;
use crate::world::World;
use crate::world::computer::Computer;
use crate::world::promise::Invariant;

const AUDIT_EVERY: Duration = SECOND.saturating_mul(20);
/// A trial's cancel needs only the worker's next poll. A batch's or an array's needs a pass too, which may crash.
const TO_SIGNAL: Duration = MINUTE.saturating_mul(2);
const TO_SICKEN: Duration = MINUTE.saturating_mul(4);
/// Asking for reasons costs about as much as a pass, and a tenant's views several, so only some audits do.
const AUDITS_PER_EXPLANATION: usize = 4;
const AUDITS_PER_VIEW: usize = 13;

pub fn audit(world: &mut World) {
    check_cancels(world);
    check_crash_loops(world);
    silence::audit(world);
    idleness::audit(world);
    cluster::audit(world);
    deadlines::audit(world);
    super::services::audit(world);
    super::wallets::audit(world, AUDIT_EVERY);
    world.seen.audits += 1;
    if world.seen.audits.is_multiple_of(AUDITS_PER_EXPLANATION) {
        waits::audit(world);
    }
    if world.is_thorough && world.seen.audits.is_multiple_of(AUDITS_PER_VIEW) {
        views::audit(world, world.seen.audits / AUDITS_PER_VIEW);
    }
    world.after(AUDIT_EVERY, audit);
}

/// A cancelled trial's process gets its signal as soon as its worker can be reached.
fn check_cancels(world: &mut World) {
    let now = world.now();
    let reachable = !world.is_down(Fault::TableOutage) && !world.is_down(Fault::MassPartition);
    let passes_run = world.odds.iter().all(|odds| *odds == 0.0) && !world.is_down(Fault::ScalerOutage);
    let computers = world.computers.values();
    let computers = computers.filter(|c| reachable && now >= c.cut_off_until.max(c.deaf_until).max(c.crash_loop.end));
    let unsignalled = computers.flat_map(|computer| computer.running(now)).filter(|run| !run.stopping);
    let lingering = unsignalled.filter_map(|run| {
        let trial = world.seen.trials.get(&run.trial)?;
        let of_array = trial.member_of().and_then(|array| world.seen.cancelled.get(array).copied());
        let cancelled_at = trials::cancelled_from(world, trial).or(of_array);
        cancelled_at.filter(|_| passes_run || world.seen.cancelled.contains_key(&trial.id))?;
        Some((run.trial.clone(), world.seen.lingering.get(&run.trial).copied().unwrap_or(now)))
    });
    world.seen.lingering = lingering.collect();
    let overdue =
        world.seen.lingering.iter().find(|(_, since)| now.since(**since) > TO_SIGNAL).map(|(id, _)| id.clone());
    world.require(overdue.is_none(), Invariant::CancelSticks, || format!("{overdue:?} runs on after its cancel"));
}

/// An agent that keeps restarting ends nothing, so its worker must not keep its trials.
fn check_crash_loops(world: &mut World) {
    let now = world.now();
    let undisturbed_from = world.outages.values().map(|outage| outage.end).fold(world.calm_from(), Time::max);
    let is_stuck = |(name, computer): &(&String, &Computer)| {
        let seen_from = computer.crash_loop.start.max(undisturbed_from).max(computer.cut_off_until);
        // The restarts of a worker that has joined again are counted afresh.
        let record = world.seen.workers.get(*name).filter(|worker| now.since(worker.came_at) > TO_SICKEN);
        let holds_trials = record.is_some_and(|worker| !worker.attempts.is_empty());
        let is_deaf = computer.deaf_until > computer.crash_loop.start;
        computer.crash_loop.contains(&now)
            && now.since(seen_from) > TO_SICKEN
            && !computer.is_off
            && !is_deaf
            && holds_trials
    };
    let stuck = world.computers.iter().find(is_stuck).map(|(name, _)| name.clone());
    world.require(stuck.is_none(), Invariant::Progress, || format!("{stuck:?} keeps restarting, and keeps its trials"));
}

/// What keeps the deployment from being at rest, if anything does.
pub fn unfinished(world: &World) -> Option<(Invariant, String)> {
    if let Some((delivery, _)) = world.platform.queue.values().next() {
        return Some((Invariant::NothingLost, format!("{} is never consumed", delivery.message_id)));
    }
    let mut all = world.seen.trials.values().chain(world.seen.pipelines.heads.values());
    if let Some(trial) = all.find(|trial| trial.state.outcome().is_none()) {
        return Some((Invariant::Progress, format!("{} is {} for ever", trial.id, trial.state.name())));
    }
    for (name, group) in &world.groups {
        let pool = world.config.pools.get(&group.shown.pool);
        let least = pool.map_or(0, |pool| pool.minimum_at(world.now()));
        let minimum = least.max(pool.and_then(|pool| pool.spare_workers).unwrap_or(0));
        let instances = &group.shown.instances;
        if group.shown.desired != minimum || instances.len() != minimum as usize {
            let what =
                format!("{name} has {} machines and desires {}, not {minimum}", instances.len(), group.shown.desired);
            return Some((Invariant::NoMachineOutlivesItsUse, what));
        }
        let works = |id: &String| {
            let is_due = |w: &Worker| w.state() == "idle" && (least == minimum || w.tenancy == Tenancy::Unused);
            world.seen.workers.get(id).is_some_and(is_due) && !world.computers[id].is_off
        };
        if let Some(instance) = instances.iter().find(|instance| !works(&instance.id)) {
            return Some((Invariant::NoMachineOutlivesItsUse, format!("{} stays and is no worker", instance.id)));
        }
    }
    if let Some(job) = cluster::unfinished(world) {
        return Some(job);
    }
    let mut leftover = None;
    let mut look = |item: &spillway_engine::table::Item| match &item.record {
        Record::Worker(worker) if worker.state.is_live() && !world.computers[&worker.name].is_off => {}
        Record::Worker(worker) if worker.state.is_gone() && worker.meter.is_settled() => {}
        Record::Group(group) if group.backoff.as_ref().is_none_or(|backoff| backoff.next_try().is_some()) => {}
        Record::Worker(_)
        | Record::Group(_)
        | Record::ProviderNews(_)
        | Record::ExpectedTrial(_)
        | Record::CancelProgress(_)
        | Record::Batch(_)
        | Record::BatchFailure(_)
        | Record::ArrayName(_)
        | Record::Chore(_)
        | Record::Agenda(_)
        | Record::Event(_)
        | Record::Entry(_) => {
            leftover = Some(item.key.clone());
        }
        _ => {}
    };
    [STATE, CHORES, "outbox", "waiting#"].into_iter().for_each(|prefix| world.table.visit(prefix, &mut look));
    let now = world.now();
    let running = world.computers.iter().find(|(_, computer)| computer.runs.values().any(|run| !run.is_over(now)));
    (leftover.map(|key| (Invariant::ComesToRest, format!("{key:?} is never dealt with"))))
        .or(running.map(|(name, _)| (Invariant::CancelSticks, format!("a process on {name} outlives its trial"))))
}

/// The scaler cannot keep itself going: in quiet minutes it is invoked by the schedule alone.
pub fn check_quiet(world: &mut World, since: Time, invocations_before: i64) {
    bus::check_at_rest(world);
    prices::check_at_rest(world);
    used::check_at_rest(world);
    let minutes = world.now().since(since).as_secs() / 60;
    let invocations = world.platform.unprompted_invocations() - invocations_before;
    // Beside the schedule: a tick's jitter, and the last wake timers and events on their way.
    // An agent that comes back meanwhile knocks, is let in and is set up.
    let returned = world.seen.workers.values().filter(|it| it.machine.is_none() && it.came_at >= since).count();
    let quiet = invocations <= minutes as i64 + 6 + 3 * returned as i64;
    world.require(quiet, Invariant::ComesToRest, || format!("{invocations} invocations in {minutes} quiet minutes"));
}
