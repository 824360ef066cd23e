//! Does the chores that are due, a slice at a time, so that a huge array or fan-in holds up no other work.
//!
//! The list is read only when there is cause: a chore was written, the agenda's time has come, or it is the minute's
//! tick. So a deployment without pipelines pays one query a minute.

mod arrays;
mod batches;
mod heralds;
mod links;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::lock::Mutex;
use futures::{StreamExt, stream};
use spillway_engine::basics::time::{MINUTE, SECOND, Time};
use spillway_engine::model::chore::{Agenda, Chore, Due};
use spillway_engine::model::trial::Trial;
use spillway_engine::table::key::Key;
use spillway_engine::table::pipeline_keys::CHORES;
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::Snapshot;
use spillway_engine::table::{Item, Write};
use spillway_engine::transition;

use crate::cloud::Clock;
use crate::store::{Query, Store, StoreError};
use crate::{contain, ranges, retry};

/// A pass gives its chores this long, and the next pass goes on.
pub(super) const SLICE: Duration = SECOND;
/// The ends that one transaction counts take two writes each at most.
const PAGE: u32 = 48;
const MOST_ROUNDS: u32 = 64;
/// A chore may itself make several calls at once.
const LANES_AT_ONCE: usize = 8;

/// What is left of a chore.
enum Left {
    Nothing,
    /// It goes to the back of those that are due.
    More(Chore),
    Later(Chore, Time),
}

struct Chores<'a, S, C> {
    store: &'a S,
    clock: &'a C,
    snapshot: &'a Snapshot,
    retention: Duration,
    until: Time,
    successes: Mutex<Option<Vec<Trial>>>,
}

pub(super) struct Progress {
    pub done: u32,
    pub is_finished: bool,
}

/// Ends with the agenda up to date.
pub(super) async fn run(
    store: &impl Store,
    clock: &impl Clock,
    snapshot: &Snapshot,
    until: Time,
) -> Result<Progress, StoreError> {
    let chores =
        Chores { store, clock, snapshot, retention: snapshot.config.retention.0, until, successes: Mutex::default() };
    let (mut done, mut next) = (chores.wake_batches().await?, Some(Time(0)));
    for _ in 0..MOST_ROUNDS {
        let page = store.query(&Query { limit: Some(PAGE), ..Query::of(CHORES) }).await?;
        let (now, due_at) = (clock.now(), |item: &Item| item.key.due().map(Due::time));
        let (due, later): (Vec<Item>, Vec<Item>) = page.items.into_iter().partition(|item| due_at(item) <= Some(now));
        if due.is_empty() {
            next = later.first().and_then(due_at);
            break;
        }
        done += chores.round(due).await?;
        if chores.is_out_of_time() {
            break;
        }
    }
    if next != snapshot.agenda {
        let put = |at| Write::put(Key::agenda(), Record::Agenda(Agenda(at)));
        store.commit(&[next.map_or(Write::delete(Key::agenda()), put)]).await?;
    }
    Ok(Progress { done, is_finished: next != Some(Time(0)) })
}

