//! One invocation of the scaler: take the lease, make passes until nobody has asked for another, let go.

mod cancel_progress;
mod lease;
mod pass;
mod suspects;

use spillway_engine::basics::time::Time;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Wake, Write};

use self::lease::Held;
pub use self::lease::WIND_DOWN;
use crate::cloud::{Clock, Fleet};
use crate::store::{Store, StoreError};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    /// Zero if another invocation held the lease.
    pub passes: u32,
    /// Transactions that were committed, and calls that changed a group.
    pub changes: u32,
    /// Time ran out.
    pub unfinished: bool,
}

/// `holder` must differ between invocations.
pub async fn run(
    store: &impl Store,
    fleet: &impl Fleet,
    clock: &impl Clock,
    holder: &str,
    deadline: Time,
) -> Result<Report, StoreError> {
    let mut report = Report::default();
    let Some(mut lease) = Held::take_or_mark(store, clock, holder, deadline).await? else { return Ok(report) };
    loop {
        report.passes += 1;
        let finished = match pass::run(store, fleet, clock, deadline, &mut report.changes).await {
            Ok(finished) => finished,
            Err(error) => {
                // If this fails too, the lease runs out by itself.
                let _ = lease.hand_on(store, false).await;
                return Err(error);
            }
        };
        if finished && lease.release(store).await? {
            return Ok(report);
        }
        if clock.now() >= deadline {
            report.unfinished = true;
            lease.hand_on(store, report.changes > 0 || finished).await?;
            return Ok(report);
        }
    }
}

/// Asks for a pass, where no other write does.
pub async fn wake(store: &impl Store, now: Time) -> Result<(), StoreError> {
    store.commit(&[Write::put(Key::nudge(), Record::Nudge(now)).waking(Wake::Scaler)]).await
}
