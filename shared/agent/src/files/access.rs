//! Getting an attempt's keys from the `grants` function, and new ones before they expire.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials};
use aws_sdk_lambda::error::ProvideErrorMetadata;
use spillway_control::files::{Asker, Grants, Unreached};
use spillway_engine::basics::names;
use spillway_engine::basics::text::clip;
use spillway_engine::basics::time::{SECOND, show};
use spillway_engine::model::files::access::{Answer, Grant, Keys, Refusal, Request, Secret, Want};
use spillway_engine::model::files::sha256;
use spillway_engine::model::mailbox::AttemptId;
use spillway_files::S3;
use spillway_store::DynamoStore;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep};

use crate::base::{Backoff, Clock, Settings};

const INVOKE_TIMEOUT: Duration = SECOND.saturating_mul(20);
/// Between tries to renew keys.
const RENEWAL_PAUSE: Duration = SECOND.saturating_mul(10);

/// Its clients are made when they are first needed, as many workers never move a file.
pub struct Access {
    settings: Arc<Settings>,
    aws: SdkConfig,
    clock: Clock,
    asker: OnceCell<Asker<DynamoStore, Function>>,
    s3: OnceLock<S3>,
}

impl Access {
    pub fn new(settings: Arc<Settings>, aws: SdkConfig, clock: Clock) -> Access {
        Access { settings, aws, clock, asker: OnceCell::new(), s3: OnceLock::new() }
    }

    /// Waits out what may pass. The client renews its keys by itself.
    pub async fn open(self: &Arc<Self>, attempt: &AttemptId, want: Want) -> Result<(S3, Grant), Refusal> {
        let mut backoff = Backoff::new(self.settings.patience);
        let grant = loop {
            let cause = match self.ask(attempt, want).await {
                Err(Refusal::Passing(cause)) => cause,
                answer => break answer?,
            };
            let given_up = Refusal::Passing(format!("after {} of trying: {cause}", show(backoff.patience)));
            tracing::warn!(%attempt, "no access to files yet: {cause}");
            sleep(backoff.next_pause().ok_or(given_up)?).await;
        };
        let s3 = self.s3.get_or_init(|| {
            // Connections of its own, which the transfers' threads serve.
            let mut s3 = S3::new(&self.aws.to_builder().http_client(spillway_aws::http_client()).build());
            s3.patience = self.settings.patience;
            s3
        });
        let current = Mutex::new(Current::of(&grant.keys));
        Ok((s3.with_keys(Renewing { access: self.clone(), attempt: attempt.clone(), want, current }), grant))
    }

    async fn ask(&self, attempt: &AttemptId, want: Want) -> Result<Grant, Refusal> {
        let Settings { deployment, mailbox, .. } = &*self.settings;
        let asker = self.asker.get_or_try_init(|| async {
            let secret =
                unguessable().map_err(|error| Refusal::Passing(format!("cannot read /dev/urandom: {error}")))?;
            let client = aws_sdk_lambda::Client::new(&spillway_aws::with_attempt_timeout(&self.aws, INVOKE_TIMEOUT));
            let function = Function { client, name: names::function(deployment, "grants") };
            Ok(Asker::new(DynamoStore::new(&self.aws, deployment), function, mailbox, Secret(secret)))
        });
        asker.await?.ask(attempt, want, self.clock.now()).await
    }
}

/// In hex.
pub fn unguessable() -> std::io::Result<String> {
    let mut random = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut random).map(|()| sha256(random))
}

struct Function {
    client: aws_sdk_lambda::Client,
    name: String,
}

impl Grants for Function {
    async fn invoke(&self, request: &Request) -> Result<Answer, Unreached> {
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

struct Current {
    keys: Credentials,
    renew_at: Instant,
}

impl Current {
    fn of(Keys { id, secret, token, last }: &Keys) -> Current {
        let keys = Credentials::new(id, &secret.0, Some(token.0.clone()), None, "grants");
        Current { keys, renew_at: Instant::now() + last.0 / 2 }
    }
}

/// Renews when a call needs it, so an attempt that moves nothing for a day asks for nothing.
struct Renewing {
    access: Arc<Access>,
    attempt: AttemptId,
    want: Want,
    current: Mutex<Current>,
}

impl Renewing {
    async fn keys(&self) -> provider::Result {
        let mut current = self.current.lock().await;
        if Instant::now() >= current.renew_at {
            match self.access.ask(&self.attempt, self.want).await {
                Ok(grant) => *current = Current::of(&grant.keys),
                // The old keys may still do. Once they do not, S3's refusal is waited out like any other.
                Err(Refusal::Passing(cause)) => {
                    tracing::warn!(attempt = %self.attempt, "cannot renew the access to files: {cause}");
                    current.renew_at = Instant::now() + RENEWAL_PAUSE;
                }
                Err(refusal) => return Err(CredentialsError::provider_error(refusal)),
            }
        }
        Ok(current.keys.clone())
    }
}

impl ProvideCredentials for Renewing {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        provider::future::ProvideCredentials::new(self.keys())
    }
}

impl fmt::Debug for Renewing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the keys of {}", self.attempt)
    }
}
