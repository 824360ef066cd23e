//! A trial's outcome as the exit code that a shell would give.

use anyhow::Result;
use spillway_engine::basics::text::quote;
use spillway_engine::model::reason::Cause;
use spillway_engine::model::trial::{Code, Outcome};

use crate::support::exit::{Exit, with_code};

/// As `timeout` and `docker run` have them.
const TIMED_OUT: i32 = 124;
const NO_CODE_OF_ITS_OWN: i32 = 125;
const NOT_STARTED: i32 = 127;
const SIGNALLED: i32 = 128;
const SIGKILL: i32 = 9;

/// The end of stderr is left out of the reason, as the log has just shown it.
pub fn of(id: &str, outcome: &Outcome, is_interrupted: bool) -> Result<()> {
    let reason = match outcome.reason.cause() {
        Cause::Exited { exit_code, .. } => Cause::Exited { exit_code, stderr: None }.to_string(),
        Cause::Signalled { signal, .. } => Cause::Signalled { signal, stderr: None }.to_string(),
        _ => outcome.reason.to_string(),
    };
    let code = match (outcome.code, outcome.reason.cause()) {
        (Code::Succeeded, _) => return Ok(()),
        _ if is_interrupted => Exit::Interrupted as i32,
        (Code::ExitCode, _) => outcome.exit_code.unwrap_or(NO_CODE_OF_ITS_OWN),
        (Code::Signal, Cause::Signalled { signal, .. }) => SIGNALLED.saturating_add(signal),
        (Code::OutOfMemory, _) => SIGNALLED + SIGKILL,
        (Code::Timeout, _) => TIMED_OUT,
        (Code::NotStarted, _) => NOT_STARTED,
        _ => NO_CODE_OF_ITS_OWN,
    };
    Err(with_code(u8::try_from(code).unwrap_or(u8::MAX), format!("{}: {reason}", quote(id))))
}
