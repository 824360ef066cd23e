//! What a deploy will change, and the order in which it does so.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use aws_config::SdkConfig;
use futures::{StreamExt, future, stream};
use spillway_control::{settings, view};
use spillway_engine::basics::names;
use spillway_engine::basics::text::count;
use spillway_engine::config::Config;
use spillway_engine::model::release;
use spillway_store::DynamoStore;

use super::code::{Bucket, Program};
use super::endpoints::{Adoption, Endpoints};
use super::groups::{Group, Groups};
use super::stacks::{Change, Stacks, Wanted};
use super::telling::Progress;
use super::templates;
use crate::support::deployment::Deployment;
use crate::support::exit::bad_input;
use crate::support::programs::{self, Architecture, Artifacts};
use crate::support::{output, releases};
use crate::verbs::setup::losses;

/// CloudFormation's rate limit is shared by the whole account.
const STACKS_AT_ONCE: usize = 4;
const MAX_WORKERS: &str = "MaxWorkers";
/// An output of the storage stack, and a parameter of the core.
const FILES_BUCKET: &str = "FilesBucket";

pub struct Plan {
    aws: SdkConfig,
    config: Config,
    progress: Progress,
    storage: Wanted,
    core: Wanted,
    monitoring: Wanted,
    pools: Vec<Wanted>,
    /// The stacks of pools that have left the config, by pool.
    removed: BTreeMap<String, String>,
    functions: Vec<Program>,
    agents: Vec<Program>,
    changes: Vec<String>,
}

impl Plan {
    /// Reads the account, and changes nothing in it.
    pub async fn make(
        aws: &SdkConfig,
        config: Config,
        architecture: Option<Architecture>,
        artifacts: Option<PathBuf>,
        progress: Progress,
    ) -> Result<Self> {
        let deployed = Stacks::new(aws, progress).of_deployment(&config.name).await?;
        let last_time = deployed.values().find_map(|parameters| parameters.get("Architecture"));
        let was_arm = last_time.is_some_and(|name| *name == Architecture::Arm64.to_string());
        let architecture = architecture.unwrap_or(if was_arm { Architecture::Arm64 } else { Architecture::X86 });

        let mut cloud_pools = Vec::new();
        for (name, pool) in config.pools.iter().filter(|(_, pool)| pool.kind().has_group()) {
            cloud_pools.push((name, pool, templates::architecture_of(name, pool).map_err(bad_input)?));
        }
        let artifacts = match artifacts {
            Some(folder) => Artifacts(folder),
            None => {
                Artifacts::find_or_build(cloud_pools.iter().map(|pool| pool.2).chain([architecture]).collect()).await?
            }
        };
        let functions = programs::FUNCTIONS.iter().map(|name| Program::read(&artifacts, architecture, name));
        let functions = functions.collect::<Result<_>>()?;

        let mut agents = BTreeMap::new();
        let mut pools: Vec<Wanted> = Vec::new();
        for (name, pool, machines) in cloud_pools {
            if let Entry::Vacant(entry) = agents.entry(machines) {
                entry.insert(Program::read(&artifacts, machines, programs::AGENT)?);
            }
            let stack = templates::pool(&config, name, pool, &agents[&machines].agent_key()).map_err(bad_input)?;
            ensure!(pools.iter().all(|other| other.name != stack.name), "two pools would both be {}", stack.name);
            pools.push(stack);
        }
        let removed = deployed.into_iter().filter(|(stack, _)| pools.iter().all(|wanted| wanted.name != *stack));
        let removed = removed.filter_map(|(stack, mut parameters)| Some((parameters.remove("Pool")?, stack))).collect();

        let mut plan = Self {
            aws: aws.clone(),
            progress,
            storage: templates::storage(&config),
            core: templates::core(&config, architecture),
            monitoring: templates::monitoring(&config),
            pools,
            removed,
            functions,
            agents: agents.into_values().collect(),
            changes: Vec::new(),
            config,
        };
        plan.changes = plan.find_changes().await?;
        Ok(plan)
    }

    fn name(&self) -> &str {
        &self.config.name
    }

    pub fn changes(&self) -> &[String] {
        &self.changes
    }

