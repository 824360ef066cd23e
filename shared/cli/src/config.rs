//! `spillway check` and `spillway config`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use spillway_control::settings::{push_config, read_config};
use spillway_control::view;
use spillway_engine::config::review::{Difference, differences, warnings};
use spillway_engine::config::{Config, ConfigError};
use spillway_engine::release;
use spillway_engine::snapshot::Snapshot;
use spillway_engine::state::{PushedConfig, TypeFacts};
use spillway_engine::text::{clip, count};
use spillway_sim::replay::hardware;

use crate::deployment::{Common, Deployment};
use crate::exit::bad_input;
use crate::output::{self, clean, now};
use crate::releases;

const VALUE_BYTES: usize = 100;

/// Check a config file, without AWS
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway check\n  spillway check staging.toml --json")]
pub struct CheckArgs {
    /// The config file
    file: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

/// Put a changed config in force without a deploy, or show the one that is
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway config push --dry-run\n  spillway config push\n  spillway config show")]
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
    Show,
}

/// The outer error is about the file, and the inner one about what it says.
fn parse(path: &Path) -> Result<Result<Config, ConfigError>> {
    let text = crate::files::read_config(path).map_err(|error| {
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

/// Where EC2 has not been asked about a type, what is known of the common ones stands in.
fn doubts(config: &Config, mut types: BTreeMap<String, TypeFacts>) -> Vec<String> {
    for name in config.pools.values().flat_map(|pool| &pool.instance_types) {
        if let known @ Some(_) = hardware::of_type(name) {
            let facts = TypeFacts { instance_type: name.clone(), hardware: known, checked_at: now() };
            types.entry(name.clone()).or_insert(facts);
        }
    }
    warnings(config, &types)
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
}

pub fn check(args: CheckArgs) -> Result<()> {
    let path = args.file.unwrap_or_else(|| args.common.config_path());
    let config = match parse(&path)? {
        Ok(config) => config,
        Err(error) if args.common.json => {
            output::json(&json!({"valid": false, "name": null, "errors": error.problems, "warnings": []}))?;
            return Err(refusal(&path, &error));
        }
        Err(error) => return Err(refusal(&path, &error)),
    };
    let warnings = doubts(&config, BTreeMap::new());
    if args.common.json {
        return output::json(&json!({"valid": true, "name": config.name, "errors": [], "warnings": warnings}));
    }
    warn(&warnings);
    let (tasks, pools) = (count(config.tasks.len(), "task"), count(config.pools.len(), "pool"));
    output::print(format!("{} is valid: deployment {}, with {tasks} and {pools}", path.display(), config.name))
}

pub async fn run(Args { action, mut common }: Args) -> Result<()> {
    match action {
        Action::Push { file, dry_run, yes: _ } => {
            common.config = file.or(common.config);
            push(&common, dry_run).await
        }
        Action::Show => {
            let config = common.open().await?.config().await?;
            match common.json {
                true => output::json(&*config),
                false => output::write_document(config.source()),
            }
        }
    }
}

async fn push(common: &Common, dry_run: bool) -> Result<()> {
    let path = common.config_path();
    let config = read(&path)?;
    if let Some(named) = common.named_deployment().filter(|named| *named != config.name) {
        return Err(bad_input(format!(
            "{} is the config of deployment {}, not of {named}",
            path.display(),
            config.name
        )));
    }
    let deployment = Deployment::open(config.name.clone()).await?;
    // Stacks that Terraform made have no config until now.
    let is_first = read_config(&deployment.store).await?.is_none();
    let mut deployed = if is_first {
        Snapshot::new(PushedConfig { config: config.clone(), pushed_at: now() })
    } else {
        view::fleet(&deployment.store).await?
    };
    let changes = if is_first { Vec::new() } else { differences(&deployed, &config, now()) };
    let needs_deploy = changes.iter().any(|change| change.needs_deploy);
    if !common.json {
        changes.iter().try_for_each(|change| output::print(describe(change)))?;
    }

    // A push makes paused pools try again, so one that changes nothing is not made.
    let is_new = is_first || deployed.config.source() != config.source();
    if is_new {
        releases::require(&deployment, &release::new_keys_in(&config)).await?;
    }
    if is_new && !dry_run {
        push_config(&deployment.store, &config, now()).await?;
        match deployment.invoke("lifecycle").await {
            Ok(()) => deployed = view::fleet(&deployment.store).await?,
            Err(error) => output::note(format!("{error}; the facts of new instance types come within a minute")),
        }
    }
    let warnings = doubts(&config, deployed.types);
    if common.json {
        let pushed = is_new && !dry_run;
        return output::json(
            &json!({"pushed": pushed, "changes": changes, "needs_deploy": needs_deploy, "warnings": warnings}),
        );
    }
    warn(&warnings);
    let what = if is_first { "the first config".to_owned() } else { count(changes.len(), "change") };
    let verdict = match (is_new, dry_run) {
        (false, _) => "no changes: this config is in force".to_owned(),
        (true, true) => format!("{what} would be pushed to {}", config.name),
        (true, false) => format!("pushed {what} to {}", config.name),
    };
    output::print(verdict + if needs_deploy { "; run `spillway deploy` for those that need it" } else { "" })
}

fn describe(Difference { key, before, after, needs_deploy }: &Difference) -> String {
    let show = |value: &Value| {
        let text = value.to_string();
        format!("{}{}", clip(&text, VALUE_BYTES), if text.len() > VALUE_BYTES { "…" } else { "" })
    };
    let change = match (before, after) {
        (Value::Null, Value::Object(_)) => format!("+ {key}"),
        (Value::Object(_), Value::Null) => format!("- {key}"),
        (Value::Null, _) => format!("+ {key} = {}", show(after)),
        (_, Value::Null) => format!("- {key} = {}", show(before)),
        _ => format!("~ {key}: {} -> {}", show(before), show(after)),
    };
    clean(&change) + if *needs_deploy { "  (needs a deploy)" } else { "" }
}
