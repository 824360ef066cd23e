//! Finds the deployment that a verb is about, and reaches its table, queues and functions.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use aws_config::SdkConfig;
use spillway_aws::explain;
use spillway_control::settings::read_config;
use spillway_control::view::ViewError;
use spillway_engine::basics::names;
use spillway_engine::basics::text::quote;
use spillway_engine::basics::time::SECOND;
use spillway_engine::config::Config;
use spillway_engine::message::Message;
use spillway_store::DynamoStore;

use crate::support::exit::bad_input;
use crate::support::sender::Sender;

// The flags of every verb that looks at a deployment. A doc comment here would become each verb's description.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_display_order = 900)]
pub struct Common {
    /// The deployment's name [env: SPILLWAY_DEPLOYMENT] [default: the config's name]
    #[arg(long, short, global = true, value_name = "NAME")]
    pub deployment: Option<String>,
    /// The config file [env: SPILLWAY_CONFIG] [default: spillway.toml]
    #[arg(long, short, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

pub struct Deployment {
    pub name: String,
    pub aws: SdkConfig,
    pub store: DynamoStore,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Common {
    pub fn config_path(&self) -> PathBuf {
        self.config.clone().or_else(|| variable("SPILLWAY_CONFIG").map(PathBuf::from)).unwrap_or("spillway.toml".into())
    }

    /// A flag goes before a variable, and a name before a file.
    pub fn named_deployment(&self) -> Option<String> {
        self.deployment.clone().or_else(|| variable("SPILLWAY_DEPLOYMENT").filter(|_| self.config.is_none()))
    }

    pub async fn open(&self) -> Result<Deployment> {
        let name = self.named_deployment().map_or_else(|| name_in(&self.config_path()), Ok)?;
        Deployment::open(name).await
    }
}

/// Only the name is read, so a mistake further down the file does not get in the way of looking at the deployment.
fn name_in(path: &Path) -> Result<String> {
    let advice = "name the deployment with --deployment or SPILLWAY_DEPLOYMENT, or its config with --config";
    let text = crate::support::files::read_config(path)
        .map_err(|error| bad_input(format!("cannot read {} ({error}); {advice}", path.display())))?;
    let (table, _mistakes) = toml::de::DeTable::parse_recoverable(&text);
    match table.get_ref().get("name").and_then(|name| name.get_ref().as_str()) {
        Some(name) => Ok(name.to_owned()),
        None => Err(bad_input(format!("{} gives no name; {advice}", path.display()))),
    }
}

#[derive(Debug)]
pub struct NoSuchFunction(String);

impl std::fmt::Display for NoSuchFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot invoke {}: there is no such function; `spillway deploy` makes it", self.0)
    }
}

impl std::error::Error for NoSuchFunction {}

impl Deployment {
    pub async fn open(name: String) -> Result<Deployment> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(bad_input(format!("{} cannot be a deployment's name", quote(&name))));
        }
        // A person's line may be slower than a function's.
        let aws = spillway_aws::with_attempt_timeout(&spillway_aws::load().await, SECOND * 15);
        if aws.region().is_none() {
            return Err(bad_input(
                "no AWS region is set: pass --region or --profile, or set AWS_REGION. For `spillway local`, source DIR/env",
            ));
        }
        Ok(Deployment { store: DynamoStore::new(&aws, &name), name, aws })
    }

    /// The one that is in force, which may not be the one in the file.
    pub async fn config(&self) -> Result<Config> {
        Ok(read_config(&self.store).await?.ok_or(ViewError::NotConfigured)?.config)
    }

    pub fn sqs(&self) -> aws_sdk_sqs::Client {
        aws_sdk_sqs::Client::new(&self.aws)
    }

    pub async fn queue_url(&self, queue: &str) -> Result<String> {
        let found = self.sqs().get_queue_url().queue_name(queue).send().await;
        let found = found.map_err(|error| anyhow!("cannot find the queue {queue}: {}", explain(&error)))?;
        found.queue_url.with_context(|| format!("SQS gave no address for the queue {queue}"))
    }

    /// Puts messages on the trial queue, as an application would. Nothing is sent if intake could not read one.
    pub async fn send(&self, messages: &[Message]) -> Result<()> {
        self.send_bodies(messages.iter().map(Message::to_body).collect::<Result<_, _>>().map_err(bad_input)?).await
    }

    pub async fn send_bodies(&self, bodies: Vec<String>) -> Result<()> {
        self.sender(bodies.len()).await?.send(bodies.into_iter().map(Ok)).await
    }

    /// For this many messages to the trial queue.
    pub async fn sender(&self, all: usize) -> Result<Sender> {
        Ok(Sender::new(self.sqs(), self.queue_url(&names::trial_queue(&self.name)).await?, all))
    }

    /// Runs a function as its schedule would, and waits for it.
    pub async fn invoke(&self, function: &str) -> Result<()> {
        self.ask(function, "{}").await.map(drop)
    }

    /// Returns the function's answer.
    pub async fn ask(&self, function: &str, payload: &str) -> Result<Vec<u8>> {
        let name = names::function(&self.name, function);
        let lambda = aws_sdk_lambda::Client::new(&spillway_aws::with_attempt_timeout(&self.aws, SECOND * 40));
        let answer = lambda.invoke().function_name(&name).payload(payload.as_bytes().to_vec().into()).send().await;
        let answer = answer.map_err(|error| match error.as_service_error() {
            Some(error) if error.is_resource_not_found_exception() => NoSuchFunction(name.clone()).into(),
            _ => anyhow!("cannot invoke {name}: {}", explain(&error)),
        })?;
        let said = answer.payload.map(|payload| payload.into_inner()).unwrap_or_default();
        ensure!(answer.function_error.is_none(), "{name} failed: {}", String::from_utf8_lossy(&said));
        Ok(said)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_with_mistakes_still_gives_its_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}name = \"lab\"\r\n[pools.gpu\r\nmax_wrokers = ").unwrap();
        assert_eq!(name_in(file.path()).unwrap(), "lab");
    }
}
