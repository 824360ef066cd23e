//! What each function does, written over traits for the table and for AWS. It reads, asks the engine and writes.
//! What happens to a trial or a worker is the engine's to decide. It knows no SDK and no runtime.

pub mod agent;
pub mod arrays;
pub mod batches;
pub mod cancel;
pub mod cloud;
pub mod files;
pub mod intake;
pub mod lifecycle;
pub mod lineage;
pub mod load;
pub mod memory;
pub mod metrics;
pub mod notifier;
mod ranges;
pub mod revisions;
pub mod scaler;
pub mod settings;
pub mod store;
pub mod view;

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt};

use crate::store::StoreError;

/// Enough to hide the network's latency, and few enough for 128 MB.
const CALLS_AT_ONCE: usize = 16;
const TRIES_ON_CONFLICT: u32 = 8;

/// Runs a read and its conditional write again while another writer comes first. Each conflict means that somebody
/// else got somewhere, and the read in between spaces the tries.
async fn retry<T, F: Future<Output = Result<T, StoreError>>>(attempt: impl Fn() -> F) -> Result<T, StoreError> {
    for _ in 1..TRIES_ON_CONFLICT {
        match attempt().await {
            Err(StoreError::Conflict) => {}
            result => return result,
        }
    }
    attempt().await
}

/// Turns a panic into its message, so that one bad message or record costs only itself.
pub async fn contain<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(message_of)
}

fn message_of(panic: Box<dyn Any + Send>) -> String {
    let fixed = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    fixed.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
}

/// The results come in the order in which the calls end.
async fn side_by_side<F: Future>(calls: Vec<F>) -> Vec<F::Output> {
    futures::stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).collect().await
}
