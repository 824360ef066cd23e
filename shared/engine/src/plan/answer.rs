//! What one call of `plan` says to do next.

use std::collections::BTreeMap;

use crate::basics::time::Time;
use crate::model::group::GroupCall;
use crate::plan::change::Change;

#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    /// Transactions that do not depend on each other.
    Commit(Vec<Change>),
    /// All that was read of these queues could be served, so read on.
    ReadQueues(Vec<String>),
    ReadGroups,
    /// Each group's calls are made in order, up to the first that fails.
    Call(BTreeMap<String, Vec<GroupCall>>),
    /// Nothing more will change before `wake_at`, unless something happens.
    Rest {
        wake_at: Option<Time>,
    },
}
