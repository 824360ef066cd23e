//! What the scaler notes for itself.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::basics::time::Time;
use crate::model::crowd::Spent;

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent: Option<Spent>,
}

impl Heartbeats {
    /// Whether there has been no outage since then, which would make a boot seem longer than it was.
    pub fn have_watched_since(&self, time: Time) -> bool {
        self.excused_at <= time
    }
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
    /// Left for the next pass to read.
    #[serde(skip_serializing_if = "Changed::is_empty")]
    pub told: Changed,
    /// Writes that gave no answer, and may still land until then. Each pass reads them, up to the first one after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubted: Option<(Time, Changed)>,
    /// The journal's last page. A release that keeps none leaves this out when it writes the lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<JournalPage>,
    pub healed_at: Time,
}

/// Where the table may differ from a snapshot that was kept. It is only a hint of what to read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changed {
    /// Sort keys, by partition.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, BTreeSet<String>>,
    /// It is time to look for what no hint has named.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub heal: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub everything: bool,
}

impl Changed {
    pub fn is_empty(&self) -> bool {
        *self == Changed::default()
    }
}

/// What the turns after `after`, up to `turn`, were told of or wrote. A turn's number is the lease's version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalPage {
    pub after: u64,
    pub turn: u64,
    /// By turn. A key is only under the last that named it.
    pub changes: Vec<(u64, Changed)>,
}
