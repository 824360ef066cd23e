//! The processes in which Lambda runs the scaler, and the stream's records on their way to them.

use std::collections::BTreeMap;

use spillway_control::scaler::Memory;
use spillway_engine::model::scaler::Changed;

#[derive(Default)]
pub struct Scalers {
    /// Those that are warm and not invoked. One that dies does not come back here.
    pub idle: Vec<Memory>,
    /// The keys of each batch that no invocation has dealt with yet. One that was lost stays.
    pub(crate) batches: BTreeMap<u64, Changed>,
    pub(crate) batches_made: u64,
    /// The batch that is about to be delivered. Further records join it.
    pub(crate) open: Option<u64>,
}
