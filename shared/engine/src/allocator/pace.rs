//! How often the scheduler is asked. A whole site shares it, and its administrators watch who calls.

use std::time::Duration;

use crate::basics::time::{MINUTE, SECOND};

pub const SHORTEST_GAP: Duration = SECOND.saturating_mul(10);
/// Well within the five minutes for which Slurm remembers how a job ended.
const LONGEST_GAP: Duration = MINUTE;
/// With no job to follow, only a submit that was given up on could still turn up.
pub const IDLE_GAP: Duration = MINUTE.saturating_mul(10);

/// The gap between two status calls doubles while nothing happens.
#[derive(Clone, Debug, Default)]
pub struct Pace {
    last: Option<Duration>,
    quiet_looks: u32,
}

impl Pace {
    pub fn note_look(&mut self, now: Duration) {
        self.last = Some(now);
        self.quiet_looks = self.quiet_looks.saturating_add(1);
    }

    pub fn note_change(&mut self) {
        self.quiet_looks = 0;
    }

    pub fn allows_look(&self, now: Duration) -> bool {
        self.last.is_none_or(|last| now >= last + SHORTEST_GAP)
    }

    pub fn is_due(&self, has_jobs: bool, now: Duration) -> bool {
        let gap = (SHORTEST_GAP * (1 << self.quiet_looks.min(6))).min(if has_jobs { LONGEST_GAP } else { IDLE_GAP });
        self.last.is_none_or(|last| now >= last + gap)
    }
}
