//! The world around `plan` in a replay: an application, the table, Auto Scaling and the agents, all without faults.
//!
//! It does what a scaler pass does, on one snapshot that it keeps up to date instead of reading it again. Trials change
//! only by the engine's own transitions.

mod backlog;
mod fleet;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use spillway_engine::basics::time::{DAY, MINUTE, SECOND, Span, Time, millis};
use spillway_engine::config::PushedConfig;
use spillway_engine::message::Expect;
use spillway_engine::model::mailbox::{AttemptId, AttemptReport, AttemptSpec, Ending};
use spillway_engine::model::trial::{Code, Trial, TrialState};
use spillway_engine::plan::{self, Change, Plan};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::Snapshot;
use spillway_engine::table::{Item, Op, Write};
use spillway_engine::transition;

use self::backlog::Backlog;
use self::fleet::Fleet;
use super::schedule::{Run, Schedule};
use super::trace::Trace;
use super::{ReplayError, Scenario};

/// Told of each job as it ends, in any replay and from any thread.
pub type Progress<'a> = &'a (dyn Fn() + Sync);

/// From the plan's assignment until the command starts.
const DISPATCH: Duration = SECOND;
/// What still waits after this long with nothing happening never will run. A budget is renewed sooner.
const STUCK: Duration = DAY.saturating_mul(32);
/// Every round of a pass changes something, so one that goes on for this long is a bug.
const MOST_ROUNDS: u32 = 100_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replayed {
    pub schedule: Schedule,
    pub timed_out: usize,
    /// How many jobs, for each reason.
    pub never_ran: BTreeMap<String, usize>,
    pub passes: u64,
}

pub fn replay(trace: &Trace, scenario: &Scenario, progress: Progress) -> Result<Replayed, ReplayError> {
    World::new(trace, scenario, progress).run()
}

/// The same, with the scaler also woken at each of these times into every minute, as a late or repeated event wakes it.
#[cfg(test)]
pub fn replay_with_extra_passes(
    trace: &Trace,
    scenario: &Scenario,
    offsets: &[Duration],
) -> Result<Replayed, ReplayError> {
    let mut world = World::new(trace, scenario, &|| ());
    offsets.iter().for_each(|offset| world.later(*offset, Event::Tick));
    world.run()
}

/// Each of these wakes the scaler in production too. Machines are given by their place in the schedule.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ready {
        machine: usize,
    },
    End {
        machine: usize,
        attempt: AttemptId,
        timed_out: bool,
    },
    /// A job, or past the last one, a notice that no job follows.
    Expect {
        number: usize,
    },
    Submit {
        job: usize,
    },
    WakeTimer {
        machine: usize,
        token: u64,
    },
    Tick,
}

struct World<'a> {
    trace: &'a Trace,
    scenario: &'a Scenario,
    progress: Progress<'a>,
    now: Time,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    snapshot: Snapshot,
    /// The items outside the snapshot that a change reads: trials that have not ended, and the ledger.
    items: BTreeMap<Key, Item>,
    backlog: Backlog,
    fleet: Fleet<'a>,
    unfinished: usize,
    last_change: Time,
    result: Replayed,
}

/// Ids sort as their numbers do, which settles the order of trials that are submitted together.
fn id_of(number: usize) -> String {
    format!("{number:010}")
}

