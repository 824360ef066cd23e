//! `spillway selftest`. `drive` reads and acts; `course`, `steps`, `obstacles` and `tidy` decide from what was read,
//! and call nothing.

mod case;
mod course;
mod drive;
mod estimate;
mod look;
mod obstacles;
mod remedy;
mod report;
mod scrub;
mod steps;
mod subject;
#[cfg(test)]
mod tests;
mod tidy;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use spillway_control::view;
use spillway_engine::basics::text::{closest, quote};
use spillway_engine::basics::time::parse_duration;
use spillway_engine::config::Config;
use spillway_engine::model::release;

use self::case::Failure;
use self::course::Course;
use self::estimate::Estimate;
use self::report::Report;
use self::scrub::Scrubber;
use self::subject::Subject;
use crate::support::deployment::Common;
use crate::support::exit::{self, Exit, bad_input, not_found};
use crate::support::output::{self, now};
use crate::support::releases;

/// Run a built-in trial in each pool, from the queue to the machine's end, and time each step
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  spillway selftest
  spillway selftest --pool gpu --yes --json > report.json

It starts one machine in each cloud pool, and exits with 6 if a step fails.")]
pub struct Args {
    /// Test only this pool; may be repeated [default: every pool]
    #[arg(long = "pool", short, value_name = "NAME", value_delimiter = ',')]
    pools: Vec<String>,
    /// Do not ask before starting machines
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for room in a pool that is busy
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let snapshot = view::fleet(&deployment.store).await?;
    let pools = chosen(&snapshot.config, &args.pools)?;
    // A function that is too old is bad input, as for any verb. One that does not answer is a finding.
    let unanswered = match releases::require(&deployment, &[release::SELFTEST]).await {
        Err(error) if exit::code_of(&error) == Exit::BadInput as u8 => return Err(error),
        answer => answer.err().map(|error| Failure::new(error.root_cause().to_string(), remedy::FUNCTION)),
    };
    let estimates: Vec<Estimate> = pools.iter().map(|pool| Estimate::new(&snapshot, pool, now())).collect();
    if unanswered.is_none() {
        output::note(estimate::describe(&deployment.name, &estimates));
        if !args.yes {
            confirm()?;
        }
    }

    let (began, run_id) = (now(), format!("{:010x}", fastrand::u64(..1 << 40)));
    let course = |pool: &&str| Course::new(Subject::new(&snapshot, pool, &run_id, args.timeout, began), began);
    let mut courses: Vec<Course> = pools.iter().map(course).collect();
    let scrubber = Scrubber::new(&snapshot.config);
    match unanswered {
        Some(failure) => courses.iter_mut().for_each(|course| course.fail(failure.clone(), began)),
        None => drive::drive(&deployment, &mut courses, &scrubber).await?,
    }

    let region = deployment.aws.region().map(ToString::to_string).unwrap_or_default();
    let report = Report::new(&snapshot, region, began, courses.iter().zip(estimates), &scrubber);
    if args.common.json { output::json(&report) } else { report.print() }?;
    report.conclude()
}

fn confirm() -> Result<()> {
    if !std::io::stdin().is_terminal() {
        return Err(bad_input("nothing was started, since there is no terminal to ask at; pass --yes"));
    }
    eprint!("Go ahead? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was started");
    Ok(())
}

/// In the order in which trials try them.
fn chosen<'a>(config: &'a Config, wanted: &[String]) -> Result<Vec<&'a str>> {
    let all = || config.pools_by_preference().map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|name| !config.pools.contains_key(*name)) {
        let hint = match closest(unknown, all()) {
            Some(near) => format!("did you mean {}?", quote(near)),
            None => format!("it has {}", all().collect::<Vec<_>>().join(", ")),
        };
        return Err(not_found(format!("there is no pool {} in the deployed config; {hint}", quote(unknown))));
    }
    let pools: Vec<&str> = all().filter(|name| wanted.is_empty() || wanted.iter().any(|want| want == name)).collect();
    if pools.is_empty() { Err(bad_input("the deployed config has no pool to test")) } else { Ok(pools) }
}
