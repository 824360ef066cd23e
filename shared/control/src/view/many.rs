//! Many trials by their ids, for clients that wait without taking the application's events.

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::time::Time;
use spillway_engine::model::trial::Trial;

use super::find::{find_trials, read_trials};
use super::trial::results_of;
use super::{BatchRow, Origin, TrialResult, ViewError, batch_origins, batch_rows, passes};
use crate::store::Store;

/// Read together. Their inputs and outputs must fit the function's memory.
const STRETCH: usize = 100;
/// An answer ends with the trial that passes this. Lambda's 6 MB count its quotes twice.
const FULL_BYTES: usize = 2_000_000;

/// How some trials stand. An array waits until all its members have ended.
#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Outcomes {
    /// How many of the ids this covers, from the first. Ask again for the rest.
    pub answered: usize,
    pub ended: Vec<TrialResult>,
    pub running: Vec<String>,
    pub waiting: Vec<String>,
    /// Their submits have not been recorded, or they are past the retention.
    pub unknown: Vec<String>,
}

/// Trials with their inputs and outputs.
#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Results {
    /// How many of the ids this covers, from the first. Ask again for the rest.
    pub answered: usize,
    /// Unknown ids are left out.
    pub items: Vec<BatchRow>,
}

fn bytes_of(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// It reads only these trials, and so gives no reason for one that has not ended.
pub async fn outcomes(
    store: &impl Store,
    ids: &[String],
    tenant: Option<&str>,
    now: Time,
) -> Result<Outcomes, ViewError> {
    let (mut answer, mut bytes) = (Outcomes::default(), 0);
    for stretch in ids.chunks(STRETCH) {
        let mut trials = find_trials(store, stretch).await?;
        trials.retain(|_, trial| passes(tenant, &trial.tenant));
        let ended: Vec<&Trial> = trials.values().filter(|trial| trial.state.outcome().is_some()).collect();
        let ended = results_of(store, &ended, now).await?;
        for id in stretch {
            match (ended.iter().find(|it| it.trial.id == *id), trials.get(id).map(Trial::shown_state)) {
                (Some(result), _) => {
                    bytes += bytes_of(result);
                    answer.ended.push(result.clone());
                }
                (None, Some("running")) => answer.running.push(id.clone()),
                (None, Some(_)) => answer.waiting.push(id.clone()),
                (None, None) => answer.unknown.push(id.clone()),
            }
            answer.answered += 1;
            if bytes > FULL_BYTES {
                return Ok(answer);
            }
        }
    }
    Ok(answer)
}

pub async fn rows(store: &impl Store, ids: &[String], tenant: Option<&str>, now: Time) -> Result<Results, ViewError> {
    let (mut answer, mut bytes) = (Results::default(), 0);
    // An input may be four times as large as an output.
    for stretch in ids.chunks(STRETCH / 2) {
        let mut rows = batch_rows(store, stretch, now).await?.into_iter().peekable();
        for id in stretch {
            let is_theirs = |row: &BatchRow| tenant.is_none() || row.latest.trial.tenant.as_deref() == tenant;
            if let Some(row) = rows.next_if(|row| row.id == *id).filter(is_theirs) {
                bytes += bytes_of(&row);
                answer.items.push(row);
            }
            answer.answered += 1;
            if bytes > FULL_BYTES {
                return Ok(answer);
            }
        }
    }
    Ok(answer)
}

/// What was submitted to a batch, without the retries.
pub async fn members(store: &impl Store, batch: &str, tenant: Option<&str>) -> Result<Vec<Origin>, ViewError> {
    let all = batch_origins(store, batch).await?;
    let Some(tenant) = tenant else { return Ok(all) };
    let mut theirs = Vec::new();
    for stretch in all.chunks(STRETCH * 10) {
        let trials = read_trials(store, &Vec::from_iter(stretch.iter().map(|it| it.id.clone()))).await?;
        theirs.extend(stretch.iter().filter(|it| trials.get(&it.id).is_some_and(|it| it.tenant == tenant)).cloned());
    }
    Ok(theirs)
}
