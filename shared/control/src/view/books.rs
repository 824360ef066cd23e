//! Reads the ledger, the meters and the itemised charges as of one moment, so that they add up alike.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use spillway_engine::basics::time::{HOUR, Time, parse_period};
use spillway_engine::explain::destroyed;
use spillway_engine::model::charges::{FiledSheet, Rate, Sheet, Tally};
use spillway_engine::model::ledger::Usage;
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::snapshot::Snapshot;

use super::ViewError;
use crate::store::{Query, Store, StoreError, query_all};
use crate::{load, side_by_side};

const MAX_MONTHS: usize = 120;
const TRIES: u32 = 4;

/// Whole UTC days, both included.
pub(super) struct Period {
    pub from: String,
    pub to: String,
    months: Vec<String>,
}

pub(super) struct Books {
    /// Those of the ledger and of the meters.
    pub lines: Vec<Usage>,
    /// `None` if the ledger would not stand still. The lines are then its own alone: exact too, and a few minutes behind.
    snapshot: Option<Snapshot>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Item {
    Boot,
    Trial(String),
    Idle,
    Other,
}

impl Item {
    pub fn name(&self) -> &'static str {
        match self {
            Item::Boot => "boot",
            Item::Trial(_) => "trial",
            Item::Idle => "idle",
            Item::Other => "other",
        }
    }
}

impl Period {
    /// Without `to` it ends today, and without `from` it starts with the month in which it ends.
    pub fn parse(from: Option<&str>, to: Option<&str>, now: Time) -> Result<Period, ViewError> {
        let period = |text: &str| parse_period(text, now).map_err(ViewError::Invalid);
        let last = to.map(period).transpose()?.map_or(now, |period| *period.end());
        let first = period(from.unwrap_or(&last.month()))?.start().last_midnight();
        let (from, to) = (first.day(), last.day());
        if from > to {
            return Err(ViewError::Invalid(format!("the period starts on {from}, after its end on {to}")));
        }
        let starts = std::iter::successors(Some(first), |start| Some(start.next_month()));
        let months: Vec<String> =
            starts.take_while(|start| *start <= last).take(MAX_MONTHS + 1).map(Time::month).collect();
        if months.len() > MAX_MONTHS {
            return Err(ViewError::Invalid(format!("{from} to {to} is more than {MAX_MONTHS} months")));
        }
        Ok(Period { from, to, months })
    }

    /// It sorts after the keys of the last day.
    fn end(&self) -> String {
        format!("{}$", self.to)
    }

    fn has(&self, day: &String) -> bool {
        (&self.from..=&self.to).contains(&day)
    }
}

impl Books {
    /// A line that moved from a meter to the ledger between the reads would count twice or not at all, so the days
    /// that the meters may add to are read on both sides of them.
    pub async fn read(
        store: &impl Store,
        period: &Period,
        is_wanted: impl Fn(&Usage) -> bool + Sync,
        now: Time,
    ) -> Result<Books, ViewError> {
        let keep =
            |lines: Vec<Usage>| Vec::from_iter(lines.into_iter().filter(|it| period.has(&it.day) && is_wanted(it)));
        let metered =
            |snapshot: &Snapshot| Vec::from_iter(snapshot.all_workers().flat_map(|worker| worker.unbilled_at(now)));
        let fleet = load::state_less_tenants(store).await?.ok_or(ViewError::NotConfigured)?;
        // A machine that has no record yet may have come just before midnight.
        let first_open = metered(&fleet).into_iter().map(|line| line.day).fold((now - HOUR).day(), String::min);
        let (first_open, end) = (first_open.max(period.from.clone()), period.end());
        let (closed, open) = ((&period.from, (&first_open).min(&end)), (&first_open, &end));
        let mut lines = keep(ledger(store, &period.months, closed).await?);
        let mut before = keep(ledger(store, &period.months, open).await?);
        for _ in 0..TRIES {
            let mut snapshot = load::state(store).await?.ok_or(ViewError::NotConfigured)?;
            destroyed::catch_up(&mut snapshot);
            let after = keep(ledger(store, &period.months, open).await?);
            if after == before {
                lines.extend(after.into_iter().chain(keep(metered(&snapshot))));
                return Ok(Books { lines, snapshot: Some(snapshot) });
            }
            before = after;
        }
        lines.extend(before);
        Ok(Books { lines, snapshot: None })
    }

