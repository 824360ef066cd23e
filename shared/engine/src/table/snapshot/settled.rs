//! What lets a plan skip most of a large fleet, for a caller that keeps one snapshot from pass to pass.
//!
//! A snapshot that was just read has nothing settled, and every iterator here gives all there is. Once `settle` has been
//! called, the plan's book-keeping looks only at workers of which there is news, and the allocation counts the machines
//! that are simply busy instead of visiting them. It then misses what mere time does to a worker, such as silence or a
//! missed deadline, so this suits only a replay, in which nothing fails.

use std::collections::{BTreeMap, BTreeSet};

use super::Snapshot;
use crate::basics::time::Time;
use crate::model::group::{Group, Instance};
use crate::model::mailbox::Status;
use crate::model::worker::{Worker, WorkerState};
use crate::table::Versioned;

#[derive(Clone, Debug, Default)]
pub(super) struct Settled {
    touched: BTreeSet<String>,
    /// A copy of each worker that is not among the `occupied`.
    in_play: BTreeMap<String, Box<Worker>>,
    occupied: Vec<Occupied>,
}

/// Machines of one slot that all run one task for one tenant. Nothing can be decided about one until it reports.
#[derive(Clone, Debug)]
pub(crate) struct Occupied {
    pub group: String,
    pub tenant: String,
    pub task: String,
    /// When each one's attempt started, in order.
    pub started: Vec<Time>,
}

impl Settled {
    /// The start times that the worker's attempt belongs among, and its place there.
    fn started_with(&mut self, worker: &Worker) -> Option<(&mut Vec<Time>, usize)> {
        let (group, held) = (worker.group()?, worker.attempts.first()?);
        let wanted = (group, held.tenant.as_str(), held.task.as_str());
        let found = self.occupied.binary_search_by(|other| (&*other.group, &*other.tenant, &*other.task).cmp(&wanted));
        let place = found.unwrap_or_else(|place| {
            let (group, tenant, task) = (group.to_owned(), held.tenant.clone(), held.task.clone());
            self.occupied.insert(place, Occupied { group, tenant, task, started: Vec::new() });
            place
        });
        let started = &mut self.occupied[place].started;
        let place = started.partition_point(|at| *at < held.started_at);
        Some((started, place))
    }
}

impl Snapshot {
    /// To be called when the plan has come to rest.
    pub fn settle(&mut self, now: Time) {
        let mut settled = self.settled.take().unwrap_or_else(|| Settled {
            touched: self.workers.keys().cloned().collect(),
            in_play: self.all_workers().map(|worker| (worker.name.clone(), Box::new(worker.clone()))).collect(),
            occupied: Vec::new(),
        });
        for name in std::mem::take(&mut settled.touched) {
            let Some(worker) = settled.in_play.get(&name) else { continue };
            // With `trials_per_worker`, trials queue for a busy machine. One that carries an alarm is about to report.
            let takes_one =
                self.config.pools.get(&worker.pool).is_some_and(|pool| pool.trials_per_worker.unwrap_or(1) == 1);
            let is_full = worker.machine.is_some() && worker.slots == 1 && worker.attempts.len() == 1 && takes_one;
            if is_full
                && worker.state == WorkerState::Ready
                && worker.wake_timer.is_none_or(|wake_timer| wake_timer.due <= now)
                && let Some(worker) = settled.in_play.remove(&name)
                && let Some((started, place)) = settled.started_with(&worker)
            {
                started.insert(place, worker.attempts[0].started_at);
            }
        }
        settled.occupied.retain(|occupied| !occupied.started.is_empty());
        self.settled = Some(settled);
    }

    pub fn unsettle(&mut self) {
        self.settled = None;
    }

    /// There is news of this worker, or of the instance of this name. Writes say so by themselves.
    pub fn touch(&mut self, name: &str) {
        let Some(settled) = self.settled.as_mut().filter(|settled| !settled.touched.contains(name)) else { return };
        settled.touched.insert(name.to_owned());
        if let Some(worker) = self.workers.get(name).filter(|_| !settled.in_play.contains_key(name)) {
            settled.in_play.insert(name.to_owned(), Box::new(worker.value.clone()));
            settled.started_with(&worker.value).map(|(started, place)| started.remove(place));
        }
    }

    pub(super) fn set_worker(&mut self, name: &str, stored: Option<Versioned<Worker>>) {
        self.touch(name);
        if let Some(settled) = &mut self.settled {
            super::keep(&mut settled.in_play, name, stored.as_ref().map(|stored| Box::new(stored.value.clone())));
        }
        super::keep(&mut self.workers, name, stored);
    }

    /// Every worker that is not counted in `occupied`.
    pub(crate) fn in_play(&self) -> impl Iterator<Item = &Worker> {
        let all = self.settled.is_none().then(|| self.all_workers());
        all.into_iter()
            .flatten()
            .chain(self.settled.iter().flat_map(|settled| settled.in_play.values().map(AsRef::as_ref)))
    }

    pub(crate) fn occupied(&self) -> impl Iterator<Item = &Occupied> {
        self.settled.iter().flat_map(|settled| &settled.occupied).filter(|occupied| !occupied.started.is_empty())
    }

    pub(crate) fn occupied_in(&self, group: &str) -> u32 {
        self.occupied().filter(|occupied| occupied.group == group).map(|occupied| occupied.started.len() as u32).sum()
    }

    /// What `find` gives for each touched name, or `all` if nothing is settled.
    fn touched<'a, T>(
        &'a self,
        all: impl Iterator<Item = T>,
        find: impl Fn(&'a str) -> Option<T>,
    ) -> impl Iterator<Item = T> {
        let some = self.settled.iter().flat_map(|settled| &settled.touched).filter_map(move |name| find(name));
        self.settled.is_none().then_some(all).into_iter().flatten().chain(some)
    }

    pub(crate) fn touched_workers(&self) -> impl Iterator<Item = (&String, &Versioned<Worker>)> {
        self.touched(self.workers.iter(), |name| self.workers.get_key_value(name))
    }

    pub(crate) fn touched_instances<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Instance> {
        self.touched(group.instances.iter(), |name| group.instance(name))
    }

    /// Once settled, only base workers' are found. A machine's is reached through its worker.
    pub(crate) fn touched_statuses(&self) -> impl Iterator<Item = (&String, &Versioned<Status>)> {
        self.touched(self.statuses.iter(), |name| self.statuses.get_key_value(name))
    }
}
