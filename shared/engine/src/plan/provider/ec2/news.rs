//! What to ask of EC2, and which of its events and answers are news. The `lifecycle` function makes the calls.

use std::collections::BTreeSet;
use std::time::Duration;

use super::refusal;
use crate::basics::time::{MINUTE, Time};
use crate::config::Config;
use crate::model::group::{InstanceState, Launch};
use crate::model::news::{MachineNews, ProviderNews, TypeFacts};
use crate::model::worker::Worker;
use crate::table::key::Key;
use crate::table::snapshot::Snapshot;

/// About a type that the region did not offer.
const ASK_AGAIN: Duration = MINUTE.saturating_mul(30);

/// An instance as EC2 describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Described {
    pub instance: String,
    /// `Launched` while it is pending or running.
    pub state: MachineNews,
    pub launched_at: Option<Time>,
}

/// The record that exists if the news is about this deployment. EC2's events come for every instance of the region.
pub fn record_of(news: &ProviderNews) -> Key {
    match news {
        ProviderNews::Machine { instance, .. } | ProviderNews::Console { instance, .. } => Key::worker(instance),
        ProviderNews::Launch { group, .. } => Key::group(group),
    }
}

/// The machine, if the news is of its end.
pub fn ending(news: &ProviderNews) -> Option<&str> {
    match news {
        ProviderNews::Machine { instance, news: MachineNews::Ending | MachineNews::Ended, .. } => Some(instance),
        _ => None,
    }
}

/// A launch that fails on a KMS key does not say which.
pub fn failed_on_a_key(launch: &Launch) -> bool {
    launch.failure.as_deref().is_some_and(refusal::blames_disk_key)
}

/// Without a `disk_key`, a pool's disks most likely use the account's default.
pub fn uses_default_key(config: &Config, pool: &str) -> bool {
    config.pools.get(pool).is_some_and(|pool| pool.disk_key.is_none())
}

pub fn name_default_key(launch: &mut Launch, key: &str) {
    if let Some(message) = &mut launch.failure {
        *message = format!("{message}. The account's default EBS key is {key}");
    }
}

/// The instance types, listed or in use, whose facts are lacking.
pub fn unknown_types(snapshot: &Snapshot, now: Time) -> Vec<String> {
    let listed = snapshot.config.pools.values().flat_map(|pool| &pool.instance_types).map(String::as_str);
    let all: BTreeSet<&str> = listed.chain(snapshot.all_workers().filter_map(Worker::instance_type)).collect();
    let is_settled = |facts: &TypeFacts| facts.hardware.is_some() || now.since(facts.checked_at) < ASK_AGAIN;
    let unknown = all.into_iter().filter(|name| !name.is_empty() && !snapshot.types.get(*name).is_some_and(is_settled));
    unknown.map(str::to_owned).collect()
}

/// The machines whose end has not been confirmed.
pub fn tracked(snapshot: &Snapshot) -> Vec<String> {
    let tracked = snapshot.all_workers().filter(|worker| worker.machine.is_some() && !worker.state.is_gone());
    tracked.map(|worker| worker.name.clone()).collect()
}

/// Only what the worker's record does not say yet is news, so a quiet fleet wakes nobody.
pub fn in_description(snapshot: &Snapshot, described: Described, now: Time) -> Option<ProviderNews> {
    let worker = &snapshot.workers.get(&described.instance)?.value;
    let moves_its_start = |at: &Time| *at < worker.came_at && worker.meter.read_at.is_none();
    let at = match described.state {
        MachineNews::Launched => described.launched_at.filter(moves_its_start)?,
        MachineNews::Ending if worker.machine.as_ref()?.state == InstanceState::Terminating => return None,
        _ => now,
    };
    let is_known = snapshot.provider_news.values().any(|known| match known {
        ProviderNews::Machine { instance, news, .. } => *instance == worker.name && *news == described.state,
        _ => false,
    });
    (!is_known).then_some(ProviderNews::Machine { instance: described.instance, news: described.state, at })
}
