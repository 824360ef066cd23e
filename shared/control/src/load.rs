//! Reads a snapshot. The cost depends on the fleet and on how many queues there are, not on how long they are.

use futures::future::try_join_all;
use spillway_engine::table::Item;
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::record::{JOINING, Record};
use spillway_engine::table::snapshot::Snapshot;

use crate::store::{Query, Store, StoreError, query_all};

/// What is read of each queue at first.
const HEAD: u32 = 8;
const DEEPEST_PAGE: u32 = 512;
/// More newcomers than this are let in over several passes.
const NEWCOMERS: u32 = 1000;

/// The state partition alone, with no statuses and no queues. `None` until a config has been pushed.
pub async fn state(store: &impl Store) -> Result<Option<Snapshot>, StoreError> {
    let items = query_all(store, Query::of(key::STATE)).await?;
    let config =
        items.iter().find_map(|item| if let Record::Config(pushed) = &item.record { Some(pushed) } else { None });
    let Some(mut snapshot) = config.cloned().map(Snapshot::new) else {
        // A query leaves out a config that this release cannot read. That must fail, not pass for none.
        return store.get(&Key::config()).await.map(|_| None);
    };
    items.into_iter().for_each(|item| snapshot.insert(item));
    Ok(Some(snapshot))
}

pub async fn snapshot(store: &impl Store) -> Result<Option<Snapshot>, StoreError> {
    let shards = try_join_all((0..key::WAITING_SHARDS).map(|shard| heads(store, shard)));
    let (snapshot, shards) = futures::try_join!(state_and_statuses(store), shards)?;
    let Some(mut snapshot) = snapshot else { return Ok(None) };
    for (items, more) in shards {
        items.into_iter().for_each(|item| snapshot.insert(item));
        for last in more {
            snapshot.queues.entry(last.queue().to_owned()).or_default().more_after = Some(last.clone());
        }
    }
    Ok(Some(snapshot))
}

/// Statuses are read after the workers, so that none is older than what its worker's record was made from.
async fn state_and_statuses(store: &impl Store) -> Result<Option<Snapshot>, StoreError> {
    let newcomers = Query { limit: Some(NEWCOMERS), ..Query::of(JOINING) };
    let (snapshot, newcomers) = futures::join!(state(store), store.list(&newcomers));
    let Some(mut snapshot) = snapshot? else { return Ok(None) };
    // The index only suggests whom to look at, so the pass can do without it.
    let newcomers = newcomers.inspect_err(|error| tracing::warn!(%error, "newcomers must wait")).unwrap_or_default();
    let newcomers =
        newcomers.items.into_iter().map(|item| item.key).filter(|key| key.pk.starts_with(key::REPORTS_PREFIX));
    let keys: Vec<Key> = snapshot.all_workers().map(|worker| Key::status(&worker.mailbox)).chain(newcomers).collect();
    if !keys.is_empty() {
        store.get_many(&keys).await?.into_iter().for_each(|item| snapshot.insert(item));
    }
    Ok(Some(snapshot))
}

/// The head of each queue of a shard, and the last key of each queue that may go on.
async fn heads(store: &impl Store, shard: u32) -> Result<(Vec<Item>, Vec<Key>), StoreError> {
    let mut query = Query { limit: Some(HEAD), ..Query::of(key::waiting_partition(shard)) };
    let (mut items, mut more): (Vec<Item>, _) = (Vec::new(), Vec::new());
    loop {
        let page = store.query(&query).await?;
        items.extend(page.items);
        let Some(next) = page.next else { return Ok((items, more)) };
        let last = Key { pk: query.partition.clone(), sk: next };
        if items.last().is_some_and(|item| item.key.queue() == last.queue()) {
            query.after = Some(last.end_of_queue());
            more.push(last);
        } else {
            query.after = Some(last.sk);
        }
    }
}

/// Reads on in these queues, twice as far each time.
pub async fn deepen(store: &impl Store, snapshot: &mut Snapshot, queues: &[String]) -> Result<(), StoreError> {
    let read_on = |name: &String| {
        let queue = snapshot.queues.get(name)?;
        let Key { pk, sk } = queue.more_after.clone()?;
        let limit = (queue.entries.len() as u32).clamp(HEAD, DEEPEST_PAGE);
        let (name, query) = (name.clone(), Query { after: Some(sk), limit: Some(limit), ..Query::of(pk) });
        Some(async move { store.query(&query).await.map(|page| (name, query.partition, page)) })
    };
    let reads: Vec<_> = queues.iter().filter_map(read_on).collect();
    for result in crate::side_by_side(reads).await {
        let (name, pk, page) = result?;
        let more_after = page.next.map(|sk| Key { pk, sk }).filter(|last| last.queue() == name);
        page.items.into_iter().filter(|item| item.key.queue() == name).for_each(|item| snapshot.insert(item));
        snapshot.queues.entry(name).or_default().more_after = more_after;
    }
    snapshot.queues.retain(|_, queue| !queue.entries.is_empty() || queue.more_after.is_some());
    Ok(())
}
