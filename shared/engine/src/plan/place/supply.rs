//! The pools and the room on their machines, with the counts that their caps are held against.

use std::cmp::Reverse;
use std::ops::Index;
use std::time::Duration;

use super::ids::{PoolId, RoomId, TenantId, TrialIndex};
use super::room::{MachineRoom, Stage, Use};
use crate::basics::needs::{Needs, Resources};
use crate::basics::time::Time;
use crate::config::Pool;
use crate::model::adaptive::{ASSUMED_BOOT, Learnt};
use crate::model::cluster::Allocation;
use crate::model::reason::Cause;
use crate::model::trial::ExpectedTrial;
use crate::model::worker::Worker;
use crate::plan::provider::{self, Offer};
use crate::plan::wait::Block;
use crate::table::lookalikes::Lookalikes;
use crate::table::snapshot::Snapshot;

pub(super) struct Supply<'a> {
    /// In order of preference.
    pools: Vec<PoolSupply<'a>>,
    rooms: Vec<MachineRoom<'a>>,
    /// The machines of all pools, once those that are leaving have gone and those that are wanted have come.
    machines: u32,
    evicted: Vec<(&'a Worker, Cause)>,
}

pub(in crate::plan) struct PoolSupply<'a> {
    pub id: PoolId,
    pub name: &'a str,
    pub settings: &'a Pool,
    pub offer: Offer<'a>,
    pub learnt: Option<&'a Learnt>,
    /// The fewest and the most machines that it may have.
    pub floor: u32,
    pub cap: u32,
    /// Its machines that are not fenced or evicted, whether or not they take trials.
    pub live: u32,
    /// Those of them that the provider has stopped listing. It may have replaced them already.
    pub unlisted: u32,
    /// Machines that the floor, waiting trials and expected ones call for.
    pub new: u32,
    /// Of a cluster: the allocations that the first of the `new` ones stand for.
    pub coming: Vec<&'a Allocation>,
    /// Of a cluster: the age of its oldest attempt.
    pub longest_running: Duration,
    /// Those that it would serve, and that are near.
    pub expected_trials: Vec<&'a ExpectedTrial>,
    /// Trials that wait for one of its machines.
    pub claims: Vec<(TrialIndex, RoomId)>,
    /// Those whose other machines have no rooms, each with the tenant that they are dedicated to.
    pub(super) lookalikes: Vec<(&'a Lookalikes, Option<TenantId>)>,
    /// In the order in which they are filled.
    rooms: Vec<RoomId>,
    /// How many of those, from the first, can take nothing more, and the slots left on those that are ready. They spare
    /// each trial of a large burst a search of every machine.
    full: usize,
    free_slots: u32,
}

impl<'a> PoolSupply<'a> {
    fn new(id: PoolId, name: &'a str, settings: &'a Pool, snapshot: &'a Snapshot, now: Time) -> PoolSupply<'a> {
        let offer = provider::offer(snapshot, name, settings, now);
        let cap = settings.max_workers.unwrap_or(u32::MAX).max(offer.min).min(offer.max);
        PoolSupply {
            id,
            name,
            settings,
            learnt: snapshot.learnt.get(name).filter(|_| settings.is_adaptive()),
            floor: settings.minimum_at(now).max(offer.min).min(cap),
            cap,
            offer,
            live: 0,
            unlisted: 0,
            new: 0,
            coming: snapshot.coming_allocations(name),
            longest_running: Duration::ZERO,
            expected_trials: Vec::new(),
            claims: Vec::new(),
            lookalikes: Vec::new(),
            rooms: Vec::new(),
            full: 0,
            free_slots: 0,
        }
    }

    pub fn is_scaled(&self) -> bool {
        self.settings.kind().is_scaled()
    }

    /// Whether its workers count against a tenant's `max_workers` and the deployment's.
    pub fn has_machines(&self) -> bool {
        self.settings.kind().has_group()
    }

    /// Not a worker from before it moved to another group, or became another kind.
    pub fn has(&self, worker: &Worker) -> bool {
        match worker.group() {
            Some(group) => self.offer.group == Some(group),
            None => self.settings.kind() == worker.kind() && self.name == worker.pool,
        }
    }

    /// How many trials, running or waiting, one of its workers accounts for.
    pub fn quota(&self) -> u32 {
        self.settings.trials_per_worker.unwrap_or(self.settings.slots)
    }

    pub fn boot_time(&self) -> Duration {
        self.learnt.map(Learnt::slow_boot_time).or(self.offer.boot_time).unwrap_or(ASSUMED_BOOT)
    }

    /// The machines that it will have.
    pub(super) fn size(&self) -> u32 {
        self.live + self.new
    }

    /// Why its provider would start no further machine, whatever the caps.
    pub(super) fn launch_block(&self) -> Option<Block> {
        self.offer.launch_limit.as_ref().filter(|(limit, _)| self.new >= *limit).map(|(_, block)| block.clone())
    }

    pub(super) fn rooms(&self) -> &[RoomId] {
        &self.rooms
    }

    /// All that have a slot or a place in their backlog left, and perhaps some that do not.
    pub(super) fn unfilled_rooms(&self) -> &[RoomId] {
        &self.rooms[self.full..]
    }

    pub(super) fn has_free_slot(&self) -> bool {
        self.free_slots > 0
    }

    pub(super) fn is_full(&self, room: &MachineRoom) -> bool {
        room.load >= room.slots.max(self.quota())
    }
}

impl<'a> Index<PoolId> for Supply<'a> {
    type Output = PoolSupply<'a>;
    fn index(&self, pool: PoolId) -> &PoolSupply<'a> {
        &self.pools[pool.0]
    }
}

