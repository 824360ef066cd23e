//! Sends the outbox's events to the events queue.

// The handler's future, with the SDK's inside it, nests deeper than the compiler looks by default.
#![recursion_limit = "256"]

mod queue;

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde::Deserialize;
use serde::de::IgnoredAny;
use spillway_control::cloud::SystemClock;
use spillway_control::notifier;
use spillway_control::scaler::WIND_DOWN;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::model::release::Abilities;
use spillway_store::DynamoStore;

use self::queue::EventsQueue;

/// The stream's records only say "look now". Any event without them counts as the schedule's.
#[derive(Deserialize)]
struct Trigger {
    #[serde(rename = "Records")]
    records: Option<IgnoredAny>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, deployment) = spillway_aws::start_function().await?;
    let store = &DynamoStore::new(&config, &deployment);
    let queue = &EventsQueue::new(&config, spillway_aws::required_variable("SPILLWAY_EVENTS_URL")?);
    lambda_runtime::run(service_fn(|event: LambdaEvent<Json>| async move {
        if let Some(abilities) = Abilities::asked_by(&event.payload) {
            return Ok(Some(abilities));
        }
        let deadline = Time(event.context.deadline) - WIND_DOWN;
        let scheduled = serde_json::from_str::<Trigger>(event.payload.text())?.records.is_none();
        notifier::drain(store, queue, &SystemClock, scheduled, deadline).await?;
        Ok::<_, Error>(None)
    }))
    .await
}
