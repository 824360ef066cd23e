//! What the scaler remembers of a group from pass to pass.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::basics::time::{Span, Time};
use crate::config::Price;
use crate::model::reason::{Cause, if_known};
use crate::model::release::Features;

/// What the scaler keeps about one Auto Scaling group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupState {
    pub name: String,
    pub pool: String,
    /// The desired capacity that the scaler wants. It is stored before it is asked for.
    pub target: u32,
    /// The most that AWS may still be acting on. This counts against caps.
    pub requested: u32,
    /// Since when AWS has shown a desired capacity below `requested`.
    pub withdrawn_at: Option<Time>,
    /// Every request had its machine when the target last fell, so no launch can still be under way.
    pub was_filled: bool,
    /// What Auto Scaling said to the last call that it refused, until it shows the target.
    pub refusal: Option<String>,
    /// When the target last fell. The group may then end any machine that is still pending.
    pub lowered_at: Time,
    /// Since when AWS has owed a machine and delivered none.
    pub owed_since: Option<Time>,
    /// Why the target was last raised. New machines that were asked for take it as their reason.
    pub raised_because: String,
    #[serde(default, deserialize_with = "if_known", skip_serializing_if = "Option::is_none")]
    pub raise_cause: Option<Box<Cause>>,
    pub min: u32,
    pub max: u32,
    pub template: Option<String>,
    /// Its pool's, for a machine that is first seen after the pool was removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    /// A type that the group launched though its pool does not list it, and when.
    pub unlisted_type: Option<(String, Time)>,
    /// What the agent of its latest machine lacks, and when that machine came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub older_agent: Option<(Features, Time)>,
    /// How long its latest machine took from launch to ready.
    pub boot_time: Option<Span>,
    pub launch_suspended: bool,
    /// Since when listings have left the group out.
    pub missing_since: Option<Time>,
    pub first_seen: Time,
    /// The machines that an adopted group already had.
    pub inherited: BTreeSet<String>,
    #[serde(rename = "trouble")]
    pub backoff: Option<LaunchBackoff>,
    /// Launches that began before this have been accounted for.
    pub judged_until: Time,
}

/// Launches that gave no worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchBackoff {
    /// Tries in a row. Machines that were started together count once.
    pub failures: u32,
    /// The sentence of `failure`, which is the last one.
    pub cause: String,
    #[serde(default, deserialize_with = "if_known", skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<Cause>>,
    /// Waiting will not mend it.
    pub lasting: bool,
    pub at: Time,
    pub retry_at: Time,
    /// The machine that never reported, and the end of its console output.
    pub instance: Option<String>,
    pub console: Option<String>,
}

impl LaunchBackoff {
    pub const FAILURES_TO_PAUSE: u32 = 3;

    pub fn pauses(&self) -> bool {
        self.failures >= LaunchBackoff::FAILURES_TO_PAUSE
    }

    /// When one machine may be tried, or `None` if that takes a person.
    pub fn next_try(&self) -> Option<Time> {
        (!(self.pauses() && self.lasting)).then_some(self.retry_at)
    }

    pub fn last_failure(&self) -> Cause {
        Cause::stored(self.failure.as_deref(), &self.cause)
    }

    /// Why the pool holds its launches back.
    pub fn of_pool(&self, pool: &str) -> Cause {
        let (pool, because) = (pool.to_owned(), Box::new(self.last_failure()));
        let (failures, next_try, console) = (self.failures, self.next_try(), self.console.clone());
        if self.pauses() {
            Cause::LaunchesPaused { pool, failures, because, next_try, console }
        } else {
            Cause::BackingOff { pool, because, next_try, console }
        }
    }
}
