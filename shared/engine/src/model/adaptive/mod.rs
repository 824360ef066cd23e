//! The adaptive policy: how many machines a pool should have, given what it has learnt.
//!
//! It keeps down *waste*: billed seconds that run no trial, plus `wait_cost` times the seconds that trials wait.
//! `Learnt` holds what the pool has seen, `forecast` turns that into the chance that one more slot will be needed some
//! time from now, and `advise` starts or keeps a machine when that chance pays for it. Nothing here knows of limits,
//! tenants or AWS: `plan` describes the load, and may grant less than is advised.

mod arrivals;
mod forecast;
mod rule;
mod run_times;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::arrivals::Arrivals;
pub use self::rule::{Advice, Load, advise};
use self::run_times::{Ages, RunTimes};
use crate::basics::time::{DAY, HOUR, MINUTE, SECOND, Time};
use crate::model::worker::Held;

/// Usual for a GPU image. It stands in until a machine of the pool has been timed.
pub const ASSUMED_BOOT: Duration = MINUTE.saturating_mul(4);
/// EC2 bills a machine for this long at least, so releasing a younger one saves nothing.
pub const MINIMUM_BILLED: Duration = MINUTE;
/// After this long without an arrival none is expected, so no idle machine outlasts it, whatever was learnt.
pub const LONGEST_HOLD: Duration = HOUR;
/// The forecast drifts as trials age and arrivals fade, so a pool with machines in question looks again this often.
pub const RECHECK: Duration = SECOND.saturating_mul(20);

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
    arrivals: Arrivals,
    tasks: BTreeMap<String, RunTimes>,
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

/// An attempt, whose slot a waiting trial could take next.
#[derive(Clone, Copy, Debug)]
pub struct Running<'a> {
    pub task: &'a str,
    pub started: Time,
}

impl<'a> Running<'a> {
    pub fn of(held: &'a Held) -> Running<'a> {
        Running { task: &held.task, started: held.started_at }
    }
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
    fn table_of(&self, task: &str) -> usize {
        let position = |wanted: &str| self.tasks.keys().position(|name| name == wanted);
        position(task).or_else(|| position(OTHER_TASKS)).unwrap_or(self.tasks.len())
    }

    /// The ages of the running attempts, for each position that `table_of` can give.
    fn ages(&self, now: Time, running: &[Running]) -> Vec<Ages> {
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

/// Decays a stored count. What has faded becomes exactly zero, which is short in JSON.
fn fade(value: f32, factor: f64) -> f32 {
    let faded = (f64::from(value) * factor) as f32;
    if faded < 1e-4 { 0.0 } else { faded }
}
