//! Replays a trace of jobs through the real `plan`, and sets the result beside that of the usual rules.
//!
//! Nothing fails in a replay, and the same arguments give the same schedule. The policy is told of a job when it is
//! submitted and of its run time when it ends, and `plan` runs only when production would wake it.

mod error;
mod peers;
pub mod report;
mod scenario;
mod schedule;
#[cfg(test)]
mod tests;
pub mod trace;
mod world;

use serde::Serialize;
use spillway_engine::basics::text::count;
use spillway_engine::basics::time::{SECOND, show};

pub use self::error::ReplayError;
use self::peers::{HINDSIGHT_TIMEOUTS, Rule, USUAL_RULES};
pub use self::scenario::{Options, Scenario};
pub use self::schedule::{Schedule, Score};
use self::trace::Trace;
pub use self::world::{Progress, Replayed, replay};

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub jobs: usize,
    pub span_s: f64,
    pub wait_cost: f64,
    pub boot_s: f64,
    /// The config as it is comes first.
    pub rules: Vec<Contender>,
    /// What was assumed, left out or cut short.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Contender {
    /// Stable, for scripts.
    pub rule: &'static str,
    pub name: String,
    #[serde(flatten)]
    pub score: Score,
    #[serde(skip)]
    pub schedule: Schedule,
}

impl Comparison {
    /// How many times `of` goes through the trace with `plan`.
    pub fn replays(scenario: &Scenario) -> usize {
        if scenario.is_adaptive() { 1 } else { 2 }
    }

    pub fn of(trace: &Trace, scenario: &Scenario, progress: Progress) -> Result<Comparison, ReplayError> {
        let contender = |rule, name: &str, schedule: Schedule| Contender {
            rule,
            name: name.to_owned(),
            score: schedule.score(trace, scenario.wait_cost),
            schedule,
        };
        let Replayed { schedule: ours, timed_out, never_ran, .. } = replay(trace, scenario, progress)?;
        let mut notes = [trace.notes.as_slice(), &scenario.notes].concat();
        notes.extend((timed_out > 0).then(|| format!("{} ran past the task's timeout", count(timed_out, "job"))));
        notes.extend(never_ran.iter().map(|(why, jobs)| format!("{} never ran: {why}", count(*jobs, "job"))));
        if ours.runs.is_empty() {
            return Err(ReplayError(format!("no job ran with this config; {}", notes.join("; "))));
        }

        let follow = |rule| peers::follow(rule, trace, scenario, &ours);
        let fixed = HINDSIGHT_TIMEOUTS.into_iter().map(|timeout_s| {
            let name = format!("best idle timeout in hindsight ({})", show(SECOND * timeout_s as u32));
            contender("hindsight-timeout", &name, follow(Rule::IdleTimeout { timeout_s, poll_s: 0 }))
        });
        let mut rules = Vec::from_iter(fixed.min_by(|a, b| a.score.waste_s.total_cmp(&b.score.waste_s)));
        rules.extend(USUAL_RULES.map(|(id, name, rule)| contender(id, name, follow(rule))));
        if scenario.is_adaptive() {
            rules.insert(0, contender("spillway", "Spillway", ours));
        } else {
            let adaptive = replay(trace, &scenario.adaptive(scenario.wait_cost), progress)?.schedule;
            rules.insert(0, contender("spillway", "Spillway, as configured", ours));
            rules.insert(1, contender("spillway-adaptive", "Spillway, adaptive", adaptive));
        }
        let (span_s, boot_s) = (trace.span().as_secs_f64(), scenario.boot.as_secs_f64());
        Ok(Comparison { jobs: trace.jobs.len(), span_s, wait_cost: scenario.wait_cost, boot_s, rules, notes })
    }

    pub fn ours(&self) -> &Contender {
        &self.rules[0]
    }

    pub fn hindsight(&self) -> &Contender {
        self.rules.iter().find(|rule| rule.rule == "hindsight-timeout").expect("there are timeouts to choose from")
    }
}
