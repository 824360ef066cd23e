//! What a trial comes after, and what of that holds it up.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::time::Time;
use spillway_engine::model::reason::Reader;
use spillway_engine::model::trial::Trial;
use spillway_engine::plan::Remedy;

use super::{Scene, TrialView, ViewError, focus};
use crate::lineage::{self, Stuck};
use crate::store::Store;

const MOST_IDS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Dependencies {
    /// How many trials and arrays its `after`, `after_any` and `files` name.
    pub count: u32,
    /// The first 20 of them.
    pub after: Vec<String>,
    /// Up to 20 that it still waits for.
    pub waits_for: Vec<String>,
    /// From one of those down, each waiting for the next, to the trial that time alone is least likely to end.
    pub path: Vec<String>,
    /// The last of the path, with its own reason. Null if it has not come, or the path is a cycle.
    pub stuck_on: Option<TrialView>,
}

pub(super) async fn dependencies(
    store: &impl Store,
    trial: &Trial,
    reader: Reader<'_>,
    now: Time,
) -> Result<Option<Dependencies>, ViewError> {
    let Some(after) = &trial.after else { return Ok(None) };
    let waits_for = lineage::waits_for(store, trial, MOST_IDS).await?;
    let ways = if trial.blocked_by().is_some() { lineage::obstacles(store, trial).await? } else { Vec::new() };
    let (Stuck { path, end }, scene) = most_stuck(store, ways, now).await?;
    // A long list is stored beside the trial, or beside the head of a member's array.
    let holder = Trial { id: trial.member_of().unwrap_or(&trial.id).to_owned(), ..trial.clone() };
    let first = lineage::parents_from(store, &holder, 0, MOST_IDS).await?;
    Ok(Some(Dependencies {
        count: after.count,
        after: first.into_iter().map(|parent| parent.id).collect(),
        waits_for,
        path,
        stuck_on: end.map(|end| TrialView::new(&end, scene.as_ref(), reader, now)),
    }))
}

/// One that has not come goes before one that waits, and one that waits for a person before one that waits its turn.
/// One that runs is named only if nothing else holds the trial up.
async fn most_stuck(store: &impl Store, mut ways: Vec<Stuck>, now: Time) -> Result<(Stuck, Option<Scene>), ViewError> {
    if let Some(broken) = ways.iter().position(|way| way.end.is_none()) {
        return Ok((ways.swap_remove(broken), None));
    }
    let (mut waiting, mut queues) = (Vec::new(), BTreeSet::new());
    for (place, end) in ways.iter().enumerate().filter_map(|(place, way)| Some((place, way.end.as_ref()?))) {
        // Trials of one queue wait for much the same reason, which takes many reads to find.
        if end.is_queued() && queues.insert(end.entry().queue) {
            let scene = focus::scene(store, end, now).await?;
            let remedy = scene.as_ref().map_or(Remedy::Time, |scene| scene.explanation.of(&end.entry()).remedy());
            waiting.push((remedy, place, scene));
        }
    }
    if let Some((_, place, scene)) = waiting.into_iter().min_by_key(|(remedy, ..)| *remedy) {
        return Ok((ways.swap_remove(place), scene));
    }
    let first = ways.into_iter().next().unwrap_or_default();
    let scene = match &first.end {
        Some(end) => focus::scene(store, end, now).await?,
        None => None,
    };
    Ok((first, scene))
}
