//! A page of an attempt's log. The lines are in CloudWatch, so the API fills it.

use schemars::JsonSchema;
use serde::Serialize;

use super::Stamp;

#[derive(Default, Serialize, JsonSchema)]
pub struct LogPage {
    /// Null before the trial's first.
    pub attempt: Option<u32>,
    pub lines: Vec<LogLine>,
    /// Pass it as `after`, now or when more has been written.
    pub next: Option<String>,
    /// Nothing more has been written so far.
    pub at_end: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct LogLine {
    pub at: Stamp,
    pub text: String,
}
