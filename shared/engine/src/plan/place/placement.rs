//! The working state of one placement, and the moves that concern tenants, queues and supply at once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::batches::Batches;
use super::ids::{PoolId, RoomId, TrialIndex};
use super::queues::{QueueHead, Queues};
use super::room::{MachineRoom, Stage};
use super::supply::Supply;
use super::tenants::{TenantState, Tenants};
use super::workspaces::Workspaces;
use crate::basics::time::Time;
use crate::model::reason::Cause;
use crate::model::trial::Entry;
use crate::model::worker::{Held, Worker};
use crate::plan::fit;
use crate::plan::funds::Funds;
use crate::plan::wait::Block;
use crate::table::snapshot::Snapshot;

/// Between equal claims a machine stays with its users for this many times its boot, so that taking turns does not
/// spend most of the money on booting.
pub(super) const TENURE: u32 = 4;

pub(in crate::plan) struct Placement<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) funds: &'a Funds<'a>,
    pub(super) now: Time,
    pub(super) tenants: Tenants<'a>,
    pub(super) batches: Batches<'a>,
    pub(super) workspaces: Workspaces,
    pub(super) queues: Queues<'a>,
    pub(super) supply: Supply<'a>,
    pub(super) lanes: Vec<LaneHead<'a>>,
    pub(super) spills: Spills,
    pub wake_at: Option<Time>,
}

/// What became of the trials that a cluster could not serve at once, and that a later pool could run.
#[derive(Default)]
pub(super) struct Spills {
    /// Those that have a place in a later pool, each with the cause.
    pub spilled: BTreeMap<TrialIndex, Cause>,
    /// Those that wait their turn on a cluster, each with what keeps it from growing.
    pub patient: Vec<(TrialIndex, PoolId, Block)>,
}

/// A lane in which trials are lined up.
pub(super) struct LaneHead<'a> {
    pub worker: &'a Worker,
    pub first: &'a Held,
    /// What its last trial asks for. With `rest` set, none of them should start.
    pub head: QueueHead<'a>,
}

impl<'a> LaneHead<'a> {
    pub fn lined_up(&self) -> impl Iterator<Item = &'a Held> + use<'a> {
        self.worker.lane_of(self.first).filter(|held| !held.turn.has_begun() && held.stop.is_none())
    }
}

impl<'a> Placement<'a> {
    /// Nothing is decided until these have been read further.
    pub fn queues_to_read(&self) -> Vec<String> {
        self.queues.real().filter(|head| head.must_be_read_on()).map(|head| head.name.to_owned()).collect()
    }

    pub(super) fn wake_by(&mut self, at: Time) {
        if at > self.now {
            self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
        }
    }

