//! Tells each adaptive pool's record what has happened. News is told from what was known by its time alone, so a pass
//! that dies loses at most a few observations, and none counts twice.

use std::time::Duration;

use crate::basics::time::{SECOND, Time};
use crate::model::adaptive::{Learnt, News, Running};
use crate::plan::Change;
use crate::plan::place::{Placement, PoolSupply};
use crate::table::Write;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;

/// Habits are learnt by the time of the pass, so not from what it hears of later than this.
const JUST_NOW: Duration = SECOND.saturating_mul(30);

/// To be committed beside the placement's own changes, after which the trials that it assigns are in no queue.
pub(in crate::plan) fn learn(snapshot: &Snapshot, placement: &Placement, now: Time) -> Vec<Change> {
    let pools = placement.pools().filter(|pool| pool.settings.is_adaptive() && pool.offer.group.is_some());
    let learnt = pools.filter_map(|pool| learn_in(pool, snapshot, placement, now));
    learnt.map(|learnt| Change::of(Write::put(Key::learnt(&learnt.pool), Record::Learnt(learnt)))).collect()
}

fn learn_in(pool: &PoolSupply, snapshot: &Snapshot, placement: &Placement, now: Time) -> Option<Learnt> {
    let blank = Learnt::default();
    let before = snapshot.learnt.get(pool.name).unwrap_or(&blank);
    let mut seen = before.seen;
    // What a clock ahead of ours has dated later than now is news when its time comes.
    let is_news = |at: Time, known_until: Time, until: &mut Time| {
        let is_news = known_until < at && at <= now;
        *until = if is_news { at.max(*until) } else { *until };
        is_news
    };

    let (mut arrived, mut just_now, mut has_backlog) = (0usize, 0usize, false);
    for entry in placement.arrivals(pool) {
        let is_new = entry.attempt == 1 && is_news(entry.waits_since(), before.seen.submits, &mut seen.submits);
        arrived += usize::from(is_new);
        just_now += usize::from(is_new && now.since(entry.waits_since()) <= JUST_NOW);
        has_backlog |= !is_new;
    }
    // A machine that was started ahead of such trials could not be theirs.
    let is_fresh = |at: Time| before.seen.submits < at && (now - JUST_NOW..=now).contains(&at);
    let over_limits =
        placement.over_tenants_limits(pool).filter(|it| it.attempt == 1 && is_fresh(it.waits_since())).count();
    // A submit deletes its notice, so as many arrivals were announced as notices have gone.
    let sent = pool
        .expected_trials
        .iter()
        .filter(|expected_trial| is_news(expected_trial.sent_at, before.seen.notices, &mut seen.notices));
    let announced = (before.seen.live_notices + sent.count()).saturating_sub(pool.expected_trials.len());
    seen.live_notices = pool.expected_trials.len();
    let overdue = pool.expected_trials.iter().filter(|notice| notice.sent_at < notice.due && notice.due < now);
    let mut news = News {
        arrived: arrived.saturating_sub(announced + over_limits) as u32,
        just_arrived: just_now.saturating_sub(announced + over_limits) as u32,
        overdue: overdue.map(|notice| notice.due).collect(),
        ..News::default()
    };

    let busy = || placement.workers_near(pool, |worker| !worker.attempts.is_empty());
    // Both an attempt's end and the end of the boot set `idle_since`.
    for worker in placement.workers_near(pool, |worker| worker.idle_since > before.seen.workers) {
        for ended in worker.last_ended.iter().filter(|ended| is_news(ended.at, before.seen.workers, &mut seen.workers))
        {
            news.ended.push((ended.task.clone(), ended.held_for.0));
            news.just_freed += usize::from(!has_backlog && now.since(ended.at) <= JUST_NOW);
        }
        let ready_at = worker.first_ready_at.filter(|_| worker.machine.is_some());
        let ready_at = ready_at.filter(|at| is_news(*at, before.seen.workers, &mut seen.workers));
        let ready_at = ready_at.filter(|_| snapshot.heartbeats.have_watched_since(worker.came_at));
        news.booted.extend(ready_at.map(|at| at.since(worker.came_at)));
    }
    if seen == before.seen && !before.is_behind(now, &news, busy().next().is_some()) {
        return None;
    }
    let running: Vec<Running> = busy().flat_map(|worker| worker.running()).map(Running::of).collect();
    let mut learnt = before.clone();
    learnt.observe(now, &news, &running);
    (learnt.pool, learnt.seen) = (pool.name.to_owned(), seen);
    Some(learnt)
}
