//! The lengths of time that the policy rests on, and how its memory fades.

use std::time::Duration;

use crate::basics::time::{HOUR, MINUTE, SECOND};

/// Usual for a GPU image. It stands in until a machine of the pool has been timed.
pub const ASSUMED_BOOT: Duration = MINUTE.saturating_mul(4);
/// EC2 bills a machine for this long at least, so releasing a younger one saves nothing.
pub const MINIMUM_BILLED: Duration = MINUTE;
/// After this long without an arrival none is expected, so no idle machine outlasts it, whatever was learnt.
pub const LONGEST_HOLD: Duration = HOUR;
/// The forecast drifts as trials age and arrivals fade, so a pool with machines in question looks again this often.
pub const RECHECK: Duration = SECOND.saturating_mul(20);

/// Decays a stored count. What has faded becomes exactly zero, which is short in JSON.
pub(super) fn fade(value: f32, factor: f64) -> f32 {
    let faded = (f64::from(value) * factor) as f32;
    if faded < 1e-4 { 0.0 } else { faded }
}
