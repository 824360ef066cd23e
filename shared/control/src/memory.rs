//! The table in memory, for tests and the simulator. It refuses what DynamoDB refuses, and the conformance suite in
//! `tests/tests/adapters` holds the two to the same behaviour.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use spillway_engine::basics::time::Time;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Item, MAX_WRITES, Op, Wake, Write};

use crate::store::{Page, Query, Store, StoreError};

const MAX_ITEM_BYTES: usize = 400 * 1024;
const MAX_TRANSACTION_BYTES: usize = 4 * 1024 * 1024;
const MAX_PAGE_BYTES: usize = 1024 * 1024;
const MAX_PARTITION_KEY_BYTES: usize = 2048;
const MAX_SORT_KEY_BYTES: usize = 1024;
/// The attributes' names, and the values of the small ones.
const ITEM_OVERHEAD_BYTES: usize = 80;

/// Clones share one table.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Table>>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Calls of `get`, `get_many`, `query` and `list`.
    pub reads: u64,
    pub items_read: u64,
    pub commits: u64,
    /// By the commits that succeeded.
    pub items_written: u64,
}

type Partitions<T> = BTreeMap<String, BTreeMap<String, T>>;

#[derive(Debug, Default)]
struct Table {
    rows: Partitions<Row>,
    index: Partitions<Key>,
    skips_sizes: bool,
    counts: Counts,
    wakes: Vec<Wake>,
    keys_for_scaler: BTreeSet<Key>,
}

#[derive(Debug)]
struct Row {
    item: Item,
    expires: Option<Time>,
    bytes: usize,
}

impl MemoryStore {
    pub fn new() -> MemoryStore {
        MemoryStore::default()
    }

    /// Faster, since no record is encoded, but blind to the limits on the size of items, transactions and pages.
    pub fn without_size_checks() -> MemoryStore {
        MemoryStore(Arc::new(Mutex::new(Table { skips_sizes: true, ..Table::default() })))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get_now(&self, key: &Key) -> Option<Item> {
        self.get_many_now(std::slice::from_ref(key)).pop()
    }

    pub fn get_many_now(&self, keys: &[Key]) -> Vec<Item> {
        let mut table = self.table();
        let mut keys: Vec<&Key> = keys.iter().collect();
        // Backwards, so that a caller which counts on the order of its keys fails here too.
        keys.sort_unstable_by(|a, b| b.cmp(a));
        keys.dedup();
        let items: Vec<Item> = keys.into_iter().filter_map(|key| Some(table.row(key)?.item.clone())).collect();
        table.count_read(items.len());
        items
    }

    pub fn query_now(&self, query: &Query) -> Page {
        let mut table = self.table();
        let page = page(&table.rows, query, |row| row);
        table.count_read(page.items.len());
        page
    }

    pub fn list_now(&self, query: &Query) -> Page {
        let mut table = self.table();
        let page = page(&table.index, query, |key| &table.rows[&key.pk][&key.sk]);
        table.count_read(page.items.len());
        page
    }

    pub fn commit_now(&self, writes: &[Write]) -> Result<(), StoreError> {
        let mut table = self.table();
        table.counts.commits += 1;
        let sizes = table.validate(writes).map_err(|cause| StoreError::Unavailable(format!("refused: {cause}")))?;
        if !writes.iter().all(|write| write.expect.holds(table.row(&write.key).map(|row| row.item.version))) {
            return Err(StoreError::Conflict);
        }
        table.counts.items_written += writes.len() as u64;
        writes.iter().zip(sizes).for_each(|(write, bytes)| table.apply(write, bytes));
        Ok(())
    }

    /// Removes what has expired, as DynamoDB does some time afterwards.
    pub fn expire(&self, now: Time) {
        let mut table = self.table();
        let expired = table.all().filter(|row| row.expires.is_some_and(|at| at <= now));
        let keys: Vec<Key> = expired.map(|row| row.item.key.clone()).collect();
        keys.iter().for_each(|key| table.remove(key));
    }

    /// Looks at a record without copying it or counting a read. `look` must not call the store.
    pub fn peek<T>(&self, key: &Key, look: impl FnOnce(&Record) -> T) -> Option<T> {
        self.table().row(key).map(|row| look(&row.item.record))
    }

    /// Like `peek`, for each item whose partition starts with `prefix`, in the order of the keys.
    pub fn visit(&self, prefix: &str, mut look: impl FnMut(&Item)) {
        let table = self.table();
        let partitions = table.rows.range::<str, _>((std::ops::Bound::Included(prefix), Unbounded));
        let rows = partitions.take_while(|(pk, _)| pk.starts_with(prefix)).flat_map(|(_, rows)| rows.values());
        rows.for_each(|row| look(&row.item));
    }

    pub fn expiry(&self, key: &Key) -> Option<Time> {
        self.table().row(key)?.expires
    }

    pub fn counts(&self) -> Counts {
        self.table().counts
    }

    /// Whom the stream would have woken since the last call, each once.
    pub fn take_wakes(&self) -> Vec<Wake> {
        std::mem::take(&mut self.table().wakes)
    }

    /// The keys of the stream's records for the scaler since the last call.
    pub fn take_keys_for_scaler(&self) -> BTreeSet<Key> {
        std::mem::take(&mut self.table().keys_for_scaler)
    }
}

impl Table {
    fn row(&self, key: &Key) -> Option<&Row> {
        self.rows.get(&key.pk)?.get(&key.sk)
    }

