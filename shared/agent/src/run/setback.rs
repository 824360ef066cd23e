//! Telling what may pass, such as throttling or an outage, from what is the task's fault.

use std::error::Error;

use aws_sdk_sts::config::http::HttpResponse;
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};
use spillway_engine::model::mailbox::Ending;

use super::ending::describe;
use crate::process::ToolError;

/// Why something that a command needs could not be had.
#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    /// Worth another try, with the cause.
    Passing(String),
    Final(Ending),
}

impl From<Ending> for Setback {
    fn from(ending: Ending) -> Setback {
        Setback::Final(ending)
    }
}

/// Parts of the codes with which AWS refuses a call for a while, or refuses the worker and not the task.
const PASSING_CODES: [&str; 12] = [
    "Throttl",
    "TooManyRequests",
    "LimitExceeded",
    "Internal",
    "Unavailable",
    "Timeout",
    "Expired",
    "Skewed",
    "Signature",
    "UnrecognizedClient",
    "InvalidClientTokenId",
    "PriorRequestNotComplete",
];

/// Whole words with which Docker and Podman tell of a registry, a network or a machine that is unavailable.
const PASSING_PHRASES: [&str; 32] = [
    "toomanyrequests",
    "too many requests",
    "rate limit",
    "rate exceeded",
    "throttled",
    "internal server error",
    "bad gateway",
    "unavailable",
    "timeout",
    "time-out",
    "timed out",
    "deadline exceeded",
    "request canceled",
    "context canceled",
    "dial tcp",
    "connection refused",
    "connection reset",
    "broken pipe",
    "eof",
    "stream error",
    "goaway",
    "bad record mac",
    "no such host",
    "no route to host",
    "unreachable",
    "temporary failure",
    "server misbehaving",
    "try again",
    "token has expired",
    "no space left",
    "daemon running",
    "daemon is running",
];

impl Setback {
    pub fn new(may_pass: bool, cause: String) -> Setback {
        if may_pass { Setback::Passing(cause) } else { Ending::NotStarted(cause).into() }
    }

    pub fn of_aws<E: ProvideErrorMetadata + Error + 'static>(what: &str, error: &SdkError<E, HttpResponse>) -> Setback {
        let status = error.raw_response().map(|response| response.status().as_u16());
        let may_pass = match (status, error.code()) {
            _ if matches!(error, SdkError::ConstructionFailure(_)) => false,
            (Some(status @ 400..500), Some(code)) if !is_passing_status(status) => {
                // Secrets Manager passes on the throttling of KMS under a code of its own.
                PASSING_CODES.iter().any(|part| code.contains(part))
                    || error.message().is_some_and(|message| message.contains("Rate exceeded"))
            }
            // A refusal without a code is a proxy's.
            _ => true,
        };
        Setback::new(may_pass, format!("{what}: {}", spillway_aws::explain(error)))
    }

    pub fn cause(&self) -> String {
        match self {
            Setback::Passing(cause) | Setback::Final(Ending::NotStarted(cause) | Ending::HandedBack(cause)) => {
                cause.clone()
            }
            Setback::Final(ending) => describe(ending),
        }
    }
}

fn is_passing_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..600)
}

/// Whether a container engine that failed over this image may succeed later. It tells only in words.
pub fn engine_may_recover(error: &ToolError, image: &str) -> bool {
    match error {
        ToolError::Missing(_) => false,
        ToolError::Hung { .. } | ToolError::Failed { code: None, .. } => true,
        ToolError::Failed { out, err, .. } => tells_of_trouble(&format!("{out}\n{err}"), image),
    }
}

fn tells_of_trouble(said: &str, image: &str) -> bool {
    // The engine quotes the image, and one may well be called `timeout:503`.
    let (said, image) = (said.to_lowercase(), image.to_lowercase());
    let (name, tag) = image.rsplit_once(':').unwrap_or((&image, ""));
    let words = said.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let words: Vec<&str> = words.filter(|word| ![name, tag].contains(word)).collect();
    let text = format!(" {} ", words.join(" "));
    PASSING_PHRASES.iter().any(|phrase| text.contains(&format!(" {phrase} ")))
        || words.iter().any(|word| word.parse().is_ok_and(is_passing_status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_or_network_in_trouble_may_recover() {
        for said in [
            "Error response from daemon: toomanyrequests: You have reached your unauthenticated pull rate limit.",
            "toomanyrequests: Data limit exceeded",
            "Error response from daemon: received unexpected HTTP status: 503 Service Temporarily Unavailable",
            "unexpected status from HEAD request to https://r.example/v2/pose/manifests/3: 429 Too Many Requests",
            "Error: initializing source docker://r.example/pose:3: invalid status code from registry 520 ()",
            r#"Error response from daemon: Get "https://r.example/v2/": EOF"#,
            r#"Get "https://r.example/v2/": net/http: TLS handshake timeout"#,
            "net/http: request canceled (Client.Timeout exceeded while awaiting headers)",
            "pinging container registry r.example: dial tcp: lookup r.example: Temporary failure in name resolution",
            "read tcp 10.0.0.2:4410->10.0.0.9:443: read: connection reset by peer",
            "denied: Your authorization token has expired. Reauthenticate and try again.",
            "failed to register layer: write /opt/model.bin: no space left on device",
            "Cannot connect to the Docker daemon at unix:///run/docker.sock. Is the docker daemon running?",
        ] {
            assert!(tells_of_trouble(said, "r.example/pose:3"), "{said}");
        }
    }

    #[test]
    fn a_wrong_name_or_a_refusal_will_not_whatever_the_image_is_called() {
        for said in [
            "Error response from daemon: manifest for timeout:503 not found: manifest unknown",
            "pull access denied for timeout, repository does not exist or may require 'docker login'",
            "Error: initializing source docker://timeout:503: reading manifest 503 in r.example/timeout: name unknown",
            r#"Head "https://r.example/v2/timeout/manifests/503": no basic auth credentials"#,
            "unexpected status from HEAD request to https://r.example/v2/timeout/manifests/503: 403 Forbidden",
            "no matching manifest for linux/arm64/v8 in the manifest list entries",
            "invalid reference format: repository name must be lowercase",
        ] {
            assert!(!tells_of_trouble(said, "timeout:503"), "{said}");
        }
    }
}
