//! Machine time and money, by tenant, pool and day. Sums are taken in whole units, so the rows add up to the total.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::time::{Time, parse_period};
use spillway_engine::basics::units::Dollars;
use spillway_engine::explain::destroyed;
use spillway_engine::model::ledger::Usage;
use spillway_engine::table::key;

use super::{ViewError, passes};
use crate::load;
use crate::store::{Query, Store, StoreError, query_all};

const MAX_MONTHS: usize = 120;
const TRIES: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageFilter {
    /// The first day, in any form that `parse_period` reads. Without it, the start of the month of `to`.
    pub from: Option<String>,
    /// The last day, included. Without it, today.
    pub to: Option<String>,
    pub tenant: Option<String>,
    pub pool: Option<String>,
    pub by: Grouping,
}

/// What the rows are told apart by. The default is all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grouping {
    pub tenant: bool,
    pub pool: bool,
    pub day: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Usage")]
pub struct UsageReport {
    pub from: String,
    pub to: String,
    pub rows: Vec<UsageRow>,
    pub total: UsageRow,
    /// The part of the total that no tenant pays: shared machines' boots and idle time.
    pub overhead: UsageRow,
}

/// What the rows are not told apart by is null.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct UsageRow {
    pub day: Option<String>,
    pub pool: Option<String>,
    pub tenant: Option<String>,
    /// The row is overhead alone, and so has no tenant.
    pub overhead: bool,
    pub attempts: u64,
    pub machine_seconds: f64,
    pub cost: Dollars,
}

impl Default for Grouping {
    fn default() -> Grouping {
        Grouping { tenant: true, pool: true, day: true }
    }
}

pub async fn usage(store: &impl Store, filter: &UsageFilter, now: Time) -> Result<UsageReport, ViewError> {
    let period = |text: &str| parse_period(text, now).map_err(ViewError::Invalid);
    let last = filter.to.as_deref().map(period).transpose()?.map_or(now, |period| *period.end());
    let first = period(filter.from.as_deref().unwrap_or(&last.month()))?.start().last_midnight();
    let (from, to) = (first.day(), last.day());
    if from > to {
        return Err(ViewError::Invalid(format!("the period starts on {from}, after its end on {to}")));
    }
    let starts = std::iter::successors(Some(first), |start| Some(start.next_month()));
    let months: Vec<String> = starts.take_while(|start| *start <= last).take(MAX_MONTHS + 1).map(Time::month).collect();
    if months.len() > MAX_MONTHS {
        return Err(ViewError::Invalid(format!("{from} to {to} is more than {MAX_MONTHS} months")));
    }

    let mut lines = all_lines(store, &months, now).await?;
    lines.retain(|line| {
        (&from..=&to).contains(&&line.day)
            && passes(filter.pool.as_deref(), &line.pool)
            && (filter.tenant.is_none() || filter.tenant == line.tenant)
    });
    let (by, mut total, mut overhead) = (filter.by, Usage::default(), Usage::default());
    let mut sums: BTreeMap<_, Usage> = BTreeMap::new();
    for line in lines {
        total.add(&line);
        if line.tenant.is_none() {
            overhead.add(&line);
        }
        let (day, pool) = (by.day.then(|| line.day.clone()), by.pool.then(|| line.pool.clone()));
        let tenant = line.tenant.clone().filter(|_| by.tenant);
        sums.entry((day, pool, by.tenant && tenant.is_none(), tenant)).or_default().add(&line);
    }
    let row = |((day, pool, overhead, tenant), sum)| UsageRow { day, pool, tenant, overhead, ..UsageRow::of(sum) };
    let overhead = UsageRow { overhead: true, ..UsageRow::of(overhead) };
    Ok(UsageReport { from, to, rows: sums.into_iter().map(row).collect(), total: UsageRow::of(total), overhead })
}

impl UsageRow {
    fn of(Usage { machine_ms, cost, attempts, .. }: Usage) -> UsageRow {
        let machine_seconds = machine_ms as f64 / 1e3;
        UsageRow { day: None, pool: None, tenant: None, overhead: false, attempts, machine_seconds, cost }
    }
}

/// The ledger and the workers' meters. A line that moved from one to the other between the reads would count twice or
/// not at all, so the ledger is read on both sides of the meters.
async fn all_lines(store: &impl Store, months: &[String], now: Time) -> Result<Vec<Usage>, ViewError> {
    let mut before = ledger(store, months).await?;
    for _ in 0..TRIES {
        let mut snapshot = load::state(store).await?.ok_or(ViewError::NotConfigured)?;
        destroyed::catch_up(&mut snapshot);
        let mut after = ledger(store, months).await?;
        if after == before {
            after.extend(snapshot.all_workers().flat_map(|worker| worker.unbilled_at(now)));
            return Ok(after);
        }
        before = after;
    }
    // The ledger alone is exact too, and a few minutes behind.
    Ok(before)
}

async fn ledger(store: &impl Store, months: &[String]) -> Result<Vec<Usage>, StoreError> {
    let months =
        try_join_all(months.iter().map(|month| query_all(store, Query::of(key::usage_partition(month))))).await?;
    Ok(months.into_iter().flatten().filter_map(|item| Usage::try_from(item.record).ok()).collect())
}
