//! Reads the tenants, the queues and the supply out of a snapshot, before anything is placed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use super::batches::Batches;
use super::placement::{LaneHead, Placement};
use super::queues::{QueueHead, Queues};
use super::room::{MachineRoom, Stage, TenantSet, Use};
use super::supply::{PoolSupply, Supply};
use super::tenants::Tenants;
use super::workspaces::Workspaces;
use crate::basics::needs::Needs;
use crate::basics::time::{MINUTE, SECOND, Time};
use crate::config::{PoolKind, selftest};
use crate::model::mailbox::Status;
use crate::model::release::{FILES, Features, LINEUP, WORKSPACE};
use crate::model::trial::{Entry, ExpectedTrial};
use crate::model::worker::{Tenancy, Worker};
use crate::plan::fit::{self, Fit};
use crate::plan::funds::Funds;
use crate::plan::observe::false_starts;
use crate::plan::wait::{Block, Wait};
use crate::table::snapshot::{Queue, Snapshot};

/// An idle machine is not kept for an expected trial that is further off. It gets a new one in time.
const NEAR: Duration = MINUTE.saturating_mul(15);

/// How many trials that no base worker can run are read past, for a smaller one of their class.
const LOOK_PAST: usize = 256;

static NO_NEEDS: LazyLock<Needs> = LazyLock::new(Needs::default);

/// What may keep a queue's trials from starting, beside a lack of room.
struct Restraints<'a> {
    /// By task: the workers that could not start it, each with the cause.
    passed_over: BTreeMap<&'a str, Vec<(&'a str, &'a str)>>,
}

impl<'a> Placement<'a> {
    pub(super) fn gather(snapshot: &'a Snapshot, funds: &'a Funds<'a>, now: Time) -> Placement<'a> {
        let (tenants, queues, supply) = (Tenants::default(), Queues::default(), Supply::new(snapshot, now));
        let batches = Batches::of(snapshot, now);
        let mut placement = Placement {
            snapshot,
            funds,
            now,
            tenants,
            batches,
            workspaces: Workspaces::of(snapshot),
            queues,
            supply,
            lanes: Vec::new(),
            spills: Default::default(),
            wake_at: None,
        };
        placement.add_workers();
        placement.supply.sort_rooms();
        let has_lineup = |worker: &&Worker| worker.attempts.iter().any(|held| !held.turn.has_begun());
        let with_lineups: Vec<&Worker> = snapshot.sampled_workers().filter(has_lineup).collect();
        if snapshot.queues.is_empty() && snapshot.expected_trials.is_empty() && with_lineups.is_empty() {
            return placement;
        }
        let failing = false_starts::failing(snapshot, now).into_iter();
        let passed_over = failing.map(|(task, failing)| (task, failing.passed_over())).collect();
        let restraints = Restraints { passed_over };
        snapshot.queues.iter().for_each(|(name, queue)| placement.add_queue(name, queue, &restraints));
        with_lineups.into_iter().for_each(|worker| placement.add_lanes(worker, &restraints));
        let expected = snapshot.expected_trials.values().map(|stored| &stored.value);
        expected.filter(|trial| trial.expires > now).for_each(|trial| placement.add_expected(trial, &restraints));
        placement
    }

    /// A machine that can take nothing more needs no room of its own, so of lookalikes only the samples get one.
    fn add_workers(&mut self) {
        let (snapshot, is_live) = (self.snapshot, |worker: &&Worker| worker.state.is_live());
        let takes_more = |worker: &Worker| {
            let lines_up = |status: &Status| status.supported().covers(Features::named([LINEUP]));
            self.supply.pool_of(worker).is_some_and(|pool| pool.quota() > 1)
                || !snapshot.queues.is_empty() && snapshot.status(worker).is_some_and(lines_up)
        };
        if !snapshot.set_aside.is_empty() || snapshot.workers.lookalikes().any(|alike| takes_more(alike.sample())) {
            return snapshot.all_workers().filter(is_live).for_each(|worker| self.add_worker(worker));
        }
        snapshot.sampled_workers().filter(is_live).for_each(|worker| self.add_worker(worker));
        for alike in snapshot.workers.lookalikes() {
            let tenant = self.tenants.id(&alike.sample().attempts[0].tenant);
            self.tenants.count_busy_machines(tenant, alike.others().len() as u32);
            self.supply.count_lookalikes(alike, alike.sample().owner().map(|_| tenant));
        }
    }

    fn add_worker(&mut self, worker: &'a Worker) {
        let (snapshot, mut tenants) = (self.snapshot, TenantSet::default());
        let usage = match &worker.tenancy {
            _ if worker.machine.is_none() => Use::Shared,
            Tenancy::Unused => Use::Anybody,
            Tenancy::Shared => Use::Shared,
            Tenancy::Dedicated(owner) => Use::Only(self.tenants.enter(owner, snapshot)),
        };
        if let Use::Only(owner) = usage {
            tenants.insert(owner);
        }
        for held in worker.running() {
            let tenant = self.tenants.enter(&held.tenant, snapshot);
            self.tenants.count_running(tenant);
            tenants.insert(tenant);
        }
        if worker.machine.is_some() {
            tenants.iter().for_each(|tenant| self.tenants.count_machine(tenant));
        }

        let Some(pool) = self.supply.count_worker(worker, self.now) else { return };
        let Some(stage) = Stage::of(worker, snapshot) else { return };
        if let (Use::Only(owner), true) = (usage, worker.attempts.is_empty() && self.is_young(worker)) {
            self.tenants.note_young_machine(owner);
        }
        self.supply.add_room(MachineRoom::of(worker, pool, stage, usage, tenants));
    }

    fn add_queue(&mut self, name: &'a str, queue: &'a Queue, restraints: &Restraints<'a>) {
        let now = self.now;
        let (mut leaving, mut entries) = (Vec::new(), Vec::from_iter(queue.entries.values()));
        entries.retain(|&entry| self.why_leaving(entry).map(|wait| leaving.push((entry.id.as_str(), wait))).is_none());
        let due_at = |entry: &Entry| entry.setback.as_ref().map_or(now, |setback| setback.until);
        let (delayed, entries): (Vec<&Entry>, Vec<&Entry>) = entries.iter().partition(|entry| due_at(entry) > now);
        let last = entries.last().copied().or(queue.entries.values().next_back());
        let head_for = |placement: &mut Self, like: &'a Entry| {
            let mut head = placement.head_of(like, restraints);
            let used = [(!like.marks.is_empty()).then_some(FILES), like.workspace.as_ref().map(|_| WORKSPACE)];
            head.features = head.features.and(Features::named(used.into_iter().flatten()));
            head
        };
        // A queue holds a class of needs. Each trial is placed by its own, and the last one read stands for the unread.
        let mut alike: BTreeMap<_, Vec<&Entry>> = BTreeMap::new();
        let (like_last, others): (Vec<&Entry>, Vec<&Entry>) =
            entries.into_iter().partition(|entry| last.is_some_and(|last| last.exact_needs == entry.exact_needs));
        for entry in others {
            let Needs { cpus, memory, vram, .. } = entry.needs_as_sent();
            alike.entry((cpus, memory, vram)).or_default().push(entry);
        }
        for entries in alike.into_values() {
            let head = QueueHead { name, is_part: true, ..head_for(self, entries[0]) };
            self.add_head(head, entries);
        }
        let head = QueueHead {
            name,
            has_more: queue.more_after.is_some(),
            may_hide_smaller: last.is_some_and(|last| last.exact_needs.is_some()) && queue.entries.len() < LOOK_PAST,
            leaving,
            delayed: delayed.iter().map(|entry| (entry.id.as_str(), due_at(entry))).collect(),
            ..last.map(|last| head_for(self, last)).unwrap_or_default()
        };
        self.add_head(head, like_last);
        for entry in delayed {
            self.wake_by(due_at(entry));
            let head = self.head_of(entry, restraints);
            self.expect(head, Entry { submitted_at: due_at(entry), ..entry.clone() });
        }
    }

