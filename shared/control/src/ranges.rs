//! Reads of trials, and of the runs of items that tie them together.

use std::collections::BTreeMap;

use spillway_engine::model::trial::Trial;
use spillway_engine::table::key::Key;
use spillway_engine::table::pipeline_keys::Range;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Versioned, Write};

use crate::store::{Query, Store, StoreError, read, typed};

/// Up to `limit` records past the sort key `after`, and where to go on if there may be more.
pub async fn page<T: TryFrom<Record>>(
    store: &impl Store,
    range: &Range,
    after: Option<String>,
    limit: usize,
) -> Result<(Vec<T>, Option<String>), StoreError> {
    let (mut found, mut next) = (Vec::new(), Some(after.unwrap_or_else(|| range.prefix.to_owned())));
    while let Some(after) = next.take_if(|_| found.len() < limit) {
        let left = u32::try_from(limit - found.len()).ok().filter(|left| *left <= i32::MAX as u32);
        let page = store.query(&Query { limit: left, ..Query::between(&range.pk, after, range.end()) }).await?;
        found.extend(page.items.into_iter().filter_map(|item| T::try_from(item.record).ok()));
        next = page.next;
    }
    Ok((found, next))
}

pub async fn first<T: TryFrom<Record>>(store: &impl Store, range: &Range) -> Result<Option<T>, StoreError> {
    Ok(page(store, range, None, 1).await?.0.pop())
}

pub async fn all<T: TryFrom<Record>>(store: &impl Store, range: &Range) -> Result<Vec<T>, StoreError> {
    Ok(page(store, range, None, usize::MAX).await?.0)
}

pub async fn trial(store: &impl Store, id: &str) -> Result<Option<Versioned<Trial>>, StoreError> {
    read(store, &Key::trial(id)).await
}

/// Those that there are, by id.
pub async fn trials(store: &impl Store, ids: Vec<&str>) -> Result<BTreeMap<String, Versioned<Trial>>, StoreError> {
    let keys = Vec::from_iter(ids.into_iter().map(Key::trial));
    let items = if keys.is_empty() { Vec::new() } else { store.get_many(&keys).await? };
    Ok(items.into_iter().filter_map(typed::<Trial>).map(|stored| (stored.value.id.clone(), stored)).collect())
}

/// Makes no call for no writes. Returns whether there were any.
pub async fn commit(store: &impl Store, writes: &[Write]) -> Result<bool, StoreError> {
    if !writes.is_empty() {
        store.commit(writes).await?;
    }
    Ok(!writes.is_empty())
}
