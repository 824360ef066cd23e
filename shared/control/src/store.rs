//! The table, as thin as it can be: consistent reads, and writes that succeed or fail together.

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

    /// The items that exist, in any order. There may be any number of keys, and repeats.
    fn get_many(&self, keys: &[Key]) -> impl Future<Output = Result<Vec<Item>, StoreError>> + Send;

    fn query(&self, query: &Query) -> impl Future<Output = Result<Page, StoreError>> + Send;

    /// Reads the index, which lags behind the table. See `Record::listing`.
    fn list(&self, query: &Query) -> impl Future<Output = Result<Page, StoreError>> + Send;

    /// All or nothing: at most `MAX_WRITES` writes and 4 MB, to different keys. A single write is no transaction.
    fn commit(&self, writes: &[Write]) -> impl Future<Output = Result<(), StoreError>> + Send;
}

impl Query {
    pub fn of(partition: impl Into<String>) -> Query {
        Query { partition: partition.into(), ..Query::default() }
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
