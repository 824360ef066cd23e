//! The table, as thin as it can be: consistent reads, and writes that succeed or fail together.

use std::ops::RangeInclusive;

use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Item, Versioned, Write};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    /// An expectation did not hold, or another transaction was in the way. This call wrote nothing, though an earlier
    /// try of it by the SDK may have. Read again.
    #[error("another writer came first")]
    Conflict,
    /// A write may or may not have happened.
    #[error("DynamoDB: {0}")]
    Unavailable(String),
    /// The item is damaged, or from a later release.
    #[error("the item {} / {} cannot be read: {cause}", key.pk.escape_debug(), key.sk.escape_debug())]
    Unreadable { key: Key, cause: String },
}

/// A range of one partition, or of one list of the index.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub partition: String,
    /// Only items past this sort key, in the direction of reading. It need not be an item's.
    pub after: Option<String>,
    /// Reading forwards, only items up to this sort key, and at it. It need not be an item's.
    pub until: Option<String>,
    pub backwards: bool,
    pub limit: Option<u32>,
}

/// A page may be short, or empty, and still have more behind it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    pub items: Vec<Item>,
    /// What to pass as `after` to go on.
    pub next: Option<String>,
}

/// One bad item must not hide the others, so only `get` reports an unreadable item. The rest log it and leave it out.
/// Items past their expiry may still be returned.
pub trait Store: Sync {
    fn get(&self, key: &Key) -> impl Future<Output = Result<Option<Item>, StoreError>> + Send;

    /// An eventually consistent `get`, at half the price. It may give any earlier state of the item, even one older
    /// than the last read gave. So it can say that a `get` is worth making, and nothing may be done on its word.
    fn glance(&self, key: &Key) -> impl Future<Output = Result<Option<Item>, StoreError>> + Send {
        self.get(key)
    }

    /// The items that exist, in any order. There may be any number of keys, and repeats.
    fn get_many(&self, keys: &[Key]) -> impl Future<Output = Result<Vec<Item>, StoreError>> + Send;

    fn query(&self, query: &Query) -> impl Future<Output = Result<Page, StoreError>> + Send;

    /// Reads the index, which lags behind the table. See `Record::listing`.
    fn list(&self, query: &Query) -> impl Future<Output = Result<Page, StoreError>> + Send;

    /// All or nothing: at most `MAX_WRITES` writes and 4 MB, to different keys. A single write is no transaction.
    fn commit(&self, writes: &[Write]) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Deletes any number of different items, each by itself and whatever it holds. After an error some may be left.
    fn delete_all(&self, keys: &[Key]) -> impl Future<Output = Result<(), StoreError>> + Send {
        delete_singly(self, keys)
    }
}

/// As many as DynamoDB deletes in one call.
pub const DELETES_A_CALL: usize = 25;

/// How many milliseconds a store waits before it repeats a call that wrote nothing, or `None` to give up. A transaction
/// that is in the way is over in a few, while a throttled partition needs time to earn its units.
pub fn back_off(cause: &StoreError, retries: u32) -> Option<RangeInclusive<u64>> {
    let first = if *cause == StoreError::Conflict { 4 } else { 20 };
    (retries < 4).then(|| (first << retries) / 2..=first << retries)
}

/// `Store::delete_all`, with a call for each item.
pub async fn delete_singly(store: &(impl Store + ?Sized), keys: &[Key]) -> Result<(), StoreError> {
    let delete = |key: &Key| {
        let write = Write::delete(key.clone());
        async move { store.commit(&[write]).await }
    };
    crate::side_by_side(keys.iter().map(delete).collect()).await.into_iter().collect()
}

impl Query {
    pub fn of(partition: impl Into<String>) -> Query {
        Query { partition: partition.into(), ..Query::default() }
    }

    pub fn between(partition: impl Into<String>, after: impl Into<String>, until: impl Into<String>) -> Query {
        Query { after: Some(after.into()), until: Some(until.into()), ..Query::of(partition) }
    }
}

/// The record of this type at `key`, if there is one.
pub async fn read<T: TryFrom<Record>>(store: &impl Store, key: &Key) -> Result<Option<Versioned<T>>, StoreError> {
    Ok(store.get(key).await?.and_then(typed))
}

pub fn typed<T: TryFrom<Record>>(item: Item) -> Option<Versioned<T>> {
    T::try_from(item.record).ok().map(|value| Versioned { version: item.version, value })
}

/// Reads to the last page.
pub async fn query_all(store: &impl Store, mut query: Query) -> Result<Vec<Item>, StoreError> {
    let mut items = Vec::new();
    loop {
        let page = store.query(&query).await?;
        items.extend(page.items);
        match page.next {
            Some(next) => query.after = Some(next),
            None => return Ok(items),
        }
    }
}
