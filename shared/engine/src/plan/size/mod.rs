//! How many workers each pool should have, and which of them may go.

pub(in crate::plan) mod adapting;
pub(in crate::plan) mod capacity;
pub(in crate::plan) mod learning;
pub(in crate::plan) mod sizing;
