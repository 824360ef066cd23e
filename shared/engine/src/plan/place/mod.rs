//! Finds each waiting trial a place: a free slot, a base worker's backlog, a machine on its way, or a new one.
//!
//! Tenants take turns by fair share, in three rounds: base slots, what base workers absorb, then the cloud. Notices
//! that are due go through the last two after all real trials. Nothing is remembered between plans.

mod cloud;
mod demand;
mod fit;
mod placement;
mod room;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use self::demand::DemandSet;
pub(super) use self::fit::fits_a_cloud_pool;
pub(super) use self::placement::PoolSupply;
use self::placement::{Placement, TrialIndex};
use self::room::{MachineRoom, Stage};
use crate::basics::time::{DAY, MINUTE, Time};
use crate::model::mailbox::AttemptId;
use crate::model::reason::Cause;
use crate::model::state::Shares;
use crate::model::trial::{Attempt, Code, Entry, Outcome};
use crate::model::worker::{Held, Tenancy, Worker};
use crate::plan::change::{Edit, MAX_STEPS};
use crate::plan::size::capacity::Capacity;
use crate::plan::upkeep::billing::Spending;
use crate::plan::{Block, Change, Explanation, Step, Wait};
use crate::table::Write;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;
use crate::transition::Start;

/// A trial that a change of config has stranded waits this long for the change to be undone.
const STRANDED: Duration = DAY;
/// Until a machine of the pool has been timed.
pub(crate) const ASSUMED_BOOT: Duration = MINUTE.saturating_mul(4);

pub(super) struct Allocation<'a> {
    placement: Placement<'a>,
    /// Queues that must be read further before anything is decided.
    pub hungry: Vec<String>,
    pub wake_at: Option<Time>,
}

pub(super) fn place<'a>(snapshot: &'a Snapshot, spending: &Spending, now: Time) -> Allocation<'a> {
    let mut placement = Placement::new(snapshot, spending, now);
    placement.shed_excess();
    placement.fill_floors();
    placement.take_turns(false, Placement::seat_on_base);
    for expected in [false, true] {
        placement.absorb(expected);
        placement.take_turns(expected, Placement::seat_in_cloud);
    }
    placement.note_max_running();
    placement.release_tested();
    let hungry = placement.lines.iter().filter(|line| line.is_hungry()).map(|line| line.queue.to_owned()).collect();
    Allocation { wake_at: placement.wake_at, placement, hungry }
}

