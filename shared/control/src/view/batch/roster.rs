//! Who is in a batch, without reading an array's members one by one.

use std::collections::BTreeSet;

use spillway_engine::model::array::split_member_id;
use spillway_engine::model::trial::Trial;
use spillway_engine::table::key::{self, Key, MEMBER_PREFIX};

use crate::arrays;
use crate::store::{Query, Store, StoreError};

const PAGE: u32 = 1000;

/// Retries are on it too.
pub(super) struct Roster {
    pub heads: Vec<Trial>,
    /// The members that are of no array.
    pub plain: Vec<String>,
}

impl Roster {
    pub async fn read(store: &impl Store, batch: &str) -> Result<Roster, StoreError> {
        let heads = arrays::of_batch(store, batch).await?;
        let names: BTreeSet<&str> = heads.iter().map(|head| head.id.as_str()).collect();
        let array_of = |id: &str| {
            let (array, _) = split_member_id(&id[..=id.rfind(']')?])?;
            names.contains(array).then(|| array.to_owned())
        };
        let first = Query::of(key::batch_partition(batch));
        let (mut query, mut plain) =
            (Query { after: Some(MEMBER_PREFIX.into()), limit: Some(PAGE), ..first }, Vec::new());
        while query.after.is_some() {
            let page = store.query(&query).await?;
            let ids = Vec::from_iter(page.items.into_iter().filter_map(|item| String::try_from(item.record).ok()));
            // A backslash is the character after the bracket.
            let past_array = ids.last().and_then(|id| array_of(id)).map(|it| Key::member(batch, &format!("{it}\\")).sk);
            query.after = page.next.map(|next| next.max(past_array.unwrap_or_default()));
            plain.extend(ids.into_iter().filter(|id| array_of(id).is_none()));
        }
        Ok(Roster { heads, plain })
    }
}

/// Puts `run-2` before `run-10`.
pub(super) fn counting_order(id: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = id.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())).collect()
}
