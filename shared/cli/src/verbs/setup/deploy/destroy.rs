//! `spillway destroy`: lets running trials finish, then removes a deployment.

use std::time::Duration;

use anyhow::Result;
use aws_config::SdkConfig;
use aws_sdk_sqs::types::QueueAttributeName::{ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible};
use serde_json::json;
use spillway_control::store::{Query, Store, query_all, typed};
use spillway_control::{settings, view};
use spillway_engine::model::switch::PoolMode;
use spillway_engine::model::worker::{Worker, WorkerState};
use spillway_engine::table::key;
use spillway_store::DynamoStore;

use super::code::Bucket;
use super::groups::Groups;
use super::patience::patiently;
use super::stacks::{Stacks, Values};
use super::telling::{OrExplain, Progress};
use super::templates;
use crate::support::ask::confirm;
use crate::support::deployment::Common;
use crate::support::output;
use crate::verbs::setup::losses::Destruction;

const POLL: Duration = Duration::from_secs(2);

/// Let running trials finish, then remove the deployment. The table, the files and the logs stay
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  spillway destroy\n  spillway destroy --yes --force --delete-data")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Also delete the table, with every trial and all usage, the files and the logs
    #[arg(long)]
    delete_data: bool,
    /// End the machines now, with whatever runs on them
    #[arg(long)]
    force: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let name = args.common.open().await?.name;
    let (aws, heading) = super::connect(&name).await?;
    let teardown = Teardown {
        stacks: Stacks::new(&aws, Progress::Shown),
        groups: Groups::new(&aws, &name),
        store: DynamoStore::new(&aws, &name),
        core: templates::stack_name(&name, "core"),
        storage: templates::stack_name(&name, "storage"),
        aws,
        name: &name,
        args: &args,
    };
    let changes = patiently(async || teardown.changes().await).await?;
    super::show_changes(&args.common, &heading, &changes)?;
    if !changes.is_empty() && !args.yes {
        confirm(&format!("Type {name} to go ahead:"), &[&name])?;
    }
    patiently(async || teardown.apply().await).await?;
    if args.common.json { output::json(&json!({"changes": changes})) } else { Ok(()) }
}

struct Teardown<'a> {
    args: &'a Args,
    name: &'a str,
    aws: SdkConfig,
    stacks: Stacks,
    groups: Groups,
    store: DynamoStore,
    core: String,
    storage: String,
}

impl Teardown<'_> {
    /// The deployment's stacks but for its storage, whether it has that, and the outputs of its core.
    async fn find(&self) -> Result<(Vec<String>, bool, Values)> {
        let mut doomed = self.stacks.of_deployment(self.name).await?;
        let has_storage = doomed.remove(&self.storage).is_some();
        let queues =
            if doomed.contains_key(&self.core) { self.stacks.outputs(&self.core).await? } else { Values::new() };
        Ok((doomed.into_keys().collect(), has_storage, queues))
    }

    async fn changes(&self) -> Result<Vec<String>> {
        let (doomed, has_storage, queues) = self.find().await?;
        let all_doomed = doomed.iter().chain((has_storage && self.args.delete_data).then_some(&self.storage));
        let mut changes: Vec<_> = all_doomed.map(|stack| format!("- stack {stack}")).collect();
        if has_storage && !changes.is_empty() {
            changes.extend(self.destruction().await?.lines());
        }
        let unread = [("EventsUrl", "unread events"), ("DeadLettersUrl", "dead letters")];
        let unrecorded = self.args.force.then_some(("QueueUrl", "messages that intake has not recorded"));
        for (output, what) in unread.into_iter().chain(unrecorded) {
            if let Some(url) = queues.get(output) {
                changes.push(format!("- {} {what}", messages_in(&self.aws, url).await?));
            }
        }
        Ok(changes)
    }

    async fn destruction(&self) -> Result<Destruction> {
        let attempts = workers(&self.store).await?.into_iter().flat_map(|worker| worker.attempts);
        Ok(Destruction {
            running: attempts.map(|held| held.trial).collect(),
            waiting: view::waiting(&self.store).await?.into_iter().map(|entry| entry.id).collect(),
            force: self.args.force,
            delete_data: self.args.delete_data,
        })
    }

    async fn apply(&self) -> Result<()> {
        let Teardown { args, aws, stacks, groups, store, core, storage, .. } = self;
        let (doomed, has_storage, queues) = self.find().await?;
        if let Some(queue) = queues.get("QueueUrl").filter(|_| !args.force) {
            drain(self.name, aws, store, groups, queue).await?;
        }
        // The alarms go before what they watch, and the scaler before the machines, which it would replace.
        let first = [&templates::stack_name(self.name, "monitoring"), core];
        for stack in first.into_iter().filter(|stack| doomed.contains(stack)) {
            stacks.delete(stack).await?;
        }
        let ours = if has_storage { our_machines(store, &workers(store).await?).await? } else { Vec::new() };
        groups.end_machines(|group, id| !group.is_adopted || ours.iter().any(|ours| ours == id)).await?;
        for (pool, group) in groups.by_pool().await? {
            groups.give_back(&pool, &group).await?;
        }
        for stack in &doomed {
            stacks.delete(stack).await?;
        }

        if has_storage && args.delete_data {
            let outputs = stacks.outputs(storage).await?;
            for bucket in ["Bucket", "FilesBucket"].into_iter().filter_map(|name| outputs.get(name)) {
                Bucket::new(aws, bucket).empty().await?;
            }
            stacks.delete(storage).await?;
        } else if has_storage {
            switch_pools(store, PoolMode::Running).await?;
            settings::mark_destroyed(store, output::now()).await?;
            output::note(format!(
                "the table, the files and the logs are kept in {storage}; `spillway deploy` takes them up again"
            ));
        }
        Ok(())
    }
}