impl<S: Store, C: Clock> Chores<'_, S, C> {
    fn is_out_of_time(&self) -> bool {
        self.clock.now() >= self.until
    }

    async fn round(&self, due: Vec<Item>) -> Result<u32, StoreError> {
        let lanes = Vec::from_iter(self.lanes(due).await?.into_iter().map(|lane| self.do_in_order(lane)));
        let results: Vec<_> = stream::iter(lanes).buffer_unordered(LANES_AT_ONCE).collect().await;
        let finished = Vec::from_iter(results.iter().flatten().flat_map(|(_, finished)| finished).cloned());
        if !finished.is_empty() {
            self.store.delete_all(&finished).await?;
        }
        results.into_iter().map(|result| result.map(|(done, _)| done)).sum()
    }

    /// Chores that would write to one trial share a lane. So does the linking of a trial with that of its parent, which
    /// takes far fewer calls if the parent goes first.
    async fn lanes(&self, due: Vec<Item>) -> Result<Vec<Vec<Item>>, StoreError> {
        let linking = due.iter().filter_map(|item| match &item.record {
            Record::Chore(Chore::Link { id, .. }) => Some(id.as_str()),
            _ => None,
        });
        let linking = Some(Vec::from_iter(linking)).filter(|ids| ids.len() > 1);
        let children = ranges::trials(self.store, linking.unwrap_or_default()).await?;
        let (mut lanes, mut places) = (Vec::<Vec<Item>>::new(), BTreeMap::new());
        for item in due {
            let Record::Chore(chore) = &item.record else { continue };
            let subject = chore.subject().to_owned();
            let after = children.get(&subject).and_then(|child| child.value.after.as_ref());
            let of_parent =
                after.and_then(|after| after.inline.iter().filter_map(|it| places.get(&it.id).copied()).max());
            let place = *places.entry(subject).or_insert(of_parent.unwrap_or(lanes.len()));
            lanes.resize_with(lanes.len().max(place + 1), Vec::new);
            lanes[place].push(item);
        }
        Ok(lanes)
    }

    /// Returns how many got somewhere, and the keys of those that are finished.
    async fn do_in_order(&self, lane: Vec<Item>) -> Result<(u32, Vec<Key>), StoreError> {
        let (mut counts, mut others) = (BTreeMap::<String, Vec<Item>>::new(), Vec::new());
        for item in lane {
            match item.record {
                Record::Chore(Chore::Count { ref element, .. }) => {
                    counts.entry(element.array.clone()).or_default().push(item)
                }
                Record::Chore(chore) => others.push((item.key, chore)),
                _ => {}
            }
        }
        let (mut done, mut finished) = (0, Vec::new());
        for (array, ends) in &counts {
            self.count(array, ends).await?;
            done += 1;
        }
        for (key, chore) in others {
            if done > 0 && self.is_out_of_time() {
                break;
            }
            let (chore, due) = match self.try_chore(&chore).await? {
                Left::Nothing => {
                    done += 1;
                    finished.push(key);
                    continue;
                }
                Left::More(chore) => (chore, Due::AtOnce(self.clock.now())),
                Left::Later(chore, at) => (chore, Due::At(at)),
            };
            done += 1;
            let put = chore.into_write(due);
            if put.key != key {
                self.store.commit(&[Write::delete(key), put]).await?;
            }
        }
        Ok((done, finished))
    }

    /// One that meets a damaged item or a bug is put off, so that it costs only itself.
    async fn try_chore(&self, chore: &Chore) -> Result<Left, StoreError> {
        let (cause, wait) = match contain(retry(|| self.do_chore(chore))).await {
            Ok(Ok(left)) => return Ok(left),
            Ok(Err(StoreError::Conflict)) => (StoreError::Conflict.to_string(), SECOND),
            Ok(Err(error @ StoreError::Unavailable(_))) => (error.to_string(), SECOND * 5),
            Ok(Err(error)) => (error.to_string(), MINUTE * 5),
            Err(panic) => (panic, MINUTE * 5),
        };
        tracing::warn!(subject = chore.subject(), cause, "a chore is put off");
        Ok(Left::Later(chore.clone(), self.clock.now() + wait))
    }

    async fn do_chore(&self, chore: &Chore) -> Result<Left, StoreError> {
        match chore.clone() {
            Chore::Link { id, search } => self.link(id, search).await,
            Chore::Tell { id, version, after } => self.tell(id, version, after).await,
            Chore::Herald { id } => self.herald(id).await,
            Chore::Array { id, version, after } => self.tend(id, version, after).await,
            Chore::SetApart { batch, after } => self.set_apart(batch, after).await,
            Chore::Count { .. } => unreachable!("ends are counted together"),
        }
    }

    fn look_ahead(&self) -> u32 {
        transition::look_ahead(self.snapshot)
    }
}
