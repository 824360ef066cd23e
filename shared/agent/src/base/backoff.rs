//! Waiting between tries.

use std::time::Duration;

use tokio::time::Instant;

/// Pauses that double, with jitter so that a fleet that was throttled together does not come back together.
pub struct Backoff {
    pub patience: Duration,
    first_setback: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    /// With five minutes of patience, the pauses grow from a second to half a minute.
    pub fn new(patience: Duration) -> Backoff {
        Backoff { patience, first_setback: None, pause: patience / 300 }
    }

    /// How long to wait before the next try, or `None` once patience has run out.
    pub fn next_pause(&mut self) -> Option<Duration> {
        let pause = self.pause.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(self.patience / 10);
        (self.first_setback.get_or_insert_with(Instant::now).elapsed() < self.patience).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use spillway_engine::basics::time::{MINUTE, SECOND};

    use super::*;

    #[test]
    fn pauses_double_up_to_a_ceiling_and_differ() {
        let mut backoff = Backoff::new(MINUTE * 5);
        let pauses = [1, 2, 4, 8, 16, 30, 30].map(|longest| (SECOND * longest, backoff.next_pause().unwrap()));
        assert!(pauses.iter().all(|(longest, pause)| (*longest / 2..=*longest).contains(pause)), "{pauses:?}");
        assert_ne!(pauses[5], pauses[6]);
        assert_eq!(Backoff::new(Duration::ZERO).next_pause(), None);
    }
}
