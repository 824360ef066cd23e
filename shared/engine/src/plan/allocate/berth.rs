//! The room on one machine, real or still to be started, as an allocation hands it out.

use super::board::{Line, Ticket};
use crate::needs::Resources;
use crate::time::{SECOND, Time};
use crate::trial::Entry;
use crate::worker::{Tenancy, Worker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Ready,
    /// Booting, or being set up.
    Coming,
    /// The pool's n-th machine that does not exist yet, from 0.
    New(u32),
}

/// Tenants are given by their place on the board.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Use {
    Anybody,
    Shared,
    Only(usize),
}

pub(super) struct Berth<'a> {
    pub worker: Option<&'a Worker>,
    pub pool: usize,
    pub stage: Stage,
    pub whole: Resources,
    pub free: Resources,
    pub slots: u32,
    /// Trials that run here, or that wait for this machine.
    pub load: u32,
    pub usage: Use,
    /// Those whose `max_workers` it counts against.
    pub tenants: Vec<usize>,
    pub assigned: Vec<Ticket>,
    /// A trial that needs more than is free waits here, so smaller ones must not jump in.
    pub reserved: bool,
    pub evicted: bool,
}

impl Berth<'_> {
    pub fn is_spare(&self) -> bool {
        self.load == 0 && !self.evicted
    }

    pub fn is_open_to(&self, tenant: usize, dedicated: bool) -> bool {
        !self.evicted
            && match self.usage {
                Use::Anybody => true,
                Use::Shared => !dedicated,
                Use::Only(owner) => owner == tenant,
            }
    }

    /// By what is stored, whatever this allocation has claimed.
    pub fn would_add_a_machine_to(&self, tenant: &str) -> bool {
        self.worker.is_some_and(|worker| {
            let owns = matches!(&worker.tenancy, Tenancy::Dedicated(owner) if owner == tenant);
            worker.machine.is_some() && !owns && worker.attempts.iter().all(|held| held.tenant != tenant)
        })
    }

    /// Whether the trial could run here once the machine is empty. A new machine fits because its pool does.
    pub fn could_run(&self, line: &Line, entry: &Entry, now: Time) -> bool {
        let Some(worker) = self.worker else { return true };
        let in_time = worker.leaves_at.zip(line.task).is_none_or(|(leaves_at, task)| {
            now + task.timeout_for(entry.timeout).0 + task.kill_grace.0 + SECOND * 2 <= leaves_at
        });
        in_time && line.needs.unmet(&worker.hardware, worker.instance_type(), &worker.labels).is_none()
    }

    pub fn has_room_for(&self, line: &Line) -> bool {
        self.load < self.slots && !self.reserved && self.free.covers(line.needs.share_of(self.whole, self.slots))
    }
}
