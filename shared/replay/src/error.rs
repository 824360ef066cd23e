//! Why a replay cannot be made.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ReplayError(pub(crate) String);
