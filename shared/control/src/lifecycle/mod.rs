//! Writes down what EC2 knows. Events are only hints, so `reconcile` finds the same things on a schedule.

mod console;
pub mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use spillway_engine::basics::time::{MINUTE, Time};
use spillway_engine::model::group::{InstanceState, Launch, refusal};
use spillway_engine::model::state::{GroupState, MachineNews, ProviderNews, TypeFacts};
use spillway_engine::model::worker::Worker;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::Snapshot;
use spillway_engine::table::{Wake, Write};

use crate::cloud::{Clock, CloudError, Machines};
use crate::store::{Store, StoreError, read};
use crate::{load, settings};

const ASK_AGAIN: Duration = MINUTE.saturating_mul(30);

#[derive(Debug, thiserror::Error)]
pub enum LifecycleError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

/// Records an event, with whatever EC2 can add to it.
pub async fn hear(
    store: &impl Store,
    machines: &impl Machines,
    clock: &impl Clock,
    mut news_item: ProviderNews,
) -> Result<(), LifecycleError> {
    let ending = match &mut news_item {
        ProviderNews::Launch { group, launch } => {
            name_default_key(store, machines, group, launch).await?;
            None
        }
        ProviderNews::Machine { instance, news: MachineNews::Ending | MachineNews::Ended, .. } => {
            Some(instance.clone())
        }
        ProviderNews::Machine { .. } | ProviderNews::Console { .. } => None,
    };
    match (record(store, news_item).await?, ending) {
        (true, Some(instance)) => catch_console(store, machines, &instance, clock.now()).await,
        _ => Ok(()),
    }
}

/// A launch that fails on a KMS key does not say which. Without a `disk_key`, it is most likely the account's default.
async fn name_default_key(
    store: &impl Store,
    machines: &impl Machines,
    group: &str,
    launch: &mut Launch,
) -> Result<(), StoreError> {
    let Some(message) = launch.failure.as_mut().filter(|message| refusal::blames_disk_key(message)) else {
        return Ok(());
    };
    let Some(group) = read::<GroupState>(store, &Key::group(group)).await? else { return Ok(()) };
    let pushed = settings::read_config(store).await?;
    if pushed.is_some_and(|it| it.config.pools.get(&group.value.pool).is_some_and(|pool| pool.disk_key.is_none())) {
        match machines.default_disk_key().await {
            Ok(key) => message.extend(key.map(|key| format!(". The account's default EBS key is {key}"))),
            Err(error) => tracing::warn!(%error, "the default EBS key cannot be read"),
        }
    }
    Ok(())
}

/// Somebody may be waiting to learn why this machine gave no worker, and the schedule could take a minute.
async fn catch_console(
    store: &impl Store,
    machines: &impl Machines,
    instance: &str,
    now: Time,
) -> Result<(), LifecycleError> {
    let worker = read::<Worker>(store, &Key::worker(instance)).await?;
    let never_ready = worker.as_ref().map(|stored| &stored.value).filter(|worker| worker.first_ready_at.is_none());
    let Some(group) = never_ready.and_then(Worker::group) else { return Ok(()) };
    let backoff = read::<GroupState>(store, &Key::group(group)).await?.and_then(|stored| stored.value.backoff);
    if backoff.is_some_and(|backoff| console::wanted_by(&backoff, now) == Some(instance))
        && let Some(write) = console::fetch(machines, instance).await?
    {
        store.commit(&[write]).await?;
    }
    Ok(())
}

/// False if the machine or group is not this deployment's. EC2's events come for every instance of the region.
pub async fn record(store: &impl Store, news_item: ProviderNews) -> Result<bool, StoreError> {
    let subject = match &news_item {
        ProviderNews::Machine { instance, .. } | ProviderNews::Console { instance, .. } => Key::worker(instance),
        ProviderNews::Launch { group, .. } => Key::group(group),
    };
    if store.get(&subject).await?.is_none() {
        return Ok(false);
    }
    tracing::info!(?news_item, "noted");
    store.commit(&[news_item.into_write()]).await.map(|()| true)
}

/// One of its three jobs failing does not stop the others.
pub async fn reconcile(store: &impl Store, machines: &impl Machines, clock: &impl Clock) -> Result<(), LifecycleError> {
    let Some(snapshot) = load::state(store).await? else { return Ok(()) };
    let (types, states, consoles) = futures::join!(
        learn_types(machines, &snapshot, clock.now()),
        check_states(machines, &snapshot, clock),
        console::fetch_all(machines, &snapshot, clock.now()),
    );
    let mut failure = None;
    for writes in [types, states, consoles] {
        for write in writes.map_err(|error| failure = Some(error)).unwrap_or_default() {
            store.commit(&[write]).await?;
        }
    }
    failure.map_or(Ok(()), |error| Err(error.into()))
}

async fn learn_types(machines: &impl Machines, snapshot: &Snapshot, now: Time) -> Result<Vec<Write>, CloudError> {
    let listed = snapshot.config.pools.values().flat_map(|pool| &pool.instance_types).map(String::as_str);
    let all: BTreeSet<&str> =
        listed.chain(snapshot.all_workers().filter_map(|worker| worker.instance_type())).collect();
    let is_settled = |facts: &TypeFacts| facts.hardware.is_some() || now.since(facts.checked_at) < ASK_AGAIN;
    let unknown = all.into_iter().filter(|name| !name.is_empty() && !snapshot.types.get(*name).is_some_and(is_settled));
    let unknown: Vec<String> = unknown.map(str::to_owned).collect();
    if unknown.is_empty() {
        return Ok(Vec::new());
    }
    let found = machines.types(&unknown).await?;
    let put = |instance_type: String| {
        let hardware = found.iter().find(|(name, _)| *name == instance_type).map(|(_, hardware)| hardware.clone());
        let key = Key::type_facts(&instance_type);
        Write::put(key, Record::TypeFacts(TypeFacts { instance_type, hardware, checked_at: now })).waking(Wake::Scaler)
    };
    Ok(unknown.into_iter().map(put).collect())
}

/// Notes only what the worker's record does not say yet, so a quiet fleet wakes nobody.
async fn check_states(
    machines: &impl Machines,
    snapshot: &Snapshot,
    clock: &impl Clock,
) -> Result<Vec<Write>, CloudError> {
    let tracked = snapshot.all_workers().filter(|worker| worker.machine.is_some() && !worker.state.is_gone());
    let instances: Vec<String> = tracked.map(|worker| worker.name.clone()).collect();
    if instances.is_empty() {
        return Ok(Vec::new());
    }
    let described = machines.describe(&instances).await?;
    let provider_news = described.into_iter().filter_map(|described| {
        let worker = &snapshot.workers.get(&described.instance)?.value;
        let at = match described.state {
            MachineNews::Launched => described.launched_at.filter(|at| *at < worker.came_at && worker.meter.read_at.is_none())?,
            MachineNews::Ending if worker.machine.as_ref()?.state == InstanceState::Terminating => return None,
            _ => clock.now(),
        };
        let is_noted = |news_item: &ProviderNews| {
            matches!(news_item, ProviderNews::Machine { instance, news, .. } if *instance == worker.name && *news == described.state)
        };
        let news_item = ProviderNews::Machine { instance: described.instance, news: described.state, at };
        (!snapshot.provider_news.values().any(is_noted)).then(|| news_item.into_write())
    });
    Ok(provider_news.collect())
}
