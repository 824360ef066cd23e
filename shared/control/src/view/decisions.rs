//! Why machines came and went, the latest first.

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::time::Time;
use spillway_engine::model::decision::Decision;
use spillway_engine::model::reason::Reader;
use spillway_engine::table::key;

use super::{Listing, Stamp, ViewError, passes};
use crate::store::{Query, Store};

const LARGEST_PAGE: usize = 1000;
/// A filter that matches little ends the page early, so that no call reads a month of decisions.
const ROUNDS: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DecisionFilter {
    pub pool: Option<String>,
    /// Pools are shared, so a tenant sees every decision, without the names of other tenants.
    pub tenant: Option<String>,
    pub since: Option<Time>,
    pub after: Option<String>,
    /// Brought within 1 to 1,000.
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Decision")]
pub struct DecisionView {
    pub at: Stamp,
    pub pool: String,
    #[schemars(extend("examples" = [
        "scale_out", "scale_in", "arrive", "release", "leave", "back_off", "pause", "resume",
    ]))]
    pub action: String,
    pub worker: Option<String>,
    /// Afterwards, where it changed.
    pub desired_capacity: Option<u32>,
    pub reason: String,
    /// The reason, for programs. Later releases may add codes. It is `untyped` where another release recorded it.
    #[schemars(extend("examples" = ["trials_waiting", "idle_timeout", "makes_room", "spot_interruption"]))]
    pub code: &'static str,
}

pub async fn decisions(store: &impl Store, filter: &DecisionFilter) -> Result<Listing<DecisionView>, ViewError> {
    let limit = filter.limit.clamp(1, LARGEST_PAGE);
    let size = if filter.pool.is_some() { LARGEST_PAGE } else { limit + 1 } as u32;
    let mut query =
        Query { after: filter.after.clone(), backwards: true, limit: Some(size), ..Query::of(key::DECISIONS) };
    let mut items = Vec::new();
    for _ in 0..ROUNDS {
        let page = store.query(&query).await?;
        for item in page.items {
            let Ok(Decision { at, pool, action, worker, desired, reason }) = item.record.try_into() else { continue };
            if filter.since.is_some_and(|since| at < since) {
                return Ok(Listing { items, next: None });
            }
            if passes(filter.pool.as_deref(), &pool) {
                if items.len() == limit {
                    return Ok(Listing { items, next: query.after });
                }
                let cause = reason.cause();
                let (reason, code) = (cause.sentence(Reader::of(filter.tenant.as_deref())), cause.code());
                let (at, action, desired_capacity) = (Stamp(at), action.to_string(), desired);
                items.push(DecisionView { at, pool, action, worker, desired_capacity, reason, code });
            }
            query.after = Some(item.key.sk);
        }
        query.after = page.next;
        if query.after.is_none() {
            break;
        }
    }
    Ok(Listing { items, next: query.after })
}
