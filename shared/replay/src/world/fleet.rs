//! Auto Scaling and the agents, as a replay needs them: a launch always works and takes the boot time, a machine ends
//! as soon as it is released, and an agent does as it is told.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use spillway_engine::basics::names;
use spillway_engine::basics::time::Time;
use spillway_engine::model::group::{Group, GroupCall, Instance, InstanceState};
use spillway_engine::model::mailbox::{Condition, Orders, Status, WakeTimer};
use spillway_engine::model::news::{MachineNews, ProviderNews, TypeFacts};
use spillway_engine::table::Versioned;
use spillway_engine::table::key::Key;
use spillway_engine::table::snapshot::{Groups, Snapshot};

use crate::Scenario;
use crate::schedule::MachineLife;

const GROUP_ARN: &str = "arn:aws:autoscaling:r:0:group";

pub(super) struct Fleet<'a> {
    scenario: &'a Scenario,
    origin: Time,
    lives: Vec<MachineLife>,
    /// For each life that has not ended.
    agents: Vec<Option<Agent>>,
    /// For each pool: how many machines it has, and when each one of its warm pool is ready to be used.
    sizes: Vec<u32>,
    warm: Vec<VecDeque<Time>>,
    /// Those that have ended during this pass.
    gone: Vec<String>,
}

struct Agent {
    mailbox: String,
    wake_timer: Option<u64>,
}

/// A worker's name ends in its place in the schedule, and names sort by it.
fn place_of(name: &str) -> Option<usize> {
    name.rsplit_once('-')?.1.parse().ok()
}

