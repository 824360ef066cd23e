//! What an allocation leaves for the adaptive policy to judge, sorted into lots of trials and machines that can be
//! exchanged for one another: one for each dedicated tenant, and one for everybody else.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Allocation;
use super::placement::{Placement, PoolSupply, QueueHead};
use super::room::{MachineRoom, Stage, Use};
use crate::basics::time::{MINUTE, Time};
use crate::model::adaptive::Running;
use crate::model::trial::Entry;
use crate::model::worker::Worker;
use crate::plan::{Block, Wait};

/// A notice that named its time is planned for until it is this late. Holding a machine longer costs more than a boot.
const LATE_NOTICE: Duration = MINUTE.saturating_mul(4);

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

fn count_in<'a>(by_task: &mut Vec<(&'a str, u32)>, line: &QueueHead<'a>, trials: usize) {
    match by_task.iter_mut().find(|(task, _)| *task == line.task_name) {
        Some((_, count)) => *count += trials as u32,
        None if trials > 0 => by_task.push((line.task_name, trials as u32)),
        None => {}
    }
}

impl<'a> DemandSet<'a> {
    fn occupy(&mut self, worker: &'a Worker) {
        self.running.extend(worker.attempts.iter().map(Running::of));
        self.free_slots += worker.slots.saturating_sub(worker.attempts.len() as u32);
    }
}

impl Placement<'_> {
    fn place_of(&self, pool: &PoolSupply) -> usize {
        self.pools.iter().position(|other| other.name == pool.name).unwrap_or_default()
    }

    fn owner_of(&self, line: &QueueHead) -> Option<usize> {
        self.tenants[line.tenant].limits.dedicated.then_some(line.tenant)
    }
}

