//! A cluster pool's allocator: read the orders, make one call to the scheduler, write the report.
//!
//! It may die at any call, and any call that fails may have taken effect. An allocation is submitted only after a
//! conditional write has said so, and whoever finds that word never submits it again, but looks for it by name.

pub mod keys;

use std::time::Duration;

use spillway_engine::allocator::{Act, AllocatorState, Standby};
pub use spillway_engine::allocator::{AllocatorOptions, Listed, Look, Submitted};
use spillway_engine::basics::time::SECOND;
use spillway_engine::model::allocator::{AllocatorOrders, AllocatorReport, JobState, Request};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Expected, Wake, Write};

pub use self::keys::Unequipped;
use crate::store::{Store, StoreError, read};

const POLL: Duration = SECOND;
/// Between two calls to the scheduler, so that a burst of submits is no flood.
const BREATH: Duration = Duration::from_millis(200);
/// While it stands by, or cannot use its mailbox.
const SLOW_POLL: Duration = SECOND.saturating_mul(5);

/// The scheduler, and the files that its jobs find. Each call times out by itself.
pub trait Cluster: Sync {
    /// Jobs of the user's, at least those that `look` asks for. An error says nothing of any job.
    fn list(&self, request: &Request, look: &Look) -> impl Future<Output = Result<Vec<Listed>, String>> + Send;

    /// Puts fresh keys where the allocation's job finds them.
    fn equip(&self, name: &str) -> impl Future<Output = Result<(), Unequipped>> + Send;

    fn submit(&self, request: &Request, name: &str, job_name: &str) -> impl Future<Output = Submitted> + Send;

    fn cancel(&self, request: &Request, ids: &[String]) -> impl Future<Output = Result<(), String>> + Send;

    /// The end of what the allocation's job printed, or why that cannot be read.
    fn output(&self, name: &str) -> String;

    /// The allocations that have files.
    fn equipped(&self) -> Vec<String>;

    fn remove_files(&self, name: &str);
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    After(Duration),
    /// It was told to stop, or its pool has gone.
    Exit,
}

#[derive(Clone, Debug)]
pub struct Allocator {
    options: AllocatorOptions,
    /// `None` while another acts.
    state: Option<AllocatorState>,
    standby: Standby,
    /// The session that it last said it stands by for.
    waits_for: Option<String>,
    /// What the report should be found as. `None` until it has been read.
    expected: Option<Expected>,
    /// As last ordered. It says which scheduler to ask, also once the orders are gone.
    request: Option<Request>,
    owes_tidying: bool,
    is_leaving: bool,
    failed_steps: u32,
}

impl Allocator {
    pub fn new(options: AllocatorOptions) -> Allocator {
        Allocator {
            options,
            state: None,
            standby: Standby::default(),
            waits_for: None,
            expected: None,
            request: None,
            owes_tidying: true,
            is_leaving: false,
            failed_steps: 0,
        }
    }

    /// The next steps withdraw what is queued, and say that it has left.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }

    /// `clock` is monotonic. Whoever drops a step must go on with a new `Allocator`, as after a crash.
    pub async fn step(&mut self, store: &impl Store, cluster: &impl Cluster, clock: &impl Fn() -> Duration) -> Next {
        let seated = self.find_report(store, clock).await;
        let Some(state) = &mut self.state else {
            self.note(seated);
            return if self.is_leaving { Next::Exit } else { Next::After(SLOW_POLL) };
        };
        if self.is_leaving {
            state.leave(clock());
        }
        let ordered = self.read_orders(store, cluster, clock).await;
        let acknowledged = self.report(store, clock).await;
        let act = self.state.as_ref().and_then(|state| state.next(ordered.is_ok(), clock()));
        let has_acted = act.is_some() && self.request.is_some();
        let mut reported = Ok(());
        if let Some((act, request)) = act.zip(self.request.clone()) {
            reported = self.act(store, cluster, &request, act, clock).await;
            reported = reported.and(self.report(store, clock).await);
        }
        self.note(seated.and(ordered).and(acknowledged).and(reported));
        match &self.state {
            Some(state) if state.may_exit(clock()) => Next::Exit,
            _ if self.failed_steps > 1 => Next::After(SLOW_POLL),
            _ => Next::After(if has_acted { BREATH } else { POLL }),
        }
    }

    fn note(&mut self, outcome: Result<(), StoreError>) {
        match &outcome {
            Ok(()) if self.failed_steps > 1 => tracing::info!("the mailbox can be used again"),
            Err(error) if (self.failed_steps + 1).is_power_of_two() && self.failed_steps > 0 => {
                tracing::warn!(%error, "cannot use the mailbox; nothing is submitted meanwhile");
            }
            _ => {}
        }
        self.failed_steps = if outcome.is_ok() { 0 } else { self.failed_steps.saturating_add(1) };
    }

    /// Learns whose the report is, if that is not known, and takes it over if it may.
    async fn find_report(&mut self, store: &impl Store, clock: &impl Fn() -> Duration) -> Result<(), StoreError> {
        if self.expected.is_some() {
            return Ok(());
        }
        let found = read::<AllocatorReport>(store, &Key::allocator_report(&self.options.pool)).await?;
        if let Some(other) = found.as_ref().filter(|found| found.value.session != self.options.session) {
            self.state = None;
            if !self.standby.may_take_over(&self.options.seat, other.version, &other.value, clock()) {
                if self.waits_for.replace(other.value.session.clone()).as_ref() != Some(&other.value.session) {
                    tracing::info!("another allocator is at work on {}; this one stands by", other.value.host);
                }
                return Ok(());
            }
        }
        self.expected = Some(Expected::read(found.as_ref().map(|found| found.version)));
        if self.state.is_none() {
            let last = found.map(|found| found.value).unwrap_or_default();
            tracing::info!(allocations = last.jobs.len(), "acting for pool {}", self.options.pool);
            self.state = Some(AllocatorState::new(self.options.clone(), last, clock()));
            self.owes_tidying = true;
        }
        Ok(())
    }

