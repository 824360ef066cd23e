//! Reads a snapshot. The cost depends on the fleet and on how many queues there are, not on how long they are.

use futures::future::try_join_all;
use spillway_engine::table::Item;
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::record::{JOINING, Record};
use spillway_engine::table::snapshot::{Queue, Snapshot};

use crate::store::{Query, Store, StoreError, query_all};

/// What is read of each queue at first.
pub const HEAD: usize = 8;
const DEEPEST_PAGE: usize = 512;
/// A shard that takes more calls than this is read on in lanes, side by side. Queues are named in hex.
const CALLS_BEFORE_LANES: u32 = 6;
const LANE_ENDS: [&str; 4] = ["4", "8", "c", "~"];
/// More newcomers than this are let in over several passes.
const NEWCOMERS: u32 = 1000;

/// The state partition alone, with no statuses and no queues. `None` until a config has been pushed.
pub async fn state(store: &impl Store) -> Result<Option<Snapshot>, StoreError> {
    of_items(store, query_all(store, Query::of(key::STATE)).await?).await
}

/// Like `state`, without the records of which each tenant may have one.
pub async fn state_less_tenants(store: &impl Store) -> Result<Option<Snapshot>, StoreError> {
    let ranges = Key::FLEET.map(|(after, until)| query_all(store, Query::between(key::STATE, after, until)));
    of_items(store, try_join_all(ranges).await?.concat()).await
}

pub(crate) async fn of_items(store: &impl Store, items: Vec<Item>) -> Result<Option<Snapshot>, StoreError> {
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
    let (snapshot, queues) = futures::try_join!(with_statuses(store, state(store), [Key::crowd()]), queues(store))?;
    Ok(snapshot.map(|snapshot| Snapshot { queues: queues.into_iter().collect(), ..snapshot }))
}

/// Statuses are read after the workers, so that none is older than what its worker's record was made from.
pub(crate) async fn with_statuses(
    store: &impl Store,
    state: impl Future<Output = Result<Option<Snapshot>, StoreError>>,
    others: impl IntoIterator<Item = Key>,
) -> Result<Option<Snapshot>, StoreError> {
    let newcomers = Query { limit: Some(NEWCOMERS), ..Query::of(JOINING) };
    let (snapshot, newcomers) = futures::join!(state, store.list(&newcomers));
    let Some(mut snapshot) = snapshot? else { return Ok(None) };
    // The index only suggests whom to look at, so the pass can do without it.
    let newcomers = newcomers.inspect_err(|error| tracing::warn!(%error, "newcomers must wait")).unwrap_or_default();
    let newcomers =
        newcomers.items.into_iter().map(|item| item.key).filter(|key| key.pk.starts_with(key::REPORTS_PREFIX));
    let statuses = snapshot.all_workers().map(|worker| Key::status(&worker.mailbox));
    let keys: Vec<Key> = statuses.chain(newcomers).chain(snapshot.allocator_reports()).chain(others).collect();
    again(store, &mut snapshot, &keys).await?;
    Ok(Some(snapshot))
}

/// Makes the snapshot say of these keys what the table does.
pub(crate) async fn again(store: &impl Store, snapshot: &mut Snapshot, keys: &[Key]) -> Result<(), StoreError> {
    if !keys.is_empty() {
        let items = store.get_many(keys).await?;
        keys.iter().for_each(|key| snapshot.remove(key));
        items.into_iter().for_each(|item| snapshot.insert(item));
    }
    Ok(())
}

type Heads = Vec<(String, Queue)>;

/// The head of each queue.
pub(crate) async fn queues(store: &impl Store) -> Result<Heads, StoreError> {
    let shards = try_join_all((0..key::WAITING_SHARDS).map(|shard| heads_of_shard(store, shard))).await?;
    Ok(shards.into_iter().flatten().collect())
}

async fn heads_of_shard(store: &impl Store, shard: u32) -> Result<Heads, StoreError> {
    let partition = key::waiting_partition(shard);
    let (mut all, left) = heads(store, Query::of(&partition), CALLS_BEFORE_LANES).await?;
    let Some(mut after) = left else { return Ok(all) };
    let mut lanes = Vec::new();
    for end in LANE_ENDS {
        if after.as_str() < end {
            let start = std::mem::replace(&mut after, end.to_owned());
            lanes.push(heads(store, Query::between(&partition, start, end), u32::MAX));
        }
    }
    all.extend(try_join_all(lanes).await?.into_iter().flat_map(|(heads, _)| heads));
    Ok(all)
}

/// Jumps over the rest of a long queue, and reads short ones in ever larger pages. After `calls` it stops between two
/// queues, and says where.
async fn heads(store: &impl Store, mut query: Query, calls: u32) -> Result<(Heads, Option<String>), StoreError> {
    let (mut heads, mut limit, mut made) = (Heads::new(), HEAD, 0);
    loop {
        query.limit = Some(limit as u32);
        let page = store.query(&query).await?;
        let mut kept = 0;
        for Item { key, record, .. } in page.items {
            let Record::Entry(entry) = record else { continue };
            if heads.last().is_none_or(|(name, _)| name != key.queue()) {
                heads.push((key.queue().to_owned(), Queue::default()));
            }
            if let Some((_, queue)) = heads.last_mut().filter(|(_, queue)| queue.more_after.is_none()) {
                kept += 1;
                queue.entries.insert(key.sk.clone(), entry);
                queue.more_after = (queue.entries.len() == HEAD).then_some(key);
            }
        }
        let Some(next) = page.next.map(|sk| Key { pk: query.partition.clone(), sk }) else { return Ok((heads, None)) };
        let is_full = heads.last().is_some_and(|(name, queue)| name == next.queue() && queue.more_after.is_some());
        // A page that was all one head shows a long queue, and the next may be as long.
        limit = if is_full && kept <= HEAD { HEAD } else { (kept * 2).clamp(HEAD, 2 * DEEPEST_PAGE) };
        made += 1;
        if made >= calls {
            if !is_full {
                heads.pop_if(|(name, _)| name == next.queue());
            }
            return Ok((heads, Some(if is_full { next.end_of_queue() } else { next.whole_queue().sk })));
        }
        query.after = Some(if is_full { next.end_of_queue() } else { next.sk });
    }
}

/// Reads on in these queues, twice as far each time.
pub async fn deepen(store: &impl Store, snapshot: &mut Snapshot, queues: &[String]) -> Result<(), StoreError> {
    let read_on = |name: &String| {
        let queue = snapshot.queues.get(name)?;
        Some(read_queue(store, queue.more_after.clone()?, queue.entries.len()))
    };
    for result in crate::side_by_side(queues.iter().filter_map(read_on).collect()).await {
        let (name, mut further) = result?;
        further.entries.append(&mut snapshot.queues.remove(&name).unwrap_or_default().entries);
        snapshot.set_queue(name, further);
    }
    Ok(())
}

/// About `depth` entries of the key's queue, from past that key.
pub(crate) async fn read_queue(store: &impl Store, after: Key, depth: usize) -> Result<(String, Queue), StoreError> {
    let (name, limit) = (after.queue().to_owned(), Some(depth.clamp(HEAD, DEEPEST_PAGE) as u32));
    let page = store.query(&Query { limit, ..Query::between(&after.pk, &after.sk, after.end_of_queue()) }).await?;
    let entries = page.items.into_iter().filter_map(|item| Some((item.key.sk, item.record.try_into().ok()?)));
    Ok((name, Queue { entries: entries.collect(), more_after: page.next.map(|sk| Key { pk: after.pk, sk }) }))
}
