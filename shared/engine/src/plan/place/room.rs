//! The room on one machine, real or still to be started, as an allocation hands it out.

use super::placement::{QueueHead, TrialIndex};
use crate::basics::needs::{Card, Resources};
use crate::basics::time::{SECOND, Span, Time};
use crate::model::release::Features;
use crate::model::trial::Entry;
use crate::model::worker::{Tenancy, Worker};
use crate::plan::Misfit;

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

pub(super) struct MachineRoom<'a> {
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
    /// The trials that start here now, each with its cards where the GPUs differ.
    pub assigned: Vec<(TrialIndex, Vec<u32>)>,
    /// Where the GPUs differ: the positions of those that are free.
    pub free_cards: Vec<u32>,
    /// What its agent supports.
    pub features: Features,
    /// A trial that needs more than is free waits here, and what it needs is kept from others.
    pub awaited: bool,
    /// It must fall idle, so it takes no trial at all.
    pub reserved: bool,
    pub evicted: bool,
}

impl MachineRoom<'_> {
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
    pub fn could_run(&self, line: &QueueHead, entry: &Entry, now: Time) -> bool {
        let Some(worker) = self.worker else { return true };
        self.features.covers(line.features)
            && lacks_time(worker, line, entry, now).is_none()
            && line.fault_of(worker).is_none()
            && line.needs.unmet(&worker.hardware, worker.instance_type(), &worker.labels).is_none()
    }

    /// Why `could_run` is false.
    pub fn misfit(&self, line: &QueueHead, entry: &Entry, now: Time) -> Option<Misfit> {
        let worker = self.worker?;
        let unmet = line.needs.unmet(&worker.hardware, worker.instance_type(), &worker.labels);
        (unmet.map(|unmet| Misfit::Lacks(unmet.to_string())))
            .or_else(|| lacks_time(worker, line, entry, now))
            .or_else(|| line.fault_of(worker).map(|cause| Misfit::CannotStart(cause.to_owned())))
            .or_else(|| {
                let lacking = line.features.without(self.features);
                (lacking != Features::default()).then_some(Misfit::OlderAgent(lacking))
            })
    }

    pub fn has_room_for(&self, line: &QueueHead) -> bool {
        let share = line.needs.share_of(self.whole, self.slots);
        self.load < self.slots
            && !self.reserved
            && self.free.covers(share)
            && self
                .cards()
                .is_none_or(|cards| line.needs.suitable(cards, &self.free_cards).len() >= share.gpus as usize)
    }

    fn cards(&self) -> Option<&[Card]> {
        self.worker.map(|worker| &worker.hardware.cards[..]).filter(|cards| !cards.is_empty())
    }

    /// Sets aside the trial's share, or as much of it as is free. Returns its cards, where the GPUs differ.
    pub fn take(&mut self, line: &QueueHead) -> Vec<u32> {
        let mut share = line.needs.share_of(self.whole, self.slots);
        let mut taken = Vec::new();
        if let Some(cards) = self.cards() {
            taken = line.needs.suitable(cards, &self.free_cards);
            taken.truncate(share.gpus as usize);
            self.free_cards.retain(|position| !taken.contains(position));
            share.gpus = taken.len() as u32;
        }
        self.free = self.free.less(share);
        taken
    }
}

fn lacks_time(worker: &Worker, line: &QueueHead, entry: &Entry, now: Time) -> Option<Misfit> {
    let (leaves_at, task) = worker.leaves_at.zip(line.task)?;
    let timeout = task.timeout_for(entry.timeout);
    let is_short = leaves_at < now + timeout.0 + task.kill_grace.0 + SECOND * 2;
    is_short.then(|| Misfit::TimeLeft { timeout, left: Span(leaves_at.since(now)) })
}
