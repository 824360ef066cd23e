//! Finds each waiting trial a place: a free slot, a base worker's backlog, a machine on its way, or a new one.
//!
//! Tenants take turns by fair share, in three rounds: base slots, what base workers absorb, then the cloud. Notices
//! that are due go through the last two after all real trials. Nothing is remembered between plans.

mod berth;
mod board;
mod cloud;
mod demand;
mod fit;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::berth::{Berth, Stage};
pub(super) use self::board::PoolSupply;
use self::board::{Board, Ticket};
pub(super) use self::demand::Lot;
pub(super) use self::fit::fits_a_cloud_pool;
use super::billing::Spending;
use super::capacity::Capacity;
use super::change::{Edit, MAX_STEPS};
use super::{Block, Change, Explanation, Step, Wait};
use crate::key::Key;
use crate::mailbox::AttemptId;
use crate::record::Record;
use crate::snapshot::Snapshot;
use crate::state::Shares;
use crate::table::Write;
use crate::time::{DAY, MINUTE, Time};
use crate::transition::Start;
use crate::trial::{Attempt, Code, Entry, Outcome};
use crate::worker::{Held, Tenancy, Worker};

/// A trial that a change of config has stranded waits this long for the change to be undone.
const STRANDED: Duration = DAY;
/// Until a machine of the pool has been timed.
pub(super) const ASSUMED_BOOT: Duration = MINUTE.saturating_mul(4);

pub(super) struct Allocation<'a> {
    board: Board<'a>,
    /// Queues that must be read further before anything is decided.
    pub hungry: Vec<String>,
    pub wake_at: Option<Time>,
}

pub(super) fn allocate<'a>(snapshot: &'a Snapshot, spending: &Spending, now: Time) -> Allocation<'a> {
    let mut board = Board::new(snapshot, spending, now);
    board.shed_excess();
    board.fill_floors();
    board.take_turns(false, Board::seat_on_base);
    for expected in [false, true] {
        board.absorb(expected);
        board.take_turns(expected, Board::seat_in_cloud);
    }
    board.note_max_running();
    board.release_tested();
    let hungry = board.lines.iter().filter(|line| line.is_hungry()).map(|line| line.queue.to_owned()).collect();
    Allocation { wake_at: board.wake_at, board, hungry }
}

