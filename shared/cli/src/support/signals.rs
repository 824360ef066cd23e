//! The signals that ask a verb to stop, for those that must clear up first.

use anyhow::Result;
use futures::stream::{self, Stream};
use tokio::signal::unix::{SignalKind, signal};

/// Ctrl-C, SIGTERM and these others. From now on, none of them ends the program.
pub fn to_stop(others: &[SignalKind]) -> Result<impl Stream<Item = ()> + Unpin + use<>> {
    let listen = |kind: &SignalKind| signal(*kind).map(|mut signal| stream::poll_fn(move |it| signal.poll_recv(it)));
    let usual = [SignalKind::interrupt(), SignalKind::terminate()];
    Ok(stream::select_all(usual.iter().chain(others).map(listen).collect::<Result<Vec<_>, _>>()?))
}
