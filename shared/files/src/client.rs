//! The way to S3: a bound on calls at once, more tries after what may pass, and an end to calls that hang.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Builder, IdentityCache, ResponseChecksumValidation, StalledStreamProtectionConfig};
use spillway_engine::basics::time::{SECOND, show};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::error::Failure;
use crate::jobs::AT_ONCE;
use crate::{Address, Error, Fault, Result};

/// A file that is larger moves in pieces of this size, or in the 10,000 that S3 allows.
pub(crate) const PIECE_BYTES: u64 = 8 << 20;
/// How much is read from the disk, or written to it, at a time.
pub(crate) const BUFFER_BYTES: usize = 256 << 10;
/// Of pieces that are larger than that. S3 gives each about 90 MB/s, and each takes over 1 MB of memory.
const BULK_AT_ONCE: usize = 16;

pub(crate) fn pieces(size: u64) -> impl Iterator<Item = Range<u64>> + Send {
    let step = PIECE_BYTES.max(size.div_ceil(10_000));
    (0..size.div_ceil(step)).map(move |index| index * step..size.min((index + 1) * step))
}

/// Its clones share their bound on calls.
#[derive(Clone)]
pub struct S3 {
    /// How long one piece is tried again before the transfer fails.
    pub patience: Duration,
    /// A try is given up once nothing at all has moved for this long.
    pub stall: Duration,
    client: Client,
    /// For buckets in other regions.
    abroad: Arc<Mutex<BTreeMap<String, Client>>>,
    permits: Arc<Semaphore>,
    bulk_permits: Arc<Semaphore>,
    /// Grows whenever bytes move. On a slow line one call may well wait long for the others.
    pub(crate) pulse: Arc<AtomicU64>,
}

impl S3 {
    pub fn new(aws: &SdkConfig) -> S3 {
        let mut config = Builder::from(aws)
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .force_path_style(aws.endpoint_url().is_some());
        let timeouts = TimeoutConfig::disabled().into_builder().connect_timeout(SECOND * 10).build();
        config.set_timeout_config(Some(timeouts));
        S3::of(config, SECOND * 30, SECOND * 30)
    }

    /// The same connections under other keys, which are asked for at each call.
    pub fn with_keys(&self, keys: impl ProvideCredentials + 'static) -> S3 {
        let config = self.client.config().to_builder().credentials_provider(keys);
        S3::of(config.identity_cache(IdentityCache::no_cache()), self.patience, self.stall)
    }

    fn of(config: Builder, patience: Duration, stall: Duration) -> S3 {
        let (client, permits) = (Client::from_conf(config.build()), Arc::new(Semaphore::new(AT_ONCE)));
        let bulk_permits = Arc::new(Semaphore::new(BULK_AT_ONCE));
        S3 { patience, stall, client, abroad: Arc::default(), permits, bulk_permits, pulse: Arc::default() }
    }

    fn abroad(&self) -> MutexGuard<'_, BTreeMap<String, Client>> {
        self.abroad.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn client_for(&self, address: &Address) -> Client {
        self.abroad().get(&address.bucket).unwrap_or(&self.client).clone()
    }

    /// Tries until the call succeeds, fails for good, or outlasts patience. `verb` says what is done to the address.
    pub(crate) async fn call<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        verb: &str,
        address: &Address,
        try_once: impl Fn(Client) -> F,
    ) -> Result<T> {
        let (mut first_failure, mut pause) = (None, Duration::from_millis(50));
        let _permit = self.permits.acquire().await;
        let error = loop {
            let client = self.client_for(address);
            let region = client.config().region().cloned();
            let cause = match self.unless_stalled(try_once(client)).await {
                Ok(done) => {
                    self.pulse.fetch_add(1, Relaxed);
                    return Ok(done);
                }
                Err(Failure::Final(error)) => break error,
                Err(Failure::Passing(cause)) => cause,
                Err(Failure::Elsewhere(home)) => {
                    let cause = format!("its bucket is in {home}");
                    let home = Region::new(home);
                    if region.as_ref() == Some(&home) {
                        break Error::new(Fault::Refused, cause);
                    }
                    let config = self.client.config().to_builder().region(home).build();
                    self.abroad().insert(address.bucket.clone(), Client::from_conf(config));
                    cause
                }
            };
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= self.patience {
                break Error::new(Fault::Unavailable, format!("after {} of trying: {cause}", show(self.patience)));
            }
            sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(SECOND * 10);
        };
        Err(error.within(format_args!("cannot {verb} {address}")))
    }

    /// The same for a call that moves this many bytes.
    pub(crate) async fn carry<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        bytes: u64,
        verb: &str,
        address: &Address,
        try_once: impl Fn(Client) -> F,
    ) -> Result<T> {
        let _permit = self.bulk_permits.acquire_many(u32::from(bytes > BUFFER_BYTES as u64)).await;
        self.call(verb, address, try_once).await
    }

    async fn unless_stalled<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        // The SDK's futures are large, and only those that have a permit need the room.
        let mut call = Box::pin(call);
        loop {
            let before = self.pulse.load(Relaxed);
            match timeout(self.stall, &mut call).await {
                Ok(outcome) => return outcome,
                Err(_) if self.pulse.load(Relaxed) != before => {}
                Err(_) => return Err(Failure::Passing(format!("nothing moved for {}", show(self.stall)))),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_a_file_and_are_never_too_many() {
        assert_eq!(pieces(0).count(), 0);
        assert_eq!(pieces(PIECE_BYTES).count(), 1);
        assert_eq!(pieces(PIECE_BYTES + 1).collect::<Vec<_>>(), [0..PIECE_BYTES, PIECE_BYTES..PIECE_BYTES + 1]);
        assert_eq!(pieces(crate::MAX_BYTES - 1).count(), 10_000);
    }
}
