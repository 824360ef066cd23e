//! The promises that take time to break, and the accounts at the end.

use std::collections::BTreeMap;
use std::time::Duration;

use spillway_engine::basics::time::{DAY, MINUTE, SECOND, Time};
use spillway_engine::model::ledger::Usage;
use spillway_engine::model::worker::Tenancy;
use spillway_engine::table::key::STATE;
use spillway_engine::table::record::Record;

use super::{trials, workers};
use crate::coverage::Fault;
use crate::world::World;
use crate::world::computer::Computer;
use crate::world::promise::Invariant;

const AUDIT_EVERY: Duration = SECOND.saturating_mul(20);
/// A trial's cancel needs only the worker's next poll. A batch's needs a pass too, and those may be crashing.
const TO_SIGNAL: Duration = MINUTE.saturating_mul(2);

const TO_SICKEN: Duration = MINUTE.saturating_mul(4);

/// A cancelled trial's process gets its signal as soon as its worker can be reached.
pub fn audit(world: &mut World) {
    let now = world.now();
    let reachable = !world.is_down(Fault::TableOutage) && !world.is_down(Fault::MassPartition);
    let passes_run = world.odds.iter().all(|odds| *odds == 0.0) && !world.is_down(Fault::ScalerOutage);
    let computers = world.computers.values();
    let computers = computers.filter(|c| reachable && now >= c.cut_off_until.max(c.deaf_until).max(c.crash_loop.end));
    let unsignalled = computers.flat_map(|computer| computer.running(now)).filter(|run| !run.stopping);
    let lingering = unsignalled.filter_map(|run| {
        let trial = world.seen.trials.get(&run.trial)?;
        trials::cancelled_from(world, trial).filter(|_| passes_run || world.seen.cancelled.contains_key(&trial.id))?;
        Some((run.trial.clone(), world.seen.lingering.get(&run.trial).copied().unwrap_or(now)))
    });
    world.seen.lingering = lingering.collect();
    let overdue =
        world.seen.lingering.iter().find(|(_, since)| now.since(**since) > TO_SIGNAL).map(|(id, _)| id.clone());
    world.require(overdue.is_none(), Invariant::CancelSticks, || format!("{overdue:?} runs on after its cancel"));
    if !passes_run {
        world.seen.calm_from = now;
    }
    check_crash_loops(world);
    world.after(AUDIT_EVERY, audit);
}

