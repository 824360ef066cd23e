//! Deletes many items in one call.

use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::types::{DeleteRequest, WriteRequest};
use spillway_control::store::{StoreError, delete_singly};
use spillway_engine::table::key::Key;

use crate::table::Stalls;
use crate::{DynamoStore, item};

impl DynamoStore {
    pub(crate) async fn delete_batch(&self, keys: &[Key]) -> Result<(), StoreError> {
        let request = |key| {
            let delete = DeleteRequest::builder().set_key(Some(item::key(key))).build().expect("the key is set");
            WriteRequest::builder().delete_request(delete).build()
        };
        let (mut requests, mut stalls) = (Vec::from_iter(keys.iter().map(request)), Stalls::default());
        loop {
            let asked = requests.len();
            let output = match self.client.batch_write_item().request_items(&self.table, requests).send().await {
                Ok(output) => output,
                // A function may be newer than its role, as after `cargo lambda deploy`.
                Err(error) if error.code() == Some("AccessDeniedException") => return delete_singly(self, keys).await,
                Err(error) => return Err(self.unavailable(&error)),
            };
            requests = output.unprocessed_items.unwrap_or_default().into_values().flatten().collect();
            if requests.is_empty() {
                return Ok(());
            }
            stalls.wait("deletes", asked, requests.len()).await?;
        }
    }
}
