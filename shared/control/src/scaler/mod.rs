//! One invocation of the scaler: take the lease, make passes until nobody has asked for another, let go.

mod cancel_progress;
mod chores;
mod healing;
mod journal;
mod kept;
mod lease;
mod noting;
mod orphans;
mod pass;
mod refresh;
mod suspects;
mod trigger;

use spillway_engine::basics::time::Time;
use spillway_engine::model::scaler::Changed;
use spillway_engine::table::key::Key;
use spillway_engine::table::pipeline_keys::CHORES;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Wake, Write};

pub use self::kept::Memory;
use self::lease::Held;
pub use self::lease::WIND_DOWN;
use self::noting::Noting;
pub use self::trigger::changed_by;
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

/// `memory` is the process's own, and `told` is what the event says has changed. `holder` must differ between
/// invocations.
pub async fn run(
    store: &impl Store,
    fleet: &impl Fleet,
    clock: &impl Clock,
    memory: &mut Memory,
    told: &Changed,
    holder: &str,
    deadline: Time,
) -> Result<Report, StoreError> {
    let mut report = Report::default();
    memory.owed.merge(told);
    let taken = Held::take_or_mark(store, clock, holder, deadline, &memory.owed).await;
    let Some(mut lease) = taken.inspect(|_| memory.owed = Changed::default())? else { return Ok(report) };
    loop {
        report.passes += 1;
        let finished = match take_turn(store, fleet, clock, memory, &mut lease, deadline, &mut report.changes).await {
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
        if !finished && !lease.renew(store).await? {
            return Ok(report);
        }
    }
}

/// Brings the kept snapshot up to date, makes a pass over it, and notes for the others what that has changed. False if
/// there is more to do.
async fn take_turn(
    store: &impl Store,
    fleet: &impl Fleet,
    clock: &impl Clock,
    memory: &mut Memory,
    lease: &mut Held,
    deadline: Time,
    changes: &mut u32,
) -> Result<bool, StoreError> {
    let mut told = lease.begin_turn(store, clock.now()).await;
    let caught_up = memory.catch_up(store, lease.journal(), &mut told).await;
    let Some(mut kept) = caught_up.inspect_err(|_| lease.leave(&told))? else { return Ok(true) };
    lease.doubted().into_iter().for_each(|doubted| kept.doubt(doubted));
    let noting = Noting::new(store);
    // The minute's tick looks too, in case a pass died between writing a chore and doing it.
    if told.heal || told.everything || told.keys.contains_key(CHORES) {
        noting.notes().add_chore(Time(0));
    }
    let finished = pass::run(&noting, fleet, clock, &mut kept, &told, deadline, changes).await;
    let notes = noting.into_notes();
    kept.healing.earn(&notes.written);
    kept.turn = lease.end_turn(&told, &notes, clock.now());
    memory.kept = Some(kept);
    finished
}

/// Asks for a pass that reads the state again, less the tenants' records, where no other write does.
pub async fn wake(store: &impl Store, now: Time) -> Result<(), StoreError> {
    store.commit(&[Write::put(Key::nudge(), Record::Nudge(now)).waking(Wake::Scaler)]).await
}