    /// The state that goes with the lines.
    pub fn snapshot(&self) -> Result<&Snapshot, StoreError> {
        self.snapshot.as_ref().ok_or_else(|| StoreError::Unavailable("the ledger keeps changing; ask again".into()))
    }

    /// The same lines, split by what they are for and by their rate.
    pub async fn itemise(
        &self,
        store: &impl Store,
        period: &Period,
        now: Time,
    ) -> Result<Vec<(Usage, Item, Option<Rate>)>, StoreError> {
        let mut rest: BTreeMap<(&String, &String, Option<&String>), Tally> = BTreeMap::new();
        for line in &self.lines {
            *rest.entry((&line.day, &line.pool, line.tenant.as_ref())).or_default() += line.tally();
        }
        let (sheets, mut items) = (self.sheets(store, period, now).await?, Vec::new());
        for sheet in &sheets {
            let row = (&sheet.day, &sheet.pool, sheet.tenant.as_ref());
            let Some(rest) = rest.get_mut(&row) else { continue };
            *rest -= sheet.total();
            let trials = sheet.trials.iter().map(|(id, used)| (Item::Trial(id.clone()), *used));
            let all = trials.chain([(Item::Boot, sheet.boot), (Item::Idle, sheet.idle)]).filter(|it| !it.1.is_empty());
            items.extend(all.map(|(item, used)| (line(row, used, Some(sheet.rate)), item, Some(sheet.rate))));
        }
        let others = rest.into_iter().filter(|(_, used)| !used.is_empty());
        items.extend(others.map(|(row, used)| (line(row, used, None), Item::Other, None)));
        Ok(items)
    }

    async fn sheets(&self, store: &impl Store, period: &Period, now: Time) -> Result<Vec<Sheet>, StoreError> {
        let snapshot = self.snapshot()?;
        let partitions = self.lines.iter().map(|line| Key::sheets(&line.day, line.tenant.as_deref()).pk);
        let read = |partition| query_all(store, Query::between(partition, &period.from, period.end()));
        let mut sheets: Vec<Sheet> = snapshot.all_workers().flat_map(|worker| worker.sheets_at(now)).collect();
        for items in side_by_side(Vec::from_iter(BTreeSet::from_iter(partitions).into_iter().map(read))).await {
            let filed = items?.into_iter().filter_map(|item| FiledSheet::try_from(item.record).ok());
            sheets.extend(filed.filter(|filed| filed.is_behind(snapshot)).map(|filed| filed.sheet));
        }
        Ok(sheets)
    }
}

fn line((day, pool, tenant): (&String, &String, Option<&String>), used: Tally, rate: Option<Rate>) -> Usage {
    let (Tally { machine_ms, cost, attempts }, day, pool) = (used, day.clone(), pool.clone());
    let unpriced_ms = if rate == Some(Rate::UNKNOWN) { machine_ms } else { 0 };
    Usage { day, pool, tenant: tenant.cloned(), machine_ms, cost, attempts, unpriced_ms, ..Usage::default() }
}

/// The rows from one day on, and before another.
async fn ledger(
    store: &impl Store,
    months: &[String],
    (from, before): (&String, &String),
) -> Result<Vec<Usage>, StoreError> {
    let has_some = |month: &&String| from < before && (from < *month || from.starts_with(*month)) && *month < before;
    let read = |month: &String| query_all(store, Query::between(key::usage_partition(month), from, before));
    let months = try_join_all(months.iter().filter(has_some).map(read)).await?;
    Ok(months.into_iter().flatten().filter_map(|item| Usage::try_from(item.record).ok()).collect())
}
