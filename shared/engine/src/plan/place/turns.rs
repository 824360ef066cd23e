//! Whose turn it is, and the rounds that concern base workers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::placement::{Placement, PoolSupply, TrialIndex};
use super::room::{MachineRoom, Stage, Use};
use crate::basics::time::Time;
use crate::plan::Wait;

/// Within a tenant: the highest priority, then the oldest.
type Urgency = Reverse<(Reverse<i32>, Time, TrialIndex)>;

impl Placement<'_> {
    /// Trials in use per unit of weight.
    pub(super) fn share(&self, tenant: usize) -> f64 {
        f64::from(self.tenants[tenant].using) / self.tenants[tenant].limits.weight
    }

    fn next_in_line(&self, line: usize, from: usize) -> Option<Urgency> {
        let place = (from..self.lines[line].entries.len()).find(|place| !self.lines[line].seated[*place])?;
        let ticket = TrialIndex { line, place };
        Some(Reverse((Reverse(self.entry(ticket).priority), self.entry(ticket).submitted_at, ticket)))
    }

    /// Offers trials to `serve`, always of the tenant with the least share. When it turns one down, the rest of that
    /// queue is passed over too, as they need the same. That costs the tenant no turn, so it blocks nothing else.
    pub(super) fn take_turns(&mut self, expected: bool, mut serve: impl FnMut(&mut Self, TrialIndex) -> bool) {
        let open = |line: &usize| self.lines[*line].expected == expected && self.lines[*line].rest.is_none();
        let mut heads: Vec<BinaryHeap<Urgency>> = vec![BinaryHeap::new(); self.tenants.len()];
        for (line, head) in
            (0..self.lines.len()).filter(open).filter_map(|line| Some((line, self.next_in_line(line, 0)?)))
        {
            heads[self.lines[line].tenant].push(head);
        }
        // The bits of a float that is not negative sort as it does.
        let rank = |placement: &Self, tenant: usize, heads: &[BinaryHeap<Urgency>]| {
            let (state, Reverse((_, oldest, _))) = (&placement.tenants[tenant], heads[tenant].peek()?);
            Some(Reverse((
                placement.share(tenant).to_bits(),
                !state.has_young_machine,
                state.served.to_bits(),
                *oldest,
                tenant,
            )))
        };
        let mut turns: BinaryHeap<_> =
            (0..self.tenants.len()).filter_map(|tenant| rank(self, tenant, &heads)).collect();
        while let Some(Reverse((.., tenant))) = turns.pop() {
            let Some(Reverse((.., ticket))) = heads[tenant].pop() else { continue };
            let state = &self.tenants[tenant];
            if state.limits.max_running.is_none_or(|limit| state.committed < limit) && serve(self, ticket) {
                self.tenants[tenant].using += 1;
                self.tenants[tenant].committed += 1;
                heads[tenant].extend(self.next_in_line(ticket.line, ticket.place + 1));
            }
            turns.extend(rank(self, tenant, &heads));
        }
    }

    /// Says why the lines that the last round never offered are waiting.
    pub(super) fn note_max_running(&mut self) {
        for line in self.lines.iter_mut().filter(|line| line.rest.is_none() && line.seated.contains(&false)) {
            line.rest = self.tenants[line.tenant].limits.max_running.map(Wait::MaxRunning);
        }
    }

    /// The first of these pools' berths that passes `test`, that the tenant may use and that could run the trial.
    /// No full berth may pass.
    pub(super) fn find(&self, pool: usize, ticket: TrialIndex, test: impl Fn(&MachineRoom) -> bool) -> Option<usize> {
        self.usable_among(&self.pools[pool].rooms[self.pools[pool].full..], pool, ticket, test).next()
    }

    pub(super) fn usable(
        &self,
        pool: usize,
        ticket: TrialIndex,
        test: impl Fn(&MachineRoom) -> bool,
    ) -> impl Iterator<Item = usize> {
        self.usable_among(&self.pools[pool].rooms, pool, ticket, test)
    }

    fn usable_among(
        &self,
        rooms: &[usize],
        pool: usize,
        ticket: TrialIndex,
        test: impl Fn(&MachineRoom) -> bool,
    ) -> impl Iterator<Item = usize> {
        let (line, entry) = (&self.lines[ticket.line], self.entry(ticket));
        let tenant = &self.tenants[line.tenant];
        let may_spread =
            self.pools[pool].settings.base || tenant.limits.max_workers.is_none_or(|max| tenant.machines < max);
        rooms.iter().copied().filter(move |room| {
            let room = &self.rooms[*room];
            room.is_open_to(line.tenant, tenant.limits.dedicated)
                && test(room)
                && (may_spread || room.tenants.contains(&line.tenant))
                && room.could_run(line, entry, self.now)
        })
    }

    pub(super) fn free_slot(&self, pool: usize, ticket: TrialIndex) -> Option<usize> {
        let is_free = |room: &MachineRoom| room.stage == Stage::Ready && room.has_room_for(&self.lines[ticket.line]);
        if self.pools[pool].free_slots == 0 {
            return None;
        }
        let elsewhere = || self.find(pool, ticket, |room| is_free(room) && !self.failed_on(ticket, room));
        let is_retry = self.entry(ticket).setback.is_some();
        is_retry.then(elsewhere).flatten().or_else(|| self.find(pool, ticket, is_free))
    }

    fn failed_on(&self, ticket: TrialIndex, room: &MachineRoom) -> bool {
        let setback = self.entry(ticket).setback.as_ref();
        setback.zip(room.worker).is_some_and(|(setback, worker)| setback.worker == worker.name)
    }

    /// Gives the trial its place: at once if there is a free slot, else as a claim on the machine.
    pub(super) fn seat(&mut self, ticket: TrialIndex, place: usize, may_start: bool) {
        let (line, room) = (&mut self.lines[ticket.line], &mut self.rooms[place]);
        let (tenant, pool) = (&mut self.tenants[line.tenant], &mut self.pools[room.pool]);
        let fits_now = room.has_room_for(line);
        if !room.tenants.contains(&line.tenant) {
            room.tenants.push(line.tenant);
            tenant.machines += u32::from(!pool.settings.base);
        }
        let awaits_fence = tenant.losing > 0
            && tenant.limits.max_workers.is_some_and(|max| tenant.machines + tenant.losing > max)
            && room.would_add_a_machine_to(tenant.name);
        let cards = room.take(line);
        if may_start && !awaits_fence && fits_now && room.stage == Stage::Ready && !line.expected {
            room.assigned.push((ticket, cards));
            tenant.served += 1.0 / tenant.limits.weight;
        } else {
            pool.claims.push((ticket, place));
        }
        room.awaited |= !fits_now;
        pool.free_slots -= u32::from(room.stage == Stage::Ready && room.load < room.slots);
        room.load += 1;
        if room.usage == Use::Anybody {
            room.usage = if tenant.limits.dedicated { Use::Only(line.tenant) } else { Use::Shared };
        }
        line.seated[ticket.place] = true;
        let is_full = |place: &&usize| self.rooms[**place].load >= self.rooms[**place].slots.max(pool.quota());
        pool.full += pool.rooms[pool.full..].iter().take_while(is_full).count();
    }

    /// Keeps what a large trial needs of the machine that is nearest to empty, so that it does not starve. Others may
    /// have the rest. Its slot needs no keeping, as whatever frees its share frees a slot too.
    pub(super) fn reserve(&mut self, ticket: TrialIndex, candidates: Vec<usize>) {
        if let Some(room) = self.nearest_to_empty(candidates) {
            self.rooms[room].take(&self.lines[ticket.line]);
            self.rooms[room].awaited = true;
        }
    }

    pub(super) fn nearest_to_empty(&self, candidates: Vec<usize>) -> Option<usize> {
        candidates.into_iter().min_by_key(|room| {
            let MachineRoom { awaited, reserved, load, .. } = &self.rooms[*room];
            (!(*awaited || *reserved), *load)
        })
    }

    /// What keeps the trial off the base workers: that they are busy, or else what the nearest to fitting lacks.
    pub(super) fn why_no_base_worker(&self, ticket: TrialIndex) -> Wait {
        let rooms = self.base_pools(ticket).flat_map(|pool| &self.pools[pool].rooms).map(|room| &self.rooms[*room]);
        let (line, entry) = (&self.lines[ticket.line], self.entry(ticket));
        let misfit = |room: &MachineRoom| Some((room.misfit(line, entry, self.now)?, room.worker?.name.clone()));
        match rooms.map(misfit).collect::<Option<Vec<_>>>().map(|all| all.into_iter().max_by_key(|(why, _)| why.rank()))
        {
            None => Wait::BaseBusy,
            Some(None) => Wait::NoBaseWorker,
            Some(Some((why, worker))) => Wait::BaseUnfit { worker, why },
        }
    }

    fn base_pools(&self, ticket: TrialIndex) -> impl Iterator<Item = usize> {
        let line = &self.lines[ticket.line];
        let is_allowed = |pool: &PoolSupply| pool.settings.base && line.only_pool.is_none_or(|only| pool.name == only);
        (0..self.pools.len()).filter(move |pool| line.may_use_base && is_allowed(&self.pools[*pool]))
    }

    pub(super) fn seat_on_base(&mut self, ticket: TrialIndex) -> bool {
        let free = || self.base_pools(ticket).filter_map(|pool| self.free_slot(pool, ticket));
        let is_retry = self.entry(ticket).setback.is_some();
        let elsewhere = || free().find(|room| !self.failed_on(ticket, &self.rooms[*room]));
        let free = is_retry.then(elsewhere).flatten().or_else(|| free().next());
        match free {
            Some(room) => self.seat(ticket, room, true),
            None => {
                let shared = self.base_pools(ticket).flat_map(|pool| self.usable(pool, ticket, |room| room.slots > 1));
                self.reserve(ticket, shared.collect());
            }
        }
        free.is_some()
    }

    /// Base workers absorb first what no cloud pool could run, then the trials whose turn comes last. So a machine that
    /// the rest has started takes the most urgent one.
    pub(super) fn absorb(&mut self, expected: bool) {
        let has_room = |placement: &Self, room: &MachineRoom| room.load < placement.pools[room.pool].quota();
        if !self.rooms.iter().any(|room| self.pools[room.pool].settings.base && has_room(self, room)) {
            return;
        }
        let place_for = |placement: &Self, ticket: TrialIndex| {
            placement.base_pools(ticket).find_map(|pool| placement.find(pool, ticket, |room| has_room(placement, room)))
        };
        let counts: Vec<(u32, u32)> = self.tenants.iter().map(|tenant| (tenant.using, tenant.committed)).collect();
        let mut order = Vec::new();
        self.take_turns(expected, |placement, ticket| {
            place_for(placement, ticket).inspect(|_| order.push(ticket)).is_some()
        });
        for (tenant, counts) in self.tenants.iter_mut().zip(counts) {
            (tenant.using, tenant.committed) = counts;
        }

        let (only_base, others): (Vec<TrialIndex>, Vec<TrialIndex>) =
            order.into_iter().partition(|ticket| self.lines[ticket.line].pools.is_empty());
        for ticket in only_base.into_iter().chain(others.into_iter().rev()) {
            let Some(room) = place_for(self, ticket) else { continue };
            let cloud = self.lines[ticket.line].pools.iter().map(|(pool, _)| *pool);
            let pools = cloud.clone().chain(cloud.take(1).map(|_| self.rooms[room].pool));
            if let Some(patience) = pools.filter_map(|pool| self.pools[pool].settings.max_wait).min() {
                let overdue_at = self.entry(ticket).submitted_at + patience.0;
                if overdue_at <= self.now {
                    continue;
                }
                self.wake_by(overdue_at);
            }
            self.seat(ticket, room, false);
            self.tenants[self.lines[ticket.line].tenant].committed += 1;
        }
    }
}
