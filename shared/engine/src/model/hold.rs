//! What is remembered of attempts that fail to start, so that a broken task or worker does not burn the backlog.

use serde::{Deserialize, Serialize};

use crate::basics::time::Time;
use crate::model::reason::{Cause, if_known};

/// What the scaler keeps about one task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskState {
    pub task: String,
    /// The digest of its definition when a trial of it last succeeded.
    pub proven: Option<String>,
    /// When it was last resumed by hand. Failures from before count no more.
    pub resumed_at: Time,
    pub hold: Option<Hold>,
}

/// No trial of the task starts until it is resumed or a config is pushed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub at: Time,
    /// The push of the config under which it failed.
    pub pushed_at: Time,
    pub trials: u32,
    /// The sentence of `failure`, which is the last one.
    pub cause: String,
    #[serde(default, deserialize_with = "if_known", skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<Cause>>,
}

impl TaskState {
    /// The failures that led to the hold count no more, even if this clock is behind the scaler's.
    pub fn resumed(self, task: &str, now: Time) -> TaskState {
        let resumed_at = self.hold.map_or(now, |hold| hold.at.max(now));
        TaskState { task: task.to_owned(), proven: self.proven, resumed_at, hold: None }
    }
}

impl Hold {
    pub fn of_task(&self, task: &str) -> Cause {
        let last = Box::new(Cause::stored(self.failure.as_deref(), &self.cause));
        Cause::TaskHeld { task: task.to_owned(), trials: self.trials, last }
    }
}

/// How one task's attempts have begun on one worker, under one push of the config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Starts {
    pub pushed_at: Time,
    /// When an attempt that did start last ended.
    pub ran_at: Option<Time>,
    pub succeeded: bool,
    /// The trials that have failed to start since, each with the time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<(String, Time)>,
    /// The sentence of `failure`, which is the last of them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,
    #[serde(default, deserialize_with = "if_known", skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<Cause>>,
    /// The last of them could not be run at all, which may be this worker's fault.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub never_ran: bool,
}
