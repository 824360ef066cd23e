//! Reading trials from the table again and again, until something has happened to them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use spillway_control::store::Store;
use spillway_engine::basics::time::{self, MINUTE, SECOND};
use spillway_engine::table::Item;
use spillway_engine::table::key::Key;

use crate::support::deployment::Deployment;
use crate::support::exit::Exit;

/// All must end, so it is enough to watch the first few that have not.
pub const WINDOW: usize = 200;
/// How long intake may record nothing before we stop expecting it to.
pub const INTAKE_PATIENCE: Duration = SECOND.saturating_mul(20);
/// With `--wait`, it is given time for a few deliveries.
pub const LONG_INTAKE_PATIENCE: Duration = MINUTE.saturating_mul(15);
/// A wait of hours must outlive a dropped connection.
pub const OUTAGE_PATIENCE: Duration = MINUTE.saturating_mul(5);

/// Paces the reads: quick at first, and slower the longer nothing happens.
pub struct Poll {
    began: Instant,
    moved: Instant,
    limit: Option<Duration>,
}

impl Poll {
    pub fn new(limit: Option<Duration>) -> Poll {
        Poll { began: Instant::now(), moved: Instant::now(), limit }
    }

    pub fn quiet_for(&self) -> Duration {
        self.moved.elapsed()
    }

    /// Returns at once if the last read found something new.
    pub async fn pause(&mut self, moved: bool) -> Result<()> {
        if moved {
            self.moved = Instant::now();
            return Ok(());
        }
        self.rest((self.quiet_for() / 5).clamp(SECOND / 10, SECOND * 2)).await
    }

    /// Sleeps this long, unless the wait has run out.
    pub async fn rest(&self, pause: Duration) -> Result<()> {
        if let Some(limit) = self.limit.filter(|limit| self.began.elapsed() >= *limit) {
            return Err(
                Exit::TimedOut.because(format!("gave up waiting after {}; the trials go on", time::show(limit)))
            );
        }
        tokio::time::sleep(self.limit.map_or(pause, |limit| pause.min(limit.saturating_sub(self.began.elapsed()))))
            .await;
        Ok(())
    }
}

/// What is stored under each of these ids: a trial, or a cancel that came first.
pub async fn stored<'a>(
    deployment: &Deployment,
    ids: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeMap<Key, Item>> {
    let keys: Vec<Key> = ids.into_iter().map(Key::trial).collect();
    Ok(deployment.store.get_many(&keys).await?.into_iter().map(|item| (item.key.clone(), item)).collect())
}
