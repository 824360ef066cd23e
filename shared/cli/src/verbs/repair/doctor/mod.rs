//! `spillway doctor`. `gather` asks AWS and changes nothing; each `judge` turns the answers into findings and calls
//! nothing.

mod account;
mod failures;
mod gather;
mod groups;
mod judge;
mod launches;
mod quota;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use spillway_control::lifecycle::survey::Survey;
use spillway_engine::basics::text::count;
use spillway_engine::basics::time::Time;
use spillway_engine::table::snapshot::Snapshot;
use spillway_fleet::Inspection;

use crate::support::deployment::Common;
use crate::support::exit::Exit;
use crate::support::output::{self, clean_lines, now, paint};

/// Look for what is set up wrongly, and say how to mend it
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  spillway doctor\n\nIt changes nothing, and exits with 6 if it finds a problem.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
}

/// What AWS said, or why it did not say. One refusal hides no other finding.
type Answer<T> = Result<T, String>;

struct Evidence {
    snapshot: Snapshot,
    /// The text of this deployment's config file, if one is at hand.
    file: Option<String>,
    /// By the quota's code, in vCPUs.
    quotas: BTreeMap<&'static str, Answer<f64>>,
    groups: Answer<Vec<Inspection>>,
    /// By name: the groups that pools adopt and that lack their tags. `None` if there is no such group.
    untagged: BTreeMap<String, Answer<Option<Inspection>>>,
    /// `None` without a cloud pool.
    survey: Option<Answer<Survey>>,
    account: account::Account,
    functions: Vec<(&'static str, Answer<Function>)>,
    failures: Answer<failures::Failures>,
    /// The functions that are of an older release than this program.
    behind: Answer<Vec<&'static str>>,
    dead_letters: Answer<usize>,
    /// The time of the oldest event that has not been sent.
    oldest_unsent: Answer<Option<Time>>,
}

#[derive(Clone, Debug, Default)]
struct Function {
    exists: bool,
    reserved_concurrency: Option<i32>,
    /// The id and the state of each event source mapping.
    triggers: Vec<(String, String)>,
    /// Read only for a function that a rule should run.
    rules: Option<Answer<Vec<rules::Rule>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Finding {
    check: &'static str,
    /// `ok`, `warning`, `problem`, or `unknown` where the check could not be made.
    state: &'static str,
    finding: String,
    mend: Option<String>,
}

impl Finding {
    fn problem(check: &'static str, finding: impl Into<String>, mend: impl Into<String>) -> Finding {
        Finding { check, state: "problem", finding: finding.into(), mend: Some(mend.into()) }
    }

    fn warning(check: &'static str, finding: impl Into<String>, mend: impl Into<String>) -> Finding {
        Finding { state: "warning", ..Finding::problem(check, finding, mend) }
    }

    fn unknown(check: &'static str, what: &str, cause: &str) -> Finding {
        Finding { check, state: "unknown", finding: format!("{what} could not be read: {cause}"), mend: None }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let findings = judge::judge(&gather::gather(&deployment, &args.common.config_path()).await?, now());
    if args.common.json {
        output::json(&findings)?;
    } else {
        output::write(&findings.iter().map(describe).collect::<String>())?;
    }
    let in_state = |state| findings.iter().filter(|finding| finding.state == state).count();
    if in_state("unknown") > 0 {
        output::note(format!("{} could not be made", count(in_state("unknown"), "check")));
    }
    match in_state("problem") {
        0 => Ok(()),
        problems => Err(Exit::Unhealthy.because(format!("found {}", count(problems, "problem")))),
    }
}

fn describe(Finding { check, state, finding, mend }: &Finding) -> String {
    let mend = mend.as_ref().map(|mend| format!("\nto mend: {mend}")).unwrap_or_default();
    let text = clean_lines(&format!("{finding}{mend}")).replace('\n', &format!("\n{:23}", ""));
    format!("{}{} {check:13} {text}\n", paint(state), " ".repeat(8 - state.len()))
}
