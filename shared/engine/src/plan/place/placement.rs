//! The working state of one allocation: tenants, their queues, pools and the room on their machines.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::room::{MachineRoom, Stage, Use};
use super::{ASSUMED_BOOT, fit};
use crate::basics::needs::Needs;
use crate::basics::time::{MINUTE, SECOND, Time};
use crate::config::{BudgetAction, Pool, Task, Tenant, selftest};
use crate::model::adaptive::Learnt;
use crate::model::mailbox::Status;
use crate::model::reason::Cause;
use crate::model::release::Features;
use crate::model::state::{ExpectedTrial, GroupState, PoolMode};
use crate::model::trial::Entry;
use crate::model::worker::{Tenancy, Worker, WorkerState};
use crate::plan::provider::ec2::launches;
use crate::plan::upkeep::billing::Spending;
use crate::plan::{Block, Wait, false_starts};
use crate::table::key::Key;
use crate::table::snapshot::{Occupied, Snapshot};

/// Between equal claims a machine stays with its users for this many times its boot, so that taking turns does not
/// spend most of the money on booting.
pub(super) const TENURE: u32 = 4;

/// An idle machine is not kept for a notice that is further off. It gets a new one in time.
const NEAR: Duration = MINUTE.saturating_mul(15);

pub(super) struct Placement<'a> {
    pub snapshot: &'a Snapshot,
    pub now: Time,
    pub tenants: Vec<TenantState<'a>>,
    pub tenant_places: BTreeMap<&'a str, usize>,
    pub lines: Vec<QueueHead<'a>>,
    /// In order of preference.
    pub pools: Vec<PoolSupply<'a>>,
    pub rooms: Vec<MachineRoom<'a>>,
    /// The machines of all groups, once those that are leaving have gone and those that are wanted have come.
    pub machines: u32,
    pub evicted: Vec<(&'a Worker, Cause)>,
    /// By task: the workers that could not start it, each with the cause.
    passed_over: BTreeMap<&'a str, Vec<(&'a str, &'a str)>>,
    pub wake_at: Option<Time>,
}

pub(super) struct TenantState<'a> {
    pub name: &'a str,
    pub limits: Tenant,
    /// Trials that run or have a machine coming: the measure of its share.
    pub using: u32,
    /// Those, and the ones that base workers have absorbed.
    pub committed: u32,
    pub machines: u32,
    /// Machines that it loses in this allocation. They are its own until their fences are stored.
    pub losing: u32,
    pub served: f64,
    /// It has an idle machine that has hardly paid for its boot.
    pub has_young_machine: bool,
    pub waits: bool,
}

/// The head of one queue, or one trial that is about to be due: a notice's, or one that waits out its `retry_delay`.
pub(super) struct QueueHead<'a> {
    pub queue: &'a str,
    pub expected: bool,
    pub tenant: usize,
    pub task_name: &'a str,
    pub task: Option<&'a Task>,
    pub needs: Cow<'a, Needs>,
    /// What it asks of an agent.
    pub features: Features,
    passed_over: Vec<(&'a str, &'a str)>,
    pub entries: Vec<Cow<'a, Entry>>,
    pub seated: Vec<bool>,
    pub swept: Vec<&'a str>,
    /// Those that wait out their `retry_delay`, each with its end. They are not among the `entries`.
    pub delayed: Vec<(&'a str, Time)>,
    pub has_more: bool,
    pub only_pool: Option<&'a str>,
    pub may_use_base: bool,
    /// The cloud pools that fit or may fit, each with what stands in the way of knowing.
    pub pools: Vec<(usize, Option<Block>)>,
    /// Why the trials that found no seat wait. A line with this set is served no further.
    pub rest: Option<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::plan) struct TrialIndex {
    pub line: usize,
    pub place: usize,
}