impl<'a> Index<RoomId> for Supply<'a> {
    type Output = MachineRoom<'a>;
    fn index(&self, room: RoomId) -> &MachineRoom<'a> {
        &self.rooms[room.0]
    }
}

impl<'a> Supply<'a> {
    /// The pools, with no worker yet.
    pub fn new(snapshot: &'a Snapshot, now: Time) -> Supply<'a> {
        let pools = snapshot.config.pools_by_preference().enumerate();
        let pools = pools.map(|(id, (name, settings))| PoolSupply::new(PoolId(id), name, settings, snapshot, now));
        let rooms = Vec::with_capacity(snapshot.workers.sampled().len() + 8);
        Supply { pools: pools.collect(), rooms, machines: 0, evicted: Vec::new() }
    }

    pub fn pools(&self) -> &[PoolSupply<'a>] {
        &self.pools
    }

    pub fn rooms(&self) -> &[MachineRoom<'a>] {
        &self.rooms
    }

    pub fn rooms_of(&self, pool: PoolId) -> impl Iterator<Item = &MachineRoom<'a>> {
        self[pool].rooms.iter().map(|room| &self[*room])
    }

    /// Those that hold nothing and that no trial has claimed, the most recently used first.
    pub fn spare_in(&self, pool: PoolId) -> impl DoubleEndedIterator<Item = RoomId> {
        self[pool].unfilled_rooms().iter().copied().filter(|room| self[*room].is_spare())
    }

    pub fn machines(&self) -> u32 {
        self.machines
    }

    pub fn evicted(&self) -> &[(&'a Worker, Cause)] {
        &self.evicted
    }

    /// Counts a live worker against the caps. Returns its pool, unless that has gone or has moved to another group.
    pub fn count_worker(&mut self, worker: &Worker, now: Time) -> Option<PoolId> {
        self.machines += u32::from(worker.machine.is_some());
        let pool = self.pools.iter_mut().find(|pool| pool.has(worker))?;
        if worker.allocation.is_some() {
            let ages = worker.running().map(|held| now.since(held.started_at));
            pool.longest_running = ages.fold(pool.longest_running, Duration::max);
        }
        pool.live += 1;
        pool.unlisted += u32::from(worker.machine.as_ref().is_some_and(|machine| machine.unlisted_since.is_some()));
        Some(pool.id)
    }

    /// The same for the lookalikes that are not samples.
    pub fn count_lookalikes(&mut self, alike: &'a Lookalikes, owner: Option<TenantId>) {
        let count = alike.others().len() as u32;
        self.machines += count;
        if let Some(pool) = self.pools.iter_mut().find(|pool| pool.has(alike.sample())) {
            pool.live += count;
            pool.lookalikes.push((alike, owner));
        }
    }

    pub fn pool_of(&self, worker: &Worker) -> Option<&PoolSupply<'a>> {
        self.pools.iter().find(|pool| pool.has(worker))
    }

    pub fn add_room(&mut self, room: MachineRoom<'a>) -> RoomId {
        let (pool, id) = (&mut self.pools[room.pool.0], RoomId(self.rooms.len()));
        pool.free_slots += if room.stage == Stage::Ready { room.slots.saturating_sub(room.load) } else { 0 };
        pool.rooms.push(id);
        self.rooms.push(room);
        id
    }

