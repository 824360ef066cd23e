//! What every program needs in order to call AWS: one HTTP client, a timeout on each call, and errors that a person
//! can read.

pub mod logs;

use std::error::Error;
use std::fmt::Debug;
use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{self};
use aws_smithy_http_client::{Builder, Connector};
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use tracing_subscriber::EnvFilter;

/// A function has 30 s, and must get over a call that hangs with time to spare.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(8);

/// The standard chain of variables, profiles and roles.
pub async fn load() -> SdkConfig {
    let timeouts = timeouts(ATTEMPT_TIMEOUT, OPERATION_TIMEOUT);
    aws_config::defaults(BehaviorVersion::v2026_12_14())
        .http_client(http_client())
        .timeout_config(timeouts)
        .load()
        .await
}

/// For calls that are slow by nature, such as an upload or a long poll.
pub fn with_attempt_timeout(config: &SdkConfig, attempt: Duration) -> SdkConfig {
    config.to_builder().timeout_config(timeouts(attempt, attempt * 3)).build()
}

fn timeouts(attempt: Duration, operation: Duration) -> TimeoutConfig {
    TimeoutConfig::builder().operation_attempt_timeout(attempt).operation_timeout(operation).build()
}

/// The SDK's own client, `HTTPS_PROXY` included, but on ring, which builds in seconds and cross-compiles.
pub fn http_client() -> SharedHttpClient {
    Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder().tls_provider(tls::Provider::Rustls(CryptoMode::Ring));
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.proxy_config(ProxyConfig::from_env()).build()
    })
}

/// One JSON object a line, on stderr. `RUST_LOG` chooses the levels.
fn init_logs() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,aws_config=warn"));
    let format = tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_target(false);
    format.with_env_filter(filter).with_writer(std::io::stderr).init();
}

/// What each function does first. Returns its deployment's name too.
pub async fn start_function() -> Result<(SdkConfig, String), String> {
    init_logs();
    let deployment = required_variable("SPILLWAY_DEPLOYMENT")?;
    Ok((load().await, deployment))
}

/// A variable that the templates set on a function.
pub fn required_variable(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|_| format!("the variable {name} is not set; `spillway deploy` sets it"))
}

/// Why a call failed, in one line. The SDK's own text is only "service error" or "dispatch failure".
pub fn explain<E: ProvideErrorMetadata + Error + 'static, R: Debug + 'static>(error: &SdkError<E, R>) -> String {
    match (error, error.code(), error.message()) {
        (_, Some(code), Some(message)) => format!("{code}: {message}"),
        (_, Some(code), None) => code.to_owned(),
        (SdkError::TimeoutError(_), ..) => "no answer in time".to_owned(),
        _ => {
            let causes = std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string);
            let mut causes: Vec<String> = causes.filter(|cause| !["io error", "other"].contains(&&**cause)).collect();
            causes.dedup();
            if causes.is_empty() { error.to_string() } else { causes.join(": ") }
        }
    }
}
