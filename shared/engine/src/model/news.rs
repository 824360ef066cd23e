//! What `lifecycle` has learnt from a provider.

use serde::{Deserialize, Serialize};

use crate::basics::needs::Hardware;
use crate::basics::time::Time;
use crate::model::group::Launch;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeFacts {
    pub instance_type: String,
    /// `None` if EC2 does not offer the type here.
    pub hardware: Option<Hardware>,
    pub checked_at: Time,
}

/// Something that `lifecycle` learnt. The scaler folds it into its own records and deletes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderNews {
    Machine { instance: String, news: MachineNews, at: Time },
    Launch { group: String, launch: Launch },
    Console { instance: String, tail: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineNews {
    Launched,
    SpotWarning,
    /// Shutting down or stopping.
    Ending,
    /// Terminated or stopped.
    Ended,
}
