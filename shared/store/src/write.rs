//! Writes as DynamoDB's calls. One write alone is a plain call, which costs half and is all that an agent may make.

use std::collections::HashMap;
use std::error::Error;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{CancellationReason, ConditionCheck, Delete, Put, TransactWriteItem, Update};
use spillway_control::store::StoreError;
use spillway_engine::table::{Expected, Op, Write};

use crate::DynamoStore;
use crate::item::{self, Attributes};

/// The item's last put has woken whom it should, and the stream's filter would take this change for another.
const EXPIRE: &str = "SET #expires = :expires REMOVE #wake";

pub enum Failure {
    /// Nothing was written, and the same call may succeed in a moment.
    Passing(StoreError),
    Final(StoreError),
}

/// DynamoDB refuses an empty map of names or values, and any that an expression does not use.
#[derive(Default)]
struct Expressions {
    condition: Option<String>,
    names: Option<HashMap<String, String>>,
    values: Option<Attributes>,
}

impl Expressions {
    fn of(write: &Write) -> Expressions {
        let mut expressions = Expressions::default();
        let mut name = |name: &str| expressions.names.get_or_insert_default().insert(format!("#{name}"), name.into());
        let mut value = |name: &str, value| expressions.values.get_or_insert_default().insert(name.into(), value);
        if let Op::Expire(at) = write.op {
            name(item::EXPIRES);
            name(item::WAKE);
            value(":expires", item::expiry(at));
        }
        let condition = match write.expect {
            Expected::Anything => return expressions,
            Expected::Absent => "attribute_not_exists(#version)",
            Expected::Version(version) => {
                value(":version", item::number(version));
                "#version = :version"
            }
        };
        name(item::VERSION);
        Expressions { condition: Some(condition.into()), ..expressions }
    }
}

/// The SDK's seven builders share these setters, but no trait.
macro_rules! aim {
    ($builder:expr, $store:expr, $write:expr) => {{
        let Expressions { condition, names, values } = Expressions::of($write);
        ($builder.table_name(&$store.table).set_condition_expression(condition))
            .set_expression_attribute_names(names)
            .set_expression_attribute_values(values)
    }};
}

impl DynamoStore {
    pub(crate) async fn try_commit(&self, writes: &[Write]) -> Result<(), Failure> {
        let does_something = |write: &&Write| !(write.op == Op::Check && write.expect == Expected::Anything);
        match writes.iter().filter(does_something).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [write] => self.write_one(write).await,
            ref several => {
                let items = several.iter().map(|write| self.transaction_item(write)).collect();
                let result = self.client.transact_write_items().set_transact_items(Some(items)).send().await;
                result.map(drop).map_err(|error| match error.as_service_error() {
                    Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) => {
                        cancellation(cancelled.cancellation_reasons()).unwrap_or_else(|| self.failure(&error))
                    }
                    _ => self.failure(&error),
                })
            }
        }
    }

    async fn write_one(&self, write: &Write) -> Result<(), Failure> {
        let key = Some(item::key(&write.key));
        match &write.op {
            Op::Put { record, wake, expires } => {
                let item = item::encode(&write.key, write.expect.next_version(), record, *wake, *expires);
                let request = aim!(self.client.put_item(), self, write).set_item(Some(item));
                request.send().await.map(drop).map_err(|error| self.failure(&error))
            }
            Op::Delete => {
                let request = aim!(self.client.delete_item(), self, write).set_key(key);
                request.send().await.map(drop).map_err(|error| self.failure(&error))
            }
            Op::Expire(_) => {
                let request = aim!(self.client.update_item(), self, write).set_key(key).update_expression(EXPIRE);
                request.send().await.map(drop).map_err(|error| self.failure(&error))
            }
            Op::Check => {
                let found = self.get_attributes(&write.key, true).await.map_err(Failure::Final)?;
                let holds = write.expect.holds(found.as_ref().and_then(item::version));
                if holds { Ok(()) } else { Err(Failure::Final(StoreError::Conflict)) }
            }
        }
    }

    fn transaction_item(&self, write: &Write) -> TransactWriteItem {
        let (key, action) = (Some(item::key(&write.key)), TransactWriteItem::builder());
        let action = match &write.op {
            Op::Put { record, wake, expires } => {
                let item = item::encode(&write.key, write.expect.next_version(), record, *wake, *expires);
                aim!(Put::builder(), self, write).set_item(Some(item)).build().map(|put| action.put(put))
            }
            Op::Delete => aim!(Delete::builder(), self, write).set_key(key).build().map(|delete| action.delete(delete)),
            Op::Expire(_) => (aim!(Update::builder(), self, write).set_key(key).update_expression(EXPIRE).build())
                .map(|update| action.update(update)),
            Op::Check => (aim!(ConditionCheck::builder(), self, write).set_key(key).build())
                .map(|check| action.condition_check(check)),
        };
        action.expect("every required field is set").build()
    }

    fn failure<E: ProvideErrorMetadata + Error + 'static>(&self, error: &SdkError<E>) -> Failure {
        match error.code() {
            Some("ConditionalCheckFailedException") => Failure::Final(StoreError::Conflict),
            Some("TransactionConflictException") => Failure::Passing(StoreError::Conflict),
            _ => Failure::Final(self.unavailable(error)),
        }
    }
}

/// A transaction gives a reason for each of its writes, and the most lasting one decides.
fn cancellation(reasons: &[CancellationReason]) -> Option<Failure> {
    let find = |codes: &[&str]| reasons.iter().find(|reason| codes.contains(&reason.code().unwrap_or_default()));
    let unavailable = |reason: &CancellationReason| {
        let (code, message) = (reason.code().unwrap_or_default(), reason.message().unwrap_or_default());
        StoreError::Unavailable(format!("a transaction was cancelled: {code}: {message}"))
    };
    (find(&["ValidationError"]).map(|reason| Failure::Final(unavailable(reason))))
        .or_else(|| find(&["ConditionalCheckFailed"]).map(|_| Failure::Final(StoreError::Conflict)))
        .or_else(|| find(&["TransactionConflict"]).map(|_| Failure::Passing(StoreError::Conflict)))
        .or_else(|| {
            let throttled = find(&["ThrottlingError", "ProvisionedThroughputExceeded"]);
            throttled.map(|reason| Failure::Passing(unavailable(reason)))
        })
}