    fn all(&self) -> impl Iterator<Item = &Row> {
        self.rows.values().flat_map(BTreeMap::values)
    }

    fn count_read(&mut self, items: usize) {
        self.counts.reads += 1;
        self.counts.items_read += items as u64;
    }

    /// Returns the size of each write.
    fn validate(&self, writes: &[Write]) -> Result<Vec<usize>, String> {
        if writes.len() > MAX_WRITES {
            return Err(format!("{} writes in one transaction", writes.len()));
        }
        let mut keys: Vec<&Key> = writes.iter().map(|write| &write.key).collect();
        keys.sort_unstable();
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("two writes to {:?} in one transaction", pair[0]));
        }
        let fits = |key: &Key| {
            (1..=MAX_PARTITION_KEY_BYTES).contains(&key.pk.len()) && (1..=MAX_SORT_KEY_BYTES).contains(&key.sk.len())
        };
        if let Some(key) = keys.iter().find(|key| !fits(key)) {
            return Err(format!("the key {key:?} is empty or too long"));
        }
        let sizes: Vec<usize> = writes.iter().map(|write| if self.skips_sizes { 0 } else { size(write) }).collect();
        if let Some((write, bytes)) = writes.iter().zip(&sizes).find(|(_, bytes)| **bytes > MAX_ITEM_BYTES) {
            return Err(format!("the item {:?} has {bytes} bytes", write.key));
        }
        match sizes.iter().sum::<usize>() {
            bytes if bytes > MAX_TRANSACTION_BYTES => Err(format!("the transaction has {bytes} bytes")),
            _ => Ok(sizes),
        }
    }

    fn apply(&mut self, write: &Write, bytes: usize) {
        let key = &write.key;
        match &write.op {
            Op::Check => {}
            Op::Delete => self.remove(key),
            Op::Expire(at) => {
                if let Some(row) = self.rows.get_mut(&key.pk).and_then(|rows| rows.get_mut(&key.sk)) {
                    row.expires = Some(*at);
                }
            }
            Op::Put { record, wake, expires } => {
                let item = Item { key: key.clone(), version: write.expect.next_version(), record: (**record).clone() };
                let new = Row { item, expires: *expires, bytes };
                // DynamoDB's stream has no record of a write that changes nothing.
                let changes = || self.row(key).is_none_or(|old| (&old.item, old.expires) != (&new.item, new.expires));
                if let Some(wake) = wake.filter(|_| changes()) {
                    self.wakes.extend((!self.wakes.contains(&wake)).then_some(wake));
                    self.keys_for_scaler.extend((wake == Wake::Scaler).then(|| key.clone()));
                }
                let old = self.rows.entry(key.pk.clone()).or_default().insert(key.sk.clone(), new);
                self.unlist(old);
                if let Some((list, order)) = record.listing(key) {
                    self.index.entry(list).or_default().insert(order, key.clone());
                }
            }
        }
    }

    fn remove(&mut self, key: &Key) {
        let old = take(&mut self.rows, &key.pk, &key.sk);
        self.unlist(old);
    }

    fn unlist(&mut self, row: Option<Row>) {
        if let Some((list, order)) = row.and_then(|row| row.item.record.listing(&row.item.key)) {
            take(&mut self.index, &list, &order);
        }
    }
}

fn take<T>(partitions: &mut Partitions<T>, pk: &str, sk: &str) -> Option<T> {
    let partition = partitions.get_mut(pk)?;
    let value = partition.remove(sk);
    if partition.is_empty() {
        partitions.remove(pk);
    }
    value
}

fn size(write: &Write) -> usize {
    let key = write.key.pk.len() + write.key.sk.len();
    let Op::Put { record, .. } = &write.op else { return key };
    let listing = record.listing(&write.key).map_or(0, |(list, order)| list.len() + order.len());
    key + listing + record.encode().len() + ITEM_OVERHEAD_BYTES
}

/// As in DynamoDB, a page that reaches its limit says that there may be more, even if there is none.
fn page<'a, T>(partitions: &'a Partitions<T>, query: &Query, row_of: impl Fn(&'a T) -> &'a Row) -> Page {
    let mut page = Page::default();
    let Some(partition) = partitions.get(&query.partition) else { return page };
    let after = query.after.as_deref().map_or(Unbounded, Excluded);
    let mut range = partition.range::<str, _>(if query.backwards { (Unbounded, after) } else { (after, Unbounded) });
    let mut bytes = 0;
    while let Some((place, value)) = if query.backwards { range.next_back() } else { range.next() } {
        if !query.backwards && query.until.as_ref().is_some_and(|until| place > until) {
            break;
        }
        let row = row_of(value);
        page.items.push(row.item.clone());
        bytes += row.bytes;
        if bytes >= MAX_PAGE_BYTES || query.limit.is_some_and(|limit| page.items.len() >= limit as usize) {
            page.next = Some(place.clone());
            break;
        }
    }
    page
}

impl Store for MemoryStore {
    async fn get(&self, key: &Key) -> Result<Option<Item>, StoreError> {
        Ok(self.get_now(key))
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        Ok(self.get_many_now(keys))
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        Ok(self.query_now(query))
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        Ok(self.list_now(query))
    }

    async fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        self.commit_now(writes)
    }
}
