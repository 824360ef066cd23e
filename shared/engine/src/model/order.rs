//! The order in which submits were sent, as the times that they are dated with.
//!
//! A queue sorts by the millisecond and then by id, and intakes run side by side, so their clocks cannot give the
//! order. SQS's `SentTimestamp` does, except among the messages of one millisecond and of calls that overlap. For
//! those a sender may claim a millisecond of its own for each message.

use std::time::Duration;

use crate::basics::time::{SECOND, Time};
use crate::config::PushedConfig;
use crate::message::Submit;

/// The message attribute with the claim, in milliseconds since the Unix epoch. An earlier release ignores it, whereas
/// it would reject a field.
pub const ATTRIBUTE: &str = "spillway-order";
/// How far a claim may move a trial from the time at which SQS took it.
pub const LEEWAY: Duration = SECOND.saturating_mul(2);

/// It sorts in the order of sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sent {
    at: Time,
    claim: Option<Time>,
}

impl Sent {
    pub fn new(taken_at: Time, claim: Option<Time>) -> Sent {
        Sent { at: claim.map_or(taken_at, |claim| claim.clamp(taken_at - LEEWAY, taken_at + LEEWAY)), claim }
    }
}

/// Dates the submits of one delivery, which it must be given in the order of sending.
pub struct Dater<'a> {
    pushed: &'a PushedConfig,
    now: Time,
    last: Option<(Time, &'a Submit)>,
}

impl<'a> Dater<'a> {
    pub fn new(pushed: &'a PushedConfig, now: Time) -> Dater<'a> {
        Dater { pushed, now, last: None }
    }

    pub fn date(&mut self, submit: &'a Submit, sent: Sent) -> Time {
        let recorded_at = self.pushed.submit_time(self.now);
        // It is checked against this config, so it must not seem to be from before the push.
        let at = if sent.at < self.pushed.pushed_at.min(recorded_at) { recorded_at } else { sent.at };
        // Another intake dates this sender's other messages, so nothing that came beside this one may move it.
        if sent.claim == Some(at) {
            return at;
        }
        // Each step may pass a later message in another intake, so none is taken where the ids give the order.
        let after = |(last_at, last): (Time, &Submit)| {
            if follows_by_id(submit, last) { last_at } else { last_at + Duration::from_millis(1) }
        };
        let at = self.last.map_or(at, |last| after(last).max(at));
        self.last = Some((at, submit));
        at
    }
}

fn follows_by_id(submit: &Submit, last: &Submit) -> bool {
    let is_in_its_queue = (&submit.tenant, &submit.task, &submit.needs, submit.timeout)
        == (&last.tenant, &last.task, &last.needs, last.timeout);
    is_in_its_queue && submit.id > last.id
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::basics::time::{DAY, HOUR, MINUTE};
    use crate::config::Config;

    const NOW: Time = Time(1_800_000_000_000);

    /// Each is an id, the time at which SQS took it, and its claim.
    fn dates(pushed_at: Time, messages: &[(&str, Time, Option<Time>)]) -> Vec<Time> {
        let config = Config::parse("name = 'a'\ntasks.t.command = ['true']\npools.own.base = true").unwrap();
        let pushed: PushedConfig =
            serde_json::from_value(serde_json::json!({"config": config, "pushed_at": pushed_at})).unwrap();
        let submits = Vec::from_iter(messages.iter().map(|(id, ..)| Submit { id: (*id).into(), ..Submit::default() }));
        let mut dater = Dater::new(&pushed, NOW);
        messages
            .iter()
            .zip(&submits)
            .map(|((_, at, claim), submit)| dater.date(submit, Sent::new(*at, *claim)))
            .collect()
    }

    #[test]
    fn submits_of_one_millisecond_are_moved_apart_only_where_their_ids_would_mislead() {
        let at = NOW - MINUTE;
        let dated = dates(NOW - DAY, &["run-8", "run-9", "run-10", "run-11", "a"].map(|id| (id, at, None)));
        assert_eq!(dated, [0, 0, 1, 1, 2].map(|step| Time(at.0 + step)));
    }

    #[test]
    fn a_claim_is_kept_exactly_or_brought_within_the_leeway() {
        let (at, next) = (NOW - MINUTE, NOW - MINUTE + Duration::from_millis(1));
        let crowded = [("c", at, None), ("b", at, None), ("a", at, None), ("0", at + SECOND, Some(next))];
        assert_eq!(dates(NOW - DAY, &crowded)[3], next);
        assert_eq!(dates(NOW - DAY, &[("a", at, Some(Time(0)))]), [at - LEEWAY]);
        assert_eq!(dates(NOW - DAY, &[("a", at, Some(Time(u64::MAX)))]), [at + LEEWAY]);
        assert!(Sent::new(at, Some(Time(1))) < Sent::new(at, Some(Time(2))), "a slow clock still gives the order");
    }

    #[test]
    fn no_submit_seems_older_than_the_config_that_it_was_checked_against() {
        let early = [("b", NOW - HOUR, Some(NOW - HOUR)), ("a", NOW - HOUR, None)];
        for (pushed_at, first) in [(NOW - MINUTE, NOW), (NOW + MINUTE, NOW + MINUTE), (NOW + DAY, NOW + MINUTE * 5)] {
            assert_eq!(dates(pushed_at, &early), [first, Time(first.0 + 1)]);
        }
    }
}
