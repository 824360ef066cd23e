//! One pass over a snapshot that is up to date: do what the plan says until it says to rest.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use futures::{StreamExt, stream};
use spillway_engine::basics::time::{SECOND, Time};
use spillway_engine::config::Config;
use spillway_engine::model::group::GroupCall;
use spillway_engine::model::scaler::Changed;
use spillway_engine::plan::{self, Change, Plan, Stale, late_starts};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::{Groups, Snapshot};
use spillway_engine::table::{Expected, Op, Write};

use super::kept::Kept;
use super::noting::Noting;
use super::suspects::decide_without_poison;
use super::{cancel_progress, chores, healing, orphans, refresh};
use crate::cloud::{Clock, Fleet};
use crate::store::{Store, StoreError};
use crate::{contain, load, side_by_side};

/// A change that fails this often, though nobody else touched its records, is left to the next pass.
const TRIES: u32 = 3;
/// A step may hold an input of 256 KiB several times over, so this many may take 80 MB.
const STEPS_AT_ONCE: usize = 64;
/// Silence is counted on no older statuses.
const FRESH: Duration = SECOND.saturating_mul(5);

/// False if there is more to do.
pub(super) async fn run(
    store: &Noting<'_, impl Store>,
    fleet: &impl Fleet,
    clock: &impl Clock,
    kept: &mut Kept,
    told: &Changed,
    deadline: Time,
    changes: &mut u32,
) -> Result<bool, StoreError> {
    let mut has_fresh_heads = kept.is_new();
    let (snapshot, mut all_heard_at) = (&mut kept.snapshot, kept.has_all_statuses.then(|| clock.now()));
    let (failures, stale, in_doubt) = (BTreeMap::new(), Vec::new(), take(&mut kept.in_doubt));
    let mut pass = Pass { store, fleet, clock, deadline, snapshot, failures, stale, in_doubt, changes };
    cancel_progress::stop_running(store, clock, pass.snapshot).await?;
    let mut chore_time = Some(chores::SLICE);
    loop {
        let now = clock.now();
        if now >= deadline {
            return Ok(false);
        }
        let is_deaf = all_heard_at.is_none_or(|at| now.since(at) > FRESH);
        match decide_without_poison(pass.snapshot, |snapshot| plan::plan(snapshot, now)) {
            Plan::Commit(changes) if is_deaf && changes.iter().any(|change| change.subject == Key::heartbeats()) => {
                refresh::all_statuses(store, pass.snapshot).await?;
                all_heard_at = Some(clock.now());
            }
            Plan::Commit(changes) if pass.may_meet_a_late_start(&changes) => pass.shut_out_late_starts(now).await?,
            // A start finds out that its trial is gone, but a request for a machine would not.
            Plan::Commit(changes) if !has_fresh_heads && changes.iter().any(Change::decides) => {
                has_fresh_heads = true;
                let gone = healing::gone_entries(store, pass.snapshot, told).await?;
                if gone.is_empty() {
                    pass.commit(changes, now).await?;
                }
                gone.into_iter().for_each(|entry| pass.forget(entry));
            }
            Plan::Commit(changes) => pass.commit(changes, now).await?,
            Plan::ReadQueues(queues) => load::deepen(store, pass.snapshot, &queues).await?,
            // A chore may queue a trial, so no machine is let go before it is done.
            Plan::ReadGroups | Plan::Rest { .. } if chore_time.is_some() && pass.has_chores(now) => {
                chore_time = pass.do_chores(chore_time.unwrap_or_default()).await?;
            }
            Plan::ReadGroups => pass.read_groups(now).await,
            Plan::Call(calls) => pass.call(calls).await,
            Plan::Rest { .. } => break,
        }
    }
    if !pass.stale.is_empty()
        && let Err(error) = orphans::delete(store, &pass.stale).await
    {
        tracing::warn!(%error, "stale places in the queues are left to the next pass");
    }
    if pass.snapshot.cancels_in_progress.is_empty() {
        return Ok(chore_time.is_some() || !pass.has_chores(clock.now()));
    }
    *pass.changes += cancel_progress::advance(store, clock, pass.snapshot, deadline).await?;
    Ok(false)
}

struct Pass<'a, S, F, C> {
    store: &'a Noting<'a, S>,
    fleet: &'a F,
    clock: &'a C,
    deadline: Time,
    snapshot: &'a mut Snapshot,
    failures: BTreeMap<Key, u32>,
    stale: Vec<Key>,
    /// The subjects of changes that gave no answer, and that may land yet.
    in_doubt: BTreeSet<Key>,
    changes: &'a mut u32,
}

