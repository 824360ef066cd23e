//! How long a task's trials take, and whether one may start in an allocation with so much time left.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::basics::time::{SECOND, Span, Time, millis};
use crate::config::Task;

/// For the way to the agent.
const SLACK: Duration = SECOND.saturating_mul(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunTime {
    pub at: Time,
    pub typical: Span,
    /// It rises at once and falls slowly.
    pub longest: Span,
}

impl RunTime {
    pub fn after(known: Option<RunTime>, took: Duration, now: Time) -> RunTime {
        let (typical, longest) = known.map_or((took, took), |known| (known.typical.0, known.longest.0));
        let whole = |time: Duration| Span(Duration::from_millis(millis(time)));
        RunTime {
            at: now,
            typical: whole(typical / 4 * 3 + took / 4),
            longest: whole(took.max(longest / 8 * 7 + took / 8)),
        }
    }

    /// Whether the difference is worth a write.
    pub fn differs_from(&self, other: &RunTime) -> bool {
        let differ = |a: Span, b: Span| a.0.abs_diff(b.0) > (b.0 / 10).max(SECOND);
        differ(self.typical, other.typical) || differ(self.longest, other.longest)
    }
}

/// What one trial asks of an allocation's time.
#[derive(Clone, Copy)]
pub struct TimeNeed<'a> {
    pub task: &'a Task,
    pub timeout: Span,
    pub known: Option<RunTime>,
    /// A pool without a time limit could run it too.
    pub has_alternative: bool,
}

impl TimeNeed<'_> {
    /// The most that it is likely to take.
    pub fn time(&self) -> Duration {
        self.known.map_or(self.timeout.0, |known| self.timeout.0.min(known.longest.0.saturating_mul(5) / 4))
    }

    /// `whole` is what the allocation had left when it became ready. A trial that needs about all of that may start
    /// while the allocation is fresh, if it may be cut short.
    pub fn fits(&self, left: Duration, whole: Duration) -> bool {
        let time = self.time().saturating_add(SLACK);
        left >= time || time > whole / 10 * 9 && left >= whole / 4 * 3 && self.may_be_cut_short(whole)
    }

    /// The default timeout says nothing of how long it takes. One that somebody chose does.
    fn may_be_cut_short(&self, whole: Duration) -> bool {
        let outlasts = self.known.is_some_and(|known| known.longest.0 > whole);
        self.task.checkpoint_every.is_some()
            || self.timeout == Task::DEFAULT_TIMEOUT && !(outlasts && self.has_alternative)
    }
}
