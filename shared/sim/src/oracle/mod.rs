//! Checks the promises at every write, call and start of a process, against what really is so.

mod audit;
mod reached;
mod starts;
mod trials;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use spillway_engine::basics::time::{MINUTE, Time};
use spillway_engine::model::group::GroupCall;
use spillway_engine::model::mailbox::AttemptId;
use spillway_engine::model::trial::Trial;
use spillway_engine::model::worker::Worker;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Op, Write};

pub use self::audit::{audit, check_books, check_expiry, check_quiet, unfinished};
pub use self::trials::{consumed, starts};
pub use self::workers::scaled_in;
use crate::coverage::Recovery;
use crate::world::World;
use crate::world::calls::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    /// Each message is accepted, a repeat or rejected, and each trial's outcome reaches the events queue.
    NothingLost,
    /// No function ends in a panic, and one that is caught costs only the message that caused it.
    PoisonIsContained,
    OneOutcome,
    /// The result that is recorded is that of the current attempt, and no attempt starts twice.
    CurrentAttempt,
    BusyStays,
    /// An attempt is declared lost only if something befell its own worker.
    FairGrace,
    CancelSticks,
    NoMachineOutlivesItsUse,
    Limits,
    Isolation,
    Fit,
    /// Every trial ends once faults stop, even while another tenant floods the queue.
    Progress,
    /// A task or a worker that cannot start trials costs a few of them, and a task is held for no less.
    BacklogIsKept,
    /// An agent is given only what it supports.
    Upgrade,
    Ledger,
    Reasons,
    OnePassAtATime,
    /// With nothing to do, nothing runs but the schedule, and nothing changes.
    ComesToRest,
    /// No call breaks a limit of DynamoDB's.
    ValidCalls,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub invariant: Invariant,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.invariant, self.what)
    }
}

#[derive(Default)]
pub struct Oracle {
    /// The first one.
    pub violation: Option<Violation>,
    /// Each as last written. Workers that were deleted stay.
    pub trials: BTreeMap<String, Trial>,
    pub workers: BTreeMap<String, Worker>,
    /// When intake was done with the first cancel of each trial and each batch.
    cancelled: BTreeMap<String, Time>,
    cancelled_batches: BTreeMap<String, Time>,
    /// By message: the code of its rejection.
    rejected: BTreeMap<String, String>,
    submitted: BTreeSet<String>,
    started: BTreeSet<AttemptId>,
    /// By worker: the tenants whose processes have run there.
    guests: BTreeMap<String, BTreeSet<String>>,
    /// By cancelled trial: since when its process has run on though its worker could be reached.
    lingering: BTreeMap<String, Time>,
    /// What records that were deleted or replaced had been metered for, in millionths of a dollar.
    closed_meters: u64,
    /// What meters would have come to at today's prices, less what they were read at. A pool that has left the config
    /// has no price.
    repriced: i64,
    /// By task: the trials that it failed to start.
    unstarted: BTreeMap<String, BTreeSet<String>>,
    /// The same by worker and task, since anything was done about either.
    unstarted_on: BTreeMap<(String, String), BTreeSet<String>>,
    lease: Option<String>,
    rung: BTreeSet<u64>,
    /// A pass may act on what it read until a little after the world has changed.
    settings_settle_at: Time,
    groups_settle_at: Time,
    /// Since when no fault has been striking calls.
    calm_from: Time,
}

impl Oracle {
    pub fn note_new_settings(&mut self, now: Time) {
        self.settings_settle_at = now + MINUTE;
    }

    /// Machines came or went that the scaler did not ask for.
    pub fn note_meddling(&mut self, now: Time) {
        self.groups_settle_at = self.groups_settle_at.max(now + MINUTE * 3);
    }
}

impl World {
    pub fn violate(&mut self, invariant: Invariant, what: String) {
        if self.oracle.violation.is_none() {
            let violation = Violation { invariant, what };
            self.log(|| format!("VIOLATION {violation}"));
            self.oracle.violation = Some(violation);
        }
    }

    fn require(&mut self, holds: bool, invariant: Invariant, what: impl FnOnce() -> String) {
        if !holds {
            self.violate(invariant, what());
        }
    }

    fn settings_are_settled(&self) -> bool {
        self.now() >= self.oracle.settings_settle_at
    }
}

/// A process is about to write or to call.
pub fn acts(world: &mut World, caller: &Caller, beyond_the_lease: bool) {
    if let (Caller::Scaler(holder), true) = (caller, beyond_the_lease) {
        let holds = world.oracle.lease.as_ref() == Some(holder);
        world.require(holds, Invariant::OnePassAtATime, || format!("{holder} acts without the lease"));
    }
}

pub fn committed(world: &mut World, caller: &Caller, writes: &[Write]) {
    let puts = || {
        writes.iter().filter_map(|write| if let Op::Put { record, .. } = &write.op { Some(&**record) } else { None })
    };
    // Workers come last, so that they are held against the trials as this transaction leaves them.
    for record in puts() {
        reached::news_item(world, caller, record);
        starts::written(world, record);
        match record {
            Record::Trial(trial) => trials::written(world, trial, writes),
            Record::Lease(lease) => {
                let taken_over =
                    world.oracle.lease.is_some() && lease.holder.is_some() && lease.holder != world.oracle.lease;
                taken_over.then(|| world.coverage.count(Recovery::LeaseExpired));
                world.oracle.lease.clone_from(&lease.holder);
            }
            Record::Event(event) => {
                world.require(!event.reason.is_empty() && !event.code.is_empty(), Invariant::Reasons, || {
                    format!("{event:?}")
                });
                world.oracle.rejected.extend(event.message_id.clone().map(|id| (id, event.code.clone())));
            }
            Record::Decision(decision) => {
                world.require(!decision.reason.is_empty(), Invariant::Reasons, || format!("{decision:?}"));
            }
            _ => {}
        }
    }
    for record in puts() {
        if let Record::Worker(worker) = record {
            workers::written(world, worker);
        }
    }
    for record in puts() {
        if let Record::Trial(trial) = record {
            trials::agrees_with_its_worker(world, trial);
        }
    }
    if let Caller::Agent(name) = caller {
        let own = Key::status(&world.computers[name].mailbox).pk;
        let confined = matches!(writes, [write] if write.key.pk == own);
        world.require(confined, Invariant::Isolation, || format!("{name} writes outside its reports"));
    }
}

/// The scaler is about to make this call.
pub fn calls(world: &mut World, group: &str, call: &GroupCall) {
    match call {
        GroupCall::SetDesired(desired) => workers::asks_for(world, group, *desired),
        GroupCall::Protect(_) => world.coverage.count(Recovery::Reprotected),
        GroupCall::Terminate(id) => {
            world.coverage.count(Recovery::EndedById);
            workers::gives_up(world, id);
        }
        GroupCall::Unprotect(ids) => ids.iter().for_each(|id| workers::gives_up(world, id)),
        GroupCall::Suspend(_) | GroupCall::Resume(_) => {}
    }
}