async fn workers(store: &DynamoStore) -> Result<Vec<Worker>> {
    let state = query_all(store, Query::of(key::STATE)).await?;
    Ok(state.into_iter().filter_map(typed).map(|worker| worker.value).collect())
}

/// The machines that the scaler would end in time. An adopted group's other ones are its owner's.
async fn our_machines(store: &DynamoStore, workers: &[Worker]) -> Result<Vec<String>> {
    if settings::read_config(store).await?.is_none_or(|pushed| pushed.config.observe_only) {
        return Ok(Vec::new());
    }
    let is_ours =
        |it: &&Worker| it.machine.is_some() && !matches!(it.state, WorkerState::Inherited | WorkerState::Gone(_));
    Ok(workers.iter().filter(is_ours).map(|worker| worker.name.clone()).collect())
}

async fn drain(name: &str, aws: &SdkConfig, store: &DynamoStore, groups: &Groups, queue: &str) -> Result<()> {
    for pool in switch_pools(store, PoolMode::Draining).await? {
        let undo = format!("`spillway pool resume {pool} --deployment {name}`");
        output::note(format!("pool {pool} is draining; if you stop here, {undo} undoes that"));
    }
    let mut last_said = String::new();
    loop {
        let workers = workers(store).await?;
        let tracked = our_machines(store, &workers).await?.len();
        let listed = groups.by_pool().await?.values().filter(|group| !group.is_adopted).map(|g| g.machines).sum();
        let left = [
            (workers.iter().map(|worker| worker.attempts.len()).sum(), "running trials"),
            (tracked.max(listed), "machines"),
            (messages_in(aws, queue).await?, "messages to record"),
            (store.query(&Query::of(key::OUTBOX)).await?.items.len(), "events to send"),
        ];
        let left = left.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what}: {count}"));
        let left = Vec::from_iter(left).join(", ");
        if left.is_empty() {
            return Ok(());
        }
        if left != last_said {
            output::note(format!("waiting for {left}"));
            last_said = left;
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Returns their names.
async fn switch_pools(store: &DynamoStore, mode: PoolMode) -> Result<Vec<String>> {
    let pushed = settings::read_config(store).await?;
    let pools: Vec<String> = pushed.iter().flat_map(|pushed| pushed.config.pools.keys()).cloned().collect();
    for pool in &pools {
        settings::switch_pool(store, pool, mode, output::now()).await?;
    }
    Ok(pools)
}

async fn messages_in(aws: &SdkConfig, queue: &str) -> Result<usize> {
    let counts = vec![ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible];
    let call = aws_sdk_sqs::Client::new(aws).get_queue_attributes().queue_url(queue).set_attribute_names(Some(counts));
    let counts = call.send().await.or_explain(format!("read the queue {queue}"))?.attributes;
    Ok(counts.unwrap_or_default().values().filter_map(|count| count.parse::<usize>().ok()).sum())
}
