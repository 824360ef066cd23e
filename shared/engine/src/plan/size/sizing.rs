//! A pool's policy: of the machines that the allocation calls for, how many to start, and which spare ones to release.

use std::time::Duration;

use crate::basics::time::{HOUR, Span, Time};
use crate::model::reason::Cause;
use crate::model::worker::{Worker, WorkerState};
use crate::plan::place::{Allocation, PoolSupply};
use crate::plan::size::adapting;

/// However many notices come, they hold an idle machine no longer than this past its idle timeout.
const LONGEST_HOLD: Duration = HOUR;

#[derive(Default)]
pub(in crate::plan) struct Sizing<'a> {
    /// Machines to have on request, beside those that exist.
    pub add: u32,
    pub why_add: Option<Cause>,
    /// The first are released first, as far as the pool's floor allows.
    pub release: Vec<(&'a Worker, Cause)>,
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
        sizing.why_add = Some(why_add(allocation, pool));
    }
    for worker in allocation.spare(pool).filter(|worker| worker.state == WorkerState::Ready) {
        let timed_out_at = worker.idle_since + timeout;
        let held_until = held.get(worker.name.as_str()).copied().unwrap_or_default();
        let release_at = held_until.clamp(timed_out_at, timed_out_at + LONGEST_HOLD);
        if release_at <= now {
            let (idle, timeout) = (Span(now.since(worker.idle_since)), Span(timeout));
            sizing.release.push((worker, Cause::IdleTimeout { idle, timeout }));
        } else {
            sizing.wake_by(release_at);
        }
    }
    sizing.release.reverse();
    sizing
}

pub(in crate::plan) fn why_add(allocation: &Allocation, pool: &PoolSupply) -> Cause {
    match allocation.waiting_for(pool).count() {
        0 if pool.live < pool.floor => Cause::PoolMinimum { minimum: pool.floor },
        0 => Cause::TrialsExpected { trials: allocation.expected_by(pool).count() },
        trials => Cause::TrialsWaiting { trials },
    }
}