    fn add_head(&mut self, head: QueueHead<'a>, entries: Vec<&'a Entry>) {
        if head.rest.is_none() && !entries.is_empty() {
            self.tenants.note_waiting(head.tenant);
        }
        self.queues.add(QueueHead { entries: entries.into_iter().map(Cow::Borrowed).collect(), ..head });
    }

    fn why_leaving(&self, entry: &Entry) -> Option<Wait> {
        let Snapshot { cancels_in_progress: batches, cancelled_arrays: arrays, .. } = self.snapshot;
        if batches.contains_key(entry.batch.as_ref()?) {
            Some(Wait::BatchCancelled)
        } else if !arrays.is_empty() && entry.member_of().is_some_and(|array| arrays.contains_key(array)) {
            Some(Wait::ArrayCancelled)
        } else {
            self.batches.withholds(entry)
        }
    }

    /// `head` for the queue that this entry is in.
    fn head_of(&mut self, entry: &'a Entry, restraints: &Restraints<'a>) -> QueueHead<'a> {
        let head = self.head(&entry.tenant, &entry.task, entry.needs_as_sent(), restraints);
        let batch = entry.batch.as_deref().filter(|_| entry.is_set_apart);
        let rest = self.batches.restraint(entry).or(head.rest).or_else(|| self.workspaces.restraint(entry));
        QueueHead { batch, rest, ..head }
    }

    fn add_lanes(&mut self, worker: &'a Worker, restraints: &Restraints<'a>) {
        for first in worker.running() {
            let Some(last) = worker.lane_of(first).last().filter(|last| !last.turn.has_begun()) else { continue };
            let head = self.head(&last.tenant, &last.task, last.needs.as_deref().unwrap_or(&NO_NEEDS), restraints);
            self.lanes.push(LaneHead { worker, first, head });
        }
    }

    /// What such trials ask for and where they may run, with no trial yet.
    fn head(
        &mut self,
        tenant: &'a str,
        task_name: &'a str,
        own: &'a Needs,
        restraints: &Restraints<'a>,
    ) -> QueueHead<'a> {
        let (snapshot, id) = (self.snapshot, self.tenants.enter(tenant, self.snapshot));
        let limits = self.tenants[id].limits;
        let task = snapshot.config.task(task_name);
        let needs = match task {
            Some(task) if *own == Needs::default() => Cow::Borrowed(&task.needs),
            Some(task) if task.needs != Needs::default() => Cow::Owned(own.over(&task.needs)),
            _ => Cow::Borrowed(own),
        };
        let only = selftest::pool_of(task_name).filter(|_| !snapshot.config.tasks.contains_key(task_name));
        let is_allowed = |pool: &&PoolSupply| only.is_none_or(|only| pool.name == only);
        let (mut base_pools, mut pools) = (Vec::new(), Vec::new());
        for pool in self.supply.pools().iter().filter(is_allowed) {
            match pool.settings.kind() {
                PoolKind::Base => {
                    base_pools.extend((!limits.dedicated && fit::base(&needs).is_none()).then_some(pool.id))
                }
                PoolKind::Cluster => pools.extend(
                    (!limits.dedicated && fit::cluster(pool.settings, &needs).is_none()).then_some((pool.id, None)),
                ),
                PoolKind::Ec2 => match fit::cloud(snapshot, pool.settings, &needs) {
                    Fit::Yes => pools.push((pool.id, None)),
                    Fit::Unknown(block) => pools.push((pool.id, Some(block))),
                    Fit::No(..) => {}
                },
            }
        }
        let mut unpriced = Vec::new();
        if limits.needs_prices() {
            pools.retain(|(pool, _)| {
                let pool = &self.supply[*pool];
                let lacking = snapshot.unpriced_type(pool.settings);
                unpriced.extend(lacking.map(|name| (pool.name.to_owned(), Block::PriceUnknown(name.clone()))));
                lacking.is_none()
            });
        }
        let has_no_pool = pools.is_empty() && base_pools.is_empty();
        let rest = if task.is_none() {
            Some(Wait::UnknownTask(task_name.to_owned()))
        } else if has_no_pool && unpriced.is_empty() {
            Some(Wait::NoFit(fit::why_none(snapshot, &needs, limits.dedicated)))
        } else if let Some(hold) = snapshot.hold_of(task_name) {
            Some(Wait::Held(hold.of_task(task_name)))
        } else if limits.suspended {
            Some(Wait::Suspended)
        } else {
            self.funds.wait(tenant, &limits).or(has_no_pool.then(|| Wait::Blocked(unpriced.clone())))
        };
        QueueHead {
            tenant: id,
            task_name,
            task,
            needs,
            features: snapshot.instructions.features_of(task_name),
            passed_over: restraints.passed_over.get(task_name).cloned().unwrap_or_default(),
            run_time: snapshot.run_time(task_name),
            fits_a_machine: pools.last().is_some_and(|(pool, _)| self.supply[*pool].has_machines()),
            unpriced,
            base_pools,
            pools,
            rest,
            ..QueueHead::default()
        }
    }

    /// One that is near holds idle machines in each pool that could run it.
    fn add_expected(&mut self, trial: &'a ExpectedTrial, restraints: &Restraints<'a>) {
        let head = self.head(&trial.tenant, &trial.task, &trial.needs, restraints);
        if head.rest.is_none() && trial.due <= self.now + NEAR {
            head.pools.iter().for_each(|(pool, _)| self.supply.expect(*pool, trial));
            self.wake_by(trial.expires);
        }
        let (id, task, tenant) = (trial.id.clone(), trial.task.clone(), trial.tenant.clone());
        self.expect(head, Entry { id, task, tenant, submitted_at: trial.due, ..Entry::default() });
    }

    /// One boot before the entry's time it claims a place, after all the trials that are due.
    fn expect(&mut self, head: QueueHead<'a>, entry: Entry) {
        let Some((first, _)) = head.pools.first().filter(|_| head.rest.is_none()) else { return };
        // Without an agent to carry a wake timer, the next pass may be a minute away.
        let has_agent = self.supply.rooms().iter().any(|room| room.stage == Stage::Ready);
        let slack = if has_agent { SECOND * 5 } else { SECOND * 60 };
        let start_at = entry.submitted_at - self.supply[*first].boot_time() - slack;
        if start_at > self.now {
            return self.wake_by(start_at);
        }
        self.queues.add(QueueHead { expected: true, entries: vec![Cow::Owned(entry)], ..head });
    }
}
