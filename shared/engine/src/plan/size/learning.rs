//! Tells each adaptive pool's record what has happened. News is told from what was known by its time alone, so a pass
//! that dies loses at most a few observations, and none counts twice.

use crate::basics::time::Time;
use crate::model::adaptive::{Learnt, News, Running};
use crate::plan::Change;
use crate::plan::place::{Placement, PoolSupply};
use crate::table::Write;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;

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

    let first_tries = placement.arrivals(pool).filter(|entry| entry.attempt == 1);
    let arrived =
        first_tries.filter(|entry| is_news(entry.waits_since(), before.seen.submits, &mut seen.submits)).count();
    // A submit deletes its notice, so as many arrivals were announced as notices have gone.
    let sent = pool
        .expected_trials
        .iter()
        .filter(|expected_trial| is_news(expected_trial.sent_at, before.seen.notices, &mut seen.notices));
    let announced = (before.seen.live_notices + sent.count()).saturating_sub(pool.expected_trials.len());
    seen.live_notices = pool.expected_trials.len();
    let mut news = News { arrived: arrived.saturating_sub(announced) as u32, ..News::default() };

    let mut is_busy = false;
    for worker in placement.workers_near(pool) {
        is_busy |= !worker.attempts.is_empty();
        // Both an attempt's end and the end of the boot set `idle_since`.
        if worker.idle_since <= before.seen.workers {
            continue;
        }
        for ended in worker.last_ended.iter().filter(|ended| is_news(ended.at, before.seen.workers, &mut seen.workers))
        {
            news.ended.push((ended.task.clone(), ended.held_for.0));
        }
        let ready_at = worker.first_ready_at.filter(|_| worker.machine.is_some());
        let ready_at = ready_at.filter(|at| is_news(*at, before.seen.workers, &mut seen.workers));
        news.booted.extend(ready_at.map(|at| at.since(worker.came_at)));
    }
    if seen == before.seen && !before.is_behind(now, &news, is_busy) {
        return None;
    }
    let attempts = placement.workers_near(pool).flat_map(|worker| worker.running());
    let running: Vec<Running> = attempts.map(Running::of).collect();
    let mut learnt = before.clone();
    learnt.observe(now, &news, &running);
    (learnt.pool, learnt.seen) = (pool.name.to_owned(), seen);
    Some(learnt)
}
