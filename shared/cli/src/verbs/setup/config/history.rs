//! `spillway config history`, and finding the revision that a person means.

use anyhow::{Result, anyhow};
use serde::Serialize;
use spillway_control::revisions;
use spillway_control::view::Stamp;
use spillway_engine::basics::text::quote;
use spillway_engine::config::{Config, PastConfig, PushedConfig, revision_of};
use spillway_engine::explain::review::differences;
use spillway_engine::table::snapshot::Snapshot;

use crate::support::deployment::Deployment;
use crate::support::exit::not_found;
use crate::support::output::{self, Table, moment};

#[derive(Serialize)]
struct Revision {
    revision: String,
    pushed_at: Stamp,
    in_force: bool,
    /// The keys that differ from the push before. Null for the oldest, or if either cannot be read.
    changed: Option<Vec<String>>,
}

pub(super) async fn list(deployment: &Deployment, json: bool) -> Result<()> {
    let history = revisions::history(&deployment.store).await?;
    let revision = |(place, past): (usize, &PastConfig)| Revision {
        revision: revision_of(&past.source),
        pushed_at: Stamp(past.pushed_at),
        in_force: place == 0,
        changed: history.get(place + 1).and_then(|before| changed(before, past)),
    };
    let revisions: Vec<Revision> = history.iter().enumerate().map(revision).collect();
    if json {
        return output::json(&revisions);
    }
    let row = |revision: Revision| {
        let changed = match revision.changed {
            Some(keys) if keys.is_empty() => "comments or layout".to_owned(),
            keys => keys.unwrap_or_default().join(", "),
        };
        let state = if revision.in_force { "in force" } else { "" };
        [revision.revision, moment(revision.pushed_at), state.to_owned(), changed]
    };
    Table::new(["REVISION", "PUSHED", "STATE", "CHANGED"], revisions.into_iter().map(row)).print()
}

fn changed(before: &PastConfig, after: &PastConfig) -> Option<Vec<String>> {
    let pushed = PushedConfig { config: Config::stored(&before.source).ok()?, pushed_at: before.pushed_at };
    let differences = differences(&Snapshot::new(pushed), &Config::stored(&after.source).ok()?, after.pushed_at);
    Some(differences.into_iter().map(|difference| difference.key).collect())
}

/// Without a revision, the config before the one in force.
pub(super) async fn find(deployment: &Deployment, revision: Option<&str>) -> Result<Config> {
    let history = revisions::history(&deployment.store).await?;
    let advice = "`spillway config history` shows those that are kept";
    let past = match revision {
        Some(wanted) => (history.iter().find(|past| revision_of(&past.source).eq_ignore_ascii_case(wanted)))
            .ok_or_else(|| not_found(format!("there is no revision {}; {advice}", quote(wanted))))?,
        None => history.get(1).ok_or_else(|| not_found("no config from before the one in force is kept"))?,
    };
    Config::stored(&past.source)
        .map_err(|error| anyhow!("revision {} needs a later release of spillway: {error}", revision_of(&past.source)))
}
