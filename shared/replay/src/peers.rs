//! Models of other autoscalers' documented rules, not of their code.
//!
//! Each has one queue for each cloud pool, and hands a trial out at once, first come first served, to the machine that
//! fell idle last. Each keeps to the pool's `min_workers`, `max_workers` and `slots`, and uses base workers first.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use spillway_engine::basics::time::millis;

use super::scenario::{PoolModel, Scenario};
use super::schedule::{MachineLife, Run, Schedule};
use super::trace::Trace;

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
/// In seconds. The best of these for a trace is what an operator could have chosen, had they known it beforehand.
pub const HINDSIGHT_TIMEOUTS: [u64; 9] = [0, 30, 60, 120, 240, 420, 600, 1200, 2400];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// At each poll, or at once if that is zero, ask for a machine for each trial that has none. End a machine that has
    /// been idle for the timeout.
    IdleTimeout { timeout_s: u64, poll_s: u64 },
    /// Keep trials per slot at one: out after three high minutes, in after fifteen low ones.
    TargetTracking,
}

pub const USUAL_RULES: [(&str, &str, Rule); 3] = [
    ("osparc", "oSparc's rule", Rule::IdleTimeout { timeout_s: 100, poll_s: 10 }),
    ("buildkite", "Buildkite's rule", Rule::IdleTimeout { timeout_s: 600, poll_s: 10 }),
    ("target-tracking", "AWS target tracking", Rule::TargetTracking),
];

/// Serves the jobs that ran in `ours`, each from the pool that ran it there. The base workers and their jobs go with
/// the first cloud pool.
pub fn follow(rule: Rule, trace: &Trace, scenario: &Scenario, ours: &Schedule) -> Schedule {
    let mut schedule = Schedule::default();
    let first_cloud = scenario.pools.iter().position(|pool| !pool.base);
    for (index, pool) in scenario.pools.iter().enumerate().filter(|(_, pool)| !pool.base) {
        let is_served = |machine: &MachineLife| machine.pool == index || machine.base && first_cloud == Some(index);
        let runs = ours.runs.iter().filter(|run| is_served(&ours.machines[run.machine]));
        let mut arrivals: Vec<Arrival> = runs.map(|run| Arrival::of(run, trace)).collect();
        arrivals.sort_by_key(|arrival| (arrival.submit, trace.jobs[arrival.job].row));
        let mut fleet = Fleet::new(&mut schedule, (index, pool), millis(scenario.boot), arrivals.into());
        ours.machines.iter().filter(|machine| machine.base && is_served(machine)).for_each(|base| fleet.add_base(base));
        match rule {
            Rule::IdleTimeout { timeout_s, poll_s } => idle_timeout(&mut fleet, timeout_s * SECOND, poll_s * SECOND),
            Rule::TargetTracking => target_tracking(&mut fleet),
        }
        fleet.end_the_minimum();
    }
    schedule
}

fn idle_timeout(fleet: &mut Fleet, timeout: u64, poll: u64) {
    while !fleet.is_finished() {
        let grow_at = (fleet.wanted() > fleet.size).then(|| fleet.now.next_multiple_of(poll.max(1)));
        let shrink_at = fleet.longest_idle().map(|since| since + timeout);
        fleet.step(grow_at.into_iter().chain(shrink_at).min().unwrap_or(u64::MAX));
        if grow_at.is_some_and(|at| fleet.now >= at) {
            fleet.grow();
        }
        while fleet.longest_idle().is_some_and(|since| since + timeout <= fleet.now) {
            fleet.release();
        }
    }
}

fn target_tracking(fleet: &mut Fleet) {
    let (mut high, mut low) = (0, 0);
    while !fleet.is_finished() {
        let minute = fleet.now + MINUTE;
        while fleet.now < minute {
            fleet.step(minute);
        }
        high = if fleet.wanted() > fleet.size { high + 1 } else { 0 };
        low = if fleet.wanted() * 10 < fleet.size * 9 || fleet.demand == 0 { low + 1 } else { 0 };
        if high >= 3 {
            fleet.grow();
        }
        while low >= 15 && fleet.longest_idle().is_some() && fleet.size > fleet.wanted() {
            fleet.release();
        }
    }
}

struct Arrival {
    job: usize,
    submit: u64,
    duration: u64,
}

impl Arrival {
    /// The run time is ours, so that a task's timeout cuts it short for everybody.
    fn of(run: &Run, trace: &Trace) -> Arrival {
        let duration = ((run.end - run.start) * 1000.0).round() as u64;
        Arrival { job: run.job, submit: millis(trace.jobs[run.job].submit), duration }
    }
}

