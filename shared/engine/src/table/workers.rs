//! A snapshot's workers and their statuses. Only the snapshot changes them, which keeps what follows from both in step.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Deref, Index};
use std::sync::Arc;

use crate::basics::names;
use crate::model::group::{Group, Instance};
use crate::model::mailbox::Status;
use crate::model::worker::Worker;
use crate::table::Versioned;
use crate::table::lookalikes::{Likeness, Lookalikes, Shared};

/// By name.
#[derive(Clone, Debug, Default)]
pub struct Workers {
    all: BTreeMap<String, Filed>,
    /// All but those that a sample stands for.
    sampled: BTreeMap<String, Shared>,
    /// By the tenant of their attempts.
    lookalikes: BTreeMap<String, Vec<Lookalikes>>,
}

#[derive(Clone, Debug)]
struct Filed {
    stored: Shared,
    /// What it shares with its lookalikes, if it is simply busy.
    like: Option<Arc<Likeness>>,
}

/// By mailbox: those of the workers, and of agents that wait to be let in.
#[derive(Clone, Debug, Default)]
pub struct Statuses {
    all: BTreeMap<String, Versioned<Status>>,
    unclaimed: BTreeSet<String>,
}

impl Workers {
    pub fn get(&self, name: &str) -> Option<&Versioned<Worker>> {
        self.all.get(name).map(|filed| &*filed.stored)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.all.contains_key(name)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> + Clone {
        self.all.keys()
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Versioned<Worker>> + Clone {
        self.all.values().map(|filed| &*filed.stored)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Versioned<Worker>)> {
        self.keys().zip(self.values())
    }

    /// In order of name, without the [`Lookalikes::others`].
    pub fn sampled(&self) -> impl ExactSizeIterator<Item = &Versioned<Worker>> {
        self.sampled.values().map(|stored| &**stored)
    }

    /// Those that have more machines than samples.
    pub fn lookalikes(&self) -> impl Iterator<Item = &Lookalikes> {
        self.lookalikes.values().flatten().filter(|alike| alike.others().len() > 0)
    }

    pub fn is_a_lookalike(&self, name: &str) -> bool {
        self.all.get(name).is_some_and(|filed| filed.like.is_some())
    }

    /// Makes every worker stand for itself, until it next changes. Plans are held against those that this gives.
    pub fn break_up_lookalikes(&mut self) {
        self.lookalikes.clear();
        self.all.values_mut().for_each(|filed| filed.like = None);
        self.sampled = self.all.iter().map(|(name, filed)| (name.clone(), filed.stored.clone())).collect();
    }

    /// Each instance with its record. A listing that is sorted costs no search.
    pub fn listed_in<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = (&'a Instance, Option<&'a Worker>)> {
        self.beside(group).map(|(instance, filed)| (instance, filed.map(|filed| &filed.stored.value)))
    }

    /// Whether each lookalike is listed by its own group, and passes the test.
    pub fn are_lookalikes_listed(
        &self,
        groups: &BTreeMap<String, Group>,
        test: impl Fn(&Group, &Instance) -> bool,
    ) -> bool {
        let passing = |group: &Group| {
            let is_own = |filed: &Filed| filed.like.as_ref().is_some_and(|it| it.worker.group() == Some(&group.name));
            self.beside(group).filter(|(instance, filed)| filed.is_some_and(is_own) && test(group, instance)).count()
        };
        groups.values().map(passing).sum::<usize>()
            == self.lookalikes.values().flatten().map(Lookalikes::len).sum::<usize>()
    }

    fn beside<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = (&'a Instance, Option<&'a Filed>)> {
        let mut ahead = self.all.range::<str, _>(..);
        group.instances.iter().map(move |instance| {
            let is_its = |(name, _): &(&String, &Filed)| **name == instance.id;
            let found = ahead.next().filter(is_its).or_else(|| {
                ahead = self.all.range::<str, _>((Bound::Included(instance.id.as_str()), Bound::Unbounded));
                ahead.next().filter(is_its)
            });
            (instance, found.map(|(_, filed)| filed))
        })
    }

    pub(super) fn set(&mut self, name: &str, stored: Option<Versioned<Worker>>, statuses: &mut Statuses) {
        let before = self.take(name);
        if let Some(stored) = stored {
            let like = statuses.get(&stored.value.mailbox).and_then(|it| Likeness::of(&stored.value, &it.value));
            statuses.review(&stored.value.mailbox, Some(&stored.value));
            self.file(name, Arc::new(stored), like);
        } else if let Some(before) = before {
            statuses.review(&before.value.mailbox, None);
        }
    }

    fn take(&mut self, name: &str) -> Option<Shared> {
        let Filed { stored, like } = self.all.remove(name)?;
        let Some(like) = like else { return self.sampled.remove(name) };
        let tenant = &like.worker.attempts[0].tenant;
        let lookalikes = self.lookalikes.get_mut(tenant)?;
        lookalikes.iter_mut().find(|alike| Arc::ptr_eq(&alike.like, &like))?.remove(name, &mut self.sampled);
        lookalikes.retain(|alike| alike.len() > 0);
        if lookalikes.is_empty() {
            self.lookalikes.remove(tenant);
        }
        Some(stored)
    }

    fn file(&mut self, name: &str, stored: Shared, like: Option<Likeness>) {
        // A status finds its worker by that name.
        let like = like.filter(|_| name == stored.value.name && name == names::worker_of(&stored.value.mailbox));
        let like = like.map(|like| {
            let lookalikes = self.lookalikes.entry(like.worker.attempts[0].tenant.clone()).or_default();
            let place = lookalikes.iter().position(|alike| *alike.like == like).unwrap_or(lookalikes.len());
            lookalikes.extend((place == lookalikes.len()).then(|| Lookalikes::new(Arc::new(like))));
            lookalikes[place].add(stored.clone(), &mut self.sampled);
            lookalikes[place].like.clone()
        });
        self.sampled.extend(like.is_none().then(|| (name.to_owned(), stored.clone())));
        self.all.insert(name.to_owned(), Filed { stored, like });
    }
}

impl Statuses {
    /// Those whose worker has no record, or has gone.
    pub fn unclaimed(&self) -> impl Iterator<Item = (&String, &Versioned<Status>)> {
        self.unclaimed.iter().filter_map(|mailbox| self.all.get_key_value(mailbox))
    }

    pub(super) fn set(&mut self, mailbox: &str, stored: Option<Versioned<Status>>, workers: &mut Workers) {
        let name = names::worker_of(mailbox);
        if let Some(filed) = workers.all.get(name).filter(|filed| filed.stored.value.mailbox == mailbox) {
            let like = stored.as_ref().and_then(|status| Likeness::of(&filed.stored.value, &status.value));
            if like.as_ref() != filed.like.as_deref()
                && let Some(worker) = workers.take(name)
            {
                workers.file(name, worker, like);
            }
        }
        match stored {
            Some(stored) => self.all.insert(mailbox.to_owned(), stored),
            None => self.all.remove(mailbox),
        };
        self.review(mailbox, workers.get(name).map(|stored| &stored.value).filter(|it| it.mailbox == mailbox));
    }

    fn review(&mut self, mailbox: &str, worker: Option<&Worker>) {
        if worker.is_none_or(|worker| worker.state.is_gone()) && self.all.contains_key(mailbox) {
            self.unclaimed.insert(mailbox.to_owned());
        } else {
            self.unclaimed.remove(mailbox);
        }
    }
}

impl Index<&str> for Workers {
    type Output = Versioned<Worker>;
    fn index(&self, name: &str) -> &Versioned<Worker> {
        &self.all[name].stored
    }
}

impl PartialEq for Workers {
    fn eq(&self, other: &Workers) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Deref for Statuses {
    type Target = BTreeMap<String, Versioned<Status>>;
    fn deref(&self) -> &Self::Target {
        &self.all
    }
}
