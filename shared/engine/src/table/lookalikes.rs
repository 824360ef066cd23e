//! Machines that are simply busy, and alike but for their names and times.
//!
//! Most of a large fleet is, and each round of a pass would find the same of every one. So a few *samples* stand for
//! each set of these *lookalikes*, and a stage that needs no more looks only at those. That changes no plan, which the
//! simulator checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::group::InstanceState;
use crate::model::ledger::Meter;
use crate::model::mailbox::{AttemptReport, Status};
use crate::model::worker::{Held, Machine, TrackRecord, Worker, WorkerState};
use crate::table::Versioned;

pub(super) type Shared = Arc<Versioned<Worker>>;

/// A record and a status, less what is one machine's own. A field that is added to either must be equal too, until it
/// is named here.
#[derive(Debug, PartialEq)]
pub(super) struct Likeness {
    pub worker: Worker,
    status: Status,
}

impl Likeness {
    /// `None` unless its one slot runs an attempt that its agent reports, nothing has gone wrong, and no wallet or
    /// workspace must be followed.
    pub fn of(worker: &Worker, status: &Status) -> Option<Likeness> {
        let ([held], [report], Some(machine)) = (&worker.attempts[..], &status.attempts[..], &worker.machine) else {
            return None;
        };
        let is_simply_busy = (&worker.state, worker.slots) == (&WorkerState::Ready, 1)
            && (held.lane, held.stop, &report.ending, &report.attempt) == (None, None, &None, &held.attempt)
            && (machine.state, machine.unlisted_since) == (InstanceState::InService, None)
            && (machine.protected && !machine.outdated)
            && (worker.first_ready_at.is_some() && worker.meter.read_at.is_some())
            && worker.session.as_ref() == Some(&status.session)
            && worker.owner().is_none_or(|owner| owner == held.tenant)
            && !(worker.draws_on_a_wallet() || worker.meter.is_waived || worker.has_sheets_to_file())
            && held.workspace.is_none()
            && worker.record.failed.is_empty()
            && worker.record.starts.values().all(|starts| starts.failed.is_empty());
        if !is_simply_busy {
            return None;
        }
        let mut starts = worker.record.starts.clone();
        starts.values_mut().for_each(|starts| starts.ran_at = None);
        let (attempt, trial, batch, share, gpus, started_at, cost, open) = Default::default();
        let held = Held { attempt, trial, batch, share, gpus, started_at, cost, open, ..held.clone() };
        let (launch, started_because, start_cause) = Default::default();
        let (read_at, unbilled, unbilled_since, boot, idle, sheets) = Default::default();
        let (name, mailbox, session, came_at, first_ready_at, idle_since, last_ended, wake_timer) = Default::default();
        let worker = Worker {
            name,
            mailbox,
            session,
            came_at,
            first_ready_at,
            idle_since,
            last_ended,
            wake_timer,
            machine: Some(Machine { launch, started_because, start_cause, ..machine.clone() }),
            attempts: vec![held],
            record: TrackRecord {
                passed: BTreeMap::new(),
                run_times: BTreeMap::new(),
                starts,
                ..worker.record.clone()
            },
            meter: Meter { read_at, unbilled, unbilled_since, boot, idle, sheets, ..worker.meter.clone() },
            ..worker.clone()
        };
        let (attempt, ran_for, progress, used, session, wake_timer, cached) = Default::default();
        let attempts = vec![AttemptReport { attempt, ran_for, progress, used, ..report.clone() }];
        Some(Likeness { worker, status: Status { session, wake_timer, cached, attempts, ..status.clone() } })
    }
}

#[derive(Clone, Debug)]
pub struct Lookalikes {
    pub(super) like: Arc<Likeness>,
    /// The first by name, the one with the oldest attempt, and the last to have come and to have become ready.
    samples: Vec<Shared>,
    others: BTreeMap<String, Shared>,
}

impl Lookalikes {
    pub(super) fn new(like: Arc<Likeness>) -> Lookalikes {
        Lookalikes { like, samples: Vec::new(), others: BTreeMap::new() }
    }

    /// One of those that stand for the others.
    pub fn sample(&self) -> &Worker {
        &self.samples[0].value
    }

    pub fn others(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.others.values().map(|stored| &stored.value)
    }

    pub(super) fn len(&self) -> usize {
        self.samples.len() + self.others.len()
    }

    /// Both keep the samples in `sampled`, and the others out of it.
    pub(super) fn add(&mut self, stored: Shared, sampled: &mut BTreeMap<String, Shared>) {
        let samples = samples_of(self.samples.iter().chain([&stored]));
        self.others.insert(stored.value.name.clone(), stored);
        self.take_samples(samples, sampled);
    }

    pub(super) fn remove(&mut self, name: &str, sampled: &mut BTreeMap<String, Shared>) {
        if self.others.remove(name).is_none() {
            sampled.remove(name);
            self.samples.retain(|sample| sample.value.name != name);
            self.take_samples(samples_of(self.samples.iter().chain(self.others.values())), sampled);
        }
    }

    fn take_samples(&mut self, samples: Vec<Shared>, sampled: &mut BTreeMap<String, Shared>) {
        let lacks = |list: &[Shared], stored: &Shared| !list.iter().any(|other| Arc::ptr_eq(other, stored));
        for old in self.samples.iter().filter(|old| lacks(&samples, old)) {
            self.others.extend(sampled.remove_entry(&old.value.name));
        }
        for new in samples.iter().filter(|new| lacks(&self.samples, new)) {
            sampled.extend(self.others.remove_entry(&new.value.name));
        }
        self.samples = samples;
    }
}

fn samples_of<'a>(members: impl Iterator<Item = &'a Shared> + Clone) -> Vec<Shared> {
    let chosen = [
        members.clone().min_by_key(|it| &it.value.name),
        members.clone().min_by_key(|it| it.value.attempts[0].started_at),
        members.clone().max_by_key(|it| (it.value.came_at, &it.value.name)),
        members.max_by_key(|it| (it.value.first_ready_at, it.value.came_at)),
    ];
    let mut samples: Vec<Shared> = chosen.into_iter().flatten().cloned().collect();
    samples.sort_by(|a, b| a.value.name.cmp(&b.value.name));
    samples.dedup_by(|a, b| Arc::ptr_eq(a, b));
    samples
}
