//! Whether a trial should wait for a cluster, or have the next pool start a machine.
//!
//! A wait that has already outlasted what was expected is taken to last as long again. No estimate falls as time
//! passes, so a machine that was asked for stays asked for.

use std::time::Duration;

use super::ids::{PoolId, RoomId, TrialIndex};
use super::placement::Placement;
use super::room::Stage;
use super::supply::PoolSupply;
use crate::basics::time::{DAY, MINUTE, SECOND, Span, Time};
use crate::model::reason::Cause;

/// So many trials are looked past that had better wait for a full cluster, for one that had better not.
pub(super) const LOOK_AHEAD: usize = 2000;
/// Of a task that has not yet succeeded.
const ASSUMED_RUN: Duration = MINUTE.saturating_mul(10);
/// No machine boots faster. It stands in until one has been timed.
const FASTEST_BOOT: Duration = SECOND.saturating_mul(30);

/// How long a trial has yet to wait.
struct Outlook {
    /// By what has been learnt.
    known: Duration,
    /// That, or a guess where little is known.
    likely: Duration,
    /// Since when the guess has grown with the time.
    growing_since: Option<Time>,
}

impl Placement<'_> {
    /// For a trial that has a place on this allocation, which is coming or is yet to be ordered.
    pub(super) fn why_not_await(&mut self, trial: TrialIndex, choice: usize, room: RoomId) -> Option<Cause> {
        let (supply, head) = (&self.supply[self.supply[room].pool], &self.queues[trial.queue]);
        if head.expected || choice + 1 == head.pools.len() {
            return None;
        }
        let outlook = match (self.supply[room].stage, &supply.offer.doubt) {
            (Stage::Ready, _) => return None,
            (Stage::Coming, _) => Outlook { known: Duration::ZERO, likely: Duration::ZERO, growing_since: None },
            (Stage::New(_), Some(doubt)) => return Some(Cause::ClusterBlocked { said: doubt.sentence(supply.name) }),
            (Stage::New(nth), None) => self.until_granted(supply, nth as usize),
        };
        self.why_spill(trial, supply.id, choice + 1, outlook)
    }

    /// For a trial that would wait for a slot to come free. Machines that run or are called for serve the queue too.
    pub(super) fn why_not_queue(&mut self, trial: TrialIndex, clusters: usize, pool: PoolId) -> Option<Cause> {
        let (supply, head) = (&self.supply[pool], &self.queues[trial.queue]);
        if head.expected {
            return None;
        }
        let slots = |pool: PoolId| self.supply[pool].size().saturating_mul(self.supply[pool].settings.slots);
        let slots = head.pools.iter().map(|(pool, _)| slots(*pool)).fold(0, u32::saturating_add).max(1);
        let rounds = self.spills.patient.len() as f64 / f64::from(slots);
        let typical = head.run_time.map(|known| known.typical.0);
        let mut outlook = match supply.live {
            0 => self.until_granted(supply, 0),
            _ => Outlook { known: Duration::ZERO, likely: Duration::ZERO, growing_since: None },
        };
        let turnover = supply.longest_running.max(typical.unwrap_or_default());
        let times = |time: Duration, count: f64| time.min(DAY).mul_f64(count);
        outlook.known += times(typical.unwrap_or_default(), rounds.floor());
        // What runs is half done, on average.
        outlook.likely += times(typical.unwrap_or(turnover), rounds) + turnover / 2;
        self.why_spill(trial, pool, clusters, outlook)
    }

    /// Of the pool's n-th allocation to come, which starts no sooner than the oldest.
    fn until_granted(&self, supply: &PoolSupply, nth: usize) -> Outlook {
        let usual = supply.offer.boot_time.unwrap_or_default();
        let own = supply.coming.get(nth);
        if own.is_some_and(|allocation| allocation.started_at.is_some()) {
            return Outlook { known: Duration::ZERO, likely: Duration::ZERO, growing_since: None };
        }
        let queued = supply.coming.iter().find(|allocation| allocation.started_at.is_none());
        let growing_since = queued.map(|oldest| oldest.ordered_at);
        Outlook {
            known: usual.saturating_sub(own.map_or(Duration::ZERO, |own| self.now.since(own.ordered_at))),
            likely: usual.max(self.now.since(growing_since.unwrap_or(self.now))),
            growing_since,
        }
    }

    /// `next` is the position of the first of the trial's pools that comes after the cluster.
    fn why_spill(&mut self, trial: TrialIndex, cluster: PoolId, next: usize, outlook: Outlook) -> Option<Cause> {
        let (head, cluster) = (&self.queues[trial.queue], &self.supply[cluster]);
        let later = || head.pools[next..].iter().map(|(pool, _)| &self.supply[*pool]);
        let (next, pool) = (later().next()?, cluster.name.to_owned());

        let max_wait = later().chain([cluster]).filter_map(|pool| pool.settings.max_wait).min();
        let deadline = max_wait.map(|max_wait| self.queues.entry(trial).waits_since() + max_wait.0);
        if let Some(max_wait) = max_wait.filter(|_| deadline.is_some_and(|at| self.now + outlook.known >= at)) {
            return Some(Cause::PassesMaxWait { pool, max_wait });
        }

        // The trial waits out the boot either way. A machine costs its boot, and the trial's share of its run.
        let wait_cost = cluster.settings.wait_cost.or(next.settings.wait_cost).unwrap_or(1.0);
        let boot = next.offer.boot_time.unwrap_or(FASTEST_BOOT);
        let run = head.run_time.map_or(ASSUMED_RUN, |known| known.typical.0);
        let machine = (boot + run / next.settings.slots.max(1)).as_secs_f64();
        let bearable = boot + Duration::from_secs_f64((machine / wait_cost).min(DAY.as_secs_f64() * 365.0));
        if outlook.likely > bearable {
            let whole = |time: Duration| Span(Duration::from_secs(time.as_secs()));
            return Some(Cause::WaitCostsMore { pool, waited: whole(outlook.likely), wait_cost });
        }
        let unbearable_at = outlook.growing_since.map(|since| since + bearable + SECOND);
        deadline.into_iter().chain(unbearable_at).for_each(|at| self.wake_by(at));
        None
    }
}
