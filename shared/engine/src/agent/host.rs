//! What an agent sees of its host, and what it asks of it.

use crate::basics::needs::Hardware;
use crate::basics::time::Time;
use crate::model::files::Marks;
use crate::model::mailbox::{AttemptId, AttemptReport, Condition};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostState {
    pub hardware: Hardware,
    /// `Preparing`, `Ready` or `Unhealthy`.
    pub condition: Condition,
    /// The digest of the last set-up that was carried out.
    pub worker_setup: Option<String>,
    pub attempts: Vec<AttemptReport>,
    /// Only expiries, which are days away, depend on it.
    pub clock: Time,
    pub clock_skew_secs: Option<i64>,
    pub cached: Marks,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AgentAction {
    Stop(AttemptId),
    Forget(AttemptId),
    /// Read the spec, and give it to `AgentState::accept`.
    Fetch(AttemptId),
    /// Read the set-up with this digest and carry it out.
    Prepare(String),
}

pub fn running(host: &HostState) -> impl Iterator<Item = &AttemptId> {
    host.attempts.iter().filter(|report| report.ending.is_none()).map(|report| &report.attempt)
}
