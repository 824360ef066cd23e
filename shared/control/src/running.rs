//! Ways to run a future: many at once, or with its panic caught.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt};

/// Enough to hide the network's latency, and few enough for 128 MB.
pub(crate) const CALLS_AT_ONCE: usize = 16;

/// Turns a panic into its message, so that one bad message or record costs only itself.
pub async fn contain<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(message_of)
}

pub(crate) fn message_of(panic: Box<dyn Any + Send>) -> String {
    let fixed = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    fixed.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
}

/// The results come in the order in which the calls end.
pub(crate) async fn side_by_side<F: Future>(calls: Vec<F>) -> Vec<F::Output> {
    futures::stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).collect().await
}
