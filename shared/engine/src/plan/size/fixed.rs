//! The fixed rule: start all that is called for, and release a machine after a fixed idle time.

use std::time::Duration;

use crate::basics::time::{HOUR, Span, Time};
use crate::model::reason::Cause;
use crate::model::worker::WorkerState;
use crate::plan::place::{Placement, PoolSupply};
use crate::plan::size::sizing::{Sizing, why_add};

/// However many notices come, they hold an idle machine no longer than this past its idle timeout.
const LONGEST_HOLD: Duration = HOUR;

pub(super) fn size<'a>(placement: &Placement<'a>, pool: &PoolSupply<'a>, now: Time) -> Sizing<'a> {
    let timeout = pool.settings.idle_time();
    let held = placement.held_for_expected(pool);
    let mut sizing = Sizing { add: pool.new, ..Sizing::default() };
    if pool.new > 0 {
        sizing.why_add = Some(why_add(placement, pool));
    }
    for worker in placement.spare(pool).filter(|worker| worker.state == WorkerState::Ready) {
        let timed_out_at = worker.idle_since + timeout;
        let held_until = held.get(worker.name.as_str()).copied().unwrap_or_default();
        let release_at = held_until.clamp(timed_out_at, timed_out_at + LONGEST_HOLD);
        if release_at <= now {
            let (idle, timeout) = (Span(now.since(worker.idle_since)), Span(timeout));
            sizing.release.push((worker, Cause::IdleTimeout { idle, timeout }));
        } else {
            let cause = if release_at > timed_out_at {
                Cause::HeldForExpected { until: release_at }
            } else {
                Cause::AwaitsIdleTimeout { timeout: Span(timeout), until: release_at }
            };
            sizing.kept.push((worker, cause));
            sizing.wake_by(release_at);
        }
    }
    sizing.release.reverse();
    sizing
}
