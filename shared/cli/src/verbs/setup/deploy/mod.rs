//! `spillway deploy`: brings an AWS account to what the config says. Every step can be run again.

mod code;
pub mod destroy;
mod endpoints;
mod groups;
pub mod init;
mod patience;
mod plan;
mod stacks;
mod telling;
mod templates;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use aws_config::SdkConfig;
use serde_json::json;

pub use self::endpoints::Endpoints;
use self::patience::patiently;
pub use self::plan::Plan;
pub use self::telling::Progress;
use crate::support::ask::confirm;
use crate::support::deployment::{Common, Deployment};
use crate::support::exit::bad_input;
use crate::support::output;
use crate::support::programs::Architecture;
use crate::verbs::setup::config;

/// Create or update the deployment: its stacks, its functions, the agent and the config
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway deploy --dry-run\n  spillway deploy --yes --architecture arm64")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// What the functions run on [default: as last time, or x86_64]
    #[arg(long)]
    architecture: Option<Architecture>,
    /// Deploy the binaries in DIR/ARCHITECTURE/PROGRAM/bootstrap, not those that came with spillway
    #[arg(long, value_name = "DIR", env = "SPILLWAY_ARTIFACTS")]
    artifacts: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let config = config::read(&args.common.config_path())?;
    if let Some(other) = args.common.deployment.as_ref().filter(|name| **name != config.name) {
        return Err(bad_input(format!("the config is that of the deployment {}, not {other}", config.name)));
    }
    let (aws, heading) = connect(&config.name).await?;
    let make =
        async || Plan::make(&aws, config.clone(), args.architecture, args.artifacts.clone(), Progress::Shown).await;
    let plan = patiently(make).await?;
    let changes = plan.changes().to_vec();
    show_changes(&args.common, &heading, &changes)?;
    if args.dry_run {
        return if args.common.json { output::json(&json!({"changes": changes})) } else { Ok(()) };
    }
    if !changes.is_empty() && !args.yes {
        confirm("Go ahead? [y/N]", &["y", "yes"])?;
    }
    let endpoints = patiently(async || plan.apply().await).await?;
    if args.common.json {
        return output::json(&json!({"changes": changes, "endpoints": endpoints}));
    }
    output::print(endpoints.to_string())
}

/// Also returns a heading that says where the changes will be made.
async fn connect(deployment: &str) -> Result<(SdkConfig, String)> {
    let aws = Deployment::open(deployment.to_owned()).await?.aws;
    let heading = format!("Deployment {deployment} in {}:", output::or_dash(aws.region()));
    // An upload over a slow line takes far longer than any other call.
    let aws = spillway_aws::with_attempt_timeout(&aws, Duration::from_secs(600));
    Ok((patience::with_more_attempts(&aws), heading))
}

/// With `--json` they go to stderr, where whoever is asked can still read them.
fn show_changes(common: &Common, heading: &str, changes: &[String]) -> Result<()> {
    let list = if changes.is_empty() { "no changes".to_owned() } else { changes.join("\n  ") };
    let text = format!("{heading}\n  {list}");
    if common.json {
        output::note(text);
        return Ok(());
    }
    output::print(text)
}