    async fn read_orders(
        &mut self,
        store: &impl Store,
        cluster: &impl Cluster,
        clock: &impl Fn() -> Duration,
    ) -> Result<(), StoreError> {
        // Files are made after their order, so any that are found first and then not ordered are spent.
        let mut equipped = if self.owes_tidying { cluster.equipped() } else { Vec::new() };
        let orders = read::<AllocatorOrders>(store, &Key::allocator_orders(&self.options.pool)).await?;
        let (orders, Some(state)) = (orders.map(|orders| orders.value), &mut self.state) else { return Ok(()) };
        equipped.extend(state.jobs().iter().map(|job| job.name.clone()));
        state.receive(orders.as_ref(), clock());
        equipped.iter().filter(|name| state.is_spent(name)).for_each(|name| cluster.remove_files(name));
        self.owes_tidying = false;
        self.request = orders.map(|orders| orders.request).or(self.request.take());
        Ok(())
    }

    async fn act(
        &mut self,
        store: &impl Store,
        cluster: &impl Cluster,
        request: &Request,
        act: Act,
        clock: &impl Fn() -> Duration,
    ) -> Result<(), StoreError> {
        let Some(state) = &mut self.state else { return Ok(()) };
        match act {
            Act::List(look) => {
                let asked_at = clock();
                let answer = cluster.list(request, &look).await.inspect_err(|cause| tracing::warn!("{cause}"));
                for name in state.note_listed(request.scheduler, &look, answer, (asked_at, clock())) {
                    state.note_output(&name, &cluster.output(&name));
                    let job = state.jobs().iter().find(|job| job.name == name);
                    if let Some((Some(id), JobState::Ended { said, .. })) = job.map(|job| (&job.id, &job.state)) {
                        tracing::info!(allocation = name, job = id, "ended: {said}");
                    }
                }
                self.owes_tidying = true;
            }
            Act::Cancel(ids) => {
                tracing::info!(jobs = ids.join(","), "cancelling");
                if let Err(cause) = cluster.cancel(request, &ids).await {
                    tracing::warn!("{cause}");
                }
                state.note_cancelled(ids, clock());
            }
            Act::Renew(name) => {
                let outcome = cluster.equip(&name).await.inspect_err(|cause| tracing::warn!(name, "{cause}"));
                state.note_equipped(&name, outcome.map_err(|cause| cause.to_string()), clock());
            }
            Act::Submit(name) => return self.submit(store, cluster, request, &name, clock).await,
        }
        Ok(())
    }

    async fn submit(
        &mut self,
        store: &impl Store,
        cluster: &impl Cluster,
        request: &Request,
        name: &str,
        clock: &impl Fn() -> Duration,
    ) -> Result<(), StoreError> {
        let equipped = cluster.equip(name).await.inspect_err(|cause| tracing::warn!(allocation = name, "{cause}"));
        let Some(state) = &mut self.state else { return Ok(()) };
        match equipped {
            Ok(()) => state.note_equipped(name, Ok(()), clock()),
            Err(Unequipped::Passing(cause)) => {
                state.note_equipped(name, Err(cause), clock());
                return Ok(());
            }
            Err(Unequipped::Lasting(cause)) => {
                state.note_submitted(name, Submitted::Refused(cause), clock());
                return Ok(());
            }
        }
        state.intend(name);
        let stored = self.write_report(store, clock).await;
        let Some(state) = &mut self.state else { return stored };
        if stored.is_err() {
            state.abandon(name);
            return stored;
        }
        let answer = cluster.submit(request, name, &state.job_name(name)).await;
        match &answer {
            Submitted::Job(id) => tracing::info!(allocation = name, job = id, "submitted"),
            Submitted::Capped(said) => tracing::info!(allocation = name, "the site's cap is reached: {said}"),
            Submitted::Refused(said) => tracing::warn!(allocation = name, "refused: {said}"),
            Submitted::InDoubt(cause) => tracing::warn!(allocation = name, "it may have been submitted: {cause}"),
        }
        state.note_submitted(name, answer, clock());
        Ok(())
    }

    async fn report(&mut self, store: &impl Store, clock: &impl Fn() -> Duration) -> Result<(), StoreError> {
        match self.write_report(store, clock).await {
            // Most often an earlier write that seemed to fail.
            Err(StoreError::Conflict) => {
                self.find_report(store, clock).await?;
                self.write_report(store, clock).await
            }
            outcome => outcome,
        }
    }

    async fn write_report(&mut self, store: &impl Store, clock: &impl Fn() -> Duration) -> Result<(), StoreError> {
        let Some(state) = &mut self.state else { return Ok(()) };
        let Some((report, is_news)) = state.write_due(clock()) else { return Ok(()) };
        let expected = self.expected.ok_or(StoreError::Conflict)?;
        let key = Key::allocator_report(&self.options.pool);
        let write = Write::put(key, Record::AllocatorReport(report.clone())).expecting(expected);
        let outcome = store.commit(&[if is_news { write.waking(Wake::Scaler) } else { write }]).await;
        match outcome {
            Ok(()) => self.expected = Some(Expected::Version(expected.next_version())),
            Err(StoreError::Conflict) => self.expected = None,
            Err(_) => {}
        }
        state.note_written(outcome.is_ok().then_some(report), clock());
        outcome
    }
}

#[cfg(test)]
mod tests;
