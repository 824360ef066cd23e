//! What the scaler notes for itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::basics::time::Time;

/// The scaler's record of its own presence, and of each agent's heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heartbeats {
    pub at: Time,
    pub groups_read_at: Time,
    /// The last time at which silence proved nothing, because the scaler was away or many fell silent at once.
    pub excused_at: Time,
    pub heard: BTreeMap<String, Heard>,
    pub version: String,
    /// Set by `spillway destroy`. The first pass of a new scaler, of whatever release, leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destroyed_at: Option<Time>,
}

/// A status's version, and for how many milliseconds the scaler has watched it stay the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heard(pub u64, pub u64);

/// Trials started per unit of weight, for tenants that compete. It breaks ties, so that they take turns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shares(pub BTreeMap<String, f64>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub holder: Option<String>,
    pub until: Time,
    /// Somebody else came while it was held, so the holder must look again.
    pub marked: bool,
    /// Invocations in a row that ran out of time.
    pub overruns: u32,
}