pub(in crate::plan) struct PoolSupply<'a> {
    pub name: &'a str,
    pub settings: &'a Pool,
    pub group: Option<&'a GroupState>,
    pub learnt: Option<&'a Learnt>,
    /// The fewest and the most machines that its group may have.
    pub floor: u32,
    pub cap: u32,
    /// Machines of its group that are not fenced or evicted, whether or not they take trials.
    pub live: u32,
    /// Those of them that the group has stopped listing. It may have replaced them already.
    pub unlisted: u32,
    /// Machines that the floor, waiting trials and due notices call for.
    pub new: u32,
    /// How many it may start before the given cause stops it.
    pub launch_limit: Option<(u32, Block)>,
    /// Notices that it would serve, and whose trials are near.
    pub expected_trials: Vec<&'a ExpectedTrial>,
    /// Busy machines that have no berth.
    pub occupied: Vec<&'a Occupied>,
    pub(super) rooms: Vec<usize>,
    /// How many of those, from the first, can take nothing more, and the slots left on those that are ready. They spare
    /// each trial of a large burst a search of every berth.
    pub(super) full: usize,
    pub(super) free_slots: u32,
    /// Trials that wait for one of its berths.
    pub(super) claims: Vec<(TrialIndex, usize)>,
}

impl<'a> QueueHead<'a> {
    /// Why this worker is passed over for the task, if it is.
    pub fn fault_of(&self, worker: &Worker) -> Option<&'a str> {
        self.passed_over.iter().find(|(name, _)| *name == worker.name).map(|(_, cause)| *cause)
    }

    pub fn next_unseated(&self) -> Option<&Entry> {
        self.seated.iter().position(|seated| !seated).map(|place| self.entries[place].as_ref())
    }

    /// While a batch is being swept out of a queue, reading on would only find more of it.
    pub fn is_hungry(&self) -> bool {
        let refusing = matches!(self.rest, Some(Wait::NoFit(_) | Wait::UnknownTask(_))) && !self.entries.is_empty();
        self.has_more && self.swept.is_empty() && !refusing && self.seated.iter().all(|seated| *seated)
    }
}

