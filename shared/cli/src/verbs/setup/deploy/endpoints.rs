//! What a deploy leaves its user with: the addresses for applications, and what an adopted group's machines need.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};

use super::stacks::Values;

#[derive(Serialize)]
pub struct Endpoints {
    pub queue_url: String,
    pub events_url: String,
    /// Empty in a region that has no function URLs.
    #[serde(serialize_with = "null_if_empty")]
    pub api_url: String,
    /// By pool.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub adopted: BTreeMap<String, Adoption>,
}

#[derive(Serialize)]
pub struct Adoption {
    group: String,
    worker_policy: String,
    agent_url: String,
    agent_command: String,
}

fn null_if_empty<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    Some(text).filter(|text| !text.is_empty()).serialize(serializer)
}

fn output(outputs: &Values, stack: &str, name: &str) -> Result<String> {
    outputs.get(name).cloned().with_context(|| format!("the {stack} stack has no output {name}"))
}

impl Endpoints {
    pub(super) fn of(core: &Values) -> Result<Endpoints> {
        Ok(Endpoints {
            queue_url: output(core, "core", "QueueUrl")?,
            events_url: output(core, "core", "EventsUrl")?,
            api_url: core.get("ApiUrl").cloned().unwrap_or_default(),
            adopted: BTreeMap::new(),
        })
    }
}

impl Adoption {
    pub(super) fn of(group: &str, pool: &Values) -> Result<Adoption> {
        Ok(Adoption {
            group: group.to_owned(),
            worker_policy: output(pool, "pool's", "WorkerPolicy")?,
            agent_url: output(pool, "pool's", "AgentUrl")?,
            agent_command: output(pool, "pool's", "AgentCommand")?,
        })
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Send trials to {}\nRead outcomes from {}", self.queue_url, self.events_url)?;
        match self.api_url.as_str() {
            "" => f.write_str("This region has no function URLs, so the HTTP API has no address; all else works")?,
            url => write!(f, "Read status from {url}")?,
        }
        for (pool, Adoption { group, worker_policy, agent_url, agent_command }) in &self.adopted {
            write!(
                f,
                "\nThe machines of the group {group} (pool {pool}) must\n  have the policy {worker_policy}\n  \
                 fetch the agent from {agent_url}\n  and, with their id in $instance, run {agent_command}"
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_without_function_urls_gives_no_address_and_says_so() {
        for api in [None, Some(("ApiUrl", ""))] {
            let outputs = [("QueueUrl", "q"), ("EventsUrl", "e")].into_iter().chain(api);
            let endpoints = Endpoints::of(&outputs.map(|(key, url)| (key.into(), url.into())).collect()).unwrap();
            assert!(endpoints.to_string().contains("no function URLs"));
            let json = serde_json::json!({"queue_url": "q", "events_url": "e", "api_url": null});
            assert_eq!(serde_json::to_value(&endpoints).unwrap(), json);
        }
    }
}