    async fn find_changes(&self) -> Result<Vec<String>> {
        let (stacks, groups) = (Stacks::new(&self.aws, self.progress), Groups::new(&self.aws, self.name()));
        let mut changes = Vec::new();
        for wanted in [&self.storage, &self.core, &self.monitoring].into_iter().chain(&self.pools) {
            match stacks.change(wanted).await? {
                Change::None => {}
                Change::Create => changes.push(format!("+ stack {}", wanted.name)),
                Change::Update(lines) => {
                    changes.push(format!("~ stack {}\n      {}", wanted.name, lines.join("\n      ")))
                }
            }
        }
        changes.extend(self.removed.values().map(|stack| format!("- stack {stack}, once its machines have gone")));

        let current = groups.by_pool().await?;
        for (pool, group) in self.replaced_groups(&current) {
            ensure!(
                group.is_empty(),
                "pool {pool} would leave the group {}, which still has machines; run `spillway pool drain {pool}` first",
                group.name
            );
            changes.push(format!("- group {} leaves pool {pool}", group.name));
        }
        for (pool, group) in self.adopted_groups() {
            groups.check_adoptable(pool, group).await?;
            if current.get(pool).is_none_or(|current| current.name != group) {
                changes.push(format!("+ tags on the group {group}, which becomes pool {pool}"));
            }
        }

        let (store, mut pushed) = (DynamoStore::new(&self.aws, self.name()), None);
        if let Some(bucket) = stacks.outputs(&self.storage.name).await?.get("Bucket") {
            let stale = self.stale_functions(&Bucket::new(&self.aws, bucket)).await?;
            changes.extend(stale.iter().map(|function| format!("~ code of {}", function.name)));
            pushed = settings::read_config(&store).await?;
        }
        match pushed {
            None => changes.push("+ config".to_owned()),
            Some(pushed) if pushed.config.source() != self.config.source() => {
                changes.push("~ config".to_owned());
                let stranded = view::stranded(&store, &self.config, output::now()).await?;
                changes.extend(stranded.iter().map(|stranded| format!("- {}", losses::stranded(stranded))));
            }
            Some(_) => {}
        }
        Ok(changes)
    }

    /// Storage, then code, then what runs it. The config follows, so the scaler never wants what is not there yet.
    pub async fn apply(&self) -> Result<Endpoints> {
        let (stacks, groups) = (Stacks::new(&self.aws, self.progress), Groups::new(&self.aws, self.name()));
        let storage = stacks.apply(&self.storage).await?;
        let bucket = Bucket::new(&self.aws, storage.get("Bucket").context("the storage stack names no bucket")?);
        let files = storage.get(FILES_BUCKET).context("the storage stack names no bucket for files")?;
        let mut core = self.core.clone();
        core.parameters.insert(FILES_BUCKET.to_owned(), files.clone());
        let mut endpoints = self.apply_core(&stacks, &core, &bucket).await?;

        future::try_join_all(self.agents.iter().map(|agent| bucket.upload_agent(agent))).await?;
        let current = groups.by_pool().await?;
        for (pool, group) in self.replaced_groups(&current) {
            groups.give_back(pool, group).await?;
        }
        // One pool's failure does not stop the others.
        let pools: Vec<Wanted> = self.pools.iter().map(|wanted| with_no_less_room(wanted, &current)).collect();
        let applied = stream::iter(&pools).map(|wanted| stacks.apply(wanted)).buffer_unordered(STACKS_AT_ONCE);
        applied.collect::<Vec<_>>().await.into_iter().collect::<Result<Vec<_>>>()?;
        for (pool, group) in self.adopted_groups() {
            groups.adopt(pool, group).await?;
            let outputs = stacks.outputs(&templates::pool_stack_name(self.name(), pool)).await?;
            endpoints.adopted.insert(pool.to_owned(), Adoption::of(group, &outputs)?);
        }

        let deployment = self.deployment();
        let older = self.functions_too_old().await?;
        ensure!(
            older.is_empty(),
            "the config was not pushed: it uses {}, which these builds of {} do not know",
            release::new_keys_in(&self.config).join(" and "),
            older.join(", ")
        );
        settings::push_config(&deployment.store, &self.config, output::now()).await?;
        // The first learns the facts of new instance types. All show that the functions start and may do their work.
        for function in ["lifecycle", "scaler", "metrics"] {
            deployment.invoke(function).await?;
        }
        // Only now, because the alarm for a silent scaler goes off while there are no metrics.
        stacks.apply(&self.monitoring).await?;
        self.lower_limits(&stacks, &groups).await?;
        self.delete_removed_pools(&stacks, &groups).await?;
        Ok(endpoints)
    }

    fn deployment(&self) -> Deployment {
        let store = DynamoStore::new(&self.aws, self.name());
        Deployment { name: self.name().to_owned(), aws: self.aws.clone(), store }
    }

