//! When a service has gone unused for long enough. The host knows of its connections, and the orders of each `keep`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::basics::time::Time;
use crate::model::mailbox::{AttemptId, AttemptReport, AttemptSpec, Order};

#[derive(Clone, Debug, Default)]
pub(super) struct Idleness(BTreeMap<AttemptId, Watch>);

#[derive(Clone, Debug)]
struct Watch {
    timeout: Duration,
    /// The last `keep`, and the time of the look after the one that showed it. A look is timed before its read, which
    /// may be slow and show a `keep` that was sent meanwhile.
    kept: Option<(Time, Option<Duration>)>,
}

impl Idleness {
    pub fn note_start(&mut self, spec: &AttemptSpec) {
        if let Some(timeout) = spec.task.service.and_then(|timeouts| timeouts.idle) {
            self.0.insert(spec.attempt.clone(), Watch { timeout: timeout.0, kept: None });
        }
    }

    pub fn forget(&mut self, attempt: &AttemptId) {
        self.0.remove(attempt);
    }

    /// Asked only with orders that were just read, so an agent that cannot hear a `keep` stops nothing.
    pub fn is_over(&mut self, order: &Order, report: &AttemptReport, now: Duration) -> bool {
        let Some(watch) = self.0.get_mut(&order.attempt) else { return false };
        watch.kept = match (watch.kept, order.kept_at) {
            (Some((seen, since)), Some(at)) if seen == at => Some((at, since.or(Some(now)))),
            (_, at) => at.map(|at| (at, None)),
        };
        let is_kept = watch.kept.is_some_and(|(_, since)| now.saturating_sub(since.unwrap_or(now)) < watch.timeout);
        !is_kept && report.service.as_ref().is_some_and(|it| it.address.is_some() && it.unused_for.0 >= watch.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::basics::time::{HOUR, MINUTE, SECOND, Span};
    use crate::model::service::ServiceReport;

    #[test]
    fn a_keep_that_came_during_a_slow_read_holds_for_the_whole_timeout() {
        let order = Order { kept_at: Some(Time(29_000)), ..Order::default() };
        let service = ServiceReport { address: Some("a:1".into()), unused_for: Span(HOUR), ..Default::default() };
        let report = AttemptReport { service: Some(service), ..AttemptReport::default() };
        let mut idleness = Idleness([(order.attempt.clone(), Watch { timeout: MINUTE, kept: None })].into());
        let is_over = [0, 30, 60, 89, 90].map(|seconds| idleness.is_over(&order, &report, SECOND * seconds));
        assert_eq!(is_over, [false, false, false, false, true]);
    }
}
