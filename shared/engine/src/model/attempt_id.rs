//! The name of an attempt.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::basics::text::digest;
use crate::basics::time::Time;
use crate::model::lineup::Lane;

/// Names one attempt of one trial. It is plain enough for keys, file names and log streams.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AttemptId(pub String);

impl AttemptId {
    /// The time keeps apart two trials that had the same id, one after the other's retention.
    pub fn new(trial: &str, submitted_at: Time, number: u32) -> AttemptId {
        AttemptId(format!("{}-{number}", &digest(format!("{}#{trial}", submitted_at.0))[..24]))
    }

    /// A trial that was lined up and given back keeps its attempt's number. A late report must not pass for the new one's.
    pub fn after_returns(self, returns: u32) -> AttemptId {
        if returns == 0 { self } else { AttemptId(format!("{self}-{returns}")) }
    }

    /// Of an attempt that was given a free slot.
    pub fn lane(&self) -> Lane {
        Lane(u32::from_str_radix(&digest(&self.0)[..8], 16).unwrap_or_default())
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