    /// Filling busy machines first, then the latest used, lets the others reach their idle timeout. Unused ones come
    /// last, as only they can go to a dedicated tenant.
    pub fn sort_rooms(&mut self) {
        for pool in &mut self.pools {
            // Most of a large fleet is simply busy, and the order of those matters to nothing.
            let is_busy = |room: &MachineRoom| room.slots == 1 && pool.is_full(room);
            let (mut rooms, mut others): (Vec<RoomId>, Vec<RoomId>) =
                pool.rooms.iter().partition(|room| is_busy(&self.rooms[room.0]));
            others.sort_by_cached_key(|room| {
                let MachineRoom { load, usage, worker, stage, .. } = &self.rooms[room.0];
                let recency =
                    worker.map(|w| if *stage == Stage::Ready { Ok(Reverse(w.idle_since)) } else { Err(w.came_at) });
                (Reverse(*load), *usage == Use::Anybody, recency)
            });
            pool.full = rooms.len();
            rooms.append(&mut others);
            pool.rooms = rooms;
        }
    }

    pub fn expect(&mut self, pool: PoolId, trial: &'a ExpectedTrial) {
        self.pools[pool.0].expected_trials.push(trial);
    }

    /// Calls for one more machine, which has `whole` at least.
    pub fn add_machine(&mut self, pool: PoolId, whole: Resources) -> RoomId {
        let room = MachineRoom::empty(pool, Stage::New(self[pool].new), whole, self[pool].settings.slots);
        self.pools[pool.0].new += 1;
        self.machines += u32::from(self[pool].has_machines());
        self.add_room(room)
    }

    pub fn evict(&mut self, room: RoomId, cause: Cause) {
        let room = &mut self.rooms[room.0];
        room.evicted = true;
        self.pools[room.pool.0].live -= 1;
        self.machines -= u32::from(self.pools[room.pool.0].has_machines());
        self.evicted.extend(room.worker.map(|worker| (worker, cause)));
    }

    /// A machine's first tenant decides whose it is. False if this one was on it already.
    pub fn admit(&mut self, room: RoomId, tenant: TenantId, dedicated: bool) -> bool {
        let room = &mut self.rooms[room.0];
        if room.usage == Use::Anybody {
            room.usage = if dedicated { Use::Only(tenant) } else { Use::Shared };
        }
        room.tenants.insert(tenant)
    }

    /// The trial starts if it may and a slot is free, which gives true. Otherwise it has a claim on the machine.
    pub fn put(&mut self, id: RoomId, trial: TrialIndex, needs: &Needs, may_start: bool) -> bool {
        let room = &mut self.rooms[id.0];
        let (pool, fits_now) = (&mut self.pools[room.pool.0], room.has_room_for(needs));
        let (cards, starts) = (room.take(needs), may_start && fits_now && room.stage == Stage::Ready);
        if starts {
            room.assigned.push((trial, cards));
        } else {
            pool.claims.push((trial, id));
        }
        room.awaited |= !fits_now;
        pool.free_slots -= u32::from(room.stage == Stage::Ready && room.load < room.slots);
        room.load += 1;
        pool.full += pool.unfilled_rooms().iter().take_while(|room| pool.is_full(&self.rooms[room.0])).count();
        starts
    }

    /// Keeps what a large trial needs of the machine that is nearest to empty, so that it does not starve. Others may
    /// have the rest. Its slot needs no keeping, as whatever frees its share frees a slot too.
    pub fn keep_share(&mut self, candidates: Vec<RoomId>, needs: &Needs) {
        if let Some(room) = self.nearest_to_empty(candidates) {
            room.take(needs);
            room.awaited = true;
        }
    }

    /// Keeps all trials off the machine that is nearest to empty.
    pub fn let_one_fall_idle(&mut self, candidates: Vec<RoomId>) {
        if let Some(room) = self.nearest_to_empty(candidates) {
            room.reserved = true;
        }
    }

    fn nearest_to_empty(&mut self, candidates: Vec<RoomId>) -> Option<&mut MachineRoom<'a>> {
        let nearest = candidates.into_iter().min_by_key(|room| {
            let MachineRoom { awaited, reserved, load, .. } = &self[*room];
            (!(*awaited || *reserved), *load)
        });
        Some(&mut self.rooms[nearest?.0])
    }
}
