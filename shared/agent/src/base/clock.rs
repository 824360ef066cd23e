//! The time by AWS's clock, learnt from the `Date` of its answers. No lease depends on it, but CloudWatch Logs drops
//! lines whose times are far off, and people should hear that a machine's clock is wrong.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_config::SdkConfig;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::date_time::{DateTime, Format};
use spillway_engine::basics::time::{Time, millis};

/// Less than this may be only a slow answer.
const TOLERANCE_SECS: i64 = 30;

#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// This machine's clock less AWS's, or zero.
    skew_secs: Arc<AtomicI64>,
}

fn local_time() -> Time {
    Time(millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()))
}

impl Clock {
    pub fn now(&self) -> Time {
        Time(local_time().0.saturating_add_signed(-1000 * self.skew_secs.load(Relaxed)))
    }

    pub fn skew_secs(&self) -> Option<i64> {
        Some(self.skew_secs.load(Relaxed)).filter(|skew| *skew != 0)
    }

    /// The same config, with every answer also setting this clock.
    pub fn watching(&self, config: &SdkConfig) -> SdkConfig {
        let (clock, client) = (self.clone(), config.http_client().unwrap_or_else(spillway_aws::http_client));
        let watching = http_client_fn(move |settings, components| {
            SharedHttpConnector::new(DateReader {
                clock: clock.clone(),
                inner: client.http_connector(settings, components),
            })
        });
        config.to_builder().http_client(watching).build()
    }

    fn observe(&self, date: &str) {
        let Ok(date) = DateTime::from_str(date, Format::HttpDate) else { return };
        let measured = (local_time().0 / 1000).cast_signed() - date.secs();
        if (measured - self.skew_secs.load(Relaxed)).abs() < TOLERANCE_SECS {
            return;
        }
        let skew = if measured.abs() < TOLERANCE_SECS { 0 } else { measured };
        self.skew_secs.store(skew, Relaxed);
        match skew {
            0 => tracing::info!("this machine's clock agrees with AWS's again"),
            1.. => tracing::warn!("this machine's clock is {skew} s ahead of AWS's; turn on time synchronisation"),
            _ => tracing::warn!("this machine's clock is {} s behind AWS's; turn on time synchronisation", -skew),
        }
    }
}

#[derive(Debug)]
struct DateReader {
    clock: Clock,
    inner: SharedHttpConnector,
}

impl HttpConnector for DateReader {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (clock, answer) = (self.clock.clone(), self.inner.call(request));
        HttpConnectorFuture::new(async move {
            let response = answer.await?;
            if let Some(date) = response.headers().get("date") {
                clock.observe(date);
            }
            Ok(response)
        })
    }
}
