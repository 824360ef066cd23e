//! The log of why capacity changed.

use serde::{Deserialize, Serialize};

use crate::basics::time::Time;
use crate::model::reason::Reason;

/// A change of capacity, for `spillway decisions`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub at: Time,
    pub pool: String,
    pub action: Action,
    pub worker: Option<String>,
    /// The desired capacity afterwards, where it changed.
    pub desired: Option<u32>,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    ScaleOut,
    ScaleIn,
    /// A worker came.
    Arrive,
    /// A machine was fenced.
    Release,
    /// A worker went, or its machine's end was confirmed.
    Leave,
    BackOff,
    Pause,
    Resume,
}
