//! `spillway check` and `spillway config`.

mod doubts;
mod history;
mod push;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use spillway_engine::basics::text::count;
use spillway_engine::config::{Config, ConfigError};
use spillway_engine::explain::review::notes;

use self::doubts::{doubts, warn};
use crate::support::deployment::{Common, Deployment};
use crate::support::exit::bad_input;
use crate::support::output;

/// Check a config file, without AWS
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway check\n  spillway check staging.toml --json")]
pub struct CheckArgs {
    /// The config file
    file: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

/// Put a changed config in force without a deploy, show the one that is, or go back to an earlier one
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  spillway config push --dry-run\n  spillway config push\n  spillway config history\n  spillway config rollback"
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Check the file, show what changes, and store it for the scaler's next pass
    Push {
        /// The config file
        file: Option<PathBuf>,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// A push never asks, but scripts that pass this to `deploy` may pass it here too
        #[arg(long, short, hide = true)]
        yes: bool,
    },
    /// Print the config that is in force
    Show {
        /// Print this one of the history instead
        revision: Option<String>,
    },
    /// List the latest pushes, with what each changed
    History,
    /// Push an earlier config again
    Rollback {
        /// As `history` shows it [default: the one before the config in force]
        revision: Option<String>,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[arg(long, short, hide = true)]
        yes: bool,
    },
}

/// The outer error is about the file, and the inner one about what it says.
fn parse(path: &Path) -> Result<Result<Config, ConfigError>> {
    let text = crate::support::files::read_config(path).map_err(|error| {
        let advice = match error.kind() {
            std::io::ErrorKind::InvalidData => "save it as UTF-8",
            std::io::ErrorKind::FileTooLarge => "have a long setup fetch its script",
            _ => "name the config with --config, or write one with `spillway init`",
        };
        bad_input(format!("cannot read {} ({error}); {advice}", path.display()))
    })?;
    Ok(Config::parse(&text))
}

pub fn read(path: &Path) -> Result<Config> {
    parse(path)?.map_err(|error| refusal(path, &error))
}

fn refusal(path: &Path, error: &ConfigError) -> anyhow::Error {
    bad_input(format!("{}: {error}", path.display()))
}

pub fn check(args: CheckArgs) -> Result<()> {
    let path = args.file.unwrap_or_else(|| args.common.config_path());
    let config = match parse(&path)? {
        Ok(config) => config,
        Err(error) if args.common.json => {
            output::json(
                &json!({"valid": false, "name": null, "errors": error.problems, "warnings": [], "notes": []}),
            )?;
            return Err(refusal(&path, &error));
        }
        Err(error) => return Err(refusal(&path, &error)),
    };
    let (warnings, notes) = (doubts(&config, BTreeMap::new()), notes(&config));
    if args.common.json {
        return output::json(
            &json!({"valid": true, "name": config.name, "errors": [], "warnings": warnings, "notes": notes}),
        );
    }
    warn(&warnings);
    notes.iter().try_for_each(|note| output::print(format!("note: {note}")))?;
    let (tasks, pools) = (count(config.tasks.len(), "task"), count(config.pools.len(), "pool"));
    output::print(format!("{} is valid: deployment {}, with {tasks} and {pools}", path.display(), config.name))
}

pub async fn run(Args { action, mut common }: Args) -> Result<()> {
    match action {
        Action::Push { file, dry_run, yes: _ } => {
            common.config = file.or(common.config);
            let path = common.config_path();
            let config = read(&path)?;
            if let Some(named) = common.named_deployment().filter(|named| *named != config.name) {
                let (path, name) = (path.display(), &config.name);
                return Err(bad_input(format!("{path} is the config of deployment {name}, not of {named}")));
            }
            push::push(&Deployment::open(config.name.clone()).await?, &config, dry_run, common.json).await
        }
        Action::Show { revision } => {
            let deployment = common.open().await?;
            let config = match revision {
                Some(revision) => history::find(&deployment, Some(&revision)).await?,
                None => deployment.config().await?,
            };
            match common.json {
                true => output::json(&*config),
                false => output::write_document(config.source()),
            }
        }
        Action::History => history::list(&common.open().await?, common.json).await,
        Action::Rollback { revision, dry_run, yes: _ } => {
            let deployment = common.open().await?;
            let config = history::find(&deployment, revision.as_deref()).await?;
            push::push(&deployment, &config, dry_run, common.json).await?;
            output::note("your file is as it was; `spillway config show` prints the config that is in force");
            Ok(())
        }
    }
}