impl<'a> World<'a> {
    fn new(trace: &'a Trace, scenario: &'a Scenario, progress: Progress<'a>) -> World<'a> {
        let now = trace.start - scenario.notice.unwrap_or_default();
        let mut snapshot = Snapshot::new(PushedConfig { config: scenario.config.clone(), pushed_at: now - DAY });
        let fleet = Fleet::new(scenario, &mut snapshot, trace.start, now);
        let mut events =
            BinaryHeap::from([Reverse((now, Event::Tick)), Reverse((trace.start, Event::Submit { job: 0 }))]);
        if scenario.notice.is_some() {
            let mut random = fastrand::Rng::with_seed(0);
            let false_ones = 0..(trace.jobs.len() as f64 * scenario.false_notices).round() as usize;
            let false_ones = false_ones.map(|_| Duration::from_millis(random.u64(..=millis(trace.span()))));
            let sent = trace.jobs.iter().map(|job| job.submit).chain(false_ones).map(|offset| now + offset);
            events.extend(sent.enumerate().map(|(number, at)| Reverse((at, Event::Expect { number }))));
        }
        World {
            trace,
            scenario,
            progress,
            now,
            events,
            snapshot,
            items: BTreeMap::new(),
            backlog: Backlog::new(&scenario.config),
            fleet,
            unfinished: trace.jobs.len(),
            last_change: now,
            result: Replayed::default(),
        }
    }

    fn run(mut self) -> Result<Replayed, ReplayError> {
        while !self.is_over() {
            let mut woken = false;
            self.now = self.events.peek().map_or(self.now, |Reverse((at, _))| *at);
            while self.events.peek().is_some_and(|Reverse((at, _))| *at == self.now) {
                let Some(Reverse((_, event))) = self.events.pop() else { break };
                woken |= self.happen(event)?;
            }
            if woken {
                self.pass()?;
            }
        }
        let explanation = plan::explain(&self.snapshot, self.now);
        for item in std::mem::take(&mut self.items).into_values() {
            if let Record::Trial(trial) = item.record {
                self.give_up(&trial, explanation.of(&trial.entry()).to_string());
            }
        }
        self.result.schedule.machines = self.fleet.into_lives(self.now);
        Ok(self.result)
    }

    fn is_over(&self) -> bool {
        let is_stuck = || {
            let quiet_since = self.last_change.max(self.trace.start + self.trace.span());
            self.now.since(quiet_since) > STUCK && self.snapshot.all_workers().all(|worker| worker.attempts.is_empty())
        };
        self.unfinished == 0 && self.fleet.is_at_its_minimum(self.now) || is_stuck()
    }

    fn later(&mut self, after: Duration, event: Event) {
        self.events.push(Reverse((self.now + after, event)));
    }

    /// False if it has been overtaken, and wakes nobody.
    fn happen(&mut self, event: Event) -> Result<bool, ReplayError> {
        let refused = |rejection| ReplayError(format!("the config refuses a job: {rejection}"));
        match event {
            Event::Tick => self.later(MINUTE, Event::Tick),
            Event::Ready { machine } => return Ok(self.fleet.boot(machine, &mut self.snapshot, self.now)),
            Event::WakeTimer { machine, token } => return Ok(self.fleet.ring(machine, token, &mut self.snapshot)),
            Event::End { machine, attempt, timed_out } => self.fleet.report(machine, &mut self.snapshot, |status| {
                for report in status.attempts.iter_mut().filter(|report| report.attempt == attempt) {
                    report.ending = Some(if timed_out { Ending::TimedOut } else { Ending::Exited(0) });
                }
            }),
            Event::Expect { number } => {
                let like = self.scenario.submit(id_of(number), &self.trace.jobs[number % self.trace.jobs.len()]);
                let due_in = self.scenario.notice.map(Span);
                let expect = Expect { id: like.id, task: like.task, tenant: like.tenant, needs: like.needs, due_in };
                let writes = transition::note_expected(&expect, self.now, false, None, &self.snapshot.config);
                self.write(writes.map_err(refused)?);
            }
            Event::Submit { job } => {
                let submit = self.scenario.submit(id_of(job), &self.trace.jobs[job]);
                let writes = transition::admit(&submit, None, None, &self.snapshot.config, self.now);
                self.write(writes.map_err(refused)?);
                self.snapshot.remove(&Key::expected_trial(&submit.id));
                if let Some(next) = self.trace.jobs.get(job + 1) {
                    self.events.push(Reverse((self.trace.start + next.submit, Event::Submit { job: job + 1 })));
                }
            }
        }
        Ok(true)
    }

    fn pass(&mut self) -> Result<(), ReplayError> {
        self.result.passes += 1;
        // No agent ever falls silent here, so there are no heartbeats for the scaler to keep watch over.
        (self.snapshot.heartbeats.at, self.snapshot.heartbeats.groups_read_at) = (self.now, self.now);
        self.backlog.show_heads(&mut self.snapshot);
        for _ in 0..MOST_ROUNDS {
            match plan::plan(&self.snapshot, self.now) {
                Plan::Commit(changes) => changes.into_iter().try_for_each(|change| self.commit(change))?,
                Plan::ReadQueues(queues) => self.backlog.read_on(&queues, &mut self.snapshot),
                Plan::Call(calls) => {
                    for (after, machine) in self.fleet.call(&calls, &mut self.snapshot, self.now) {
                        self.later(after, Event::Ready { machine });
                    }
                }
                Plan::ReadGroups => unreachable!("the snapshot always shows the groups"),
                Plan::Rest { .. } => {
                    self.fleet.forget_the_gone(&mut self.snapshot);
                    return Ok(());
                }
            }
        }
        let seconds = self.now.since(self.trace.start).as_secs();
        Err(ReplayError(format!("the plan did not come to rest {seconds} s into the trace; this is a bug in Spillway")))
    }

    fn commit(&mut self, change: Change) -> Result<(), ReplayError> {
        let items = change.reads().iter().filter_map(|key| self.items.get(key).cloned()).collect();
        let stale =
            |_| ReplayError("the plan acted on a trial that was not waiting; this is a bug in Spillway".to_owned());
        let writes = change.complete(items, &self.snapshot.config, self.now).map_err(stale)?;
        self.write(writes);
        Ok(())
    }

    /// Stores what the scaler will read again, and lets each agent act on what is put in its mailbox.
    fn write(&mut self, writes: Vec<Write>) {
        for Write { key, expect, op } in writes {
            let record = match op {
                Op::Put { record, .. } => *record,
                Op::Delete => {
                    self.snapshot.remove(&key);
                    continue;
                }
                Op::Check | Op::Expire(_) => continue,
            };
            let item = Item { key, version: expect.next_version(), record };
            match &item.record {
                Record::AttemptSpec(job) => self.start(&item.key, job),
                Record::Orders(orders) => {
                    if let Some((machine, wake_timer)) = self.fleet.take_orders(&item.key, orders, &mut self.snapshot) {
                        self.later(wake_timer.after.0, Event::WakeTimer { machine, token: wake_timer.token });
                    }
                }
                Record::Trial(trial) if trial.state.outcome().is_some() => self.finish(trial),
                Record::Trial(_) | Record::Payload(_) | Record::Usage(_) => {
                    self.items.insert(item.key.clone(), item);
                }
                Record::Entry(_) => self.backlog.add(item, &mut self.snapshot),
                _ => self.snapshot.insert(item),
            }
        }
    }

    fn start(&mut self, mailbox: &Key, job: &AttemptSpec) {
        let (Some(machine), Ok(index)) = (self.fleet.owner_of(mailbox), job.trial.parse::<usize>()) else { return };
        let (wanted, timeout) = (self.trace.jobs[index].duration, job.task.timeout.0);
        let duration = wanted.min(timeout);
        let report =
            AttemptReport { attempt: job.attempt.clone(), ran_for: Span(duration), ..AttemptReport::default() };
        self.fleet.report(machine, &mut self.snapshot, |status| status.attempts.push(report));
        self.later(
            DISPATCH + duration,
            Event::End { machine, attempt: job.attempt.clone(), timed_out: wanted > timeout },
        );
        self.last_change = self.now + duration;
        if job.number == 1 {
            let start = self.fleet.seconds(self.now + DISPATCH);
            self.result.schedule.runs.push(Run { job: index, machine, start, end: start + duration.as_secs_f64() });
        }
    }

    fn finish(&mut self, trial: &Trial) {
        self.items.remove(&Key::trial(&trial.id));
        self.items.remove(&Key::payload(&trial.id));
        self.unfinished -= 1;
        match &trial.state {
            TrialState::Failed(outcome) if outcome.code == Code::Timeout => self.result.timed_out += 1,
            TrialState::Failed(outcome) => return self.give_up(trial, outcome.reason.to_string()),
            _ => {}
        }
        (self.progress)();
    }

    fn give_up(&mut self, trial: &Trial, reason: String) {
        if trial.attempts.is_empty() {
            *self.result.never_ran.entry(reason).or_default() += 1;
        }
        (self.progress)();
    }
}
