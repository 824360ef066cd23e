//! The table in DynamoDB. It knows the attributes and the API's limits, and nothing of what records mean.

mod item;
mod table;
mod write;

use std::collections::BTreeSet;
use std::time::Duration;

use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes};
use futures::{StreamExt, TryStreamExt, stream};
use spillway_control::store::{Page, Query, Store, StoreError};
use spillway_engine::table::key::Key;
use spillway_engine::table::{Item, Write};

use self::item::Attributes;
pub use self::table::DynamoStore;

const INDEX: &str = "listing";
const MAX_BATCH_KEYS: usize = 100;
const PARALLEL_BATCHES: usize = 8;
/// For what the SDK does not retry itself: keys left unprocessed, and cancelled transactions.
const RETRIES: u32 = 4;

impl DynamoStore {
    async fn get_batch(&self, mut keys: Vec<Attributes>) -> Result<Vec<Item>, StoreError> {
        let (mut items, mut stalls) = (Vec::new(), 0);
        loop {
            let asked = keys.len();
            let wanted = KeysAndAttributes::builder().set_keys(Some(keys)).consistent_read(true).build();
            let request = self.client.batch_get_item().request_items(&self.table, wanted.expect("keys are set"));
            let output = request.send().await.map_err(|error| self.unavailable(&error))?;
            items.extend(item::readable(output.responses.unwrap_or_default().into_values().flatten()));
            keys = output.unprocessed_keys.unwrap_or_default().into_values().flat_map(|left| left.keys).collect();
            if keys.is_empty() {
                return Ok(items);
            }
            stalls = if keys.len() < asked { 0 } else { stalls + 1 };
            if stalls > RETRIES {
                return Err(StoreError::Unavailable(format!("{} reads stayed throttled", keys.len())));
            }
            back_off(stalls).await;
        }
    }

    async fn read_page(&self, query: &Query, index: Option<&str>) -> Result<Page, StoreError> {
        let (partition, order) = if index.is_some() { (item::LIST, item::LIST_ORDER) } else { (item::PK, item::SK) };
        let request = (self.client.query().table_name(&self.table))
            .set_index_name(index.map(str::to_owned))
            .consistent_read(index.is_none())
            .scan_index_forward(!query.backwards)
            .set_limit(query.limit.map(|limit| i32::try_from(limit.max(1)).unwrap_or(i32::MAX)))
            .expression_attribute_names("#partition", partition)
            .expression_attribute_values(":partition", AttributeValue::S(query.partition.clone()));
        // DynamoDB refuses an empty key, and every key comes after it.
        let request = match query.after.as_deref() {
            Some("") if query.backwards => return Ok(Page::default()),
            None | Some("") => request.key_condition_expression("#partition = :partition"),
            Some(after) => {
                let past = if query.backwards { '<' } else { '>' };
                (request.key_condition_expression(format!("#partition = :partition AND #order {past} :after")))
                    .expression_attribute_names("#order", order)
                    .expression_attribute_values(":after", AttributeValue::S(after.to_owned()))
            }
        };
        let output = request.send().await.map_err(|error| self.unavailable(&error))?;
        let next = output.last_evaluated_key.and_then(|last| item::text(&last, order).map(str::to_owned));
        Ok(Page { items: item::readable(output.items.unwrap_or_default()).collect(), next })
    }
}

impl Store for DynamoStore {
    async fn get(&self, key: &Key) -> Result<Option<Item>, StoreError> {
        self.get_attributes(key).await?.map_or(Ok(None), |attributes| item::decode(&attributes))
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        let distinct: Vec<Attributes> = keys.iter().collect::<BTreeSet<_>>().into_iter().map(item::key).collect();
        let batches: Vec<_> = distinct.chunks(MAX_BATCH_KEYS).map(|keys| self.get_batch(keys.to_vec())).collect();
        stream::iter(batches).buffer_unordered(PARALLEL_BATCHES).try_concat().await
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        self.read_page(query, None).await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        let mut page = self.read_page(query, Some(INDEX)).await?;
        // IAM confines an agent to its own partition, but cannot stop it putting an item of that in any list.
        page.items.retain(|item| item.record.listing(&item.key).is_some_and(|(list, _)| list == query.partition));
        Ok(page)
    }

    async fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        let mut retries = 0;
        loop {
            match self.try_commit(writes).await {
                Ok(()) => return Ok(()),
                Err(write::Failure::Passing(_)) if retries < RETRIES => back_off(retries).await,
                Err(write::Failure::Passing(error) | write::Failure::Final(error)) => return Err(error),
            }
            retries += 1;
        }
    }
}

async fn back_off(retries: u32) {
    let longest = 20 << retries;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest))).await;
}