    /// Those that could not read the config, for a key that is newer than they are.
    async fn functions_too_old(&self) -> Result<Vec<&'static str>> {
        if release::new_keys_in(&self.config).is_empty() {
            return Ok(Vec::new());
        }
        releases::behind(&self.deployment()).await
    }

    /// The scaler now has the new `max_workers`, so a group that is within it stays so.
    async fn lower_limits(&self, stacks: &Stacks, groups: &Groups) -> Result<()> {
        let current = groups.by_pool().await?;
        for wanted in &self.pools {
            match shrinking(wanted, &current) {
                Some((group, max)) if group.size() > max => output::note(format!(
                    "the group {} still has {}, so its own maximum stays at {} until a later deploy. The scaler \
                     keeps to max_workers = {max} from now on, and ends no busy machine",
                    group.name,
                    count(group.size(), "machine"),
                    group.max
                )),
                Some(_) => drop(stacks.apply(wanted).await?),
                None => {}
            }
        }
        Ok(())
    }

    async fn apply_core(&self, stacks: &Stacks, core: &Wanted, bucket: &Bucket) -> Result<Endpoints> {
        let is_new = stacks.change(core).await? == Change::Create;
        let stale = if is_new { self.functions.iter().collect() } else { self.stale_functions(bucket).await? };
        for function in &stale {
            self.progress.say(format_args!("uploading {}", function.name));
            bucket.upload_function(function).await?;
        }
        let outputs = stacks.apply(core).await?;
        future::try_join_all(stale.iter().map(|function| async move {
            if !is_new {
                let name = names::function(self.name(), function.name);
                self.progress.say(format_args!("deploying the code of {name}"));
                function.deploy_function(&self.aws, &name, bucket).await?;
            }
            bucket.mark_deployed(function).await
        }))
        .await?;
        Endpoints::of(&outputs)
    }

    /// A group with protected machines cannot be deleted, and the scaler ends those only as their trials finish.
    async fn delete_removed_pools(&self, stacks: &Stacks, groups: &Groups) -> Result<()> {
        let current = groups.by_pool().await?;
        for (pool, stack) in &self.removed {
            match current.get(pool) {
                Some(group) if !group.is_empty() => {
                    output::note(format!("pool {pool} still has machines; a deploy after they go deletes {stack}"));
                    continue;
                }
                Some(group) => groups.give_back(pool, group).await?,
                None => {}
            }
            stacks.delete(stack).await?;
        }
        Ok(())
    }

    async fn stale_functions(&self, bucket: &Bucket) -> Result<Vec<&Program>> {
        let deployed = future::try_join_all(self.functions.iter().map(|function| bucket.is_deployed(function))).await?;
        // Somebody may have put older code in since. A function that cannot answer must not stop its own repair.
        let older = self.functions_too_old().await.unwrap_or_default();
        let all = self.functions.iter().zip(deployed);
        Ok(all.filter(|(function, deployed)| !deployed || older.contains(&function.name)).map(|(it, _)| it).collect())
    }

    fn adopted_groups(&self) -> impl Iterator<Item = (&str, &str)> {
        self.config.pools.iter().filter_map(|(name, pool)| Some((name.as_str(), pool.group.as_deref()?)))
    }

    /// The groups of pools that the config now gives another one.
    fn replaced_groups<'a>(&self, current: &'a BTreeMap<String, Group>) -> Vec<(&'a String, &'a Group)> {
        let is_replaced = |(pool, group): &(&String, &Group)| {
            self.config.pools.get(*pool).filter(|wanted| wanted.kind().has_group()).is_some_and(|wanted| match &wanted
                .group
            {
                Some(adopted) => *adopted != group.name,
                None => group.is_adopted,
            })
        };
        current.iter().filter(is_replaced).collect()
    }
}

/// The stack's own group, if its maximum is to fall, and to what.
fn shrinking<'a>(wanted: &Wanted, current: &'a BTreeMap<String, Group>) -> Option<(&'a Group, usize)> {
    let group = current.values().find(|group| group.name == wanted.name)?;
    let max = wanted.parameters.get(MAX_WORKERS)?.parse().ok()?;
    (max < group.max).then_some((group, max))
}

/// CloudFormation waits for a group to come within its maximum, which busy machines prevent for hours. And until the
/// config is pushed, the scaler may start more.
fn with_no_less_room(wanted: &Wanted, current: &BTreeMap<String, Group>) -> Wanted {
    let mut roomy = wanted.clone();
    roomy.parameters.extend(shrinking(wanted, current).map(|(group, _)| (MAX_WORKERS.into(), group.max.to_string())));
    roomy
}
