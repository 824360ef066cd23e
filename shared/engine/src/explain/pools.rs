//! How a pool stands.

use crate::basics::time::Time;
use crate::explain::destroyed;
use crate::model::reason::Cause;
use crate::plan::{Block, launch_block};
use crate::table::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum PoolState {
    Active,
    Paused,
    Draining,
    BackingOff,
    NotDeployed,
    /// Its allocator has never reported, is silent or cannot act.
    NoAllocator,
    /// It has left the config, and its last workers are going.
    Removed,
}

/// In the order in which trials try them, and then those that were removed and still have workers.
pub fn names(snapshot: &Snapshot) -> Vec<&str> {
    let mut names: Vec<&str> = snapshot.config.pools_by_preference().map(|(name, _)| name).collect();
    let with_workers = snapshot.all_workers().filter(|worker| !worker.state.is_gone()).map(|worker| &worker.pool);
    for pool in with_workers.chain(snapshot.clusters.keys()) {
        if !names.contains(&pool.as_str()) {
            names.push(pool);
        }
    }
    names
}

/// With the reason, unless it is active.
pub fn state(snapshot: &Snapshot, pool: &str, now: Time) -> (PoolState, Option<String>) {
    if let Some(cause) = destroyed::cause(snapshot) {
        return (PoolState::NotDeployed, Some(cause.to_string()));
    }
    let Some(settings) = snapshot.config.pools.get(pool) else {
        return (PoolState::Removed, Some(Cause::PoolFinishing { pool: pool.to_owned() }.to_string()));
    };
    let block = launch_block(snapshot, pool, settings, now);
    let state = match &block {
        None => PoolState::Active,
        Some(Block::NoGroup) => PoolState::NotDeployed,
        Some(Block::Cluster(_)) => PoolState::NoAllocator,
        Some(Block::Draining) => PoolState::Draining,
        Some(Block::LaunchBackoff(backoff)) if !backoff.pauses() => PoolState::BackingOff,
        Some(_) => PoolState::Paused,
    };
    (state, block.map(|block| block.sentence(pool)))
}

/// Of one pool's groups, or of all. A group never goes below its own minimum.
pub fn desired_capacity(snapshot: &Snapshot, pool: Option<&str>) -> u32 {
    let groups = snapshot.group_states.values().map(|stored| &stored.value);
    groups.filter(|group| pool.is_none_or(|pool| group.pool == pool)).map(|group| group.target.max(group.min)).sum()
}
