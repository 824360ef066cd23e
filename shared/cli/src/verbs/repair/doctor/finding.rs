//! What a check says.

use serde::Serialize;

pub const RECREATE: &str = "run `spillway destroy`, which keeps the table, and then `spillway deploy`";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    /// `ok`, `warning`, `problem`, or `unknown` where the check could not be made.
    pub state: &'static str,
    pub finding: String,
    pub mend: Option<String>,
}

impl Finding {
    pub fn problem(check: &'static str, finding: impl Into<String>, mend: impl Into<String>) -> Finding {
        Finding { check, state: "problem", finding: finding.into(), mend: Some(mend.into()) }
    }

    pub fn warning(check: &'static str, finding: impl Into<String>, mend: impl Into<String>) -> Finding {
        Finding { state: "warning", ..Finding::problem(check, finding, mend) }
    }

    pub fn unknown(check: &'static str, what: &str, cause: &str) -> Finding {
        Finding { check, state: "unknown", finding: format!("{what} could not be read: {cause}"), mend: None }
    }
}
