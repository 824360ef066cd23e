//! As its parents near their end, a trial acts as a notice, so that its machine is ready. Nothing safe rests on this.

use std::collections::BTreeMap;
use std::time::Duration;

use super::writes::put_trial;
use crate::basics::time::{MINUTE, SECOND, Time};
use crate::model::array::member_id;
use crate::model::chore::{Chore, Due};
use crate::model::trial::{ExpectedTrial, Trial};
use crate::model::worker::{Held, Worker};
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;
use crate::table::{Expected, Versioned, Write};

/// Every pass reads every notice, so none is given for a later time.
const NEAR: Duration = MINUTE.saturating_mul(15);
/// Less progress than this says little of when a trial will end.
const TELLING_PROGRESS: f64 = 0.05;
/// A run that is over sooner ends before any machine could boot for its dependants.
const HERALD_AFTER: Duration = SECOND.saturating_mul(10);
/// Of an array, only the first members become notices.
const NOTICES_OF_ARRAY: u32 = 16;
/// How long past its time a notice for a dependant still holds machines.
const NOTICE_PATIENCE: Duration = MINUTE.saturating_mul(5);

/// When the trials that run are likely to end.
pub struct Outlook<'a> {
    snapshot: &'a Snapshot,
    running: BTreeMap<&'a str, (&'a Worker, &'a Held)>,
    /// By task, from the shortest.
    run_times: BTreeMap<String, Vec<Duration>>,
    now: Time,
}

impl<'a> Outlook<'a> {
    /// `successes` are the latest, of any task.
    pub fn new(snapshot: &'a Snapshot, successes: Vec<Trial>, now: Time) -> Outlook<'a> {
        let on = |worker: &'a Worker| worker.running().map(move |held| (held.trial.as_str(), (worker, held)));
        let mut run_times: BTreeMap<String, Vec<Duration>> = BTreeMap::new();
        successes.into_iter().for_each(|trial| run_times.entry(trial.task).or_default().push(trial.ran_for.0));
        run_times.values_mut().for_each(|times| times.sort());
        Outlook { snapshot, running: snapshot.all_workers().flat_map(on).collect(), run_times, now }
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// When the last of these ends, if they all run and that is near.
    pub fn end_of(&self, ids: &[String]) -> Option<Time> {
        let ends: Option<Vec<Time>> = ids.iter().map(|id| self.end_of_one(id)).collect();
        ends?.into_iter().max().filter(|end| *end <= self.now + NEAR)
    }

    /// By the progress that it reports, or else by the median of its task's runs that lasted longer.
    fn end_of_one(&self, id: &str) -> Option<Time> {
        let (worker, held) = self.running.get(id).filter(|(_, held)| held.stop.is_none())?;
        let age = self.now.since(held.started_at);
        let by_progress = || {
            let report = self.snapshot.status(worker)?.attempts.iter().find(|it| it.attempt == held.attempt)?;
            let done = report.progress.as_ref()?.fraction.filter(|done| (TELLING_PROGRESS..=1.0).contains(done))?;
            Some(age.div_f64(done))
        };
        let by_history = || {
            let times = self.run_times.get(&held.task)?;
            let longer = &times[times.partition_point(|time| *time <= age)..];
            longer.get(longer.len() / 2).copied()
        };
        Some(held.started_at + by_progress().or_else(by_history)?.min(held.timeout.0))
    }

    /// How many of these leave a slot that the child could take.
    pub fn slots_for(&self, child: &Trial, ids: &[String]) -> usize {
        let Some(task) = self.snapshot.config.task(&child.task) else { return 0 };
        let needs = child.needs.over(&task.needs);
        let workers = ids.iter().filter_map(|id| self.running.get(id.as_str())).map(|(worker, _)| worker);
        workers.filter(|it| needs.unmet(&it.hardware, it.instance_type(), &it.labels).is_none()).count()
    }

    /// Whether nothing but its parents keeps it out of a queue that is served.
    pub fn would_start(&self, child: &Trial) -> bool {
        child.blocked_by().is_some_and(|after| after.is_linked())
            && child.batch.as_ref().is_none_or(|batch| self.snapshot.batch_hold(batch).is_none())
    }

    pub fn next_look(&self, id: &str) -> Time {
        let age = self.running.get(id).map_or(Duration::MAX, |(_, held)| self.now.since(held.started_at));
        self.now + (age / 4).clamp(HERALD_AFTER, MINUTE)
    }
}

pub(super) fn herald_later(id: &str, now: Time) -> Write {
    Chore::Herald { id: id.to_owned() }.into_write(Due::At(now + HERALD_AFTER))
}

fn notice_ids(trial: &Trial) -> Vec<String> {
    match &trial.array {
        Some(array) => (0..array.size.min(NOTICES_OF_ARRAY)).map(|index| member_id(&trial.id, index)).collect(),
        None => vec![trial.id.clone()],
    }
}

pub(super) fn withdraw_notices(trial: &Trial) -> Vec<Write> {
    let ids = trial.after.iter().filter(|after| after.expected_at.is_some()).flat_map(|_| notice_ids(trial));
    ids.map(|id| Write::delete(Key::expected_trial(&id))).collect()
}

/// Makes a notice of a trial whose parents should all have ended at `due`. Its first `spared` trials need no machine of
/// their own, as they take their parents' slots. Returns how many trials it stands for, those included.
pub fn herald(child: &Versioned<Trial>, due: Time, spared: usize, now: Time) -> (Vec<Write>, usize) {
    let (mut trial, ids) = (child.value.clone(), notice_ids(&child.value));
    let told = trial.after.as_mut().and_then(|after| after.expected_at.replace(due));
    if ids.len() <= spared || told.is_some_and(|told| told.since(due).max(due.since(told)) < HERALD_AFTER * 3) {
        return (Vec::new(), ids.len());
    }
    let notice = |id: &String| {
        let (task, tenant, needs) = (trial.task.clone(), trial.tenant.clone(), trial.needs.clone());
        let expires = due + NOTICE_PATIENCE;
        let notice = ExpectedTrial { id: id.clone(), task, tenant, needs, sent_at: now, due, expires };
        Write::put(Key::expected_trial(id), Record::ExpectedTrial(notice))
    };
    let mut writes = Vec::from_iter(ids[spared..].iter().map(notice));
    writes.push(put_trial(trial, Expected::Version(child.version)));
    (writes, ids.len())
}
