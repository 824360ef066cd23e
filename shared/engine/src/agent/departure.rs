//! The ways in which a run of an agent ends.

use crate::model::mailbox::{Ending, Farewell};

/// Why an agent goes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Departure {
    #[error("the agent was told to stop")]
    Signalled,
    #[error("the spot machine is being reclaimed")]
    Interrupted,
    #[error("the agent reached its time limit")]
    TimeLimit,
    #[error("the agent had nothing to do")]
    Idle,
    #[error("no more trials will come: {0}")]
    Closed(String),
    #[error("the scaler refused this worker: {0}")]
    Refused(String),
    #[error("another agent has taken this worker's name; give each agent a --name of its own")]
    Displaced,
}

impl Departure {
    pub(super) fn farewell(&self) -> Farewell {
        match self {
            Departure::Interrupted => Farewell::Interrupted,
            Departure::TimeLimit => Farewell::TimeLimit,
            Departure::Idle => Farewell::Idle,
            Departure::Closed(_) => Farewell::Closed,
            Departure::Signalled | Departure::Refused(_) | Departure::Displaced => Farewell::Stopped,
        }
    }

    /// What becomes of the attempts that are cut short.
    pub fn ending(&self) -> Ending {
        match self {
            Departure::Interrupted => Ending::Interrupted,
            _ => Ending::HandedBack(self.to_string()),
        }
    }
}
