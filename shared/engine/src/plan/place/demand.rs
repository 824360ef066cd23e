//! What a placement leaves for each pool's policy to judge. The adaptive policy gets it in sets of trials and machines
//! that can be exchanged for one another: one for each dedicated tenant, and one for everybody else.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ids::{QueueId, RoomId, TenantId};
use super::placement::Placement;
use super::queues::QueueHead;
use super::room::{MachineRoom, Stage, Use};
use super::supply::PoolSupply;
use crate::basics::time::Time;
use crate::model::adaptive::{LATEST_NOTICE, Running};
use crate::model::reason::Cause;
use crate::model::trial::Entry;
use crate::model::worker::Worker;
use crate::plan::wait::{Block, Wait};

#[derive(Default)]
pub(in crate::plan) struct DemandSet<'a> {
    /// By task: the trials that have a place on its machines, real or called for.
    pub waiting: Vec<(&'a str, u32)>,
    /// Those that have none here, but take slots as they come free: they wait for a base worker, or are past a cap.
    pub behind: Vec<(&'a str, u32)>,
    pub notices: Vec<(&'a str, Time)>,
    pub running: Vec<Running<'a>>,
    pub free_slots: u32,
    /// How many of the waiting trials one machine holds.
    pub slots: u32,
    /// Those that are wanted most come first, in both.
    pub idle: Vec<&'a Worker>,
    pub booting: Vec<&'a Worker>,
    /// The machines that would give each waiting trial and notice a place, beside those that exist.
    pub called_for: u32,
    /// The idle and booting machines on which one has a place.
    pub claimed: u32,
    /// How many machines, counting the idle and booting ones, give a place to each trial that can wait no longer.
    pub overdue: u32,
    /// Whether the pool's next arrivals would run on these machines.
    pub gets_arrivals: bool,
    /// Whether it may start more machines than are called for.
    pub takes_spares: bool,
    /// The queue goes on, past what was read and past the cap.
    pub bottomless: bool,
}

fn count_in<'a>(by_task: &mut Vec<(&'a str, u32)>, head: &QueueHead<'a>, trials: usize) {
    match by_task.iter_mut().find(|(task, _)| *task == head.task_name) {
        Some((_, count)) => *count += trials as u32,
        None if trials > 0 => by_task.push((head.task_name, trials as u32)),
        None => {}
    }
}

impl<'a> DemandSet<'a> {
    fn occupy(&mut self, worker: &'a Worker) {
        self.running.extend(worker.running().map(Running::of));
        self.free_slots += worker.slots.saturating_sub(worker.running().count() as u32);
    }
}

