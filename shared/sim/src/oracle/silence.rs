//! The promise about silence: a worker loses its attempts only after a grace period, which has a ceiling.

use std::time::Duration;

use spillway_engine::basics::time::{MINUTE, SECOND, Time};
use spillway_engine::model::mailbox::HEARTBEAT;
use spillway_engine::model::worker::Worker;

use crate::coverage::Fault;
use crate::world::World;
use crate::world::promise::Invariant;
use crate::world::seen::{A_FEW_PASSES, READ_LAG, SKEW};

/// After this a worker counts as silent.
pub(super) const DOUBT: Duration = SECOND.saturating_mul(45);
/// Audits are far apart, so they must suspect silence well before a pass can see it.
const MAY_BE_SILENT: Duration = SECOND.saturating_mul(18);
const CEILING: Duration = MINUTE.saturating_mul(75);
/// This many, and half of all, point at the network.
const MANY: usize = 3;
/// Passes on either side of a longer outage are further apart than the schedule can explain.
const LONG_OUTAGE: Duration = SECOND.saturating_mul(140);

/// The agent's last report that every pass now under way has had the chance to read.
fn last_report(world: &World, name: &str) -> Time {
    let (reports, read_by_all) = (&world.computers[name].reports, world.now() - READ_LAG);
    reports.iter().rev().find(|at| **at <= read_by_all).copied().unwrap_or_default()
}

pub(super) fn was_silent_for(world: &World, name: &str, length: Duration) -> bool {
    world.now().since(last_report(world, name)) + SKEW >= length
}

/// The worker is about to lose an attempt for its silence.
pub(super) fn check_loss(world: &mut World, name: &str) {
    let (now, grace, from) = (world.now(), world.config.worker_grace.0, last_report(world, name));
    // An agent that could have reported, and did not, is at fault itself.
    let hindered = world.computers[name].hindered.iter().find(|at| **at >= from);
    let is_fair = was_silent_for(world, name, grace) && hindered.is_some_and(|at| at.since(from) <= MINUTE);
    world.require(is_fair, Invariant::FairGrace, || format!("{name} is lost after {:?} of silence", now.since(from)));
    if was_silent_for(world, name, CEILING) {
        return;
    }

    let cuts_grace_short = |outage: Fault| {
        world.outages.get(&outage).is_some_and(|outage| {
            let is_long = outage.end <= now && outage.end.since(outage.start) > LONG_OUTAGE;
            is_long && outage.start.since(from).max(now.since(outage.end)) + READ_LAG < grace
        })
    };
    let is_fresh = !cuts_grace_short(Fault::TableOutage) && !cuts_grace_short(Fault::ScalerOutage);
    world.require(is_fresh, Invariant::FairGrace, || format!("{name} gets no fresh grace period after an outage"));

    let watched = world.seen.workers.values().filter(|worker| worker.session.is_some() && world.was_live(worker));
    let (mut all, mut alike) = (0, 0);
    for other in watched {
        let was_heard = other.first_ready_at.is_some_and(|at| at + READ_LAG < from);
        all += 1;
        alike += usize::from(other.state.is_live() && was_heard && world.computers[&other.name].reported_at() <= from);
    }
    world.require(alike < MANY || alike * 2 < all, Invariant::FairGrace, || {
        format!("{name} is lost though {alike} of {all} workers are silent")
    });
}

/// While passes run, a silent worker keeps its attempts for its grace period or, with many alike, up to the ceiling.
pub(super) fn audit(world: &mut World) {
    let (now, calm_from) = (world.now(), world.calm_from());
    let reported_at = |worker: &Worker| world.computers[&worker.name].reported_at();
    let live = || world.seen.workers.values().filter(|worker| worker.state.is_live() && worker.session.is_some());
    let may_be_silent = |worker: &&Worker| {
        let is_hindered = world.computers[&worker.name].hindered.last().is_some_and(|at| *at >= reported_at(worker));
        now.since(reported_at(worker)) > if is_hindered { MAY_BE_SILENT } else { HEARTBEAT + SECOND * 3 }
    };
    let are_many = live().filter(may_be_silent).count() >= MANY;
    let excused_at = if are_many { now } else { world.seen.many_silent_at };
    let is_overdue = |worker: &&Worker| {
        let from = reported_at(worker).max(calm_from);
        let deadline = (from.max(excused_at) + world.config.worker_grace.0).min(from + CEILING);
        !worker.attempts.is_empty() && now > deadline + A_FEW_PASSES
    };
    let overdue = live().find(is_overdue).map(|worker| worker.name.clone());
    world.seen.many_silent_at = excused_at;
    world.require(overdue.is_none(), Invariant::GraceEnds, || format!("{overdue:?} is silent, and keeps its trials"));
}
