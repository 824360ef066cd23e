//! Shows what a config changes, and puts it in force.

use anyhow::Result;
use serde_json::{Value, json};
use spillway_control::settings::{push_config, resume_task};
use spillway_control::store::StoreError;
use spillway_control::view::{self, ViewError};
use spillway_engine::basics::text::{clip, count};
use spillway_engine::config::Config;
use spillway_engine::explain::review::{Difference, differences};
use spillway_engine::model::release;

use super::doubts::{doubts, warn};
use crate::support::deployment::Deployment;
use crate::support::output::{self, clean, now};
use crate::support::releases;
use crate::verbs::setup::losses;

const VALUE_BYTES: usize = 100;

pub(super) async fn push(deployment: &Deployment, config: &Config, dry_run: bool, json: bool) -> Result<()> {
    let store = &deployment.store;
    let deployed = match view::fleet(store).await {
        // Stacks that Terraform made have no config until now. One of a later release must be replaceable.
        Err(ViewError::NotConfigured | ViewError::Store(StoreError::Unreadable { .. })) => None,
        read => Some(read?),
    };
    let changes = deployed.as_ref().map(|deployed| differences(deployed, config, now())).unwrap_or_default();
    let needs_deploy = changes.iter().any(|change| change.needs_deploy);
    if !json {
        changes.iter().try_for_each(|change| output::print(describe(change)))?;
    }

    // A push makes paused pools try again, so one that changes nothing is not made.
    let is_new = deployed.as_ref().is_none_or(|deployed| deployed.config.source() != config.source());
    let freed: Vec<&str> = deployed.iter().flat_map(|deployed| deployed.holds_on_tasks()).map(|held| held.0).collect();
    let mut types = deployed.as_ref().map(|deployed| deployed.types.clone()).unwrap_or_default();
    let mut stranded = Vec::new();
    if is_new {
        releases::require(deployment, &release::new_keys_in(config)).await?;
        if deployed.is_some() {
            stranded = view::stranded(store, config, now()).await?;
        }
    }
    if is_new && !dry_run {
        push_config(store, config, now()).await?;
        match deployment.invoke("lifecycle").await {
            Ok(()) => types = view::fleet(store).await?.types,
            Err(error) => output::note(format!("{error}; the facts of new instance types come within a minute")),
        }
    } else if !dry_run {
        for task in &freed {
            resume_task(store, task, now()).await?;
        }
    }
    let (warnings, revision) = (doubts(config, types), config.revision());
    if json {
        return output::json(&json!({
            "pushed": is_new && !dry_run, "revision": revision, "changes": changes, "needs_deploy": needs_deploy,
            "freed_tasks": freed, "stranded": stranded, "warnings": warnings,
        }));
    }
    warn(&warnings);
    stranded.iter().try_for_each(|stranded| output::print(losses::stranded(stranded)))?;
    for task in &freed {
        output::print(format!("task {task} {} held no more", if dry_run { "would be" } else { "is" }))?;
    }
    let what = if deployed.is_none() { "the first config".to_owned() } else { count(changes.len(), "change") };
    let verdict = match (is_new, dry_run) {
        (false, _) => "no changes: this config is in force".to_owned(),
        (true, true) => format!("{what} would be pushed to {}", config.name),
        (true, false) => format!("pushed {what} to {}, as revision {revision}", config.name),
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