impl<'a> Allocation<'a> {
    pub fn pools(&self) -> impl Iterator<Item = &PoolSupply<'a>> {
        self.board.pools.iter().filter(|pool| !pool.settings.base)
    }

    /// The pool's workers that hold nothing and that no trial has claimed, the most recently used first.
    pub fn spare(&self, pool: &PoolSupply) -> impl Iterator<Item = &'a Worker> {
        let berths = pool.berths.iter().map(|berth| &self.board.berths[*berth]);
        berths.filter(|berth| berth.is_spare()).filter_map(|berth| berth.worker)
    }

    /// By worker: until when a notice holds it. Each notice that has no place yet holds one slot that it could use.
    pub fn held_for_notices(&self, pool: &PoolSupply) -> BTreeMap<&'a str, Time> {
        let board = &self.board;
        let placed: BTreeSet<&str> = self.expected_by(pool).map(|entry| entry.id.as_str()).collect();
        let spare = pool.berths.iter().map(|berth| &board.berths[*berth]);
        let spare = spare.filter(|berth| berth.is_spare() && berth.stage == Stage::Ready);
        let mut spare: Vec<(&Berth, u32)> = spare.map(|berth| (berth, berth.slots)).collect();
        let mut held = BTreeMap::new();
        for notice in pool.notices.iter().filter(|notice| !placed.contains(notice.id.as_str())) {
            let tenant = board.tenant_places[notice.tenant.as_str()];
            let is_open = |berth: &Berth| berth.is_open_to(tenant, board.tenants[tenant].limits.dedicated);
            let Some((berth, slots)) = spare.iter_mut().find(|(berth, slots)| *slots > 0 && is_open(berth)) else {
                continue;
            };
            *slots -= 1;
            if let Some(worker) = berth.worker {
                let until = held.entry(worker.name.as_str()).or_insert(notice.expires);
                *until = notice.expires.max(*until);
            }
        }
        held
    }

    /// The trials that have a place on the pool's machines before they are due.
    pub fn expected_by(&self, pool: &PoolSupply) -> impl Iterator<Item = &Entry> {
        let expected = pool.claims.iter().filter(|(ticket, _)| self.board.lines[ticket.line].expected);
        expected.map(|(ticket, _)| self.board.entry(*ticket))
    }

    /// The real trials that wait for a machine of this pool.
    pub fn waiting_for(&self, pool: &PoolSupply) -> impl Iterator<Item = &Entry> {
        let real = pool.claims.iter().filter(|(ticket, _)| !self.board.lines[ticket.line].expected);
        real.map(|(ticket, _)| self.board.entry(*ticket))
    }

    /// Machines that must go now, to make room or to get back under a cap.
    pub fn evicted(&self) -> impl Iterator<Item = &(&'a Worker, String)> {
        self.board.evicted.iter()
    }

    pub fn lacks_group(&self) -> bool {
        let blocked =
            |wait: &Wait| matches!(wait, Wait::Blocked(blocks) if blocks.iter().any(|b| b.1 == Block::NoGroup));
        self.board.lines.iter().filter_map(|line| line.rest.as_ref()).any(blocked)
    }

    /// The assignments, and the end of trials that nothing can ever run.
    pub fn changes(&self, snapshot: &Snapshot, now: Time) -> Vec<Change> {
        if snapshot.config.observe_only {
            return Vec::new();
        }
        let mut changes: Vec<Change> = self.board.berths.iter().filter_map(|berth| self.assign(berth, now)).collect();
        changes.extend(self.shares().filter(|_| !changes.is_empty()));
        for line in self.board.lines.iter().filter(|line| !line.expected) {
            let (code, wait) = match &line.rest {
                Some(wait @ Wait::NoFit(_)) => (Code::NoFit, wait),
                Some(wait @ Wait::UnknownTask(_)) => (Code::UnknownTask, wait),
                _ => continue,
            };
            let pushed_at = snapshot.config_pushed_at;
            let hopeless =
                line.entries.iter().filter(|e| e.submitted_at >= pushed_at || now.since(pushed_at) >= STRANDED);
            changes.extend(hopeless.map(|entry| {
                let outcome = Outcome { at: now, code, reason: wait.to_string(), exit_code: None };
                let step = Step::Refuse(Box::new(entry.as_ref().clone()), outcome);
                Change { subject: entry.key(), writes: Vec::new(), steps: vec![step] }
            }));
        }
        changes
    }

    fn assign(&self, berth: &Berth, now: Time) -> Option<Change> {
        let worker = berth.worker.filter(|_| !berth.assigned.is_empty())?;
        let mut edit = Edit::of(self.board.snapshot.workers.get(&worker.name)?, now);
        for (ticket, cards) in berth.assigned.iter().take(MAX_STEPS) {
            let (line, entry) = (&self.board.lines[ticket.line], self.board.entry(*ticket));
            let (worker, task) = (&mut edit.worker, line.task?);
            // Before the meter is read, so that a dedicated tenant pays for the boot.
            if worker.tenancy == Tenancy::Unused {
                let dedicated = self.board.tenants[line.tenant].limits.dedicated;
                worker.tenancy = if dedicated { Tenancy::Dedicated(entry.tenant.clone()) } else { Tenancy::Shared };
            }
            worker.read_meter(now);
            worker.count_attempt(&entry.tenant, now);
            let share = line.needs.share_of(berth.whole, worker.slots);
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
                pushed_at: self.board.snapshot.config_pushed_at,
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
                revision: Some(self.board.snapshot.config.revision().to_owned()),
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
        let waiting = || self.board.tenants.iter().filter(|tenant| tenant.waits);
        let least = waiting().map(|tenant| tenant.served).fold(f64::INFINITY, f64::min);
        let ahead = waiting().filter(|tenant| tenant.served > least);
        let shares = Shares(ahead.map(|tenant| (tenant.name.to_owned(), tenant.served - least)).collect());
        (shares != self.board.snapshot.shares).then(|| Change::of(Write::put(Key::shares(), Record::Shares(shares))))
    }

    pub fn explain(&self, capacity: &Capacity) -> Explanation {
        let board = &self.board;
        let mut explanation = Explanation::default();
        let mut tell = |ticket: Ticket, wait: Wait| {
            let wait = if board.snapshot.config.observe_only { Wait::ObserveOnly } else { wait };
            explanation.by_trial.insert(board.entry(ticket).id.clone(), wait);
        };
        for berth in &board.berths {
            let worker = || berth.worker.map(|worker| worker.name.clone()).unwrap_or_default();
            berth.assigned.iter().for_each(|(ticket, _)| tell(*ticket, Wait::Assigning { worker: worker() }));
        }
        for supply in &board.pools {
            let pool = || supply.name.to_owned();
            let added = capacity.added.get(supply.name).copied().unwrap_or(0);
            let granted = added.saturating_sub(capacity.held_back.get(supply.name).copied().unwrap_or(0));
            for (ticket, berth) in &supply.claims {
                let berth = &board.berths[*berth];
                let wait = match (berth.stage, berth.worker) {
                    _ if supply.settings.base => Wait::Base,
                    (Stage::Coming, Some(worker)) => {
                        Wait::Booting { pool: pool(), worker: worker.name.clone(), since: worker.came_at }
                    }
                    (Stage::New(nth), _) if nth >= added => Wait::Deferred { pool: pool() },
                    (Stage::New(nth), _) if nth >= granted => {
                        Wait::Blocked(vec![(pool(), Block::FleetFull(board.snapshot.config.max_workers.unwrap_or(0)))])
                    }
                    (Stage::New(_), _) => Wait::Launching { pool: pool() },
                    _ => Wait::Backlog { pool: pool(), trials_per_worker: supply.quota() },
                };
                tell(*ticket, wait);
            }
        }
        for line in board.lines.iter().filter(|line| !line.expected) {
            explanation.by_queue.extend(line.rest.clone().map(|wait| (line.queue.to_owned(), wait)));
            explanation.by_trial.extend(line.swept.iter().map(|id| ((*id).to_owned(), Wait::BatchCancelled)));
            let delayed = line.delayed.iter().filter(|_| !matches!(line.rest, Some(Wait::Held(_))));
            explanation.by_trial.extend(delayed.map(|(id, until)| ((*id).to_owned(), Wait::RetryDelay(*until))));
        }
        explanation
    }
}
