//! The round that concerns cloud pools: which machine a trial waits for, when one is added, and which makes room.

use std::time::Duration;

use super::fit::{self, Fit};
use super::placement::{Placement, QueueHead, TENURE, TrialIndex};
use super::room::{MachineRoom, Stage, Use};
use crate::config::selftest;
use crate::model::reason::Cause;
use crate::model::release::Features;
use crate::plan::{Block, Wait};

/// The caps that stand between a trial and a new machine of one pool.
struct Caps {
    tenant: Option<u32>,
    pool: bool,
    fleet: Option<u32>,
}

impl Placement<'_> {
    /// A cap that was lowered, or a group that somebody raised, is met by releasing machines as they fall idle.
    pub(super) fn shed_excess(&mut self) {
        let fleet_cap = self.snapshot.config.max_workers.unwrap_or(u32::MAX);
        // Releasing the replacement of a machine that may be dead would only make the group start another.
        let unlisted: u32 = self.pools.iter().map(|pool| pool.unlisted).sum();
        let by_least_use: Vec<usize> =
            self.pools.iter().rev().flat_map(|pool| pool.rooms.iter().rev().copied()).collect();
        for place in by_least_use {
            let (room, pool) = (&self.rooms[place], &self.pools[self.rooms[place].pool]);
            if pool.settings.base || !room.is_spare() {
                continue;
            }
            let owner = if let Use::Only(owner) = room.usage { Some(&self.tenants[owner]) } else { None };
            let cause = if pool.live.saturating_sub(pool.unlisted) > pool.cap {
                Cause::PoolOverLimit { pool: pool.name.to_owned(), limit: pool.cap }
            } else if self.machines.saturating_sub(unlisted) > fleet_cap
                && pool.live > pool.group.map_or(0, |group| group.min)
            {
                Cause::FleetOverLimit { limit: fleet_cap }
            } else if let Some(owner) =
                owner.filter(|owner| owner.limits.max_workers.is_some_and(|max| owner.machines > max))
            {
                Cause::TenantOverLimit { tenant: owner.name.to_owned() }
            } else {
                continue;
            };
            self.evict(place, cause);
        }
    }

    /// Nobody else may use a self-test's machine, so it does not wait for a timeout.
    pub(super) fn release_tested(&mut self) {
        for place in 0..self.rooms.len() {
            let room = &self.rooms[place];
            if matches!(room.usage, Use::Only(owner) if selftest::pool_of(self.tenants[owner].name).is_some())
                && room.is_spare()
            {
                self.evict(place, Cause::SelftestOver);
            }
        }
    }

    pub(super) fn fill_floors(&mut self) {
        for pool in 0..self.pools.len() {
            while !self.pools[pool].settings.base
                && self.pools[pool].live + self.pools[pool].new < self.pools[pool].floor
                && self.launch_block(pool).is_none()
                && self.snapshot.config.max_workers.is_none_or(|cap| self.machines < cap)
            {
                self.add_machine(pool);
            }
        }
    }

    /// Pools are tried in order of preference, and each to its limit before the next.
    pub(super) fn seat_in_cloud(&mut self, ticket: TrialIndex) -> bool {
        let mut blocks = Vec::new();
        let mut capped = Vec::new();
        for choice in 0..self.lines[ticket.line].pools.len() {
            let (pool, unknown) = self.lines[ticket.line].pools[choice].clone();
            if let Some(room) = self.existing_place(ticket, choice) {
                self.seat(ticket, room, true);
                return true;
            }
            let caps = self.caps(pool, ticket);
            let stop = unknown.or_else(|| self.launch_block(pool)).or_else(|| self.misfit(pool, ticket));
            let Some(block) = stop.clone().or_else(|| self.cap_block(pool, &caps)) else {
                let room = self.add_machine(pool);
                self.seat(ticket, room, false);
                return true;
            };
            capped.extend(stop.is_none().then_some((pool, caps)));
            blocks.push((self.pools[pool].name.to_owned(), block));
        }
        if !self.lines[ticket.line].expected && self.make_room(ticket, &capped) {
            return true;
        }
        blocks.dedup_by(|a, b| a.1 == b.1 && matches!(a.1, Block::FleetFull(_) | Block::TenantFull(_)));
        let wait = if blocks.is_empty() { self.why_no_base_worker(ticket) } else { Wait::Blocked(blocks) };
        self.lines[ticket.line].rest = Some(wait);
        false
    }

    fn existing_place(&self, ticket: TrialIndex, choice: usize) -> Option<usize> {
        let line = &self.lines[ticket.line];
        let (pool, unknown) = &line.pools[choice];
        let (supply, pool) = (&self.pools[*pool], *pool);
        // A machine of a pool in trouble may never come, so no trial gives up a free slot elsewhere for it.
        let elsewhere = line.pools[choice + 1..].iter().filter(|_| supply.launch_limit.is_some());
        let promising = |room: &MachineRoom| {
            let fits = room.worker.is_some() || unknown.is_none() && self.misfit(pool, ticket).is_none();
            room.load < supply.quota() && fits
        };
        self.free_slot(pool, ticket)
            .or_else(|| elsewhere.into_iter().find_map(|(other, _)| self.free_slot(*other, ticket)))
            .or_else(|| self.find(pool, ticket, |room| room.has_room_for(line) && promising(room)))
            .or_else(|| supply.settings.trials_per_worker.and_then(|_| self.find(pool, ticket, promising)))
    }

    fn launch_block(&self, pool: usize) -> Option<Block> {
        let supply = &self.pools[pool];
        supply.launch_limit.as_ref().filter(|(limit, _)| supply.new >= *limit).map(|(_, block)| block.clone())
    }

    fn misfit(&self, pool: usize, ticket: TrialIndex) -> Option<Block> {
        let supply = &self.pools[pool];
        if let Some((lacking, _)) = supply.group?.older_agent
            && let lacking = lacking.among(self.lines[ticket.line].features)
            && lacking != Features::default()
        {
            return Some(Block::OlderAgent(lacking));
        }
        let (launched, _) = supply.group?.unlisted_type.as_ref()?;
        let fit = fit::instance_type(self.snapshot, launched, supply.settings, &self.lines[ticket.line].needs);
        (!matches!(fit, Fit::Yes)).then(|| Block::UnlistedType(launched.clone()))
    }

    fn caps(&self, pool: usize, ticket: TrialIndex) -> Caps {
        let (supply, tenant) = (&self.pools[pool], &self.tenants[self.lines[ticket.line].tenant]);
        Caps {
            tenant: tenant.limits.max_workers.filter(|max| tenant.machines >= *max),
            pool: supply.live + supply.new >= supply.cap,
            fleet: self.snapshot.config.max_workers.filter(|max| self.machines >= *max),
        }
    }

    fn cap_block(&self, pool: usize, caps: &Caps) -> Option<Block> {
        let supply = &self.pools[pool];
        let own = if supply.settings.max_workers == Some(supply.cap) { Block::PoolFull } else { Block::GroupFull };
        caps.tenant.map(Block::TenantFull).or(caps.pool.then(|| own(supply.cap))).or(caps.fleet.map(Block::FleetFull))
    }

    fn add_machine(&mut self, pool: usize) -> usize {
        let (supply, place) = (&mut self.pools[pool], self.rooms.len());
        let whole = fit::least(self.snapshot, supply.settings);
        self.rooms.push(MachineRoom {
            worker: None,
            pool,
            stage: Stage::New(supply.new),
            whole,
            free: whole,
            slots: supply.settings.slots,
            load: 0,
            usage: Use::Anybody,
            tenants: Vec::new(),
            assigned: Vec::new(),
            free_cards: Vec::new(),
            features: Features::ALL,
            awaited: false,
            reserved: false,
            evicted: false,
        });
        supply.rooms.push(place);
        supply.new += 1;
        self.machines += 1;
        place
    }

    fn evict(&mut self, place: usize, cause: Cause) {
        let room = &mut self.rooms[place];
        room.evicted = true;
        for tenant in &room.tenants {
            self.tenants[*tenant].machines -= 1;
            self.tenants[*tenant].losing += 1;
        }
        self.pools[room.pool].live -= 1;
        self.machines -= 1;
        self.evicted.extend(room.worker.map(|worker| (worker, cause)));
    }

    /// Trades an idle machine that the trial cannot use for a new one that it can. Failing that, it keeps later trials
    /// off a busy one, so that one falls idle in the end.
    ///
    /// A machine that others could use is traded only for a better claim or, once it is past its tenure, for a trial
    /// that no machine will ever come free for or that has waited much longer than they have.
    fn make_room(&mut self, ticket: TrialIndex, capped: &[(usize, Caps)]) -> bool {
        let is_served = |(pool, _): &(usize, _)| self.usable(*pool, ticket, |_| true).next().is_some();
        let has_prospect = !capped.is_empty() && self.lines[ticket.line].pools.iter().any(is_served);
        for (pool, caps) in capped {
            let idle = self.in_the_way(*pool, caps, ticket).filter(|room| self.rooms[*room].is_spare());
            let mut wanted = None;
            let mut unwanted = None;
            for place in idle {
                let room = &self.rooms[place];
                let mut rivals = self.lines.iter().filter(|line| self.would_use(line, room)).peekable();
                if rivals.peek().is_none() {
                    unwanted = Some(place);
                    break;
                }
                let old = room.worker.is_some_and(|worker| !self.is_young(worker));
                let lead = self.pools[*pool].boot_time() * TENURE;
                let gives_way = |rival| {
                    self.outranks(ticket, rival) || old && (!has_prospect || self.is_older(ticket, rival, lead))
                };
                if wanted.is_none() && rivals.all(gives_way) {
                    wanted = Some(place);
                }
            }
            if let Some(victim) = unwanted.or(wanted) {
                let tenant = self.tenants[self.lines[ticket.line].tenant].name;
                self.evict(
                    victim,
                    Cause::MakesRoom { pool: self.pools[*pool].name.to_owned(), tenant: tenant.to_owned() },
                );
                let room = self.add_machine(*pool);
                self.seat(ticket, room, false);
                return true;
            }
        }
        let is_open = |room: &MachineRoom| room.stage == Stage::Ready && room.load > 0 && room.slots > 1;
        let fitting = self.lines[ticket.line].pools.iter().flat_map(|(pool, _)| self.usable(*pool, ticket, is_open));
        let fitting: Vec<usize> = fitting.collect();
        if fitting.is_empty() {
            let in_the_way = capped.iter().flat_map(|(pool, caps)| self.in_the_way(*pool, caps, ticket));
            let to_empty = self.nearest_to_empty(in_the_way.filter(|room| is_open(&self.rooms[*room])).collect());
            to_empty.into_iter().for_each(|room| self.rooms[room].reserved = true);
        }
        self.reserve(ticket, fitting);
        false
    }

    /// The machines whose going would lift all of these caps.
    fn in_the_way(&self, pool: usize, caps: &Caps, ticket: TrialIndex) -> impl Iterator<Item = usize> {
        let (tenant, state) = (self.lines[ticket.line].tenant, &self.tenants[self.lines[ticket.line].tenant]);
        let one_is_enough = caps.tenant.is_none_or(|max| state.machines == max)
            && caps.fleet.is_none_or(|max| self.machines == max)
            && self.pools[pool].live + self.pools[pool].new <= self.pools[pool].cap;
        let can_give = move |other: &usize| {
            let supply = &self.pools[*other];
            // A pool at its minimum replaces what it gives, which helps if only the tenant's own limit is in the way.
            let can_spare = supply.live + supply.new > supply.floor || caps.fleet.is_none();
            *other == pool || !caps.pool && !supply.settings.base && can_spare
        };
        let pools = (0..self.pools.len()).rev().filter(move |other| one_is_enough && can_give(other));
        pools.flat_map(|other| self.pools[other].rooms.iter().rev().copied()).filter(move |room| {
            let room = &self.rooms[*room];
            room.worker.is_some() && !room.evicted && (caps.tenant.is_none() || room.usage == Use::Only(tenant))
        })
    }

    fn would_use(&self, line: &QueueHead, room: &MachineRoom) -> bool {
        let Some(entry) = line.next_unseated().filter(|_| line.rest.is_none()) else {
            return false;
        };
        let tenant = &self.tenants[line.tenant];
        room.is_open_to(line.tenant, tenant.limits.dedicated)
            && !line.expected
            && tenant.limits.max_running.is_none_or(|limit| tenant.committed < limit)
            && line.pools.iter().any(|(pool, _)| *pool == room.pool)
            && room.could_run(line, entry, self.now)
    }

    fn is_older(&self, ticket: TrialIndex, rival: &QueueHead, by: Duration) -> bool {
        rival.next_unseated().is_none_or(|entry| self.entry(ticket).submitted_at + by <= entry.submitted_at)
    }

    /// By a smaller share, or within one tenant by priority. Age alone is not worth a boot.
    fn outranks(&self, ticket: TrialIndex, rival: &QueueHead) -> bool {
        let tenant = self.lines[ticket.line].tenant;
        if tenant != rival.tenant {
            return self.share(tenant) < self.share(rival.tenant);
        }
        rival.next_unseated().is_none_or(|entry| self.entry(ticket).priority > entry.priority)
    }
}
