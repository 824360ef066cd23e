//! Failures, grouped by their cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::model::trial::Trial;

use super::super::trial::summary_of;
use super::roster::counting_order;

const MOST_GROUPS: usize = 20;

/// Trials that failed alike: with the same codes, and the same summary but for its numbers.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Failure {
    pub count: u32,
    pub code: String,
    pub exit_code: Option<i32>,
    /// The id of the first of them.
    pub example: String,
    /// The example's.
    pub summary: String,
}

impl Failure {
    pub(super) fn of(trial: &Trial) -> Option<Failure> {
        let outcome = trial.state.outcome()?;
        let (code, example) = (outcome.shown_code(), trial.id.clone());
        Some(Failure { count: 1, code, exit_code: outcome.exit_code, example, summary: summary_of(outcome) })
    }

    /// Steps, sizes and addresses differ between failures of one cause.
    fn kind(&self) -> (String, Option<i32>, String) {
        let words = self.summary.split(|c: char| !c.is_alphanumeric());
        let words = words.filter(|word| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()));
        (self.code.clone(), self.exit_code, Vec::from_iter(words).join(" "))
    }
}

/// The largest groups, the largest first.
pub(super) fn grouped(mut failures: Vec<Failure>) -> Vec<Failure> {
    failures.sort_by_cached_key(|failure| counting_order(&failure.example));
    let mut groups: BTreeMap<_, Failure> = BTreeMap::new();
    for failure in failures {
        groups.entry(failure.kind()).and_modify(|group| group.count += 1).or_insert(failure);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| Reverse(group.count));
    groups.truncate(MOST_GROUPS);
    groups
}
