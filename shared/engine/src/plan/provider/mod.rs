//! Where workers come from, with a folder for each kind of pool that is scaled. The other stages reach them only
//! through this file, and know nothing of protection, desired capacity, jobs or a provider's error texts.

mod cluster;
mod contract;
pub mod ec2;

use std::collections::BTreeMap;

pub(in crate::plan) use self::cluster::orders::{listeners, set_wake_timer};
pub(in crate::plan) use self::contract::{Arrival, Offer, Presence, TOMBSTONE, Targets, Wanted};
pub(in crate::plan) use self::ec2::actuate::calls;
pub(in crate::plan) use self::ec2::groups::{SOON, next_look};
pub(in crate::plan) use self::ec2::machine::{exhume, has_no_news_of_lookalikes, news_by_worker};
pub(in crate::plan) use self::ec2::offer::above_minimum;
pub(in crate::plan) use self::ec2::tidy::tidy;
use crate::basics::text::closest;
use crate::basics::time::Time;
use crate::config::{Pool, PoolKind};
use crate::model::news::ProviderNews;
use crate::model::reason::Cause;
use crate::model::switch::PoolMode;
use crate::model::worker::{Allocated, Worker};
use crate::plan::change::{Change, Edit};
use crate::plan::wait::Block;
use crate::table::snapshot::Snapshot;

/// Makes a record for each new group and cluster pool.
pub(in crate::plan) fn discover(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    [ec2::groups::discover(snapshot, now), cluster::follow::discover(snapshot, now)].concat()
}

/// Follows their requests and failed launches.
pub(in crate::plan) fn observe(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    [ec2::groups::observe(snapshot, now), cluster::follow::observe(snapshot, now)].concat()
}

/// The workers that a provider knows of before their agents report.
pub(in crate::plan) fn arrivals(snapshot: &Snapshot, now: Time) -> Vec<Arrival> {
    ec2::arrivals::listed(snapshot, now)
}

/// Whether an agent that nothing has announced may join the pool under this name, and as which allocation.
pub(in crate::plan) fn admit(snapshot: &Snapshot, pool: &str, name: &str) -> Result<Option<Allocated>, Cause> {
    let pools = &snapshot.config.pools;
    match pools.get(pool).map(Pool::kind) {
        Some(PoolKind::Base) => Ok(None),
        Some(PoolKind::Cluster) => cluster::worker::admit(snapshot, pool, name).map(Some),
        Some(PoolKind::Ec2) => Err(Cause::NotABasePool { pool: pool.to_owned() }),
        None => {
            let near = closest(pool, pools.keys().map(String::as_str)).map(str::to_owned);
            Err(Cause::NoSuchPool { pool: pool.to_owned(), near })
        }
    }
}

/// Also copies into the worker's record what its provider says of it.
pub(in crate::plan) fn presence(edit: &mut Edit, snapshot: &Snapshot, news: &[&ProviderNews]) -> Presence {
    match edit.worker.kind() {
        PoolKind::Base => Presence::There,
        PoolKind::Cluster => cluster::worker::observe(edit, snapshot),
        PoolKind::Ec2 => ec2::machine::observe(edit, snapshot, news),
    }
}

/// Of a worker that is ending or has ended.
pub(in crate::plan) fn why_ended(worker: &Worker, snapshot: &Snapshot) -> Cause {
    match worker.kind() {
        PoolKind::Cluster => cluster::worker::why_ended(worker, snapshot),
        PoolKind::Base | PoolKind::Ec2 if worker.state.is_live() => Cause::MachineTerminated,
        PoolKind::Base | PoolKind::Ec2 => Cause::MachineGone,
    }
}

/// Set if its pool would now start another kind of worker.
pub(in crate::plan) fn why_outdated(worker: &Worker, snapshot: &Snapshot) -> Option<Cause> {
    match worker.kind() {
        PoolKind::Base => None,
        PoolKind::Cluster => cluster::worker::is_outdated(worker, snapshot).then_some(Cause::AllocationOutdated),
        PoolKind::Ec2 => worker.machine.as_ref()?.outdated.then_some(Cause::Outdated),
    }
}

pub(in crate::plan) fn offer<'a>(snapshot: &'a Snapshot, name: &str, pool: &Pool, now: Time) -> Offer<'a> {
    let offer = match pool.kind() {
        PoolKind::Base => Offer::none(),
        PoolKind::Cluster => cluster::offer::of(snapshot, name, pool, now),
        PoolKind::Ec2 => ec2::offer::of(snapshot, name, now),
    };
    match snapshot.pool_mode(name) {
        PoolMode::Running => offer,
        PoolMode::Paused => Offer { launch_limit: Some((0, Block::PausedByHand)), ..offer },
        PoolMode::Draining => Offer { launch_limit: Some((0, Block::Draining)), ..offer },
    }
}

/// What holds back a pool's launches, whatever the trial. A limit that it has merely reached is not among them.
pub fn launch_block(snapshot: &Snapshot, name: &str, pool: &Pool, now: Time) -> Option<Block> {
    let backoff = || snapshot.backoff_of(name, now).cloned().map(Box::new).map(Block::LaunchBackoff);
    match (snapshot.pool_mode(name), pool.kind()) {
        (PoolMode::Paused, _) => Some(Block::PausedByHand),
        (PoolMode::Draining, _) => Some(Block::Draining),
        (_, PoolKind::Base) => None,
        (_, PoolKind::Cluster) => {
            cluster::offer::allocator_block(snapshot, name, now).map(Block::Cluster).or_else(backoff)
        }
        (_, PoolKind::Ec2) => match snapshot.group_of(name, now) {
            None => Some(Block::NoGroup),
            Some(group) if group.launch_suspended => Some(Block::LaunchSuspended),
            Some(_) => backoff(),
        },
    }
}

/// Turns what each scaled pool wants into what its provider is asked for.
pub(in crate::plan) fn decide(snapshot: &Snapshot, wanted: Vec<Wanted>, now: Time) -> Targets {
    let orders = wanted.iter().filter_map(|wanted| cluster::orders::decide(snapshot, wanted, now)).collect();
    let by_group: BTreeMap<&str, Wanted> = wanted.into_iter().filter_map(|it| Some((it.group?, it))).collect();
    Targets { orders, ..ec2::targets::decide(snapshot, by_group, now) }
}

/// The next time at which a provider has something to do that is not a matter of demand.
pub(in crate::plan) fn next_deadline(snapshot: &Snapshot, now: Time) -> Option<Time> {
    (ec2::tidy::deadlines(snapshot, now).chain(cluster::follow::deadlines(snapshot)))
        .chain(cluster::offer::deadlines(snapshot).chain(cluster::orders::deadlines(snapshot)))
        .filter(|at| *at > now)
        .min()
}

/// Whether nothing could any longer make a new worker of this one, which has gone.
pub(in crate::plan) fn may_forget(worker: &Worker, snapshot: &Snapshot, now: Time) -> bool {
    match worker.kind() {
        PoolKind::Base => true,
        PoolKind::Cluster => {
            snapshot.cluster(&worker.pool).and_then(|it| it.allocation(&worker.name)).is_none_or(|it| it.end.is_some())
        }
        PoolKind::Ec2 => ec2::tidy::has_left_its_group(worker, snapshot, now).unwrap_or(false),
    }
}
