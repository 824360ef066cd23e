//! Threads for transfers, whose encryption, checksums and copies must not hold up the mailbox or a trial's log.

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// Enough to fill 25 Gbit/s, and the trials keep the other cores.
const MOST_THREADS: usize = 4;
const MOST_DISK_THREADS: usize = 48;

static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).max_blocking_threads(MOST_DISK_THREADS).thread_name("files").enable_all();
    builder.build().expect("the worker can start no threads")
});

/// Work that goes on by itself until it is done or this is dropped.
pub struct Job<T>(JoinHandle<T>);

impl<T: Send + 'static> Job<T> {
    pub fn start(work: impl Future<Output = T> + Send + 'static) -> Job<T> {
        Job(THREADS.spawn(work))
    }

    /// Once it has begun, it runs to its end.
    pub fn blocking(work: impl FnOnce() -> T + Send + 'static) -> Job<T> {
        Job(THREADS.spawn_blocking(work))
    }
}

/// For work that nobody waits for.
pub fn leave_to_run(work: impl Future<Output = ()> + Send + 'static) {
    THREADS.spawn(work);
}

impl<T> Future for Job<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let done = ready!(Pin::new(&mut self.0).poll(context));
        Poll::Ready(done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
