//! What a pool has seen of arrivals, run times and boots.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::arrivals::Arrivals;
use super::load::Running;
use super::run_times::{Ages, RunTimes};
use super::timing::ASSUMED_BOOT;
use crate::basics::time::{DAY, MINUTE, SECOND, Time};

/// Tasks with run times of their own. The rest share one table, which keeps the record small.
const MOST_TASKS: usize = 7;
const OTHER_TASKS: &str = "";
/// A task that has not run for this long gives its table up to a new one.
const TASK_KEPT: Duration = DAY.saturating_mul(2);

/// All that a pool has learnt: about 5 KB with one task, and bounded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learnt {
    pub pool: String,
    pub seen: Seen,
    at: Time,
    boot: BootTime,
    pub(super) arrivals: Arrivals,
    pub(super) tasks: BTreeMap<String, RunTimes>,
}

/// How far the plan has told the policy of things: the time of the last one of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    pub submits: Time,
    pub notices: Time,
    /// Ends of attempts and of boots.
    pub workers: Time,
    pub live_notices: usize,
}

/// What has happened since the last look.
#[derive(Clone, Debug, Default)]
pub struct News {
    /// Trials that came without a notice.
    pub arrived: u32,
    /// The task of each attempt that ended, and how long it held its slot.
    pub ended: Vec<(String, Duration)>,
    /// For each machine that became ready, the time since it was asked for.
    pub booted: Vec<Duration>,
}

impl Learnt {
    /// Whether `observe` has anything to add. A pool at rest has not, so it costs no writes.
    pub fn is_behind(&self, now: Time, news: &News, is_busy: bool) -> bool {
        let any_news = news.arrived > 0 || !news.ended.is_empty() || !news.booted.is_empty();
        any_news || self.arrivals.is_behind(now) || (is_busy && now.since(self.at) >= MINUTE * 5)
    }

    pub fn observe(&mut self, now: Time, news: &News, running: &[Running]) {
        let now = now.max(self.at);
        let elapsed = now.since(self.at).as_secs_f64();
        self.at = now;
        news.booted.iter().for_each(|took| self.boot.observe(*took));
        self.arrivals.observe(now, news.arrived, news.ended.len());

        let tasks = running.chunk_by(|a, b| a.task == b.task).map(|same| same[0].task);
        tasks.chain(news.ended.iter().map(|(task, _)| task.as_str())).for_each(|task| self.make_table(task, now));
        let ages = self.ages(now, running);
        for (table, ages) in self.tasks.values_mut().zip(&ages) {
            table.pass_time(now, elapsed, ages);
        }
        for (task, ran_for) in &news.ended {
            let index = self.table_of(task);
            if let Some(table) = self.tasks.values_mut().nth(index) {
                table.observe_end(now, elapsed, ran_for.as_secs_f64());
            }
        }
    }

    /// From asking for a machine until it can take a trial.
    pub fn boot_time(&self) -> Duration {
        Duration::from_secs_f64(self.boot.mean)
    }

    /// A boot time that few machines exceed, for starting one just in time.
    pub fn slow_boot_time(&self) -> Duration {
        Duration::from_secs_f64(self.boot.mean + 2.0 * self.boot.deviation)
    }

    fn make_table(&mut self, task: &str, now: Time) {
        if self.tasks.contains_key(task) {
            return;
        }
        if self.tasks.len() >= MOST_TASKS {
            self.tasks.retain(|_, table| now.since(table.used_at) < TASK_KEPT);
        }
        let name = if self.tasks.len() < MOST_TASKS { task } else { OTHER_TASKS };
        self.tasks.entry(name.to_owned()).or_default().used_at = now;
    }

    /// The position of a task's table, or one past the last for a task that has none.
    pub(super) fn table_of(&self, task: &str) -> usize {
        let position = |wanted: &str| self.tasks.keys().position(|name| name == wanted);
        position(task).or_else(|| position(OTHER_TASKS)).unwrap_or(self.tasks.len())
    }

    /// The ages of the running attempts, for each position that `table_of` can give.
    pub(super) fn ages(&self, now: Time, running: &[Running]) -> Vec<Ages> {
        let mut ages = vec![Ages::default(); self.tasks.len() + 1];
        for same in running.chunk_by(|a, b| a.task == b.task) {
            let ages = &mut ages[self.table_of(same[0].task)];
            same.iter().for_each(|running| ages.add(now.0.saturating_sub(running.started.0)));
        }
        ages
    }
}

/// In seconds, over the last few boots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct BootTime {
    mean: f64,
    deviation: f64,
    seen: u32,
}

impl Default for BootTime {
    fn default() -> BootTime {
        BootTime { mean: ASSUMED_BOOT.as_secs_f64(), deviation: 0.0, seen: 0 }
    }
}

impl BootTime {
    fn observe(&mut self, took: Duration) {
        let error = took.clamp(SECOND, DAY).as_secs_f64() - self.mean;
        self.seen = (self.seen + 1).min(8);
        self.mean += error / f64::from(self.seen);
        if self.seen > 1 {
            self.deviation += (error.abs() - self.deviation) / f64::from(self.seen - 1);
        }
    }
}
