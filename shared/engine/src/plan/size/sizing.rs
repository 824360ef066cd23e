//! A policy's answer: of the machines that the placement calls for, how many to start, and which spare ones to release.

use crate::basics::time::Time;
use crate::model::reason::Cause;
use crate::model::worker::Worker;
use crate::plan::place::{Placement, PoolSupply};

#[derive(Default)]
pub(super) struct Sizing<'a> {
    /// Machines to have on request, beside those that exist.
    pub add: u32,
    pub why_add: Option<Cause>,
    /// The first are released first, as far as the pool's floor allows.
    pub release: Vec<(&'a Worker, Cause)>,
    /// Spare machines that are kept until a known time.
    pub kept: Vec<(&'a Worker, Cause)>,
    pub wake_at: Option<Time>,
}

impl Sizing<'_> {
    pub fn wake_by(&mut self, at: Time) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}

pub(super) fn why_add(placement: &Placement, pool: &PoolSupply) -> Cause {
    if let Some(cause) = placement.spilled_into(pool) {
        return cause;
    }
    match placement.waiting_for(pool).count() {
        0 if pool.live < pool.floor => Cause::PoolMinimum { minimum: pool.floor },
        0 => Cause::TrialsExpected { trials: placement.expected_by(pool).count() },
        trials => Cause::TrialsWaiting { trials },
    }
}