impl<'a> Placement<'a> {
    /// Those whose workers Spillway starts and releases, in order of preference.
    pub fn pools(&self) -> impl DoubleEndedIterator<Item = &PoolSupply<'a>> {
        self.supply.pools().iter().filter(|pool| pool.is_scaled())
    }

    /// Machines that must go now, to make room or to get back under a cap.
    pub fn evicted(&self) -> &[(&'a Worker, Cause)] {
        self.supply.evicted()
    }

    /// The pool's workers that hold nothing and that no trial has claimed, the most recently used first.
    pub fn spare(&self, pool: &PoolSupply) -> impl Iterator<Item = &'a Worker> {
        self.supply.spare_in(pool.id).filter_map(|room| self.supply[room].worker)
    }

    /// The pool's machines that any tenant could have and that no trial has claimed, the ready ones first. One that is
    /// only called for has no worker.
    pub fn unused(&self, pool: &PoolSupply) -> impl Iterator<Item = Option<&'a Worker>> {
        let rooms = self.supply.spare_in(pool.id).map(|room| &self.supply[room]);
        rooms.filter(|room| room.usage == Use::Anybody).map(|room| room.worker)
    }

    /// The trials that have a place on the pool's machines before they are due.
    pub fn expected_by(&self, pool: &PoolSupply) -> impl Iterator<Item = &Entry> {
        let expected = pool.claims.iter().filter(|(trial, _)| self.queues[trial.queue].expected);
        expected.map(|(trial, _)| self.queues.entry(*trial))
    }

    /// The real trials that wait for a machine of this pool.
    pub fn waiting_for(&self, pool: &PoolSupply) -> impl Iterator<Item = &Entry> {
        let real = pool.claims.iter().filter(|(trial, _)| !self.queues[trial.queue].expected);
        real.map(|(trial, _)| self.queues.entry(*trial))
    }

    /// Set if all that waits for the pool could have had a cluster. With the cause of the first that needs a new machine.
    pub fn spilled_into(&self, pool: &PoolSupply) -> Option<Cause> {
        let real = || pool.claims.iter().filter(|(trial, _)| pool.has_machines() && !self.queues[trial.queue].expected);
        let causes = real().filter_map(|(trial, room)| Some((self.spills.spilled.get(trial)?, &self.supply[*room])));
        let (cause, _) = causes.min_by_key(|(_, room)| room.worker.is_some())?;
        let spilled = || Cause::Spilled { trials: real().count(), because: Box::new(cause.clone()) };
        real().all(|(trial, _)| self.clusters_of(*trial) > 0).then(spilled)
    }

    /// By worker: until when an expected trial holds it. One may herald many, so it holds all that its tenant could use.
    pub fn held_for_expected(&self, pool: &PoolSupply) -> BTreeMap<&'a str, Time> {
        let held = |room: &MachineRoom<'a>| {
            let could_use = |tenant: TenantId| room.is_open_to(tenant, self.tenants[tenant].limits.dedicated);
            let holders = pool.expected_trials.iter().filter(|trial| could_use(self.tenants.id(&trial.tenant)));
            Some((room.worker?.name.as_str(), holders.map(|trial| trial.expires).max()?))
        };
        self.supply.spare_in(pool.id).filter_map(|room| held(&self.supply[room])).collect()
    }

    /// The set that is shared comes first. A trial that has waited for `patience` is overdue.
    pub fn demand_sets(&self, pool: &PoolSupply<'a>, patience: Duration) -> Vec<DemandSet<'a>> {
        let empty = || DemandSet { slots: pool.settings.slots, ..DemandSet::default() };
        let shared = DemandSet { gets_arrivals: true, takes_spares: pool.offer.launch_limit.is_none(), ..empty() };
        let mut sets = BTreeMap::from([(None, shared)]);
        for room in self.supply.rooms_of(pool.id).filter(|room| !room.evicted) {
            let set = sets.entry(room.owner()).or_insert_with(empty);
            set.claimed += u32::from(room.load > 0 && room.worker.is_some_and(|worker| worker.attempts.is_empty()));
            match room.worker {
                None => set.called_for += 1,
                Some(worker) if !worker.attempts.is_empty() => set.occupy(worker),
                Some(worker) if room.stage == Stage::Ready => set.idle.push(worker),
                Some(worker) => set.booting.push(worker),
            }
        }
        for (alike, owner) in &pool.lookalikes {
            sets.entry(*owner)
                .or_insert_with(empty)
                .running
                .extend(alike.others().map(|it| Running::of(&it.attempts[0])));
        }

        let mut overdue: BTreeSet<RoomId> = BTreeSet::new();
        // What overflows into a later pool, or waits for a base worker, would take a machine of this one if it could.
        for other in self.supply.pools().iter().filter(|other| other.id >= pool.id || !other.is_scaled()) {
            for &(trial, room) in other.claims.iter().filter(|(trial, _)| self.queues[trial.queue].fits(pool.id)) {
                let (head, entry) = (&self.queues[trial.queue], self.queues.entry(trial));
                let set = sets.entry(self.owner_of(head)).or_insert_with(empty);
                if other.id != pool.id {
                    count_in(&mut set.behind, head, usize::from(!head.expected));
                    continue;
                }
                set.slots = set.slots.min(self.supply[room].capacity_for(&head.needs));
                if !head.expected {
                    count_in(&mut set.waiting, head, 1);
                    let is_overdue = self.now.since(entry.waits_since()) >= self.patience(head, pool, patience);
                    overdue.extend(is_overdue.then_some(room));
                } else if self.is_awaited(entry, pool) {
                    set.notices.push((head.task_name, entry.submitted_at));
                }
            }
        }
        for room in overdue {
            sets.entry(self.supply[room].owner()).or_insert_with(empty).overdue += 1;
        }
        for head in self.queues.real().filter(|head| is_capped_in(head, pool)) {
            let set = sets.entry(self.owner_of(head)).or_insert_with(empty);
            count_in(&mut set.behind, head, head.unplaced().count());
            set.bottomless |= head.has_more;
        }

        let mut sets: Vec<DemandSet> = sets.into_values().collect();
        self.add_base_workers(&mut sets[0], pool);
        for set in &mut sets {
            set.booting.sort_by_key(|worker| worker.came_at);
            // A slot that is free although a trial waits is too small for it.
            set.free_slots *= u32::from(set.waiting.is_empty());
            set.takes_spares &= set.gets_arrivals && set.slots == pool.settings.slots;
        }
        sets
    }

    fn owner_of(&self, head: &QueueHead) -> Option<TenantId> {
        self.tenants[head.tenant].limits.dedicated.then_some(head.tenant)
    }

    /// `max_wait` is kept whether the cloud pool, a cluster or a base pool sets it. A person waits for a service, and
    /// nobody knows when another will end.
    fn patience(&self, head: &QueueHead, pool: &PoolSupply, otherwise: Duration) -> Duration {
        let otherwise = if head.task.is_some_and(|task| task.is_service()) { Duration::ZERO } else { otherwise };
        let clusters = head.pools.iter().map(|(pool, _)| &self.supply[*pool]).filter(|pool| !pool.has_machines());
        let pools = head.base_pools.iter().map(|base| &self.supply[*base]).chain(clusters).chain([pool]);
        pools.filter_map(|pool| pool.settings.max_wait).fold(otherwise, |least, wait| least.min(wait.0))
    }

    fn is_awaited(&self, expected: &Entry, pool: &PoolSupply) -> bool {
        let wait_cost = pool.settings.wait_cost.unwrap_or(1.0);
        let patience = pool.learnt.map_or(LATEST_NOTICE, |learnt| learnt.patience_with_notices(wait_cost));
        let notice = || self.snapshot.expected_trials.get(&expected.id).map(|stored| &stored.value);
        self.now.since(expected.submitted_at) < patience || notice().is_some_and(|it| it.due == it.sent_at)
    }

    /// Only those that could run all that waits for the pool.
    fn add_base_workers(&self, shared: &mut DemandSet<'a>, pool: &PoolSupply) {
        let queues: BTreeSet<QueueId> = pool.claims.iter().map(|(trial, _)| trial.queue).collect();
        let heads = || queues.iter().map(|queue| &self.queues[*queue]).filter(|head| self.owner_of(head).is_none());
        for base in self.supply.pools().iter().filter(|pool| !pool.is_scaled()) {
            for room in self.supply.rooms_of(base.id) {
                let runs = |head: &QueueHead| {
                    head.base_pools.contains(&base.id) && self.could_run(room, head, &head.entries[0])
                };
                if let Some(worker) = room.worker.filter(|_| room.stage == Stage::Ready && heads().all(runs)) {
                    shared.occupy(worker);
                    // Its pool asks that trials queue for it before a machine starts.
                    shared.gets_arrivals &= base.quota() <= base.settings.slots;
                }
            }
        }
    }

    /// The entries that this pool is the first to fit, and those that overflow into it. No dedicated tenant's are among
    /// them, as no spare is kept for those, and none that a cluster could run.
    pub fn arrivals(&self, pool: &PoolSupply<'a>) -> impl Iterator<Item = &Entry> {
        let id = pool.id;
        let counts = move |head: &QueueHead| {
            let may_run = head.rest.as_ref().is_none_or(|wait| matches!(wait, Wait::Blocked(_)));
            !head.expected && may_run && !head.entries.is_empty() && self.owner_of(head).is_none()
        };
        let comes_first = move |head: &QueueHead| head.pools.first().is_some_and(|(first, _)| *first == id);
        let is_for_machines =
            move |head: &QueueHead| head.pools.first().is_none_or(|(it, _)| self.supply[*it].has_machines());
        let overflows = move |head: &QueueHead| counts(head) && !comes_first(head) && is_for_machines(head);
        let own = self.queues.real().filter(move |head| counts(head) && comes_first(head));
        let placed = self.queues.real().any(overflows).then(|| {
            let assigned = self.supply.rooms_of(id).flat_map(|room| &room.assigned).map(|(trial, _)| *trial);
            assigned.chain(self.supply[id].claims.iter().map(|(trial, _)| *trial))
        });
        let overflow = placed.into_iter().flatten().filter(move |trial| overflows(&self.queues[trial.queue]));
        own.flat_map(|head| head.entries.iter().map(AsRef::as_ref))
            .chain(overflow.map(|trial| self.queues.entry(trial)))
    }

    /// Those of `arrivals` that their tenant's own limit keeps from a machine.
    pub fn over_tenants_limits(&self, pool: &PoolSupply<'a>) -> impl Iterator<Item = &Entry> {
        let id = pool.id;
        let is_over = move |head: &&QueueHead| {
            let Some(Wait::Blocked(blocks)) = &head.rest else { return false };
            head.pools.first().is_some_and(|(first, _)| *first == id)
                && self.owner_of(head).is_none()
                && blocks.iter().any(|(_, block)| matches!(block, Block::TenantFull(_)))
        };
        self.queues.real().filter(is_over).flat_map(QueueHead::unplaced)
    }

    /// The pool's own workers and the base workers: those whose attempts it learns from. `is_wanted` is asked first.
    pub fn workers_near(
        &self,
        pool: &PoolSupply,
        is_wanted: impl Fn(&&Worker) -> bool,
    ) -> impl Iterator<Item = &'a Worker> {
        let id = pool.id;
        let is_near =
            move |worker: &&Worker| self.supply.pool_of(worker).is_some_and(|it| it.id == id || !it.is_scaled());
        let wanted = self.snapshot.all_workers().filter(is_wanted);
        wanted.filter(is_near).filter(|worker| Stage::of(worker, self.snapshot).is_some())
    }

    /// How many machines the cap over all pools leaves once every trial that can have a place has one.
    pub fn room_for_spares(&self) -> u32 {
        self.snapshot.config.max_workers.map_or(u32::MAX, |cap| cap.saturating_sub(self.supply.machines()))
    }
}

/// Whether what is left of the queue would run on this pool's machines as they come free.
fn is_capped_in(head: &QueueHead, pool: &PoolSupply) -> bool {
    let Some(Wait::Blocked(blocks)) = &head.rest else { return false };
    let is_cap = |block: &Block| matches!(block, Block::FleetFull(_) | Block::TenantFull(_));
    blocks.iter().any(|(name, block)| name == pool.name || is_cap(block))
}
