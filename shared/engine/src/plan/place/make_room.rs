//! At a cap: which machine gives way to one that a waiting trial can use.

use std::time::Duration;

use super::ids::{PoolId, RoomId, TrialIndex};
use super::placement::{Placement, TENURE};
use super::queues::QueueHead;
use super::room::{MachineRoom, Stage};
use super::supply::PoolSupply;
use crate::model::reason::Cause;

/// The caps that stand between a trial and a new machine of one pool.
pub(super) struct Caps {
    pub tenant: Option<u32>,
    pub pool: bool,
    pub fleet: Option<u32>,
}

impl Placement<'_> {
    /// Trades an idle machine that the trial cannot use for a new one that it can. Failing that, it keeps later trials
    /// off a busy one, so that one falls idle in the end.
    pub(super) fn make_room(&mut self, trial: TrialIndex, capped: &[(PoolId, Caps)]) -> bool {
        if let Some((pool, victim)) =
            capped.iter().find_map(|(pool, caps)| Some((*pool, self.victim(*pool, caps, trial)?)))
        {
            let (tenant, name) = (self.tenant_of(trial).name.to_owned(), self.supply[pool].name.to_owned());
            self.evict(victim, Cause::MakesRoom { pool: name, tenant });
            let room = self.add_machine(pool);
            self.put(trial, room, false);
            return true;
        }
        let is_shared = |room: &MachineRoom| room.stage == Stage::Ready && room.load > 0 && room.slots > 1;
        let head = &self.queues[trial.queue];
        let fitting: Vec<RoomId> =
            head.pools.iter().flat_map(|(pool, _)| self.usable(*pool, trial, is_shared)).collect();
        if fitting.is_empty() {
            let in_the_way = capped.iter().flat_map(|(pool, caps)| self.in_the_way(*pool, caps, trial));
            self.supply.let_one_fall_idle(in_the_way.filter(|room| is_shared(&self.supply[*room])).collect());
        }
        self.supply.keep_share(fitting, &head.needs);
        false
    }

    /// Ends an idle allocation of a full pool, if one should give way to the trial.
    pub(super) fn evict_for(&mut self, pool: PoolId, trial: TrialIndex) -> bool {
        let victim = self.victim(pool, &Caps { tenant: None, pool: true, fleet: None }, trial);
        victim.map(|victim| self.evict(victim, Cause::TooLittleTimeLeft)).is_some()
    }

    /// An idle machine that nobody could use goes first. One that others could use is traded only for a better claim or,
    /// once it is past its tenure, for a trial that no machine will ever come free for or that has waited much longer
    /// than they have.
    fn victim(&self, pool: PoolId, caps: &Caps, trial: TrialIndex) -> Option<RoomId> {
        let idle = || self.in_the_way(pool, caps, trial).filter(|room| self.supply[*room].is_spare());
        let rivals = |room: RoomId| self.queues.real().filter(move |head| self.would_use(head, &self.supply[room]));
        idle().next()?;
        let (has_prospect, lead) = (self.has_prospect(trial), self.supply[pool].boot_time() * TENURE);
        let gives_way = |room: &RoomId| {
            let is_old = self.supply[*room].worker.is_some_and(|worker| !self.is_young(worker));
            rivals(*room).all(|rival| {
                self.outranks(trial, rival) || is_old && (!has_prospect || self.is_older(trial, rival, lead))
            })
        };
        idle().find(|room| rivals(*room).next().is_none()).or_else(|| idle().find(gives_way))
    }

    /// Whether there is a machine that could run the trial, however busy it is now.
    fn has_prospect(&self, trial: TrialIndex) -> bool {
        self.queues[trial.queue].pools.iter().any(|(pool, _)| self.usable(*pool, trial, |_| true).next().is_some())
    }

    /// The machines whose going would lift all of these caps, the least used first.
    fn in_the_way(&self, pool: PoolId, caps: &Caps, trial: TrialIndex) -> impl Iterator<Item = RoomId> {
        let tenant = self.queues[trial.queue].tenant;
        let one_is_enough = !self.tenants[tenant].is_over_cap()
            && caps.fleet.is_none_or(|cap| self.supply.machines() == cap)
            && self.supply[pool].size() <= self.supply[pool].cap;
        let can_give = move |other: &&PoolSupply| {
            // A pool at its minimum replaces what it gives, which helps if only the tenant's own limit is in the way.
            let can_spare = other.size() > other.floor || caps.fleet.is_none();
            other.id == pool || !caps.pool && other.has_machines() && can_spare
        };
        let pools = self.supply.pools().iter().rev().filter(move |other| one_is_enough && can_give(other));
        pools.flat_map(|other| other.rooms().iter().rev().copied()).filter(move |room| {
            let room = &self.supply[*room];
            room.worker.is_some() && !room.evicted && (caps.tenant.is_none() || room.owner() == Some(tenant))
        })
    }

    fn would_use(&self, head: &QueueHead, room: &MachineRoom) -> bool {
        let Some(entry) = head.unplaced().next().filter(|_| head.rest.is_none()) else { return false };
        let tenant = &self.tenants[head.tenant];
        room.is_open_to(head.tenant, tenant.limits.dedicated)
            && tenant.may_run_more()
            && head.fits(room.pool)
            && self.could_run(room, head, entry)
    }

    fn is_older(&self, trial: TrialIndex, rival: &QueueHead, by: Duration) -> bool {
        rival.unplaced().next().is_none_or(|entry| self.queues.entry(trial).submitted_at + by <= entry.submitted_at)
    }

    /// By a smaller share, or within one tenant by priority. Age alone is not worth a boot.
    fn outranks(&self, trial: TrialIndex, rival: &QueueHead) -> bool {
        if self.queues[trial.queue].tenant != rival.tenant {
            return self.tenant_of(trial).share() < self.tenants[rival.tenant].share();
        }
        rival.unplaced().next().is_none_or(|entry| self.queues.entry(trial).priority > entry.priority)
    }
}