impl<'a> Fleet<'a> {
    pub fn new(scenario: &'a Scenario, snapshot: &mut Snapshot, origin: Time, now: Time) -> Fleet<'a> {
        let warm = scenario.pools.iter().map(|pool| vec![now; pool.warm_workers as usize].into()).collect();
        let sizes = vec![0; scenario.pools.len()];
        let mut fleet =
            Fleet { scenario, origin, lives: Vec::new(), agents: Vec::new(), sizes, warm, gone: Vec::new() };
        let mut groups = BTreeMap::new();
        for (index, pool) in scenario.pools.iter().enumerate() {
            for (name, hardware) in pool.types.iter().cloned() {
                let facts = TypeFacts { instance_type: name.clone(), hardware: Some(hardware), checked_at: now };
                snapshot.types.insert(name, facts);
            }
            for _ in 0..pool.base_workers {
                let worker = fleet.add(index, Some(format!("base-{}", fleet.lives.len())), now);
                fleet.boot(worker, snapshot, now);
            }
            if !pool.base {
                let (name, arn) = (pool.name.clone(), GROUP_ARN.to_owned());
                groups.insert(
                    name.clone(),
                    Group { name: name.clone(), arn, pool: name, max: u32::MAX, ..Group::default() },
                );
            }
        }
        snapshot.groups = Groups::Read(groups);
        fleet
    }

    pub fn seconds(&self, at: Time) -> f64 {
        (at.0 as f64 - self.origin.0 as f64) / 1000.0
    }

    pub fn is_at_its_minimum(&self, now: Time) -> bool {
        let minimums = self.scenario.pools.iter().map(|pool| self.scenario.config.pools[&pool.name].minimum_at(now));
        minimums.zip(&self.sizes).all(|(minimum, size)| *size <= minimum)
    }

    pub fn into_lives(mut self, now: Time) -> Vec<MachineLife> {
        let end = self.seconds(now);
        self.lives
            .iter_mut()
            .zip(&self.agents)
            .filter(|(_, agent)| agent.is_some())
            .for_each(|(life, _)| life.ended = end);
        self.lives
    }

    fn add(&mut self, pool: usize, mailbox: Option<String>, now: Time) -> usize {
        let (model, requested) = (&self.scenario.pools[pool], self.seconds(now));
        let (base, slots, price_per_hour) = (model.base, model.slots, model.price_per_hour);
        self.lives.push(MachineLife { pool, base, slots, price_per_hour, requested, ready: None, ended: requested });
        self.agents.push(mailbox.map(|mailbox| Agent { mailbox, wake_timer: None }));
        self.lives.len() - 1
    }

    fn group<'s>(&self, pool: usize, snapshot: &'s mut Snapshot) -> Option<&'s mut Group> {
        let Groups::Read(groups) = &mut snapshot.groups else { return None };
        groups.get_mut(&self.scenario.pools[pool].name)
    }

    /// Returns each machine that was launched, with how long it will take to be ready.
    pub fn call(
        &mut self,
        calls: &BTreeMap<String, Vec<GroupCall>>,
        snapshot: &mut Snapshot,
        now: Time,
    ) -> Vec<(Duration, usize)> {
        let mut launched = Vec::new();
        for (pool, model) in self.scenario.pools.iter().enumerate() {
            let (Some(calls), Some(group)) = (calls.get(&model.name), self.group(pool, snapshot)) else { continue };
            calls.iter().for_each(|call| group.apply(call));
            // Like a real group, it ends what is unprotected for as long as it is over its capacity.
            let mut surplus = group.size().saturating_sub(group.desired);
            let mut ends = |instance: &mut Instance| {
                let is_victim = surplus > 0 && instance.state == InstanceState::InService && !instance.protected;
                surplus -= u32::from(is_victim);
                is_victim || instance.state == InstanceState::Terminating
            };
            let ended: Vec<Instance> = group.instances.extract_if(.., &mut ends).collect();
            for _ in group.instances.len() as u32..group.desired {
                let id = format!("i-{:09}", self.lives.len());
                let machine = self.add(pool, names::instance_arn(GROUP_ARN, &id), now);
                launched.push((self.boot_time(pool, now), machine));
                group.instances.push(Instance { id, instance_type: model.types[0].0.clone(), ..Instance::default() });
            }
            self.sizes[pool] = group.instances.len() as u32;
            ended.into_iter().for_each(|instance| self.end(instance.id, snapshot, now));
        }
        launched
    }

    /// A warm pool replaces what is taken from it with a machine that boots once, is billed for that, and stops.
    fn boot_time(&mut self, pool: usize, now: Time) -> Duration {
        let Scenario { boot, warm_boot, .. } = *self.scenario;
        if self.warm[pool].pop_front_if(|ready_at| *ready_at <= now).is_none() {
            return boot;
        }
        self.warm[pool].push_back(now + boot);
        let replacement = self.add(pool, None, now);
        self.lives[replacement].ended = self.seconds(now + boot);
        warm_boot
    }

    fn end(&mut self, instance: String, snapshot: &mut Snapshot, now: Time) {
        let Some(machine) = place_of(&instance) else { return };
        self.lives[machine].ended = self.seconds(now);
        self.agents[machine] = None;
        let news = ProviderNews::Machine { instance: instance.clone(), news: MachineNews::Ended, at: now };
        snapshot.provider_news.insert(instance.clone(), news);
        self.gone.push(instance);
    }

    /// Their records are kept for a while only to guard against stale listings, of which there are none here.
    pub fn forget_the_gone(&mut self, snapshot: &mut Snapshot) {
        for instance in self.gone.drain(..) {
            snapshot.remove(&Key::worker(&instance));
            names::instance_arn(GROUP_ARN, &instance).iter().for_each(|mailbox| snapshot.remove(&Key::status(mailbox)));
        }
    }

    /// False if the boot was given up.
    pub fn boot(&mut self, machine: usize, snapshot: &mut Snapshot, now: Time) -> bool {
        let Some(Agent { mailbox, .. }) = &self.agents[machine] else { return false };
        let (name, pool) = (names::worker_of(mailbox), self.lives[machine].pool);
        if let Some(group) = self.group(pool, snapshot)
            && let Ok(place) = group.instances.binary_search_by(|instance| instance.id.as_str().cmp(name))
        {
            (group.instances[place].state, group.instances[place].protected) = (InstanceState::InService, true);
        }
        let model = &self.scenario.pools[pool];
        let status = Status {
            session: "1".to_owned(),
            pool: model.name.clone(),
            hardware: model.hardware.clone(),
            condition: Condition::Ready,
            worker_setup: snapshot
                .instructions
                .worker_setup(&model.name)
                .map(|worker_setup| worker_setup.digest.clone()),
            ..Status::default()
        };
        snapshot.statuses.insert(mailbox.clone(), Versioned { version: 1, value: status });
        self.lives[machine].ready = Some(self.seconds(now));
        true
    }

    /// The agent writes its status.
    pub fn report(&self, machine: usize, snapshot: &mut Snapshot, change: impl FnOnce(&mut Status)) {
        let Some(Agent { mailbox, .. }) = &self.agents[machine] else { return };
        if let Some(status) = snapshot.statuses.get_mut(mailbox) {
            status.version += 1;
            change(&mut status.value);
        }
    }

    pub fn owner_of(&self, mailbox: &Key) -> Option<usize> {
        place_of(&mailbox.pk)
    }

    /// The agent forgets the attempts that its orders have dropped. Returns a wake timer that it had not yet seen.
    pub fn take_orders(&mut self, key: &Key, orders: &Orders, snapshot: &mut Snapshot) -> Option<(usize, WakeTimer)> {
        let machine = self.owner_of(key)?;
        self.report(machine, snapshot, |status| {
            status.attempts.retain(|report| orders.attempts.iter().any(|order| order.attempt == report.attempt));
        });
        let seen = std::mem::replace(
            &mut self.agents[machine].as_mut()?.wake_timer,
            orders.wake_timer.map(|wake_timer| wake_timer.token),
        );
        orders.wake_timer.filter(|wake_timer| seen != Some(wake_timer.token)).map(|wake_timer| (machine, wake_timer))
    }

    /// False if the agent has gone, or has since been given another timer.
    pub fn ring(&mut self, machine: usize, token: u64, snapshot: &mut Snapshot) -> bool {
        let is_set = self.agents[machine].as_ref().is_some_and(|agent| agent.wake_timer == Some(token));
        if is_set {
            self.report(machine, snapshot, |status| status.wake_timer = Some(token));
        }
        is_set
    }
}
