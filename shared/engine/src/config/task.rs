//! A command that ops allow.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::basics::needs::Needs;
use crate::basics::time::{DAY, SECOND, Span};

const MAX_DOUBLINGS: u32 = 6;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub command: Vec<String>,
    #[serde(default = "default_timeout")]
    pub timeout: Span,
    /// Further attempts after the command itself fails.
    #[serde(default)]
    pub retries: u32,
    /// Further attempts after a worker is lost.
    #[serde(default = "default_lost_retries")]
    pub lost_retries: u32,
    /// The wait before a failed trial runs again. It doubles with each failure.
    pub retry_delay: Option<Span>,
    #[serde(default = "default_kill_grace")]
    pub kill_grace: Span,
    #[serde(default)]
    pub accepts_args: bool,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub needs: Needs,
    pub image: Option<String>,
    /// Patterns, with `*`, of the images that a submit may name instead.
    #[serde(default)]
    pub allowed_images: Vec<String>,
    /// The command stays up and takes trial after trial.
    #[serde(default)]
    pub resident: bool,
    /// An IAM role that the agent assumes for the command.
    pub role: Option<String>,
    /// Environment variables, each with the Secrets Manager secret that fills it.
    #[serde(default)]
    pub secrets: BTreeMap<String, String>,
}

impl Task {
    /// With every other key at its default.
    pub(crate) fn running(command: Vec<String>) -> Task {
        serde_json::from_value(serde_json::json!({"command": command})).expect("only the command is required")
    }

    /// How long a trial waits after this many attempts that went wrong.
    pub fn delay_after(&self, attempts: u32) -> Duration {
        let doublings = attempts.saturating_sub(1).min(MAX_DOUBLINGS);
        self.retry_delay.map_or(SECOND, |delay| delay.0).saturating_mul(1 << doublings)
    }

    pub fn allows_image(&self, image: &str) -> bool {
        self.image.as_deref() == Some(image)
            || self.allowed_images.iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(image))
    }

    /// A submit may shorten the timeout, never lengthen it.
    pub fn timeout_for(&self, asked: Option<Span>) -> Span {
        asked.map_or(self.timeout, |asked| asked.min(self.timeout))
    }
}

fn default_timeout() -> Span {
    Span(DAY)
}

fn default_lost_retries() -> u32 {
    3
}

fn default_kill_grace() -> Span {
    Span(SECOND * 10)
}