/// An agent that keeps restarting ends nothing, so its worker must not keep its trials.
fn check_crash_loops(world: &mut World) {
    let now = world.now();
    let undisturbed_from = world.outages.values().copied().fold(world.seen.calm_from, Time::max);
    let is_stuck = |(name, computer): &(&String, &Computer)| {
        let seen_from = computer.crash_loop.start.max(undisturbed_from).max(computer.cut_off_until);
        let holds_trials = world.seen.workers.get(*name).is_some_and(|worker| !worker.attempts.is_empty());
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
    if let Some(trial) = world.seen.trials.values().find(|trial| trial.state.outcome().is_none()) {
        return Some((Invariant::Progress, format!("{} is {} for ever", trial.id, trial.state.name())));
    }
    for (name, group) in &world.groups {
        let minimum = world.config.pools.get(&group.shown.pool).map_or(0, |pool| pool.minimum_at(world.now()));
        let instances = &group.shown.instances;
        if group.shown.desired != minimum || instances.len() != minimum as usize {
            let what =
                format!("{name} has {} machines and desires {}, not {minimum}", instances.len(), group.shown.desired);
            return Some((Invariant::NoMachineOutlivesItsUse, what));
        }
        let works = |id: &String| {
            world.seen.workers.get(id).is_some_and(|w| w.state() == "idle") && !world.computers[id].is_off
        };
        if let Some(instance) = instances.iter().find(|instance| !works(&instance.id)) {
            return Some((Invariant::NoMachineOutlivesItsUse, format!("{} stays and is no worker", instance.id)));
        }
    }
    let mut leftover = None;
    let mut look = |item: &spillway_engine::table::Item| match &item.record {
        Record::Worker(worker) if worker.state.is_live() && !world.computers[&worker.name].is_off => {}
        Record::Worker(worker) if worker.state.is_gone() && worker.meter.unbilled.is_empty() => {}
        Record::Group(group) if group.backoff.as_ref().is_none_or(|backoff| backoff.next_try().is_some()) => {}
        Record::Worker(_)
        | Record::Group(_)
        | Record::ProviderNews(_)
        | Record::ExpectedTrial(_)
        | Record::CancelProgress(_)
        | Record::Event(_)
        | Record::Entry(_) => {
            leftover = Some(item.key.clone());
        }
        _ => {}
    };
    [STATE, "outbox", "waiting#"].into_iter().for_each(|prefix| world.table.visit(prefix, &mut look));
    let now = world.now();
    let running = world.computers.iter().find(|(_, computer)| computer.running(now).next().is_some());
    (leftover.map(|key| (Invariant::ComesToRest, format!("{key:?} is never dealt with"))))
        .or(running.map(|(name, _)| (Invariant::CancelSticks, format!("a process on {name} outlives its trial"))))
}

/// The scaler cannot keep itself going: in quiet minutes it is invoked by the schedule alone.
pub fn check_quiet(world: &mut World, since: Time, invocations_before: i64) {
    let minutes = world.now().since(since).as_secs() / 60;
    let invocations = world.platform.unprompted_invocations() - invocations_before;
    // Beside the schedule: a tick's jitter, and the last wake timers and events on their way.
    let quiet = invocations <= minutes as i64 + 6;
    world.require(quiet, Invariant::ComesToRest, || format!("{invocations} invocations in {minutes} quiet minutes"));
}

pub fn check_books(world: &mut World) {
    check_events(world);
    let (now, seen) = (world.now(), &world.seen);
    let mut billed: Vec<Usage> = Vec::new();
    world.table.visit("usage#", |item| billed.extend(item.record.clone().try_into().ok()));
    let unbilled = seen.workers.values().flat_map(|worker| worker.meter.unbilled.clone());
    let lines: Vec<Usage> = billed.iter().cloned().chain(unbilled).collect();
    let sum = |lines: &[Usage], of: &dyn Fn(&Usage) -> bool| {
        lines.iter().filter(|line| of(line)).map(|line| line.cost.micros).sum::<u64>()
    };
    let mut wrong = Vec::new();

    let machines = || seen.workers.values().filter(|worker| worker.machine.is_some());
    let at_todays_prices = seen.closed_meters + machines().map(workers::metered).sum::<u64>();
    let (total, expected) = (sum(&lines, &|_| true), at_todays_prices.saturating_sub_signed(seen.repriced));
    wrong.extend((total != expected).then(|| format!("the lines add up to {total}, and the machines to {expected}")));
    let attempts: u32 = seen.trials.values().filter_map(|trial| trial.attempts.last()).map(|last| last.number).sum();
    let counted: u64 = lines.iter().map(|line| line.attempts).sum();
    wrong.extend((counted != u64::from(attempts)).then(|| format!("{counted} attempts are counted of {attempts}")));

    let mut by_tenant: BTreeMap<&str, u64> = BTreeMap::new();
    for trial in seen.trials.values() {
        let dedicated = world.config.tenant(&trial.tenant, None).dedicated;
        *by_tenant.entry(&trial.tenant).or_default() += if dedicated { 0 } else { trial.cost.micros };
    }
    for worker in machines() {
        if let Tenancy::Dedicated(owner) = &worker.tenancy {
            *by_tenant.entry(owner).or_default() += workers::metered(worker);
        }
        let Some(instance) = &world.computers[&worker.name].instance else { continue };
        let until = worker.meter.read_at.unwrap_or(now) + SECOND * 5;

        let stopped_early = worker.state.is_gone() && instance.ending_at.is_none_or(|at| until < at);
        wrong.extend(stopped_early.then(|| format!("the meter of {} stopped before the machine did", worker.name)));
    }
    for (tenant, owed) in by_tenant {
        let charged = sum(&lines, &|line| line.tenant.as_deref() == Some(tenant));
        // A machine that stood unused for long was overhead until a dedicated tenant took it.
        let right = charged == owed
            || charged < owed && world.config.tenant(tenant, None).dedicated && stood_unused(world, tenant);
        wrong.extend((!right).then(|| format!("tenant {tenant} is charged {charged} and owes {owed}")));
    }
    world.table.visit(STATE, |item| {
        let Record::Account(account) = &item.record else { return };
        let rows =
            sum(&billed, &|line| line.tenant.as_ref() == Some(&account.tenant) && line.day.starts_with(&account.month));
        let right = rows == account.billed.micros || account.month != now.month();
        wrong.extend((!right).then(|| format!("the account of {} differs from its rows", account.tenant)));
    });
    world.require(wrong.is_empty(), Invariant::Ledger, || wrong.join("; "));
}

fn stood_unused(world: &World, tenant: &str) -> bool {
    let first_start = |name: &String| {
        let attempts = world.seen.trials.values().flat_map(|trial| &trial.attempts);
        attempts.filter(|attempt| attempt.worker == *name).map(|attempt| attempt.started_at).min()
    };
    let mut owned =
        world.seen.workers.values().filter(|worker| worker.tenancy == Tenancy::Dedicated(tenant.to_owned()));
    owned.any(|w| {
        first_start(&w.name).zip(w.first_ready_at).is_none_or(|(start, ready)| start.since(ready) >= MINUTE * 14)
    })
}

/// Each trial's one outcome has reached the events queue, and each rejection too.
fn check_events(world: &mut World) {
    let mut told: BTreeMap<&str, Vec<(&str, u32)>> = BTreeMap::new();
    for event in world.events.iter().filter(|event| event.state != "running") {
        let about = event.id.as_deref().or(event.message_id.as_deref());
        about.into_iter().for_each(|about| told.entry(about).or_default().push((&event.state, event.seq)));
    }
    let untold =
        world.seen.trials.keys().chain(world.seen.rejected.keys()).find(|id| !told.contains_key(id.as_str())).cloned();
    let mistold = world.seen.trials.values().find(|trial| {
        told.get(trial.id.as_str())
            .is_some_and(|events| events.iter().any(|event| *event != (trial.state.name(), trial.seq)))
    });
    let mistold = mistold.map(|trial| trial.id.clone());
    world.require(untold.is_none(), Invariant::NothingLost, || format!("no event tells the end of {untold:?}"));
    world.require(mistold.is_none(), Invariant::OneOutcome, || format!("the events of {mistold:?} disagree"));
}

/// Trials are remembered for their retention and no longer. The ledger stays.
pub fn check_expiry(world: &mut World) {
    let count = |world: &World, prefixes: &[&str]| {
        let mut count = 0;
        prefixes.iter().for_each(|prefix| world.table.visit(prefix, |_| count += 1));
        count
    };
    let (trials, rows) = (count(world, &["trial#", "batch#"]), count(world, &["usage#"]));
    let retention = world.config.retention.0;
    world.table.expire(world.started_at + retention - MINUTE);
    let kept = count(world, &["trial#", "batch#"]) == trials;
    world.table.expire(world.now() + retention + DAY);
    let expired = count(world, &["trial#", "batch#"]) == 0 && count(world, &["usage#"]) == rows;
    world
        .require(kept && expired, Invariant::NothingLost, || format!("retention: kept {kept}, then expired {expired}"));
}
