//! A batch that has limits, or that has been held. Any other batch is only a name that its members share.

use serde::{Deserialize, Serialize};

use crate::basics::time::Time;
use crate::model::reason::Cause;

/// It is kept beside the batch's members. While any of them is queued or runs, the copy in the `state` partition is
/// the one that counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub name: String,
    pub max_running: Option<u32>,
    pub max_failures: Option<u32>,
    /// Members that have failed since it was last resumed, other than for what they came after.
    pub failures: u32,
    pub hold: Option<BatchHold>,
    /// When it was last changed, or brought into the `state` partition.
    pub touched_at: Time,
    /// Every member has been moved out of the queues that it shared with other trials.
    pub is_set_apart: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchHold {
    pub at: Time,
    /// The `max_failures` that it reached. `None` if it was held by hand.
    pub max_failures: Option<u32>,
}

/// `None` leaves a limit as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub max_running: Option<u32>,
    pub max_failures: Option<u32>,
}

/// A member has failed, and the batch has yet to count it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchFailure {
    pub batch: String,
}

impl Batch {
    pub fn named(name: &str) -> Batch {
        Batch { name: name.to_owned(), ..Batch::default() }
    }

    pub fn with(self, limits: Limits) -> Batch {
        let (max_running, max_failures) =
            (limits.max_running.or(self.max_running), limits.max_failures.or(self.max_failures));
        Batch { max_running, max_failures, ..self }
    }

    /// It is held once they reach its limit.
    pub fn after_failures(self, more: u32, now: Time) -> Batch {
        let failures = self.failures.saturating_add(more);
        let reached = self.max_failures.filter(|limit| more > 0 && failures >= *limit);
        let hold = self.hold.or(reached.map(|limit| BatchHold { at: now, max_failures: Some(limit) }));
        Batch { failures, hold, ..self }
    }

    /// Why it is held, if it is.
    pub fn held(&self) -> Option<Cause> {
        let hold = self.hold.as_ref()?;
        Some(Cause::BatchHeld { batch: self.name.clone(), at: hold.at, limit: hold.max_failures })
    }
}
