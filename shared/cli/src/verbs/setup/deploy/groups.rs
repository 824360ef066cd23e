//! What deploying asks of Auto Scaling: marking an adopted group, and counting and ending a deployment's machines.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use aws_config::SdkConfig;
use aws_sdk_autoscaling::error::ProvideErrorMetadata;
use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter, Instance, Tag};
use spillway_engine::basics::names::{DEPLOYMENT_TAG, POOL_TAG};

use super::telling::OrExplain;
use super::templates;

const POLL: Duration = Duration::from_secs(2);
/// Longer than a launch hook of ours holds a machine.
const POLLS: u32 = 450;
/// What Auto Scaling says of a machine that is between two states, or has just left.
const NOT_NOW: [&str; 3] = ["ValidationError", "ScalingActivityInProgress", "ResourceContention"];

pub struct Groups {
    client: aws_sdk_autoscaling::Client,
    deployment: String,
}

/// A group that carries this deployment's tag.
pub struct Group {
    pub name: String,
    pub is_adopted: bool,
    pub machines: usize,
    pub max: usize,
    min: usize,
    desired: usize,
    /// The machines that are not ending yet.
    staying: Vec<String>,
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.machines == 0 && self.desired == 0
    }

    /// The machines that it has or has been asked for.
    pub fn size(&self) -> usize {
        self.staying.len().max(self.desired)
    }
}

impl Groups {
    pub fn new(aws: &SdkConfig, deployment: &str) -> Self {
        Self { client: aws_sdk_autoscaling::Client::new(aws), deployment: deployment.to_owned() }
    }

    pub async fn by_pool(&self) -> Result<BTreeMap<String, Group>> {
        let ours = Filter::builder().name(format!("tag:{DEPLOYMENT_TAG}")).values(&self.deployment).build();
        let groups = self.client.describe_auto_scaling_groups().filters(ours).into_paginator().items().send();
        let groups = groups.try_collect().await.or_explain("list Auto Scaling groups")?;
        let describe = |group: &AutoScalingGroup| {
            let (pool, name) = (tag(group, POOL_TAG)?, group.auto_scaling_group_name.clone()?);
            let is_adopted = name != templates::pool_stack_name(&self.deployment, pool);
            let sizes = [group.min_size, group.max_size, group.desired_capacity];
            let [min, max, desired] = sizes.map(|size| size.and_then(|size| size.try_into().ok()).unwrap_or(0));
            let is_ending =
                |it: &Instance| it.lifecycle_state().is_some_and(|state| state.as_str().starts_with("Terminat"));
            let staying = group.instances().iter().filter(|machine| !is_ending(machine));
            let staying = staying.filter_map(|machine| machine.instance_id.clone()).collect();
            let machines = group.instances().len();
            Some((pool.to_owned(), Group { name, is_adopted, machines, max, min, desired, staying }))
        };
        Ok(groups.iter().filter_map(describe).collect())
    }

    /// Fails unless the group exists and is free to be this pool.
    pub async fn check_adoptable(&self, pool: &str, name: &str) -> Result<()> {
        let found = self.client.describe_auto_scaling_groups().auto_scaling_group_names(name).send().await;
        let found = found.or_explain(format!("read the group {name}"))?;
        let Some(group) = found.auto_scaling_groups().first() else {
            bail!("pool {pool} names the Auto Scaling group {name}, and this region has none of that name");
        };
        match (tag(group, DEPLOYMENT_TAG), tag(group, POOL_TAG)) {
            (Some(deployment), Some(other)) if (deployment, other) != (&self.deployment, pool) => {
                bail!("pool {pool} names the group {name}, which is pool {other} of the deployment {deployment}")
            }
            _ => Ok(()),
        }
    }

    /// The tags are all that changes. They let the scaler find the group, and are what its role is limited to.
    pub async fn adopt(&self, pool: &str, group: &str) -> Result<()> {
        let tagged = self.client.create_or_update_tags().set_tags(Some(self.tags(pool, group))).send().await;
        tagged.map(drop).or_explain(format!("tag the group {group}"))
    }

    /// Takes the tags off an adopted group. One that Spillway made goes with its stack.
    pub async fn give_back(&self, pool: &str, group: &Group) -> Result<()> {
        if group.is_adopted {
            let untagged = self.client.delete_tags().set_tags(Some(self.tags(pool, &group.name))).send().await;
            untagged.or_explain(format!("remove Spillway's tags from the group {}", group.name))?;
        }
        Ok(())
    }

    /// Ends machines by id, whatever their state. Taking protection off would not do: Auto Scaling refuses that for a
    /// machine that is not InService, and protects a pending one later, and CloudFormation then waits for ever.
    pub async fn end_machines(&self, is_doomed: impl Fn(&Group, &str) -> bool) -> Result<()> {
        let mut refusal = String::new();
        for _ in 0..POLLS {
            let mut is_done = true;
            for group in self.by_pool().await?.values() {
                let doomed: Vec<&String> = group.staying.iter().filter(|id| is_doomed(group, id)).collect();
                if doomed.is_empty() && (group.is_adopted || group.desired == 0) {
                    continue;
                }
                is_done = false;
                // First, or the group would replace them.
                let min = if group.is_adopted { group.min } else { 0 };
                let desired = (group.staying.len() - doomed.len()).min(group.desired).max(min);
                let lower = self.client.update_auto_scaling_group().auto_scaling_group_name(&group.name);
                let lowered = lower.min_size(min.try_into()?).desired_capacity(desired.try_into()?).send().await;
                lowered.or_explain(format!("lower the capacity of the group {}", group.name))?;
                for id in doomed {
                    let end = self.client.terminate_instance_in_auto_scaling_group().instance_id(id);
                    match end.should_decrement_desired_capacity(false).send().await {
                        Err(error) if error.code().is_some_and(|code| NOT_NOW.contains(&code)) => {
                            refusal = format!(": {}", spillway_aws::explain(&error));
                        }
                        ended => drop(ended.or_explain(format!("end the machine {id}"))?),
                    }
                }
            }
            if is_done {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("some machines would not end{refusal}\nMend that and run this again.")
    }

    fn tags(&self, pool: &str, group: &str) -> Vec<Tag> {
        let on_group = Tag::builder().resource_type("auto-scaling-group").resource_id(group).propagate_at_launch(true);
        let pairs = [(DEPLOYMENT_TAG, self.deployment.as_str()), (POOL_TAG, pool)];
        pairs.map(|(key, value)| on_group.clone().key(key).value(value).build()).into()
    }
}

fn tag<'a>(group: &'a AutoScalingGroup, key: &str) -> Option<&'a str> {
    group.tags().iter().find(|tag| tag.key() == Some(key))?.value()
}
