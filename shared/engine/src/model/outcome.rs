//! How an attempt or a trial ended.

use serde::{Deserialize, Serialize};

use crate::basics::time::Time;
use crate::model::reason::Reason;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub at: Time,
    pub code: Code,
    #[serde(flatten)]
    pub reason: Reason,
    pub exit_code: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    Succeeded,
    ExitCode,
    Signal,
    Timeout,
    OutOfMemory,
    BadOutput,
    NotStarted,
    Cancelled,
    HandedBack,
    Interrupted,
    WorkerLost,
    /// Nothing configured can run it.
    NoFit,
    UnknownTask,
}
