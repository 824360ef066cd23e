//! `spillway init`: writes a config to start from.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use spillway_engine::config::Config;

use crate::support::exit::bad_input;
use crate::support::output;

/// Write a commented config to start from
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway init --name lab\n  spillway init --any-command")]
pub struct Args {
    /// The deployment's name, which its AWS resources carry
    #[arg(long, default_value = "main")]
    name: String,
    /// Add a task for `spillway run`. Whoever may submit can then run any code on the workers
    #[arg(long)]
    any_command: bool,
    /// The file to write
    #[arg(long, short, default_value = "spillway.toml")]
    config: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    // A JSON string is a TOML string too.
    let mut text = include_str!("init.toml").replacen("\"main\"", &serde_json::to_string(&args.name)?, 1);
    if args.any_command {
        text.insert_str(text.find("# A pool is").unwrap_or(text.len()), include_str!("init-any-command.toml"));
    }
    Config::parse(&text).map_err(|error| bad_input(format!("--name: {error}")))?;
    let path = args.config.display();
    let written = File::create_new(&args.config).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => bad_input(format!("{path} exists; name another with --config")),
        _ => anyhow!("cannot write {path}: {error}"),
    })?;
    if args.json {
        return output::json(&serde_json::json!({"config": args.config, "name": args.name}));
    }
    output::print(format!("Wrote {path}. Try it with `spillway local`, and put it on AWS with `spillway deploy`."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_that_is_commented_out_is_valid() {
        let lines = include_str!("init.toml").lines();
        let text = lines.map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
        let config = Config::parse(&Vec::from_iter(text).join("\n")).unwrap();
        assert!(config.alarm_email.is_some() && config.pools["onprem"].base);
    }
}
