//! A batch as a table: a row for each trial that was submitted, in which its latest retry stands for it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::model::array::member_id;
use spillway_engine::model::trial::{Payload, Trial};
use spillway_engine::table::key::Key;

use super::super::find::{find_trials, read_trials, with_retries};
use super::super::trial::results_of;
use super::super::{TrialResult, ViewError};
use super::roster::{Roster, counting_order};
use crate::store::{Store, StoreError};

const STRETCH: usize = 2000;

/// A trial or an array that is no retry of another in its batch.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Member")]
pub struct Origin {
    pub id: String,
    /// Its size, if it is an array.
    pub array: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct BatchRow {
    /// As it was first submitted.
    pub id: String,
    pub input: Json,
    pub args: Vec<String>,
    /// Its latest retry, or else itself.
    pub latest: TrialResult,
}

impl Origin {
    pub fn of(trial: &Trial) -> Origin {
        Origin { id: trial.id.clone(), array: trial.array.as_ref().map(|array| array.size) }
    }

    /// An array's members in the order of their indices, or else the trial itself.
    pub fn ids(&self) -> Vec<String> {
        match self.array {
            Some(size) => (0..size).map(|index| member_id(&self.id, index)).collect(),
            None => vec![self.id.clone()],
        }
    }
}

/// In the order of their ids, in which digits count as numbers.
pub async fn batch_origins(store: &impl Store, batch: &str) -> Result<Vec<Origin>, StoreError> {
    let Roster { heads, plain } = Roster::read(store, batch).await?;
    let ids = Vec::from_iter(heads.into_iter().map(|head| head.id).chain(plain));
    let (mut origins, mut retries) = (Vec::new(), BTreeSet::new());
    for stretch in ids.chunks(STRETCH) {
        let trials = with_retries(store, read_trials(store, stretch).await?).await?;
        for trial in trials.into_values().filter(|trial| trial.batch.as_deref() == Some(batch)) {
            origins.push(Origin::of(&trial));
            retries.extend(trial.retried_as);
        }
    }
    origins.retain(|origin| !retries.contains(&origin.id));
    origins.sort_by_cached_key(|origin| counting_order(&origin.id));
    Ok(origins)
}

/// The latest retry of each of these, or else the trial itself, by the id that was asked for.
pub async fn latest(store: &impl Store, ids: &[String]) -> Result<BTreeMap<String, Trial>, StoreError> {
    let mut latest = with_retries(store, find_trials(store, ids).await?).await?;
    let mut followed = BTreeSet::new();
    loop {
        let links = latest.iter().filter_map(|(id, trial)| Some((id.clone(), trial.retried_as.clone()?)));
        let links = Vec::from_iter(links.filter(|link| followed.insert(link.clone())));
        if links.is_empty() {
            return Ok(latest);
        }
        let next = Vec::from_iter(links.iter().map(|(_, retry)| retry.clone()));
        let retries = with_retries(store, find_trials(store, &next).await?).await?;
        latest.extend(links.into_iter().filter_map(|(id, retry)| Some((id, retries.get(&retry)?.clone()))));
    }
}

/// In the order given. One that is past its retention is left out.
pub async fn batch_rows(store: &impl Store, ids: &[String], now: Time) -> Result<Vec<BatchRow>, ViewError> {
    let latest = latest(store, ids).await?;
    let (ids, trials): (Vec<&String>, Vec<&Trial>) = ids.iter().filter_map(|id| Some((id, latest.get(id)?))).unzip();
    let keys = Vec::from_iter(trials.iter().map(|trial| trial.payload_key()));
    let payloads = store.get_many(&keys).await?.into_iter();
    let payloads: BTreeMap<Key, Payload> =
        payloads.filter_map(|it| Some((it.key, it.record.try_into().ok()?))).collect();
    let row = |((id, key), latest): ((&String, &Key), TrialResult)| {
        let Payload { input, args, .. } = payloads.get(key).cloned().unwrap_or_default();
        BatchRow { id: id.clone(), input, args, latest }
    };
    Ok(ids.into_iter().zip(&keys).zip(results_of(store, &trials, now).await?).map(row).collect())
}