impl<'a> PoolSupply<'a> {
    fn new(snapshot: &'a Snapshot, name: &'a str, settings: &'a Pool, now: Time) -> PoolSupply<'a> {
        let group = snapshot.group_of(name, now);
        let launch_limit = match (snapshot.pool_mode(name), group) {
            (PoolMode::Paused, _) => Some((0, Block::PausedByHand)),
            (PoolMode::Draining, _) => Some((0, Block::Draining)),
            (_, None) => Some((0, Block::NoGroup)),
            (_, Some(group)) if group.launch_suspended => Some((0, Block::LaunchSuspended)),
            (_, Some(group)) => group.backoff.as_ref().map(|backoff| {
                let due = backoff.next_try().is_some_and(|at| at <= now);
                let may_probe = due && launches::probes(backoff, snapshot.workers_of(&group.name)) == 0;
                (may_probe.into(), Block::LaunchBackoff(Box::new(backoff.clone())))
            }),
        };
        let (min, max) = group.map_or((0, u32::MAX), |group| (group.min, group.max));
        let cap = settings.max_workers.unwrap_or(u32::MAX).max(min).min(max);
        let floor = settings.minimum_at(now).max(min).min(cap);
        let (expected_trials, occupied, rooms, full, free_slots, claims) = Default::default();
        let learnt = snapshot.learnt.get(name).filter(|_| settings.is_adaptive());
        PoolSupply {
            name,
            settings,
            group,
            learnt,
            floor,
            cap,
            live: 0,
            unlisted: 0,
            new: 0,
            launch_limit,
            expected_trials,
            occupied,
            rooms,
            full,
            free_slots,
            claims,
        }
    }

    /// How many trials, running or waiting, one of its workers accounts for.
    pub fn quota(&self) -> u32 {
        self.settings.trials_per_worker.unwrap_or(self.settings.slots)
    }

    pub fn boot_time(&self) -> Duration {
        let last = || self.group.and_then(|group| group.boot_time).map_or(ASSUMED_BOOT, |boot| boot.0);
        self.learnt.map_or_else(last, Learnt::slow_boot_time)
    }
}

impl<'a> Placement<'a> {
    pub fn new(snapshot: &'a Snapshot, spending: &Spending, now: Time) -> Placement<'a> {
        let pools = snapshot.config.pools_by_preference();
        let failing = false_starts::failing(snapshot, now).into_iter();
        let mut placement = Placement {
            passed_over: failing.map(|(task, failing)| (task, failing.passed_over())).collect(),
            snapshot,
            now,
            tenants: Vec::new(),
            tenant_places: BTreeMap::new(),
            lines: Vec::new(),
            pools: pools.map(|(name, settings)| PoolSupply::new(snapshot, name, settings, now)).collect(),
            rooms: Vec::with_capacity(64),
            machines: 0,
            evicted: Vec::new(),
            wake_at: None,
        };
        snapshot.in_play().filter(|worker| worker.state.is_live()).for_each(|worker| placement.add_worker(worker));
        snapshot.occupied().for_each(|occupied| placement.add_occupied(occupied));
        // Filling busy machines first, then the latest used, lets the others reach their idle timeout. Unused ones
        // come last, as only they can go to a dedicated tenant.
        for pool in &mut placement.pools {
            pool.rooms.sort_by_cached_key(|room| {
                let MachineRoom { load, usage, worker, stage, .. } = &placement.rooms[*room];
                let recency =
                    worker.map(|w| if *stage == Stage::Ready { Ok(Reverse(w.idle_since)) } else { Err(w.came_at) });
                (Reverse(*load), *usage == Use::Anybody, recency)
            });
        }
        for (queue, head) in &snapshot.queues {
            let is_swept = |entry: &&Entry| {
                entry.batch.as_ref().is_some_and(|batch| snapshot.cancels_in_progress.contains_key(batch))
            };
            let (swept, entries): (Vec<&Entry>, Vec<&Entry>) = head.entries.values().partition(is_swept);
            let due_at = |entry: &Entry| entry.setback.as_ref().map_or(now, |setback| setback.until);
            let (delayed, entries): (Vec<&Entry>, Vec<&Entry>) = entries.iter().partition(|entry| due_at(entry) > now);
            let mut line = match head.entries.values().next() {
                Some(first) => placement.line(&first.tenant, &first.task, &first.needs, spending),
                None => QueueHead::unread(),
            };
            line.queue = queue;
            line.has_more = head.more_after.is_some();
            line.swept = swept.into_iter().map(|entry| entry.id.as_str()).collect();
            line.delayed = delayed.iter().map(|entry| (entry.id.as_str(), due_at(entry))).collect();
            line.seated = vec![false; entries.len()];
            line.entries = entries.into_iter().map(Cow::Borrowed).collect();
            if line.rest.is_none() && !line.entries.is_empty() {
                placement.tenants[line.tenant].waits = true;
            }
            placement.lines.push(line);
            for entry in delayed {
                placement.wake_by(due_at(entry));
                let line = placement.line(&entry.tenant, &entry.task, &entry.needs, spending);
                placement.expect(line, Entry { submitted_at: due_at(entry), ..entry.clone() });
            }
        }
        let expected_trials = snapshot.expected_trials.values().map(|stored| &stored.value);
        expected_trials
            .filter(|expected_trial| expected_trial.expires > now)
            .for_each(|expected_trial| placement.add_expected_trial(expected_trial, spending));
        placement
    }

    pub fn entry(&self, ticket: TrialIndex) -> &Entry {
        &self.lines[ticket.line].entries[ticket.place]
    }

    pub fn wake_by(&mut self, at: Time) {
        if at > self.now {
            self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
        }
    }

    fn tenant(&mut self, name: &'a str) -> usize {
        *self.tenant_places.entry(name).or_insert_with(|| {
            self.tenants.push(TenantState {
                name,
                limits: self.snapshot.tenant(name),
                using: 0,
                committed: 0,
                machines: 0,
                losing: 0,
                served: self.snapshot.shares.0.get(name).copied().unwrap_or(0.0),
                has_young_machine: false,
                waits: false,
            });
            self.tenants.len() - 1
        })
    }

    fn add_worker(&mut self, worker: &'a Worker) {
        let usage = match &worker.tenancy {
            _ if worker.machine.is_none() => Use::Shared,
            Tenancy::Unused => Use::Anybody,
            Tenancy::Shared => Use::Shared,
            Tenancy::Dedicated(owner) => Use::Only(self.tenant(owner)),
        };
        let mut tenants: Vec<usize> = if let Use::Only(owner) = usage { vec![owner] } else { Vec::new() };
        for held in &worker.attempts {
            let tenant = self.tenant(&held.tenant);
            self.tenants[tenant].using += 1;
            self.tenants[tenant].committed += 1;
            if !tenants.contains(&tenant) {
                tenants.push(tenant);
            }
        }
        if worker.machine.is_some() {
            self.machines += 1;
            tenants.iter().for_each(|tenant| self.tenants[*tenant].machines += 1);
        }

        let is_its_pool = |pool: &PoolSupply| match worker.group() {
            Some(group) => pool.group.is_some_and(|state| state.name == group),
            None => pool.settings.base && pool.name == worker.pool,
        };
        let Some(pool) = self.pools.iter().position(is_its_pool) else { return };
        self.pools[pool].live += 1;
        self.pools[pool].unlisted += u32::from(worker.machine.as_ref().is_some_and(|m| m.unlisted_since.is_some()));
        let stage = match worker.state {
            _ if !self.snapshot.set_aside.is_empty()
                && self.snapshot.set_aside.contains(&Key::worker(&worker.name)) =>
            {
                return;
            }
            WorkerState::Ready => Stage::Ready,
            WorkerState::Booting { .. } if worker.machine.is_some() || !worker.attempts.is_empty() => Stage::Coming,
            _ => return,
        };
        if let (Use::Only(owner), true) = (usage, worker.attempts.is_empty() && self.is_young(worker)) {
            self.tenants[owner].has_young_machine = true;
        }
        let whole = worker.hardware.resources();
        let free_slots = worker.slots.saturating_sub(worker.attempts.len() as u32);
        self.pools[pool].free_slots += if stage == Stage::Ready { free_slots } else { 0 };
        self.pools[pool].rooms.push(self.rooms.len());
        self.rooms.push(MachineRoom {
            worker: Some(worker),
            pool,
            stage,
            whole,
            free: worker.attempts.iter().fold(whole, |free, held| free.less(held.share)),
            slots: worker.slots,
            load: worker.attempts.len() as u32,
            usage,
            tenants,
            assigned: Vec::new(),
            free_cards: (0..worker.hardware.cards.len() as u32).filter(|gpu| worker.is_free(*gpu)).collect(),
            features: self.snapshot.status(worker).map_or(Features::ALL, Status::supported),
            awaited: false,
            reserved: false,
            evicted: false,
        });
    }

    fn add_occupied(&mut self, occupied: &'a Occupied) {
        let (count, tenant) = (occupied.started.len() as u32, self.tenant(&occupied.tenant));
        let tenant = &mut self.tenants[tenant];
        for counter in [&mut tenant.using, &mut tenant.committed, &mut tenant.machines, &mut self.machines] {
            *counter += count;
        }
        if let Some(pool) =
            self.pools.iter_mut().find(|pool| pool.group.is_some_and(|group| group.name == occupied.group))
        {
            pool.live += count;
            pool.occupied.push(occupied);
        }
    }

    pub fn is_young(&self, worker: &Worker) -> bool {
        worker.first_ready_at.is_none_or(|ready_at| self.now.since(ready_at) < ready_at.since(worker.came_at) * TENURE)
    }

    fn line(&mut self, tenant: &'a str, task_name: &'a str, own: &'a Needs, spending: &Spending) -> QueueHead<'a> {
        let (snapshot, place) = (self.snapshot, self.tenant(tenant));
        let limits = self.tenants[place].limits;
        let task = snapshot.config.task(task_name);
        let needs = match task {
            Some(task) if *own == Needs::default() => Cow::Borrowed(&task.needs),
            Some(task) if task.needs != Needs::default() => Cow::Owned(own.over(&task.needs)),
            _ => Cow::Borrowed(own),
        };
        let only = selftest::pool_of(task_name).filter(|_| !snapshot.config.tasks.contains_key(task_name));
        let is_allowed = |pool: &PoolSupply| only.is_none_or(|only| pool.name == only);
        let cloud = self.pools.iter().enumerate().filter(|(_, pool)| !pool.settings.base && is_allowed(pool));
        let pools = cloud.filter_map(|(place, pool)| match fit::cloud(snapshot, pool.settings, &needs) {
            fit::Fit::Yes => Some((place, None)),
            fit::Fit::Unknown(block) => Some((place, Some(block))),
            fit::Fit::No(..) => None,
        });
        let pools: Vec<_> = pools.collect();
        let has_base = self.pools.iter().any(|pool| pool.settings.base && is_allowed(pool));
        let may_use_base = has_base && !limits.dedicated && fit::base(&needs).is_none();
        let spent = spending.get(tenant).copied().unwrap_or_default();
        let spent_budget = limits.monthly_budget.filter(|b| spent >= *b && limits.budget_action == BudgetAction::Stop);
        let rest = if task.is_none() {
            Some(Wait::UnknownTask(task_name.to_owned()))
        } else if pools.is_empty() && !may_use_base {
            Some(Wait::NoFit(fit::why_none(snapshot, &needs, limits.dedicated)))
        } else if let Some(hold) = snapshot.hold_of(task_name) {
            Some(Wait::Held(hold.of_task(task_name)))
        } else if limits.suspended {
            Some(Wait::Suspended)
        } else {
            spent_budget.map(|budget| Wait::Budget { spent, budget })
        };
        QueueHead {
            tenant: place,
            task_name,
            task,
            needs,
            features: snapshot.config.features_of(task_name),
            passed_over: self.passed_over.get(task_name).cloned().unwrap_or_default(),
            only_pool: only,
            may_use_base,
            pools,
            rest,
            ..QueueHead::unread()
        }
    }

    /// A notice whose trial is near holds an idle machine in each pool that could run it.
    fn add_expected_trial(&mut self, expected_trial: &'a ExpectedTrial, spending: &Spending) {
        let line = self.line(&expected_trial.tenant, &expected_trial.task, &expected_trial.needs, spending);
        if line.rest.is_none() && expected_trial.due <= self.now + NEAR {
            line.pools.iter().for_each(|(pool, _)| self.pools[*pool].expected_trials.push(expected_trial));
            self.wake_by(expected_trial.expires);
        }
        let (id, task, tenant) =
            (expected_trial.id.clone(), expected_trial.task.clone(), expected_trial.tenant.clone());
        self.expect(line, Entry { id, task, tenant, submitted_at: expected_trial.due, ..Entry::default() });
    }

    /// One boot before the entry's time it claims a place, after all the trials that are due.
    fn expect(&mut self, line: QueueHead<'a>, entry: Entry) {
        let Some((first, _)) = line.pools.first().filter(|_| line.rest.is_none()) else { return };
        // Without an agent to carry an alarm, the next pass may be a minute away.
        let has_agent =
            self.snapshot.occupied().next().is_some() || self.rooms.iter().any(|room| room.stage == Stage::Ready);
        let slack = if has_agent { SECOND * 5 } else { SECOND * 60 };
        let start_at = entry.submitted_at - self.pools[*first].boot_time() - slack;
        if start_at > self.now {
            return self.wake_by(start_at);
        }
        self.lines.push(QueueHead { expected: true, entries: vec![Cow::Owned(entry)], seated: vec![false], ..line });
    }
}

impl QueueHead<'_> {
    /// A queue of which nothing is known.
    fn unread() -> Self {
        QueueHead {
            queue: "",
            expected: false,
            tenant: 0,
            task_name: "",
            task: None,
            needs: Cow::Owned(Needs::default()),
            features: Features::default(),
            passed_over: Vec::new(),
            delayed: Vec::new(),
            only_pool: None,
            entries: Vec::new(),
            seated: Vec::new(),
            swept: Vec::new(),
            has_more: false,
            may_use_base: false,
            pools: Vec::new(),
            rest: None,
        }
    }
}