impl<'a> Allocation<'a> {
    /// The lot that is shared comes first. A trial that has waited for `patience` is overdue.
    pub(in crate::plan) fn lots(&self, pool: &PoolSupply<'a>, patience: Duration) -> Vec<DemandSet<'a>> {
        let (placement, place) = (&self.placement, self.placement.place_of(pool));
        let empty = || DemandSet { slots: pool.settings.slots, ..DemandSet::default() };
        let shared = DemandSet { gets_arrivals: true, takes_spares: pool.launch_limit.is_none(), ..empty() };
        let mut lots = BTreeMap::from([(None, shared)]);
        for room in pool.rooms.iter().map(|room| &placement.rooms[*room]).filter(|room| !room.evicted) {
            let owner = if let Use::Only(owner) = room.usage { Some(owner) } else { None };
            let lot = lots.entry(owner).or_insert_with(empty);
            lot.claimed += u32::from(room.load > 0 && room.worker.is_some_and(|worker| worker.attempts.is_empty()));
            match room.worker {
                None => lot.called_for += 1,
                Some(worker) if !worker.attempts.is_empty() => lot.occupy(worker),
                Some(worker) if room.stage == Stage::Ready => lot.idle.push(worker),
                Some(worker) => lot.booting.push(worker),
            }
        }

        for occupied in &pool.occupied {
            let tenant = placement.tenant_places[occupied.tenant.as_str()];
            let lot = lots.entry(placement.tenants[tenant].limits.dedicated.then_some(tenant)).or_insert_with(empty);
            lot.running.push(Running { task: &occupied.task, started: &occupied.started });
        }

        let mut overdue: Vec<usize> = Vec::new();
        // What overflows into a later pool, or waits for a base worker, would take a machine of this one if it could.
        let others =
            placement.pools.iter().enumerate().filter(|(other, supply)| *other >= place || supply.settings.base);
        for (other, supply) in others {
            for &(ticket, room) in &supply.claims {
                let (line, entry) = (&placement.lines[ticket.line], placement.entry(ticket));
                if line.pools.iter().all(|(fitting, _)| *fitting != place) {
                    continue;
                }
                let lot = lots.entry(placement.owner_of(line)).or_insert_with(empty);
                if other != place {
                    count_in(&mut lot.behind, line, usize::from(!line.expected));
                    continue;
                }
                lot.slots = lot.slots.min(room_for(line, &placement.rooms[room]));
                if !line.expected {
                    count_in(&mut lot.waiting, line, 1);
                    let is_overdue = placement.now.since(entry.submitted_at) >= self.patience(line, pool, patience);
                    overdue.extend(is_overdue.then_some(room));
                } else if self.is_awaited(entry) {
                    lot.notices.push((line.task_name, entry.submitted_at));
                }
            }
        }
        overdue.sort_unstable();
        overdue.dedup();
        for room in overdue.into_iter().map(|room| &placement.rooms[room]) {
            let owner = if let Use::Only(owner) = room.usage { Some(owner) } else { None };
            lots.entry(owner).or_insert_with(empty).overdue += 1;
        }
        for line in placement.lines.iter().filter(|line| !line.expected && is_capped_in(line, pool)) {
            let lot = lots.entry(placement.owner_of(line)).or_insert_with(empty);
            count_in(&mut lot.behind, line, line.seated.iter().filter(|seated| !**seated).count());
            lot.bottomless |= line.has_more;
        }

        let mut lots: Vec<DemandSet> = lots.into_values().collect();
        self.add_base_workers(&mut lots[0], pool);
        for lot in &mut lots {
            lot.booting.sort_by_key(|worker| worker.came_at);
            // A slot that is free although a trial waits is too small for it.
            lot.free_slots *= u32::from(lot.waiting.is_empty());
            lot.takes_spares &= lot.gets_arrivals && lot.slots == pool.settings.slots;
        }
        lots
    }

    /// `max_wait` is kept whether the cloud pool or a base pool sets it.
    fn patience(&self, line: &QueueHead, pool: &PoolSupply, otherwise: Duration) -> Duration {
        let base = self.placement.pools.iter().filter(|other| other.settings.base && line.may_use_base);
        base.chain([pool]).filter_map(|pool| pool.settings.max_wait).fold(otherwise, |least, wait| least.min(wait.0))
    }

    fn is_awaited(&self, expected: &Entry) -> bool {
        let expected_trial = || self.placement.snapshot.expected_trials.get(&expected.id).map(|stored| &stored.value);
        self.placement.now.since(expected.submitted_at) < LATE_NOTICE
            || expected_trial().is_some_and(|n| n.due == n.sent_at)
    }

    /// Only those that could run all that waits for the pool.
    fn add_base_workers(&self, shared: &mut DemandSet<'a>, pool: &PoolSupply) {
        let placement = &self.placement;
        if placement.pools.iter().all(|pool| !pool.settings.base) {
            return;
        }
        let mut lines: Vec<usize> = pool.claims.iter().map(|(ticket, _)| ticket.line).collect();
        lines.sort_unstable();
        lines.dedup();
        let lines =
            || lines.iter().map(|line| &placement.lines[*line]).filter(|line| placement.owner_of(line).is_none());
        for base in placement.pools.iter().filter(|pool| pool.settings.base) {
            for room in base.rooms.iter().map(|room| &placement.rooms[*room]) {
                let runs =
                    |line: &QueueHead| line.may_use_base && room.could_run(line, &line.entries[0], placement.now);
                if let Some(worker) = room.worker.filter(|_| room.stage == Stage::Ready && lines().all(runs)) {
                    shared.occupy(worker);
                    // Its pool asks that trials queue for it before a machine starts.
                    shared.gets_arrivals &= base.quota() <= base.settings.slots;
                }
            }
        }
    }

    /// The entries that this pool is the first to fit, and those that overflow into it. No dedicated tenant's are among
    /// them, as no spare is kept for those.
    pub(in crate::plan) fn arrivals(&self, pool: &PoolSupply<'a>) -> impl Iterator<Item = &Entry> {
        let (placement, place) = (&self.placement, self.placement.place_of(pool));
        let counts = move |line: &QueueHead| {
            let may_run = line.rest.as_ref().is_none_or(|wait| matches!(wait, Wait::Blocked(_)));
            !line.expected && may_run && placement.owner_of(line).is_none()
        };
        let comes_first = move |line: &QueueHead| line.pools.first().is_some_and(|(first, _)| *first == place);
        let own = placement.lines.iter().filter(move |line| counts(line) && comes_first(line));
        let is_second = placement.lines.iter().any(|line| counts(line) && !comes_first(line));
        let supply = is_second.then_some(&placement.pools[place]).into_iter();
        let seated = supply.flat_map(|supply| {
            let assigned = supply.rooms.iter().flat_map(|room| &placement.rooms[*room].assigned);
            assigned.map(|(ticket, _)| ticket).chain(supply.claims.iter().map(|(ticket, _)| ticket))
        });
        let overflow = seated
            .filter(move |ticket| counts(&placement.lines[ticket.line]) && !comes_first(&placement.lines[ticket.line]));
        own.flat_map(|line| line.entries.iter().map(AsRef::as_ref))
            .chain(overflow.map(|ticket| placement.entry(*ticket)))
    }

    /// The pool's own workers and the base workers: those whose attempts it learns from.
    pub(in crate::plan) fn workers_near(&self, pool: &PoolSupply) -> impl Iterator<Item = &'a Worker> {
        let place = self.placement.place_of(pool);
        let near = move |room: &&MachineRoom| room.pool == place || self.placement.pools[room.pool].settings.base;
        self.placement.rooms.iter().filter(near).filter_map(|room| room.worker)
    }

    /// How many machines the cap over all pools leaves once every trial that can have a place has one.
    pub(in crate::plan) fn room_for_spares(&self) -> u32 {
        self.placement.snapshot.config.max_workers.map_or(u32::MAX, |cap| cap.saturating_sub(self.placement.machines))
    }
}

fn room_for(line: &QueueHead, room: &MachineRoom) -> u32 {
    if room.slots == 1 {
        return 1;
    }
    let share = line.needs.share_of(room.whole, room.slots);
    let left = std::iter::successors(Some(room.whole), |left| Some(left.less(share)));
    left.take(room.slots as usize).take_while(|left| left.covers(share)).count().max(1) as u32
}

/// Whether what is left of the line would run on this pool's machines as they come free.
fn is_capped_in(line: &QueueHead, pool: &PoolSupply) -> bool {
    let Some(Wait::Blocked(blocks)) = &line.rest else { return false };
    let is_cap = |block: &Block| matches!(block, Block::FleetFull(_) | Block::TenantFull(_));
    blocks.iter().any(|(name, block)| name == pool.name || is_cap(block))
}
