//! Gives an agent short-lived keys to the files of one of its attempts, and an allocation keys to its mailbox.

// The handler's future, with the SDK's inside it, nests deeper than the compiler looks by default.
#![recursion_limit = "256"]

use aws_sdk_sts::Client;
use aws_sdk_sts::error::ProvideErrorMetadata;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use spillway_aws::required_variable;
use spillway_control::allocator::keys::KeyGrantor;
use spillway_control::files::{Grantor, Roles, Unassumed};
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::{HOUR, Span};
use spillway_engine::model::files::access::{Keys, Secret};
use spillway_engine::model::release::Abilities;
use spillway_store::DynamoStore;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, deployment) = spillway_aws::start_function().await?;
    let (role, bucket) = (required_variable("SPILLWAY_FILES_ROLE")?, required_variable("SPILLWAY_FILES_BUCKET")?);
    let (store, sts) = (&DynamoStore::new(&config, &deployment), &Client::new(&config));
    let partition = role.split(':').nth(1).ok_or("SPILLWAY_FILES_ROLE is no ARN")?;
    let grantor = &Grantor { store, roles: &Role { sts, arn: &role }, partition, bucket: &bucket };
    // New code may have been put into a stack of an earlier release.
    let allocations = std::env::var("SPILLWAY_ALLOCATION_ROLE").ok();
    let allocations = allocations.as_deref().map(|arn| Role { sts, arn });
    let key_grantor = &KeyGrantor { store, roles: allocations.as_ref(), partition, deployment: &deployment };
    lambda_runtime::run(service_fn(|event: LambdaEvent<Json>| async move {
        if let Some(abilities) = Abilities::asked_by(&event.payload) {
            // A sender learns here where to upload.
            return Ok(serde_json::to_value(Abilities { bucket: Some(grantor.bucket.to_owned()), ..abilities })?);
        }
        if let Ok(request) = serde_json::from_str(event.payload.text()) {
            return Ok(serde_json::to_value(key_grantor.answer(&request).await?)?);
        }
        let answer = grantor.answer(&serde_json::from_str(event.payload.text())?).await?;
        Ok::<_, Error>(serde_json::to_value(answer)?)
    }))
    .await
}

struct Role<'a> {
    sts: &'a Client,
    arn: &'a str,
}

impl Roles for Role<'_> {
    /// An hour is STS's default, and the most that it gives a role that another role assumes.
    async fn assume(&self, session: &str, policy: &str) -> Result<Keys, Unassumed> {
        let call = self.sts.assume_role().role_arn(self.arn).role_session_name(session).policy(policy);
        let answer = call.send().await.map_err(|error| match error.code() {
            Some("PackedPolicyTooLarge") => Unassumed::TooLarge,
            _ => Unassumed::Failed(spillway_aws::explain(&error)),
        })?;
        let keys = answer.credentials.ok_or_else(|| Unassumed::Failed("it gave no keys".into()))?;
        let (secret, token) = (Secret(keys.secret_access_key), Secret(keys.session_token));
        Ok(Keys { id: keys.access_key_id, secret, token, last: Span(HOUR) })
    }
}