    pub(super) fn tenant_of(&self, trial: TrialIndex) -> &TenantState<'a> {
        &self.tenants[self.queues[trial.queue].tenant]
    }

    pub(super) fn is_young(&self, worker: &Worker) -> bool {
        let Some(ready_at) = worker.first_ready_at else { return true };
        // A machine that took longer probably waited for the end of an outage.
        let pool = self.snapshot.config.pools.get(&worker.pool).filter(|_| worker.machine.is_some());
        let boot = ready_at.since(worker.came_at).min(pool.map_or(Duration::MAX, |pool| pool.boot_timeout.0));
        self.now.since(ready_at) < boot * TENURE
    }

    /// Whether the trial could run there once the machine is empty. A new machine fits because its pool does.
    pub(super) fn could_run(&self, room: &MachineRoom, head: &QueueHead, entry: &Entry) -> bool {
        room.worker.is_none_or(|worker| head.runs_on(worker, entry, self.snapshot, self.now))
    }

    /// Whether its tenant may use the machine, and the trial could run there once that is empty.
    pub(super) fn could_use(&self, room: &MachineRoom, head: &QueueHead, entry: &Entry) -> bool {
        let tenant = &self.tenants[head.tenant];
        let may_spread = !self.supply[room.pool].has_machines() || tenant.reached_cap().is_none();
        (head.base_pools.contains(&room.pool) || head.fits(room.pool))
            && room.is_open_to(head.tenant, tenant.limits.dedicated)
            && (may_spread || room.tenants.contains(head.tenant))
            && self.could_run(room, head, entry)
    }

    /// The pool's machines, full or not, that pass `test`, that the tenant may use and that could run the trial.
    pub(super) fn usable(
        &self,
        pool: PoolId,
        trial: TrialIndex,
        test: impl Fn(&MachineRoom) -> bool,
    ) -> impl Iterator<Item = RoomId> {
        self.usable_among(self.supply[pool].rooms(), pool, trial, test)
    }

    /// The first of those that is not full. A full one is never returned, whatever `test` says of it.
    pub(super) fn find(&self, pool: PoolId, trial: TrialIndex, test: impl Fn(&MachineRoom) -> bool) -> Option<RoomId> {
        self.unfilled(pool, trial, test).next()
    }

    pub(super) fn unfilled(
        &self,
        pool: PoolId,
        trial: TrialIndex,
        test: impl Fn(&MachineRoom) -> bool,
    ) -> impl Iterator<Item = RoomId> {
        let supply = &self.supply[pool];
        self.usable_among(supply.unfilled_rooms(), pool, trial, move |room| !supply.is_full(room) && test(room))
    }

    fn usable_among(
        &self,
        rooms: &[RoomId],
        pool: PoolId,
        trial: TrialIndex,
        test: impl Fn(&MachineRoom) -> bool,
    ) -> impl Iterator<Item = RoomId> {
        let (head, entry, tenant) = (&self.queues[trial.queue], self.queues.entry(trial), self.tenant_of(trial));
        let may_spread = !self.supply[pool].has_machines() || tenant.reached_cap().is_none();
        rooms.iter().copied().filter(move |room| {
            let room = &self.supply[*room];
            room.is_open_to(head.tenant, tenant.limits.dedicated)
                && test(room)
                && (may_spread || room.tenants.contains(head.tenant))
                && self.could_run(room, head, entry)
        })
    }

    /// A retry goes to another worker if one is free.
    pub(super) fn free_slot(&self, pool: PoolId, trial: TrialIndex) -> Option<RoomId> {
        if !self.supply[pool].has_free_slot() {
            return None;
        }
        let needs = &self.queues[trial.queue].needs;
        let is_free = |room: &MachineRoom| room.stage == Stage::Ready && room.has_room_for(needs);
        let elsewhere = || self.find_near_files(pool, trial, |room| is_free(room) && !self.failed_on(trial, room));
        let is_retry = self.queues.entry(trial).setback.is_some();
        is_retry.then(elsewhere).flatten().or_else(|| self.find_near_files(pool, trial, is_free))
    }

    pub(super) fn failed_on(&self, trial: TrialIndex, room: &MachineRoom) -> bool {
        let setback = self.queues.entry(trial).setback.as_ref();
        setback.zip(room.worker).is_some_and(|(setback, worker)| setback.worker == worker.name)
    }

    /// Gives the trial its place: at once if it may start and there is a free slot, else as a claim on the machine.
    pub(super) fn put(&mut self, trial: TrialIndex, room: RoomId, may_start: bool) {
        let head = &self.queues[trial.queue];
        let is_new_here = self.supply.admit(room, head.tenant, self.tenants[head.tenant].limits.dedicated);
        if is_new_here && self.supply[self.supply[room].pool].has_machines() {
            self.tenants.count_machine(head.tenant);
        }
        let tenant = &self.tenants[head.tenant];
        let awaits_fence = tenant.awaits_fence() && self.supply[room].would_add_a_machine_to(tenant.name);
        if self.supply.put(room, trial, &head.needs, may_start && !awaits_fence && !head.expected) {
            self.tenants.count_start(head.tenant);
        }
        self.queues.mark_placed(trial);
    }

    pub(super) fn add_machine(&mut self, pool: PoolId) -> RoomId {
        self.supply.add_machine(pool, fit::least(self.snapshot, self.supply[pool].name, self.supply[pool].settings))
    }

    pub(super) fn evict(&mut self, room: RoomId, cause: Cause) {
        if self.supply[self.supply[room].pool].has_machines() {
            self.supply[room].tenants.iter().for_each(|tenant| self.tenants.lose_machine(tenant));
        }
        self.supply.evict(room, cause);
    }
}
