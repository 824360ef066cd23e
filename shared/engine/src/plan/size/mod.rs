//! How many workers each pool should have, and which of them may go.

mod adapting;
mod draining;
mod fixed;
pub(in crate::plan) mod learning;
mod sizing;

use std::collections::BTreeMap;

use crate::basics::time::Time;
use crate::model::reason::Cause;
use crate::model::worker::Worker;
use crate::plan::change::{Change, Edit};
use crate::plan::place::Placement;
use crate::plan::provider::Wanted;
use crate::table::snapshot::Snapshot;

#[derive(Default)]
pub(in crate::plan) struct Sizes<'a> {
    pub fences: Vec<Change>,
    /// By pool: the machines that its policy wants beside those that exist.
    pub added: BTreeMap<&'a str, u32>,
    /// By group.
    pub wanted: BTreeMap<&'a str, Wanted>,
    pub wake_at: Option<Time>,
}

pub(in crate::plan) fn decide<'a>(snapshot: &Snapshot, placement: &Placement<'a>, now: Time) -> Sizes<'a> {
    let mut sizes = Sizes::default();
    let mut releases = placement.evicted().to_vec();
    releases.extend(draining::releases(snapshot, now));
    for pool in placement.pools() {
        let policy = if pool.settings.is_adaptive() { adapting::size } else { fixed::size };
        let sizing = policy(placement, pool, now);
        releases.extend(sizing.release.into_iter().take(pool.live.saturating_sub(pool.floor) as usize));
        sizes.wake_at = sizes.wake_at.into_iter().chain(sizing.wake_at).min();
        sizes.added.insert(pool.name, sizing.add);
        let wanted = Wanted { machines: (pool.live + sizing.add).min(pool.cap), why_add: sizing.why_add };
        sizes.wanted.extend(pool.offer.group.map(|group| (group, wanted)));
    }
    if !snapshot.config.observe_only {
        let fence = |(worker, cause): (&Worker, Cause)| {
            let mut edit = Edit::of(snapshot.workers.get(&worker.name)?, now);
            edit.fence(cause, None);
            edit.finish()
        };
        sizes.fences = releases.into_iter().filter_map(fence).collect();
    }
    sizes
}
