//! The trials that a push or a destroy would reach, to be named before it is made.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde::Serialize;
use spillway_engine::basics::time::Time;
use spillway_engine::config::Config;
use spillway_engine::model::trial::Entry;
use spillway_engine::plan::{Wait, explain};
use spillway_engine::table::key;

use crate::load;
use crate::store::{Query, Store, StoreError, query_all};

/// Waiting trials that a config leaves no way to run, all for one reason.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stranded {
    pub code: &'static str,
    pub reason: String,
    /// From the oldest.
    pub trials: Vec<String>,
}

/// Every waiting trial, from the oldest.
pub async fn waiting(store: &impl Store) -> Result<Vec<Entry>, StoreError> {
    let shards = (0..key::WAITING_SHARDS).map(|shard| query_all(store, Query::of(key::waiting_partition(shard))));
    let items = try_join_all(shards).await?.into_iter().flatten();
    let mut entries: Vec<Entry> = items.filter_map(|item| item.record.try_into().ok()).collect();
    entries.sort_by_key(|entry| entry.submitted_at);
    Ok(entries)
}

/// Asks the planner what it would say with `config` in force, so a preview and the scaler cannot disagree.
pub async fn stranded(store: &impl Store, config: &Config, now: Time) -> Result<Vec<Stranded>, StoreError> {
    let Some(mut snapshot) = load::snapshot(store).await? else { return Ok(Vec::new()) };
    snapshot.config = config.clone();
    let explanation = explain(&snapshot, now);
    let is_hopeless = |wait: &Wait| ["unknown_task", "no_fit"].contains(&wait.code());
    if !explanation.by_queue.values().any(is_hopeless) {
        return Ok(Vec::new());
    }
    let mut by_reason: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for entry in waiting(store).await? {
        if let Some(wait) = explanation.by_queue.get(&entry.queue).filter(|wait| is_hopeless(wait)) {
            by_reason.entry((wait.code(), wait.to_string())).or_default().push(entry.id);
        }
    }
    Ok(by_reason.into_iter().map(|((code, reason), trials)| Stranded { code, reason, trials }).collect())
}
