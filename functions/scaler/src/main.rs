//! Runs the scaler. An event only says where to look, so of the stream's records only the keys are decoded.

// The future of a pass, with the SDK's inside it, nests deeper than the compiler looks by default.
#![recursion_limit = "256"]

use std::sync::Mutex;

use lambda_runtime::{Error, LambdaEvent, service_fn};
use spillway_control::cloud::SystemClock;
use spillway_control::scaler::{self, Memory, WIND_DOWN};
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::model::release::Abilities;
use spillway_fleet::AutoScaling;
use spillway_store::DynamoStore;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, deployment) = spillway_aws::start_function().await?;
    let (store, fleet) = (&DynamoStore::new(&config, &deployment), &AutoScaling::new(&config, &deployment));
    let kept = &Mutex::new(Memory::default());
    lambda_runtime::run(service_fn(|event: LambdaEvent<Json>| async move {
        if let Some(abilities) = Abilities::asked_by(&event.payload) {
            return Ok(Some(abilities));
        }
        let deadline = Time(event.context.deadline) - WIND_DOWN;
        // Lambda gives a repeated invocation the same request id, and the two may overlap.
        let holder = format!("{}-{:08x}", event.context.request_id, fastrand::u32(..));
        let told = scaler::changed_by(&event.payload);
        // An invocation that panics does not put it back, so the next reads everything.
        let mut memory = kept.lock().map(|mut kept| std::mem::take(&mut *kept)).unwrap_or_default();
        let report = scaler::run(store, fleet, &SystemClock, &mut memory, &told, &holder, deadline).await;
        if let Ok(mut kept) = kept.lock() {
            *kept = memory;
        }
        report?;
        Ok::<_, Error>(None)
    }))
    .await
}
