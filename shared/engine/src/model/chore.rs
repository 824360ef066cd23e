//! Work that the scaler does beside the plan. A chore is written in the same transaction as what calls for it, and is
//! deleted only when it is done, so none is lost. Doing one twice changes nothing.

use serde::{Deserialize, Serialize};

use crate::basics::time::{Span, Time};
use crate::basics::units::Dollars;
use crate::model::array::Element;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    /// Link a trial to its parents, or see why that has stalled.
    Link { id: String, search: Option<CycleSearch> },
    /// A trial has ended or is now linked, or something has happened in an array. Its dependants must know.
    /// `version` is the trial's, which keeps two such chores apart, and `after` the last link that is done.
    Tell { id: String, version: u64, after: Option<String> },
    /// A trial with dependants runs. As it nears its end, they become notices.
    Herald { id: String },
    /// Make an array's next members, pass on its cancel, or end it. `after` is the last member that was cancelled.
    Array { id: String, after: Option<String> },
    /// Count the end of an array's element, and then tell those that name it, if there are any.
    Count { id: String, element: Element, succeeded: bool, ran_for: Span, cost: Dollars, then_tell: bool },
    /// Move a batch's members into queues of its own. `after` is the last member that is done.
    SetApart { batch: String, after: Option<String> },
}

/// How far a walk along stalled trials has come. `mark` is where it last doubled its length, as in Brent's method.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CycleSearch {
    pub at: String,
    pub mark: String,
    pub steps: u32,
}

/// Those that are due at once sort first, whatever the clock of their writer says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    /// After those that were written before this time.
    AtOnce(Time),
    At(Time),
}

impl Due {
    pub fn time(self) -> Time {
        match self {
            Due::AtOnce(_) => Time(0),
            Due::At(time) => time,
        }
    }
}
