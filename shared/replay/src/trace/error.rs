//! Why a file cannot be read as a trace.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct TraceError(pub(super) String);
