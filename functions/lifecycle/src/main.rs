//! Records what EC2 knows: an event as it comes, and on any other payload whatever the events have missed. It also
//! asks EC2 for `spillway doctor`.

// The handler's future, with the SDK's inside it, nests deeper than the compiler looks by default.
#![recursion_limit = "256"]

mod ec2;
mod event;
mod survey;

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::{Value, json};
use spillway_control::cloud::{Clock, SystemClock};
use spillway_control::lifecycle;
use spillway_engine::basics::json::Json;
use spillway_engine::model::release::Abilities;
use spillway_store::DynamoStore;

use self::ec2::Ec2;
use self::event::Trigger;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, deployment) = spillway_aws::start_function().await?;
    let (store, ec2) = (&DynamoStore::new(&config, &deployment), &Ec2::new(&config));
    lambda_runtime::run(service_fn(|event: LambdaEvent<Json>| async move {
        if let Some(abilities) = Abilities::asked_by(&event.payload) {
            return Ok(json!(abilities));
        }
        match Trigger::of(&serde_json::from_str(event.payload.text())?, SystemClock.now()) {
            Trigger::News(news_item) => lifecycle::hear(store, ec2, &SystemClock, news_item).await?,
            Trigger::NoNews => {}
            Trigger::Survey(questions) => return Ok(json!(ec2.survey(&questions).await)),
            Trigger::Reconcile => lifecycle::reconcile(store, ec2, &SystemClock).await?,
        }
        Ok::<_, Error>(Value::Null)
    }))
    .await
}
