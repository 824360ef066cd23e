//! Doing many things at once, and doing disk work off the threads that serve the network.

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::Result;

/// S3 gives a connection about 50 small files a second.
pub(crate) const AT_ONCE: usize = 32;

/// The results come in any order. The first failure ends the other jobs.
pub fn all<'a, T: Send + 'a>(
    jobs: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'a> + Send + 'a,
) -> BoxFuture<'a, Result<Vec<T>>> {
    stream::iter(jobs).buffer_unordered(AT_ONCE).try_collect().boxed()
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is going, and this task with it.
        Err(_) => std::future::pending().await,
    }
}
