//! What a cluster pool can give, by its record and its allocator's report.

use std::time::Duration;

use crate::basics::text::clip;
use crate::basics::time::{MINUTE, Time};
use crate::config::Pool;
use crate::model::allocator::MAX_SAID_BYTES;
use crate::model::cluster::ClusterState;
use crate::model::worker::WorkerState;
use crate::plan::cluster_wait::ClusterBlock;
use crate::plan::provider::contract::Offer;
use crate::plan::wait::Block;
use crate::table::snapshot::Snapshot;

/// A busy controller fails a call now and then.
const LASTING_TROUBLE: Duration = MINUTE.saturating_mul(2);

/// Why nobody carries out the pool's orders.
pub(in crate::plan) fn allocator_block(snapshot: &Snapshot, pool: &str, now: Time) -> Option<ClusterBlock> {
    let Some(report) = snapshot.allocator(pool) else { return Some(ClusterBlock::NoAllocator) };
    let short = |text: &str| clip(text, MAX_SAID_BYTES).to_owned();
    if !snapshot.hears_allocator(pool) {
        return Some(ClusterBlock::AllocatorSilent { host: short(&report.host), has_left: report.has_left });
    }
    snapshot.cluster(pool)?.troubled_since.filter(|since| now.since(*since) >= LASTING_TROUBLE)?;
    report.trouble.as_deref().map(short).map(ClusterBlock::AllocatorTroubled)
}

/// No limit but a pause is below what is queued already, as a place in the queue may have taken hours to get.
pub(in crate::plan) fn of<'a>(snapshot: &'a Snapshot, name: &str, pool: &Pool, now: Time) -> Offer<'a> {
    let Some(state) = snapshot.cluster(name) else {
        let launch_limit = allocator_block(snapshot, name, now).map(|block| (0, Block::Cluster(block)));
        return Offer { launch_limit, ..Offer::none() };
    };
    let coming = snapshot.coming_allocations(name);
    let started = coming.iter().filter(|allocation| allocation.started_at.is_some()).count() as u32;
    let (mut limits, mut doubts) = (Vec::new(), Vec::new());
    if let Some(block) = allocator_block(snapshot, name, now).map(Block::Cluster) {
        limits.push((coming.len() as u32, block.clone()));
        doubts.push(block);
    }
    if let Some(backoff) = &state.backoff {
        let block = Block::LaunchBackoff(Box::new(backoff.clone()));
        let is_trying = state.allocations.iter().any(|it| it.ordered_at >= backoff.retry_at && it.end.is_none());
        let limit = backoff.next_try().map_or(started, |at| coming.len() as u32 + u32::from(at <= now && !is_trying));
        doubts.extend((backoff.pauses() || !has_ready_worker(snapshot, state)).then(|| block.clone()));
        limits.push((limit, block));
    }
    if let Some(cap) = &state.cap {
        let block = Block::Cluster(ClusterBlock::SubmitCap { jobs: cap.jobs, said: cap.said.clone() });
        let others = (state.allocations.len() - coming.len()) as u32;
        let limit = (cap.jobs + u32::from(cap.retry_at <= now)).saturating_sub(others).max(coming.len() as u32);
        doubts.extend((cap.jobs == 0).then(|| block.clone()));
        limits.push((limit, block));
    }
    limits.extend(
        pool.max_queued.map(|most| (started.saturating_add(most), Block::Cluster(ClusterBlock::QueueFull(most)))),
    );
    Offer {
        launch_limit: limits.into_iter().min_by_key(|(limit, _)| *limit),
        doubt: doubts.into_iter().next(),
        boot_time: state.grant_time(now),
        agent_lacks: state.sample.as_ref().map(|sample| sample.agent_lacks).unwrap_or_default(),
        ..Offer::none()
    }
}

fn has_ready_worker(snapshot: &Snapshot, state: &ClusterState) -> bool {
    let mut workers = state.allocations.iter().filter_map(|allocation| snapshot.workers.get(&allocation.name));
    workers.any(|stored| stored.value.state == WorkerState::Ready)
}

/// When the offer may change by itself.
pub(in crate::plan) fn deadlines(snapshot: &Snapshot) -> impl Iterator<Item = Time> {
    let of_pool = |state: &ClusterState| {
        let next_try = state.backoff.as_ref().and_then(|backoff| backoff.next_try());
        [next_try, state.cap.as_ref().map(|cap| cap.retry_at), state.troubled_since.map(|at| at + LASTING_TROUBLE)]
    };
    snapshot.clusters.values().flat_map(move |stored| of_pool(&stored.value)).flatten()
}
