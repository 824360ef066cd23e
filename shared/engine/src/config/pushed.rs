//! A config as it is stored.

use serde::{Deserialize, Serialize};

use super::Config;
use crate::basics::time::{MINUTE, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PushedConfig {
    pub config: Config,
    pub pushed_at: Time,
}

impl PushedConfig {
    /// The time of a submit that was checked against this config. Only a trial from before the push waits for a change
    /// to be undone, so a later one must not seem earlier because the pusher's clock was a little ahead.
    pub fn submit_time(&self, now: Time) -> Time {
        self.pushed_at.clamp(now, now + MINUTE * 5)
    }
}

/// One push in the history. It keeps the text alone, so that it opens whatever keys it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastConfig {
    /// Counts the pushes, from 1.
    pub number: u64,
    pub source: String,
    pub pushed_at: Time,
}
