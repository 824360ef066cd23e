//! Which table it is, and what reads and writes both need of it.

use std::error::Error;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use spillway_control::store::{self, StoreError};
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

    pub(crate) async fn get_attributes(&self, key: &Key, consistent: bool) -> Result<Option<Attributes>, StoreError> {
        let request = self.client.get_item().table_name(&self.table).set_key(Some(item::key(key)));
        Ok(request.consistent_read(consistent).send().await.map_err(|error| self.unavailable(&error))?.item)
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

/// For what the SDK does not retry itself. It gives `cause` back once the call has been tried often enough.
pub(crate) async fn back_off(cause: StoreError, retries: u32) -> Result<(), StoreError> {
    let millis = store::back_off(&cause, retries).ok_or(cause)?;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(millis))).await;
    Ok(())
}

/// How many times in a row a batch call has left all of its keys unprocessed.
#[derive(Default)]
pub(crate) struct Stalls(u32);

impl Stalls {
    pub(crate) async fn wait(&mut self, calls: &str, asked: usize, left: usize) -> Result<(), StoreError> {
        let retries = if left < asked { 0 } else { self.0 };
        self.0 = retries + u32::from(left == asked);
        back_off(StoreError::Unavailable(format!("{left} {calls} stayed throttled")), retries).await
    }
}
