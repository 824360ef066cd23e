//! What a snapshot knows of cluster pools.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::basics::names::allocator_mailbox;
use crate::basics::time::SECOND;
use crate::config::PoolKind;
use crate::model::allocator::{AllocatorReport, JobReport};
use crate::model::cluster::{Allocation, ClusterState};
use crate::model::run_time::RunTime;
use crate::table::key::Key;
use crate::table::snapshot::Snapshot;

/// Two heartbeats, and a call that the scheduler is slow to answer.
const ALLOCATOR_SILENCE: Duration = SECOND.saturating_mul(75);

impl Snapshot {
    pub fn cluster(&self, pool: &str) -> Option<&ClusterState> {
        self.clusters.get(pool).map(|stored| &stored.value)
    }

    pub fn allocator(&self, pool: &str) -> Option<&AllocatorReport> {
        self.allocators.get(pool).map(|stored| &stored.value)
    }

    pub fn job(&self, pool: &str, allocation: &str) -> Option<&JobReport> {
        self.allocator(pool)?.job(allocation)
    }

    /// The config's cluster pools, and those that have left it and still have a record.
    pub fn cluster_pools(&self) -> BTreeSet<&str> {
        let configured = self.config.pools.iter().filter(|(_, pool)| pool.kind() == PoolKind::Cluster);
        configured.map(|(name, _)| name).chain(self.clusters.keys()).map(String::as_str).collect()
    }

    /// They are read whenever all statuses are.
    pub fn allocator_reports(&self) -> Vec<Key> {
        self.cluster_pools().into_iter().map(Key::allocator_report).collect()
    }

    /// As the heartbeats count it. `None` if the allocator has written since.
    pub fn allocator_silence(&self, pool: &str) -> Option<Duration> {
        let heard = self.heartbeats.heard.get(&allocator_mailbox(pool))?;
        (heard.0 == self.allocators.get(pool)?.version).then(|| Duration::from_millis(heard.1))
    }

    pub fn hears_allocator(&self, pool: &str) -> bool {
        self.allocator(pool).is_some_and(|report| !report.has_left)
            && self.allocator_silence(pool).is_none_or(|silent| silent < ALLOCATOR_SILENCE)
    }

    /// Those that should yet give a worker, in the order in which they are likely to.
    pub fn coming_allocations(&self, pool: &str) -> Vec<&Allocation> {
        let all = self.cluster(pool).into_iter().flat_map(|state| &state.allocations);
        let mut coming: Vec<_> = all.filter(|it| it.end.is_none() && !self.workers.contains_key(&it.name)).collect();
        coming.sort_by_key(|allocation| allocation.started_at.is_none());
        coming
    }

    /// Known only where there is a cluster pool.
    pub fn run_time(&self, task: &str) -> Option<RunTime> {
        let known = self.clusters.values().filter_map(|stored| stored.value.run_times.get(task));
        known.max_by_key(|known| known.at).copied()
    }
}
