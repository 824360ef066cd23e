//! What ops have set by hand, beside the config.

use serde::{Deserialize, Serialize};

use crate::basics::time::Time;
use crate::config::TenantSettings;

/// What `spillway pool pause|resume|drain` stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolSwitch {
    pub pool: String,
    pub mode: PoolMode,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolMode {
    #[default]
    Running,
    /// A cloud pool starts no machines; a base pool gets no trials.
    Paused,
    /// Its workers also get no more trials, and its machines go as they fall idle.
    Draining,
}

/// What `spillway worker drain` stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub worker: String,
    pub at: Time,
}

/// What `spillway tenant set` stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantOverride {
    pub tenant: String,
    pub settings: TenantSettings,
}
