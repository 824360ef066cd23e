//! What the scaler notes while many queues wait, so that one trial can be explained without reading the others.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::basics::units::Dollars;

/// It is only ever shown; nothing is decided on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crowd {
    /// Of the tenants that wait, to within a tenth.
    pub weight: u64,
    /// Each with the trials that have it, by the start of their ids' digests.
    pub places: Vec<(Place, Vec<String>)>,
    /// By pool: the cap that others wait at.
    pub caps: BTreeMap<String, Cap>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Booting { worker: String },
    Launching { pool: String },
    Deferred { pool: String },
    Backlog { pool: String, trials_per_worker: u32 },
    Base,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cap {
    Pool(u32),
    Group(u32),
    Fleet(u32),
}

/// What all tenants have spent, for the metrics, where there are too many accounts to read each minute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    pub month: String,
    pub together: Dollars,
    /// Of the tenant that is nearest to its budget, in thousandths of a percent.
    pub most_of_a_budget: u64,
}
