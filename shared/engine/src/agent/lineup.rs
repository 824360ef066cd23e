//! The attempts that wait on this worker for their turn, and when each may start.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::host::HostState;
use crate::model::lineup::Lane;
use crate::model::mailbox::{AttemptId, AttemptSpec, Ending, Orders};

#[derive(Clone, Debug, Default)]
pub(super) struct Lineup {
    /// In the order of the orders, each with the time at which it was read.
    waiting: Vec<(AttemptSpec, Duration)>,
    /// The attempts that the host knows, each with the time of its start.
    started: BTreeMap<AttemptId, (Lane, Duration)>,
}

impl Lineup {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn holds(&self, attempt: &AttemptId) -> bool {
        self.waiting.iter().any(|(spec, _)| spec.attempt == *attempt)
    }

    pub fn add(&mut self, spec: AttemptSpec, now: Duration) {
        self.waiting.push((spec, now));
    }

    pub fn note_start(&mut self, spec: &AttemptSpec, now: Duration) {
        self.started.insert(spec.attempt.clone(), (spec.lane(), now));
    }

    pub fn forget(&mut self, attempt: &AttemptId) {
        self.started.remove(attempt);
    }

    /// Returns those that are no longer wanted.
    pub fn keep(&mut self, is_wanted: impl Fn(&AttemptId) -> bool) -> Vec<AttemptId> {
        self.waiting.extract_if(.., |(spec, _)| !is_wanted(&spec.attempt)).map(|(spec, _)| spec.attempt).collect()
    }

    /// Those behind a trial that has turned out long.
    pub fn out_of_patience(&self, now: Duration) -> BTreeSet<AttemptId> {
        let is_stuck = |(spec, since): &&(AttemptSpec, Duration)| {
            let starts = self.started.values().filter(|(lane, _)| *lane == spec.lane()).map(|(_, at)| *at);
            spec.behind.is_some_and(|behind| now.saturating_sub(starts.fold(*since, Duration::max)) > behind.patience.0)
        };
        self.waiting.iter().filter(is_stuck).map(|(spec, _)| spec.attempt.clone()).collect()
    }

    /// The first of each lane that is free. After anything but a success a lane waits until the scaler has taken the
    /// result, so that a broken task or worker does not burn the lineup.
    pub fn take_due(&mut self, host: &HostState, orders: &Orders) -> Vec<AttemptSpec> {
        let in_the_way = host.attempts.iter().filter(|report| match &report.ending {
            None => !report.is_storing,
            Some(Ending::Exited(0)) => false,
            Some(_) => orders.attempts.iter().any(|order| order.attempt == report.attempt),
        });
        let mut taken: BTreeSet<Lane> = in_the_way.filter_map(|it| Some(self.started.get(&it.attempt)?.0)).collect();
        self.waiting.extract_if(.., |(spec, _)| taken.insert(spec.lane())).map(|(spec, _)| spec).collect()
    }
}
