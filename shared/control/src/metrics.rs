//! Gathers what the metrics are made of. Trials are counted from their queues, as a counter would be one hot item.

use futures::future::try_join_all;
use spillway_engine::basics::time::Time;
use spillway_engine::basics::units::Dollars;
use spillway_engine::explain::metrics::{Backlog, Metric, metrics};
use spillway_engine::model::ledger::Usage;
use spillway_engine::model::trial::Entry;
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::snapshot::Snapshot;

use crate::cloud::Clock;
use crate::load;
use crate::store::{Query, Store, StoreError, query_all};

/// Empty until a config has been pushed. A failed read fails it all: an unknown figure is not published as zero.
pub async fn collect(store: &impl Store, clock: &impl Clock, deadline: Time) -> Result<Vec<Metric>, StoreError> {
    let (snapshot, backlog) = futures::try_join!(load::state_less_tenants(store), backlog(store, clock, deadline))?;
    let Some(mut snapshot) = snapshot else { return Ok(Vec::new()) };
    let now = clock.now();
    if let Some(spent) = snapshot.heartbeats.spent.as_ref().filter(|spent| spent.month == now.month()) {
        let month_cost = [spent.together, overhead(store, &snapshot, now).await?].into_iter().sum();
        let mut all = metrics(&snapshot, backlog, month_cost, now);
        all.iter_mut()
            .filter(|it| it.name == "BudgetUsed")
            .for_each(|it| it.value = spent.most_of_a_budget as f64 / 1e3);
        return Ok(all);
    }
    for (after, until) in Key::OF_TENANTS {
        query_all(store, Query::between(key::STATE, after, until))
            .await?
            .into_iter()
            .for_each(|it| snapshot.insert(it));
    }
    let month_cost = usage(store, &snapshot, &now.month(), now).await?.iter().map(|row| row.cost).sum();
    Ok(metrics(&snapshot, backlog, month_cost, now))
}

/// What the month has cost that is no tenant's. Such a row is the first of its day and pool, so the rest are jumped over.
async fn overhead(store: &impl Store, snapshot: &Snapshot, now: Time) -> Result<Dollars, StoreError> {
    let mut rows: Vec<Usage> = snapshot.all_workers().flat_map(|worker| worker.unbilled_at(now)).collect();
    let mut query = Query { limit: Some(1), ..Query::of(key::usage_partition(&now.month())) };
    loop {
        let page = store.query(&query).await?;
        let row = page.items.into_iter().find_map(|item| Usage::try_from(item.record).ok());
        query.after = page.next.map(|next| row.as_ref().map_or(next, |row| format!("{}#{}$", row.day, row.pool)));
        rows.extend(row);
        if query.after.is_none() {
            break;
        }
    }
    Ok(rows.iter().filter(|row| row.tenant.is_none() && row.day.starts_with(&now.month())).map(|row| row.cost).sum())
}

/// If the deadline comes first, the count is a lower bound.
pub async fn backlog(store: &impl Store, clock: &impl Clock, deadline: Time) -> Result<Backlog, StoreError> {
    let count_shard = |shard| async move {
        let (mut query, mut backlog) = (Query::of(key::waiting_partition(shard)), Backlog::default());
        loop {
            let page = store.query(&query).await?;
            for entry in page.items.into_iter().filter_map(|item| Entry::try_from(item.record).ok()) {
                backlog = merge(backlog, Backlog { pending: 1, oldest: Some(entry.submitted_at) });
            }
            query.after = page.next;
            if query.after.is_none() || clock.now() >= deadline {
                return Ok::<_, StoreError>(backlog);
            }
        }
    };
    Ok(try_join_all((0..key::WAITING_SHARDS).map(count_shard)).await?.into_iter().fold(Backlog::default(), merge))
}

fn merge(a: Backlog, b: Backlog) -> Backlog {
    Backlog { pending: a.pending + b.pending, oldest: a.oldest.into_iter().chain(b.oldest).min() }
}

/// A month's rows of the ledger, followed by that month's lines that are still on the workers' meters. `month` is
/// written as `2026-12`.
pub async fn usage(store: &impl Store, snapshot: &Snapshot, month: &str, now: Time) -> Result<Vec<Usage>, StoreError> {
    let rows = query_all(store, Query::of(key::usage_partition(month))).await?;
    let rows = rows.into_iter().filter_map(|item| Usage::try_from(item.record).ok());
    let unbilled = snapshot.all_workers().flat_map(|worker| worker.unbilled_at(now));
    Ok(rows.chain(unbilled.filter(|line| line.day.starts_with(month))).collect())
}
