//! One pool's test from round to round: which step it is at, how long that has waited, and what to do next.

use std::collections::BTreeMap;
use std::time::Duration;

use spillway_engine::basics::time::{Time, show};
use spillway_engine::message::{CancelRequest, Message, Target};
use spillway_engine::model::trial::Trial;
use spillway_engine::plan::Wait;

use super::case::{Act, Case, End, Failure, Step, Verdict};
use super::look::{Scene, Trials};
use super::subject::{Subject, backoff_since};
use super::tidy::Tidying;
use super::{obstacles, steps};

pub const CANCELLER: &str = "spillway selftest";

#[derive(Clone, Debug, PartialEq)]
pub struct Finished {
    pub step: Step,
    pub took: Duration,
    /// What it found. `None` if it does not apply.
    pub detail: Option<String>,
}

pub struct Course {
    pub subject: Subject,
    pub finished: Vec<Finished>,
    pub step_began: Time,
    /// What the current step waits for.
    pub waits_for: Option<String>,
    /// With its time.
    pub end: Option<(End, Time)>,
    pub tidying: Tidying,
    /// By limit, since one step may wait first for room and then for a boot.
    waited: BTreeMap<Duration, Duration>,
    last_wait: Option<(Duration, Time)>,
}

impl Subject {
    /// A machine that has failed stays the one in question, so that its fault is told.
    pub fn follow_machine(&mut self, scene: &Scene, trials: &Trials) {
        let known = self.machine.as_ref().and_then(|name| scene.worker(name));
        if !self.settings.kind().has_group() || known.is_some_and(obstacles::failed_to_boot) {
            return;
        }
        let awaited = |trial: &Trial| match scene.wait_of(trial)? {
            Wait::Booting { worker, .. } | Wait::Assigning { worker } => Some(worker.clone()),
            _ => None,
        };
        let ran_on = trials.attempts().max_by_key(|attempt| attempt.started_at).map(|attempt| attempt.worker.clone());
        // A machine can come and fail between two looks.
        let failed = scene
            .workers_in(&self.pool)
            .find(|w| obstacles::failed_to_boot(w) && !self.earlier_workers.contains(&w.name));
        let failed = failed.filter(|_| known.is_none()).map(|machine| machine.name.clone());
        self.machine = trials.recorded().find_map(awaited).or(ran_on).or(failed).or(self.machine.take());
    }
}

impl Course {
    pub fn new(subject: Subject, now: Time) -> Course {
        let (finished, waits_for, end, tidying, waited, last_wait) = Default::default();
        Course { subject, finished, step_began: now, waits_for, end, tidying, waited, last_wait }
    }

    /// The first that has not passed.
    pub fn step(&self) -> Option<Step> {
        Step::ALL.get(self.finished.len()).copied()
    }

    pub fn is_over(&self) -> bool {
        self.end.is_some() && self.tidying.is_over()
    }

    pub fn fail(&mut self, failure: Failure, now: Time) {
        self.stop(End::Failed(failure), now);
    }

    /// The first end stands.
    pub fn stop(&mut self, end: End, now: Time) {
        if self.end.is_none() {
            let is_submitted = self.step() != Some(Step::Ready);
            self.tidying = Tidying::begin(&self.subject, is_submitted, now);
            (self.end, self.waits_for) = (Some((end, now)), None);
        }
    }

    pub fn advance(&mut self, scene: &Scene, trials: &Trials) -> Vec<Act> {
        if self.step() != Some(Step::Ready) {
            self.subject.follow_machine(scene, trials);
        }
        while self.end.is_none() {
            let Some(step) = self.step() else {
                self.stop(End::Passed, scene.now);
                break;
            };
            match steps::judge(step, Case { subject: &self.subject, scene, trials }) {
                Verdict::Passed(detail) => self.finish(step, Some(detail), scene.now),
                Verdict::Skipped => self.finish(step, None, scene.now),
                Verdict::Failed(failure) => self.fail(failure, scene.now),
                Verdict::Waits(limit, failure) if self.has_waited(limit, scene.now) => {
                    let cause = format!("gave up after {}: {}", show(limit), failure.cause);
                    self.fail(Failure { cause, ..failure }, scene.now);
                }
                Verdict::Waits(_, failure) => {
                    self.waits_for = Some(failure.cause);
                    return self.cancel_second(step, trials).into_iter().collect();
                }
            }
            if step == Step::Ready && self.end.is_none() {
                self.subject.earlier_workers = scene.snapshot.workers.keys().cloned().collect();
                self.subject.earlier_backoff = backoff_since(&scene.snapshot, &self.subject.pool, scene.now);
                return vec![Act::Send(self.subject.submits())];
            }
        }
        let stopped_at = self.step();
        let Some((end, _)) = &mut self.end else { return Vec::new() };
        self.tidying.advance(Case { subject: &self.subject, scene, trials }, end, stopped_at)
    }

    fn finish(&mut self, step: Step, detail: Option<String>, now: Time) {
        self.finished.push(Finished { step, took: now.since(self.step_began), detail });
        (self.step_began, self.waits_for, self.last_wait) = (now, None, None);
        self.waited.clear();
    }

    fn has_waited(&mut self, limit: Duration, now: Time) -> bool {
        if let Some((earlier_limit, since)) = self.last_wait.replace((limit, now)) {
            *self.waited.entry(earlier_limit).or_default() += now.since(since);
        }
        self.waited.get(&limit).copied().unwrap_or_default() >= limit
    }

    /// Its line in the log shows that there is a process to end. SQS keeps no order, so it may run before the first.
    fn cancel_second(&mut self, step: Step, trials: &Trials) -> Option<Act> {
        let subject = &mut self.subject;
        if step <= Step::Log || subject.is_cancel_sent || !trials.log(&subject.second).has_greeting {
            return None;
        }
        subject.is_cancel_sent = true;
        let target = Target::Trial(subject.second.clone());
        Some(Act::Send(vec![Message::Cancel(CancelRequest { target, by: Some(CANCELLER.to_owned()), reason: None })]))
    }
}
