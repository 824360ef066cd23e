//! Records the trial queue's messages, and tells SQS which of them to deliver again.

// The handler's future, with the SDK's inside it, nests deeper than the compiler looks by default.
#![recursion_limit = "256"]

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use lambda_runtime::{Error, LambdaEvent, service_fn};
use spillway_control::cloud::{Clock, SystemClock};
use spillway_control::intake::{self, Delivery};
use spillway_control::scaler::WIND_DOWN;
use spillway_control::store::Store;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::model::order;
use spillway_engine::model::release::Abilities;
use spillway_store::DynamoStore;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, deployment) = spillway_aws::start_function().await?;
    let store = &DynamoStore::new(&config, &deployment);
    lambda_runtime::run(service_fn(|event: LambdaEvent<Json>| async move {
        if let Some(abilities) = Abilities::asked_by(&event.payload) {
            return Ok(serde_json::to_value(abilities)?);
        }
        let deadline = Time(event.context.deadline) - WIND_DOWN;
        let response = handle(store, &SystemClock, serde_json::from_str(event.payload.text())?, deadline).await;
        Ok::<_, Error>(serde_json::to_value(response)?)
    }))
    .await
}

async fn handle(store: &impl Store, clock: &impl Clock, event: SqsEvent, deadline: Time) -> SqsBatchResponse {
    let mut response = SqsBatchResponse::default();
    for message_id in intake::record_all(store, clock, &deliveries(event, clock.now()), deadline).await {
        response.add_failure(message_id);
    }
    response
}

fn deliveries(event: SqsEvent, now: Time) -> Vec<Delivery> {
    let deliveries = event.records.into_iter().map(|record| Delivery {
        sent_at: record.attributes.get("SentTimestamp").and_then(|millis| millis.parse().ok()).map_or(now, Time),
        message_id: record.message_id.unwrap_or_default(),
        body: record.body.unwrap_or_default(),
        order: record.message_attributes.get(order::ATTRIBUTE).and_then(|it| it.string_value.as_ref()?.parse().ok()),
    });
    deliveries.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_read_from_an_event_as_aws_sends_it() {
        let orders = |event: &str| {
            Vec::from_iter(deliveries(serde_json::from_str(event).unwrap(), Time(0)).iter().map(|it| it.order))
        };
        let event = include_str!("../../../events/sqs-submit.json");
        assert_eq!(orders(event), [Some(1_772_443_799_990)]);
        assert_eq!(orders(&event.replace("1772443799990", "-1e99")), [None]);
    }
}
