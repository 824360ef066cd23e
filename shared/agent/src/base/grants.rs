//! Invoking the `grants` function.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_lambda::error::ProvideErrorMetadata;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spillway_control::allocator::keys::KeyGrants;
use spillway_control::files::{Grants, Unreached};
use spillway_engine::basics::names;
use spillway_engine::basics::text::clip;
use spillway_engine::model::allocation_keys::{KeysAnswer, KeysRequest};
use spillway_engine::model::files::access::{Answer, Request, Secret};
use spillway_engine::model::files::sha256;

const INVOKE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct GrantsFunction {
    client: aws_sdk_lambda::Client,
    name: String,
}

impl GrantsFunction {
    pub fn new(aws: &SdkConfig, deployment: &str) -> GrantsFunction {
        let client = aws_sdk_lambda::Client::new(&spillway_aws::with_attempt_timeout(aws, INVOKE_TIMEOUT));
        GrantsFunction { client, name: names::function(deployment, "grants") }
    }

    async fn call<T: DeserializeOwned>(&self, request: &impl Serialize) -> Result<T, Unreached> {
        let payload = serde_json::to_vec(request).unwrap_or_default();
        let invoked = self.client.invoke().function_name(&self.name).payload(payload.into()).send().await;
        let answer = invoked.map_err(|error| match error.code() {
            Some("AccessDeniedException") => Unreached::Denied,
            Some("ResourceNotFoundException") => Unreached::Missing,
            _ => Unreached::Passing(spillway_aws::explain(&error)),
        })?;
        let payload = answer.payload.map(|payload| payload.into_inner()).unwrap_or_default();
        match answer.function_error {
            Some(_) => Err(Unreached::Passing(format!("it failed: {}", clip(&String::from_utf8_lossy(&payload), 300)))),
            // The parser's own words could quote a key.
            None => serde_json::from_slice(&payload).map_err(|_| Unreached::Passing("its answer is unreadable".into())),
        }
    }
}

impl Grants for GrantsFunction {
    async fn invoke(&self, request: &Request) -> Result<Answer, Unreached> {
        self.call(request).await
    }
}

impl KeyGrants for GrantsFunction {
    async fn invoke(&self, request: &KeysRequest) -> Result<KeysAnswer, Unreached> {
        self.call(request).await
    }
}

/// By which an asker proves itself.
pub fn new_secret() -> Result<Secret, String> {
    unguessable().map(Secret).map_err(|error| format!("cannot read /dev/urandom: {error}"))
}

/// In hex.
pub fn unguessable() -> std::io::Result<String> {
    let mut random = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut random).map(|()| sha256(random))
}