/// Of a change's writes, only those that the snapshot holds are kept.
enum Tried {
    Committed(Vec<Write>),
    Stale(Key),
    Failed { subject: Key, writes: Vec<Write>, error: StoreError },
    OutOfTime,
}

impl<S: Store, F: Fleet, C: Clock> Pass<'_, S, F, C> {
    async fn commit(&mut self, changes: Vec<Change>, now: Time) -> Result<(), StoreError> {
        let config = &self.snapshot.config;
        let at_once = STEPS_AT_ONCE / changes.iter().map(|change| change.steps.len()).fold(1, usize::max);
        let tries: Vec<_> = changes.into_iter().map(|change| self.try_change(change, config, now)).collect();
        let mut failed = Vec::new();
        for tried in stream::iter(tries).buffer_unordered(at_once.max(1)).collect::<Vec<_>>().await {
            match tried {
                Tried::Committed(writes) => {
                    *self.changes += 1;
                    writes.iter().for_each(|write| self.note_seen(write));
                    self.snapshot.apply(writes);
                }
                Tried::Stale(entry) => {
                    self.forget(entry.clone());
                    self.stale.push(entry);
                }
                Tried::Failed { subject, writes, error } => {
                    if matches!(error, StoreError::Unavailable(_)) && !writes.is_empty() {
                        self.in_doubt.insert(subject.clone());
                    }
                    failed.push((subject, writes, error));
                }
                Tried::OutOfTime => {}
            }
        }
        if failed.is_empty() { Ok(()) } else { self.recover(failed).await }
    }

    fn may_meet_a_late_start(&self, changes: &[Change]) -> bool {
        !self.in_doubt.is_empty() && changes.iter().any(|it| late_starts::starts_under_a_limit(it, self.snapshot))
    }

    async fn shut_out_late_starts(&mut self, now: Time) -> Result<(), StoreError> {
        for _ in 0..TRIES {
            let rewrites = late_starts::rewrites(self.snapshot, &self.in_doubt);
            self.in_doubt = rewrites.iter().map(|rewrite| rewrite.subject.clone()).collect();
            self.commit(rewrites, now).await?;
            if self.in_doubt.is_empty() || self.clock.now() >= self.deadline {
                return Ok(());
            }
        }
        Err(StoreError::Unavailable("a start that gave no answer may still land".to_owned()))
    }

    /// The other processes hear of it through the journal.
    fn forget(&mut self, entry: Key) {
        self.snapshot.remove(&entry);
        self.store.notes().unseen.add(entry);
    }

    /// The snapshot has this write. A new worker may have a status that was of no interest before.
    fn note_seen(&mut self, write: &Write) {
        if write.op != Op::Check {
            self.in_doubt.remove(&write.key);
            self.store.notes().unseen.remove(&write.key);
        }
        if let (Op::Put { record, .. }, Expected::Absent) = (&write.op, write.expect)
            && let Record::Worker(worker) = record.as_ref()
        {
            self.store.notes().unseen.add(Key::status(&worker.mailbox));
        }
    }

    fn has_chores(&self, now: Time) -> bool {
        let (noted, agenda) = (self.store.notes().chore, self.snapshot.agenda);
        noted.is_some_and(|due| agenda.is_none_or(|next| due < next))
            || agenda.is_some_and(|next| next <= now)
            || !self.snapshot.dormant_batches().is_empty()
            || !self.snapshot.stragglers().is_empty()
    }

    /// Returns how much of this time is left, if any is and the chores are finished.
    async fn do_chores(&mut self, time: Duration) -> Result<Option<Duration>, StoreError> {
        let until = self.deadline.min(self.clock.now() + time);
        let progress = chores::run(self.store, self.clock, self.snapshot, until).await?;
        *self.changes += progress.done;
        self.store.notes().chore = None;
        let unseen = self.store.notes().unseen.clone();
        if unseen.iter().next().is_some() && refresh::apply(self.store, self.snapshot, &unseen).await?.is_some() {
            self.store.notes().unseen = Default::default();
        }
        // Each go costs some, so that a clock which stands still cannot keep the pass here.
        let left = until.since(self.clock.now()).checked_sub(chores::SLICE / 16);
        Ok(left.filter(|_| progress.is_finished))
    }

    async fn try_change(&self, change: Change, config: &Config, now: Time) -> Tried {
        if self.clock.now() >= self.deadline {
            return Tried::OutOfTime;
        }
        let (subject, reads) = (change.subject.clone(), change.reads());
        let items = match if reads.is_empty() { Ok(Vec::new()) } else { self.store.get_many(&reads).await } {
            Ok(items) => items,
            Err(error) => return Tried::Failed { subject, writes: Vec::new(), error },
        };
        let mut writes = match contain(async { change.complete(items, config, now) }).await {
            Ok(Ok(writes)) => writes,
            Ok(Err(Stale(entry))) => return Tried::Stale(entry),
            Err(cause) => {
                let error = StoreError::Unreadable { key: subject.clone(), cause };
                return Tried::Failed { subject, writes: Vec::new(), error };
            }
        };
        let committed = self.store.commit(&writes).await.inspect(|()| writes.iter().for_each(log));
        writes.retain(|write| Snapshot::holds(&write.key));
        match committed {
            Ok(()) => Tried::Committed(writes),
            Err(error) => Tried::Failed { subject, writes, error },
        }
    }

    /// A failed write may have lost a race or may have gone through, so whatever it touched is read again before the
    /// plan goes on. If even that fails, the pass knows too little and ends.
    async fn recover(&mut self, failed: Vec<(Key, Vec<Write>, StoreError)>) -> Result<(), StoreError> {
        let touched = failed.iter().flat_map(|(_, writes, _)| writes).map(|write| &write.key);
        let keys: Vec<Key> = touched.cloned().collect();
        let items = if keys.is_empty() { Vec::new() } else { self.store.get_many(&keys).await? };
        let versions: BTreeMap<&Key, u64> = items.iter().map(|item| (&item.key, item.version)).collect();
        for (subject, writes, error) in failed {
            let moved = |write: &Write| !write.expect.holds(versions.get(&write.key).copied());
            let failures = self.failures.entry(subject.clone()).or_default();
            *failures += if writes.iter().any(moved) { 1 } else { TRIES };
            if *failures >= TRIES * TRIES {
                tracing::warn!(record = subject.sk, %error, "a change is left to the next pass");
                self.snapshot.set_aside.insert(subject);
            }
        }
        keys.iter().for_each(|key| self.snapshot.remove(key));
        items.into_iter().for_each(|item| self.snapshot.insert(item));
        Ok(())
    }

    async fn read_groups(&mut self, now: Time) {
        let groups = match self.fleet.groups().await {
            Ok(groups) => groups,
            Err(error) => {
                tracing::warn!(%error, "the groups cannot be read, so none is changed");
                self.snapshot.groups = Groups::Unknown;
                return;
            }
        };
        let (fleet, snapshot) = (self.fleet, &*self.snapshot);
        let with_launches = |mut group: spillway_engine::model::group::Group| async move {
            if let Some(since) = plan::launches_wanted(snapshot, &group, now) {
                match fleet.launches(&group.name, since).await {
                    Ok(launches) => group.launches = launches,
                    Err(error) => tracing::warn!(group = group.name, %error, "its scaling activities cannot be read"),
                }
            }
            (group.name.clone(), group)
        };
        let groups = side_by_side(groups.into_iter().map(with_launches).collect()).await;
        self.snapshot.groups = Groups::Read(groups.into_iter().collect());
    }

    async fn call(&mut self, calls: BTreeMap<String, Vec<GroupCall>>) {
        let calls: Vec<_> = calls.into_iter().map(|(group, calls)| self.call_in_order(group, calls)).collect();
        for (name, made, refusal) in side_by_side(calls).await {
            *self.changes += made.len() as u32;
            if let Groups::Read(groups) = &mut self.snapshot.groups
                && let Some(group) = groups.get_mut(&name)
            {
                made.iter().for_each(|call| group.apply(call));
            }
            self.snapshot.refusals.extend(refusal.map(|refusal| (name, refusal)));
        }
    }

    /// Returns the calls that succeeded, and the error of the first that failed.
    async fn call_in_order(&self, group: String, calls: Vec<GroupCall>) -> (String, Vec<GroupCall>, Option<String>) {
        let (mut made, mut refusal) = (Vec::new(), None);
        for call in calls {
            if self.clock.now() >= self.deadline {
                break;
            }
            match self.fleet.call(&group, &call).await {
                Ok(()) => {
                    tracing::info!(group, %call, "called Auto Scaling");
                    made.push(call);
                }
                Err(error) => {
                    tracing::warn!(group, %call, %error, "Auto Scaling refused; the next pass tries again");
                    refusal.get_or_insert(error.0);
                    if call.must_precede_the_rest() {
                        break;
                    }
                }
            }
        }
        (group, made, refusal)
    }
}

fn log(write: &Write) {
    let Op::Put { record, .. } = &write.op else { return };
    match record.as_ref() {
        Record::Decision(decision) => {
            let (pool, worker, desired) = (&decision.pool, &decision.worker, decision.desired);
            tracing::info!(action = ?decision.action, pool, worker, desired, reason = &*decision.reason, "decided");
        }
        Record::Event(event) => {
            tracing::info!(id = event.id, state = event.state, worker = event.worker, code = event.code, "recorded");
        }
        _ => {}
    }
}
