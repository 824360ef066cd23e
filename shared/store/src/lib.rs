//! The table in DynamoDB. It knows the attributes and the API's limits, and nothing of what records mean.

mod delete;
mod item;
mod table;
mod write;

use std::collections::BTreeSet;

use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes};
use futures::{StreamExt, TryStreamExt, stream};
use spillway_control::store::{DELETES_A_CALL, Page, Query, Store, StoreError};
use spillway_engine::table::key::Key;
use spillway_engine::table::{Item, Write};

use self::item::Attributes;
pub use self::table::DynamoStore;
use self::table::{Stalls, back_off};

const INDEX: &str = "listing";
const MAX_BATCH_KEYS: usize = 100;
const PARALLEL_BATCHES: usize = 8;

impl DynamoStore {
    async fn get_batch(&self, mut keys: Vec<Attributes>) -> Result<Vec<Item>, StoreError> {
        let (mut items, mut stalls) = (Vec::new(), Stalls::default());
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
            stalls.wait("reads", asked, keys.len()).await?;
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
        let request = match (query.after.as_deref(), query.until.as_deref().filter(|_| !query.backwards)) {
            (after, Some(until)) if after.unwrap_or_default() >= until => return Ok(Page::default()),
            // A key takes one condition, and BETWEEN includes its ends. No key lies between `after` and `from`.
            (after, Some(until)) => {
                let from = format!("{}\0", after.unwrap_or_default());
                (request.key_condition_expression("#partition = :partition AND #order BETWEEN :from AND :until"))
                    .expression_attribute_names("#order", order)
                    .expression_attribute_values(":from", AttributeValue::S(from))
                    .expression_attribute_values(":until", AttributeValue::S(until.to_owned()))
            }
            (Some(""), None) if query.backwards => return Ok(Page::default()),
            (None | Some(""), None) => request.key_condition_expression("#partition = :partition"),
            (Some(after), None) => {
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
        self.get_attributes(key, true).await?.map_or(Ok(None), |attributes| item::decode(&attributes))
    }

    async fn glance(&self, key: &Key) -> Result<Option<Item>, StoreError> {
        self.get_attributes(key, false).await?.map_or(Ok(None), |attributes| item::decode(&attributes))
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
                Err(write::Failure::Passing(error)) => back_off(error, retries).await?,
                Err(write::Failure::Final(error)) => return Err(error),
            }
            retries += 1;
        }
    }

    async fn delete_all(&self, keys: &[Key]) -> Result<(), StoreError> {
        let batches: Vec<_> = keys.chunks(DELETES_A_CALL).map(|keys| self.delete_batch(keys)).collect();
        stream::iter(batches).buffer_unordered(PARALLEL_BATCHES).collect::<Vec<_>>().await.into_iter().collect()
    }
}
