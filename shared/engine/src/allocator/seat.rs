//! Which of several allocators of one pool acts. Nothing safe rests on it: that is the report's conditional write.

use std::time::Duration;

use crate::basics::time::SECOND;
use crate::model::allocator::AllocatorReport;

/// Longer than a heartbeat and the slowest call to the scheduler together.
const TAKE_OVER_AFTER: Duration = SECOND.saturating_mul(75);

/// What is fixed for one run of an allocator.
#[derive(Clone, Debug, PartialEq)]
pub struct AllocatorOptions {
    pub deployment: String,
    pub pool: String,
    /// Unique to this run.
    pub session: String,
    pub host: String,
    /// Names a lock that this run holds, so whoever had the same before it is dead. Empty if it holds none.
    pub seat: String,
}

/// An allocator that watches another's report.
#[derive(Clone, Debug, Default)]
pub struct Standby {
    /// The report's version, and when it was first seen.
    seen: Option<(u64, Duration)>,
}

impl Standby {
    pub fn may_take_over(&mut self, seat: &str, version: u64, report: &AllocatorReport, now: Duration) -> bool {
        let is_first_look = self.seen.is_none();
        let (_, since) = self.seen.filter(|(seen, _)| *seen == version).unwrap_or((0, now));
        self.seen = Some((version, since));
        // Only at first, or two that a broken lock let in would take it from each other for ever.
        let is_heir = is_first_look && !seat.is_empty() && report.seat == seat;
        is_heir || report.has_left || now >= since + TAKE_OVER_AFTER
    }
}
