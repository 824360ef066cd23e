//! A pool's policy: of the machines that the allocation calls for, how many to start, and which spare ones to release.

use std::time::Duration;

use crate::basics::text::count;
use crate::basics::time::{HOUR, Time, show};
use crate::model::worker::{Worker, WorkerState};
use crate::plan::place::{Allocation, PoolSupply};
use crate::plan::size::adapting;

/// However many notices come, they hold an idle machine no longer than this past its idle timeout.
const LONGEST_HOLD: Duration = HOUR;

#[derive(Default)]
pub(in crate::plan) struct Sizing<'a> {
    /// Machines to have on request, beside those that exist.
    pub add: u32,
    pub why_add: String,
    /// The first are released first, as far as the pool's floor allows.
    pub release: Vec<(&'a Worker, String)>,
    pub wake_at: Option<Time>,
}

impl Sizing<'_> {
    pub fn wake_by(&mut self, at: Time) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}

pub(in crate::plan) fn size<'a>(allocation: &Allocation<'a>, pool: &PoolSupply<'a>, now: Time) -> Sizing<'a> {
    if pool.settings.is_adaptive() { adapting::size(allocation, pool, now) } else { fixed_rule(allocation, pool, now) }
}

/// Starts all that is called for, and releases a machine after a fixed idle time.
fn fixed_rule<'a>(allocation: &Allocation<'a>, pool: &PoolSupply<'a>, now: Time) -> Sizing<'a> {
    let timeout = pool.settings.idle_time();
    let held = allocation.held_for_notices(pool);
    let mut sizing = Sizing { add: pool.new, ..Sizing::default() };
    if pool.new > 0 {
        sizing.why_add = why_add(allocation, pool);
    }
    for worker in allocation.spare(pool).filter(|worker| worker.state == WorkerState::Ready) {
        let timed_out_at = worker.idle_since + timeout;
        let held_until = held.get(worker.name.as_str()).copied().unwrap_or_default();
        let release_at = held_until.clamp(timed_out_at, timed_out_at + LONGEST_HOLD);
        if release_at <= now {
            let (idle, timeout) = (show(now.since(worker.idle_since)), show(timeout));
            sizing.release.push((worker, format!("it was idle for {idle}, and the idle_timeout is {timeout}")));
        } else {
            sizing.wake_by(release_at);
        }
    }
    sizing.release.reverse();
    sizing
}

pub(in crate::plan) fn why_add(allocation: &Allocation, pool: &PoolSupply) -> String {
    match allocation.waiting_for(pool).count() {
        0 if pool.live < pool.floor => format!("the pool's minimum is {}", pool.floor),
        0 => format!("{} expected", count(allocation.expected_by(pool).count(), "trial")),
        waiting => format!("{} waiting with no free worker", count(waiting, "trial")),
    }
}