/// One pool's machines and queue, on a clock of milliseconds. Machines are known by their place in the schedule.
struct Fleet<'a> {
    schedule: &'a mut Schedule,
    pool: (usize, &'a PoolModel),
    boot: u64,
    now: u64,
    arrivals: VecDeque<Arrival>,
    queue: VecDeque<Arrival>,
    /// Trials that wait or run.
    demand: usize,
    base_slots: usize,
    /// Cloud machines in any state.
    size: usize,
    /// With when each will be ready.
    booting: VecDeque<(u64, usize)>,
    /// With when each fell idle.
    idle: VecDeque<(u64, usize)>,
    /// Base workers and busy machines that have a free slot. Base workers have the lowest numbers.
    open: BTreeSet<usize>,
    used_slots: Vec<u32>,
    ends: BinaryHeap<Reverse<(u64, usize)>>,
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}

impl<'a> Fleet<'a> {
    fn new(schedule: &'a mut Schedule, pool: (usize, &'a PoolModel), boot: u64, arrivals: VecDeque<Arrival>) -> Self {
        let used_slots = vec![0; schedule.machines.len()];
        let (queue, booting, idle, open, ends) = Default::default();
        let (now, demand, base_slots, size) = (0, 0, 0, 0);
        Fleet {
            schedule,
            pool,
            boot,
            now,
            arrivals,
            queue,
            demand,
            base_slots,
            size,
            booting,
            idle,
            open,
            used_slots,
            ends,
        }
    }

    fn add(&mut self, machine: MachineLife) -> usize {
        self.schedule.machines.push(machine);
        self.used_slots.push(0);
        self.used_slots.len() - 1
    }

    fn add_base(&mut self, worker: &MachineLife) {
        let index = self.add(worker.clone());
        self.open.insert(index);
        self.base_slots += worker.slots as usize;
    }

    fn wanted(&self) -> usize {
        let PoolModel { slots, min_workers, max_workers, .. } = *self.pool.1;
        let for_demand = self.demand.saturating_sub(self.base_slots).div_ceil(slots as usize);
        for_demand.max(min_workers as usize).min(max_workers as usize)
    }

    fn is_finished(&self) -> bool {
        self.arrivals.is_empty() && self.demand == 0 && self.size <= self.pool.1.min_workers as usize
    }

    /// Since when the machine that would be released next has been idle.
    fn longest_idle(&self) -> Option<u64> {
        self.idle.front().filter(|_| self.size > self.pool.1.min_workers as usize).map(|(since, _)| *since)
    }

    fn grow(&mut self) {
        let (pool, &PoolModel { slots, price_per_hour, .. }) = self.pool;
        for _ in self.size..self.wanted() {
            let requested = seconds(self.now);
            let life =
                MachineLife { pool, base: false, slots, price_per_hour, requested, ready: None, ended: requested };
            let machine = self.add(life);
            self.booting.push_back((self.now + self.boot, machine));
            self.size += 1;
        }
    }

    fn release(&mut self) {
        if let Some((_, machine)) = self.idle.pop_front() {
            self.schedule.machines[machine].ended = seconds(self.now);
            self.size -= 1;
        }
    }

    fn end_the_minimum(&mut self) {
        self.idle.append(&mut self.booting);
        while !self.idle.is_empty() {
            self.release();
        }
    }

    /// Moves to the next event, or to `until` if that is sooner, and hands out trials.
    fn step(&mut self, until: u64) {
        let events = [
            self.arrivals.front().map(|arrival| arrival.submit),
            self.booting.front().map(|(ready, _)| *ready),
            self.ends.peek().map(|Reverse((end, _))| *end),
        ];
        let now = events.into_iter().flatten().fold(until, u64::min).max(self.now);
        self.now = now;
        while let Some((ready, machine)) = self.booting.pop_front_if(|(ready, _)| *ready <= now) {
            self.schedule.machines[machine].ready = Some(seconds(ready));
            self.idle.push_back((ready, machine));
        }
        while let Some(&Reverse((end, machine))) = self.ends.peek().filter(|Reverse((end, _))| *end <= now) {
            self.ends.pop();
            self.demand -= 1;
            self.used_slots[machine] -= 1;
            if self.used_slots[machine] > 0 || self.schedule.machines[machine].base {
                self.open.insert(machine);
            } else {
                self.open.remove(&machine);
                self.idle.push_back((end, machine));
            }
        }
        while let Some(arrival) = self.arrivals.pop_front_if(|arrival| arrival.submit <= now) {
            self.queue.push_back(arrival);
            self.demand += 1;
        }
        while let Some(&Arrival { job, duration, .. }) = self.queue.front() {
            let Some(machine) = self.open.pop_first().or_else(|| self.idle.pop_back().map(|idle| idle.1)) else {
                break;
            };
            self.queue.pop_front();
            self.used_slots[machine] += 1;
            if self.used_slots[machine] < self.schedule.machines[machine].slots {
                self.open.insert(machine);
            }
            self.ends.push(Reverse((now + duration, machine)));
            self.schedule.runs.push(Run { job, machine, start: seconds(now), end: seconds(now + duration) });
        }
    }
}
