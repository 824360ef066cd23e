//! How an agent was asked to behave.

use std::time::Duration;

use crate::basics::needs::Labels;
use crate::model::mailbox::HEARTBEAT;
use crate::model::release::Features;

const POLL: Duration = Duration::from_millis(500);

/// What is fixed for one run of an agent.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentOptions {
    pub mailbox: String,
    /// Unique to this run.
    pub session: String,
    pub pool: String,
    pub labels: Labels,
    pub poll: Duration,
    pub heartbeat: Duration,
    /// From the agent's first step.
    pub time_limit: Option<Duration>,
    pub exit_when_idle: Option<Duration>,
    /// It runs in a job of a cluster pool, where the scaler judges what fits the time that is left.
    pub is_allocation: bool,
    pub features: Option<Features>,
}

impl AgentOptions {
    pub fn new(mailbox: &str, session: &str, pool: &str) -> AgentOptions {
        AgentOptions {
            mailbox: mailbox.to_owned(),
            session: session.to_owned(),
            pool: pool.to_owned(),
            labels: Labels::new(),
            poll: POLL,
            heartbeat: HEARTBEAT,
            time_limit: None,
            exit_when_idle: None,
            is_allocation: false,
            features: Some(Features::ALL),
        }
    }
}
