//! Which table it is, and what reads and writes both need of it.

use std::error::Error;

use aws_config::SdkConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use spillway_control::store::StoreError;
use spillway_engine::basics::names;
use spillway_engine::table::key::Key;

use crate::item::{self, Attributes};

#[derive(Clone, Debug)]
pub struct DynamoStore {
    pub(crate) client: Client,
    pub(crate) table: String,
}

impl DynamoStore {
    pub fn new(config: &SdkConfig, deployment: &str) -> DynamoStore {
        DynamoStore { client: Client::new(config), table: names::table(deployment) }
    }

    pub(crate) async fn get_attributes(&self, key: &Key) -> Result<Option<Attributes>, StoreError> {
        let request = self.client.get_item().table_name(&self.table).set_key(Some(item::key(key)));
        Ok(request.consistent_read(true).send().await.map_err(|error| self.unavailable(&error))?.item)
    }

    pub(crate) fn unavailable<E: ProvideErrorMetadata + Error + 'static>(&self, error: &SdkError<E>) -> StoreError {
        StoreError::Unavailable(match error.code() {
            Some("ResourceNotFoundException") => {
                format!("there is no table {} in this account and region; is it deployed?", self.table)
            }
            _ => spillway_aws::explain(error),
        })
    }
}
