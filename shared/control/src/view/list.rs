//! Trials by the page: the newest first, or a batch's in the order of their ids.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use spillway_engine::basics::text::quote;
use spillway_engine::basics::time::Time;
use spillway_engine::model::reason::Reader;
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::record::trial_list;

use super::trial::{find_retries, scene_for};
use super::{Listing, TrialView, ViewError, passes};
use crate::store::{Query, Store, StoreError, query_all};

const LARGEST_PAGE: usize = 1000;
/// A filter that matches little ends the page early, so that no call reads the whole table.
const ROUNDS: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrialFilter {
    /// Empty for all of them.
    pub states: Vec<String>,
    pub tenant: Option<String>,
    pub task: Option<String>,
    pub batch: Option<String>,
    pub after: Option<String>,
    /// Brought within 1 to 1,000.
    pub limit: usize,
}

/// Trials with their cursors, and the cursor to read on from.
type Stretch = (Vec<(String, Trial)>, Option<String>);

pub async fn trials(store: &impl Store, filter: &TrialFilter, now: Time) -> Result<Listing<TrialView>, ViewError> {
    if let Some(unknown) = filter.states.iter().find(|state| !TrialState::NAMES.contains(&state.as_str())) {
        let (unknown, known) = (quote(unknown), TrialState::NAMES.join(", "));
        return Err(ViewError::Invalid(format!("there is no state {unknown}; the states are {known}")));
    }
    let limit = filter.limit.clamp(1, LARGEST_PAGE);
    let (mut found, mut next) = (Vec::new(), filter.after.clone());
    for round in 0..ROUNDS {
        let size = if round == 0 { limit + 1 } else { LARGEST_PAGE } as u32;
        let (stretch, end) = match &filter.batch {
            Some(batch) => of_batch(store, batch, next, size).await?,
            None => newest(store, filter, next, size).await?,
        };
        found.extend(stretch.into_iter().filter(|(_, trial)| filter.matches(trial)));
        next = end;
        if found.len() >= limit || next.is_none() {
            break;
        }
    }
    if found.len() > limit {
        found.truncate(limit);
        next = found.last().map(|(cursor, _)| cursor.clone());
    }
    let mut found: Vec<Trial> = found.into_iter().map(|(_, trial)| trial).collect();
    // Most trials succeed and few of those are retried, so a list does not pay a read for each.
    let unsuccessful = found.iter_mut().filter(|trial| !matches!(trial.state, TrialState::Succeeded(_)));
    find_retries(store, Vec::from_iter(unsuccessful)).await?;
    let (scene, reader) = (scene_for(store, &found, now).await?, Reader::of(filter.tenant.as_deref()));
    Ok(Listing { items: found.iter().map(|trial| TrialView::new(trial, scene.as_ref(), reader, now)).collect(), next })
}

/// Every member that has been recorded so far.
pub async fn batch_ids(store: &impl Store, batch: &str) -> Result<Vec<String>, StoreError> {
    let members = query_all(store, Query::of(key::batch_partition(batch))).await?;
    Ok(members.into_iter().filter_map(|item| String::try_from(item.record).ok()).collect())
}

impl TrialFilter {
    fn allows_state(&self, state: &str) -> bool {
        self.states.is_empty() || self.states.iter().any(|wanted| wanted == state)
    }

    fn matches(&self, trial: &Trial) -> bool {
        self.allows_state(trial.shown_state())
            && passes(self.tenant.as_deref(), &trial.tenant)
            && passes(self.task.as_deref(), &trial.task)
            && (self.batch.is_none() || self.batch == trial.batch)
    }
}

/// Merges the index's lists, as far back as all of them have been read.
async fn newest(
    store: &impl Store,
    filter: &TrialFilter,
    after: Option<String>,
    size: u32,
) -> Result<Stretch, StoreError> {
    let query =
        |state| Query { after: after.clone(), backwards: true, limit: Some(size), ..Query::of(trial_list(state)) };
    let queries: Vec<Query> =
        TrialState::NAMES.into_iter().filter(|state| filter.allows_state(state)).map(query).collect();
    let pages = try_join_all(queries.iter().map(|query| store.list(query))).await?;
    let horizon = pages.iter().filter_map(|page| page.next.clone()).max();
    // A trial that changes state during the reads may be in two lists. The later version wins.
    let mut items: Vec<_> = pages.into_iter().flat_map(|page| page.items).collect();
    items.sort_by_key(|item| item.version);
    let placed = items.into_iter().filter_map(|item| {
        let (_, order) = item.record.listing(&item.key)?;
        Some((order, Trial::try_from(item.record).ok()?))
    });
    let placed: BTreeMap<String, Trial> = placed.filter(|(order, _)| Some(order) >= horizon.as_ref()).collect();
    Ok((placed.into_iter().rev().collect(), horizon))
}

async fn of_batch(store: &impl Store, batch: &str, after: Option<String>, size: u32) -> Result<Stretch, StoreError> {
    let page = store.query(&Query { after, limit: Some(size), ..Query::of(key::batch_partition(batch)) }).await?;
    let ids = page.items.into_iter().filter_map(|item| String::try_from(item.record).ok());
    let keys: Vec<Key> = ids.map(|id| Key::trial(&id)).collect();
    let trials = store.get_many(&keys).await?.into_iter().filter_map(|item| Trial::try_from(item.record).ok());
    let placed: BTreeMap<String, Trial> = trials.map(|trial| (Key::member(batch, &trial.id).sk, trial)).collect();
    Ok((placed.into_iter().collect(), page.next))
}
