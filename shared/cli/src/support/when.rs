//! The one way in which verbs read a time in the past.

use spillway_engine::basics::time::{Time, parse_period};

use crate::support::output::now;

/// For `--since`.
pub fn start(text: &str) -> Result<Time, String> {
    parse_period(text, now()).map(|period| *period.start())
}