impl<'a> Allocation<'a> {
    pub fn pools(&self) -> impl Iterator<Item = &PoolSupply<'a>> {
        self.placement.pools.iter().filter(|pool| !pool.settings.base)
    }

    /// The pool's workers that hold nothing and that no trial has claimed, the most recently used first.
    pub fn spare(&self, pool: &PoolSupply) -> impl Iterator<Item = &'a Worker> {
        let rooms = pool.rooms.iter().map(|room| &self.placement.rooms[*room]);
        rooms.filter(|room| room.is_spare()).filter_map(|room| room.worker)
    }

    /// By worker: until when a notice holds it. Each notice that has no place yet holds one slot that it could use.
    pub fn held_for_notices(&self, pool: &PoolSupply) -> BTreeMap<&'a str, Time> {
        let placement = &self.placement;
        let placed: BTreeSet<&str> = self.expected_by(pool).map(|entry| entry.id.as_str()).collect();
        let spare = pool.rooms.iter().map(|room| &placement.rooms[*room]);
        let spare = spare.filter(|room| room.is_spare() && room.stage == Stage::Ready);
        let mut spare: Vec<(&MachineRoom, u32)> = spare.map(|room| (room, room.slots)).collect();
        let mut held = BTreeMap::new();
        for expected_trial in
            pool.expected_trials.iter().filter(|expected_trial| !placed.contains(expected_trial.id.as_str()))
        {
            let tenant = placement.tenant_places[expected_trial.tenant.as_str()];
            let is_open = |room: &MachineRoom| room.is_open_to(tenant, placement.tenants[tenant].limits.dedicated);
            let Some((room, slots)) = spare.iter_mut().find(|(room, slots)| *slots > 0 && is_open(room)) else {
                continue;
            };
            *slots -= 1;
            if let Some(worker) = room.worker {
                let until = held.entry(worker.name.as_str()).or_insert(expected_trial.expires);
                *until = expected_trial.expires.max(*until);
            }
        }
        held
    }

    /// The trials that have a place on the pool's machines before they are due.
    pub fn expected_by(&self, pool: &PoolSupply) -> impl Iterator<Item = &Entry> {
        let expected = pool.claims.iter().filter(|(ticket, _)| self.placement.lines[ticket.line].expected);
        expected.map(|(ticket, _)| self.placement.entry(*ticket))
    }

    /// The real trials that wait for a machine of this pool.
    pub fn waiting_for(&self, pool: &PoolSupply) -> impl Iterator<Item = &Entry> {
        let real = pool.claims.iter().filter(|(ticket, _)| !self.placement.lines[ticket.line].expected);
        real.map(|(ticket, _)| self.placement.entry(*ticket))
    }

    /// Machines that must go now, to make room or to get back under a cap.
    pub fn evicted(&self) -> impl Iterator<Item = &(&'a Worker, Cause)> {
        self.placement.evicted.iter()
    }

    pub fn lacks_group(&self) -> bool {
        let blocked =
            |wait: &Wait| matches!(wait, Wait::Blocked(blocks) if blocks.iter().any(|b| b.1 == Block::NoGroup));
        self.placement.lines.iter().filter_map(|line| line.rest.as_ref()).any(blocked)
    }

    /// The assignments, and the end of trials that nothing can ever run.
    pub fn changes(&self, snapshot: &Snapshot, now: Time) -> Vec<Change> {
        if snapshot.config.observe_only {
            return Vec::new();
        }
        let mut changes: Vec<Change> = self.placement.rooms.iter().filter_map(|room| self.assign(room, now)).collect();
        changes.extend(self.shares().filter(|_| !changes.is_empty()));
        for line in self.placement.lines.iter().filter(|line| !line.expected) {
            let (code, cause) = match &line.rest {
                Some(Wait::NoFit(pools)) => (Code::NoFit, Cause::NoFit { pools: pools.clone() }),
                Some(Wait::UnknownTask(task)) => (Code::UnknownTask, Cause::UnknownTask { task: task.clone() }),
                _ => continue,
            };
            let pushed_at = snapshot.config_pushed_at;
            let hopeless =
                line.entries.iter().filter(|e| e.submitted_at >= pushed_at || now.since(pushed_at) >= STRANDED);
            changes.extend(hopeless.map(|entry| {
                let outcome = Outcome { at: now, code, reason: cause.clone().into(), exit_code: None };
                let step = Step::Refuse(Box::new(entry.as_ref().clone()), outcome);
                Change { subject: entry.key(), writes: Vec::new(), steps: vec![step] }
            }));
        }
        changes
    }

    fn assign(&self, room: &MachineRoom, now: Time) -> Option<Change> {
        let worker = room.worker.filter(|_| !room.assigned.is_empty())?;
        let mut edit = Edit::of(self.placement.snapshot.workers.get(&worker.name)?, now);
        for (ticket, cards) in room.assigned.iter().take(MAX_STEPS) {
            let (line, entry) = (&self.placement.lines[ticket.line], self.placement.entry(*ticket));
            let (worker, task) = (&mut edit.worker, line.task?);
            // Before the meter is read, so that a dedicated tenant pays for the boot.
            if worker.tenancy == Tenancy::Unused {
                let dedicated = self.placement.tenants[line.tenant].limits.dedicated;
                worker.tenancy = if dedicated { Tenancy::Dedicated(entry.tenant.clone()) } else { Tenancy::Shared };
            }
            worker.read_meter(now);
            worker.count_attempt(&entry.tenant, now);
            let share = line.needs.share_of(room.whole, worker.slots);
            let alike = (0..worker.hardware.gpus).filter(|gpu| worker.is_free(*gpu)).take(share.gpus as usize);
            let held = Held {
                attempt: AttemptId::new(&entry.id, entry.submitted_at, entry.attempt),
                trial: entry.id.clone(),
                task: entry.task.clone(),
                tenant: entry.tenant.clone(),
                batch: entry.batch.clone(),
                share,
                gpus: if cards.is_empty() { alike.collect() } else { cards.clone() },
                started_at: now,
                pushed_at: self.placement.snapshot.config_pushed_at,
                own_image: entry.own_image,
                timeout: task.timeout_for(entry.timeout),
                kill_grace: task.kill_grace,
                ..Held::default()
            };
            let attempt = Attempt {
                id: held.attempt.clone(),
                number: entry.attempt,
                worker: worker.name.clone(),
                pool: worker.pool.clone(),
                instance_type: worker.instance_type().map(str::to_owned),
                started_at: now,
                revision: Some(self.placement.snapshot.config.revision().to_owned()),
                outcome: None,
            };
            worker.attempts.push(held.clone());
            let start = Start { entry: entry.clone(), held, mailbox: worker.mailbox.clone(), attempt };
            edit.steps.push(Step::Start(Box::new(start)));
        }
        edit.finish()
    }

    /// Kept relative to the least served tenant that waits, so that a newcomer starts level and the record stays small.
    fn shares(&self) -> Option<Change> {
        let waiting = || self.placement.tenants.iter().filter(|tenant| tenant.waits);
        let least = waiting().map(|tenant| tenant.served).fold(f64::INFINITY, f64::min);
        let ahead = waiting().filter(|tenant| tenant.served > least);
        let shares = Shares(ahead.map(|tenant| (tenant.name.to_owned(), tenant.served - least)).collect());
        (shares != self.placement.snapshot.shares)
            .then(|| Change::of(Write::put(Key::shares(), Record::Shares(shares))))
    }

    pub fn explain(&self, capacity: &Capacity) -> Explanation {
        let placement = &self.placement;
        let mut explanation = Explanation::default();
        let mut tell = |ticket: TrialIndex, wait: Wait| {
            let wait = if placement.snapshot.config.observe_only { Wait::ObserveOnly } else { wait };
            explanation.by_trial.insert(placement.entry(ticket).id.clone(), wait);
        };
        for room in &placement.rooms {
            let worker = || room.worker.map(|worker| worker.name.clone()).unwrap_or_default();
            room.assigned.iter().for_each(|(ticket, _)| tell(*ticket, Wait::Assigning { worker: worker() }));
        }
        for supply in &placement.pools {
            let pool = || supply.name.to_owned();
            let added = capacity.added.get(supply.name).copied().unwrap_or(0);
            let granted = added.saturating_sub(capacity.held_back.get(supply.name).copied().unwrap_or(0));
            for (ticket, room) in &supply.claims {
                let room = &placement.rooms[*room];
                let wait = match (room.stage, room.worker) {
                    _ if supply.settings.base => Wait::Base,
                    (Stage::Coming, Some(worker)) => {
                        Wait::Booting { pool: pool(), worker: worker.name.clone(), since: worker.came_at }
                    }
                    (Stage::New(nth), _) if nth >= added => Wait::Deferred { pool: pool() },
                    (Stage::New(nth), _) if nth >= granted => Wait::Blocked(vec![(
                        pool(),
                        Block::FleetFull(placement.snapshot.config.max_workers.unwrap_or(0)),
                    )]),
                    (Stage::New(_), _) => Wait::Launching { pool: pool() },
                    _ => Wait::Backlog { pool: pool(), trials_per_worker: supply.quota() },
                };
                tell(*ticket, wait);
            }
        }
        for line in placement.lines.iter().filter(|line| !line.expected) {
            explanation.by_queue.extend(line.rest.clone().map(|wait| (line.queue.to_owned(), wait)));
            explanation.by_trial.extend(line.swept.iter().map(|id| ((*id).to_owned(), Wait::BatchCancelled)));
            let delayed = line.delayed.iter().filter(|_| !matches!(line.rest, Some(Wait::Held(_))));
            explanation.by_trial.extend(delayed.map(|(id, until)| ((*id).to_owned(), Wait::RetryDelay(*until))));
        }
        explanation
    }
}
