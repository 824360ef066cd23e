//! What `spillway doctor` needs to see of a group: whatever else may start or end its machines.

use aws_sdk_autoscaling::types::AutoScalingGroup;
use spillway_control::cloud::CloudError;
use spillway_engine::basics::names::DEPLOYMENT_TAG;
use spillway_engine::model::group::Group;

use crate::{AutoScaling, failed, translate};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inspection {
    pub group: Group,
    pub launches_protected: bool,
    /// The names of those that are enabled.
    pub scaling_policies: Vec<String>,
    pub scheduled_actions: Vec<String>,
    /// An ECS capacity provider sets the protection of its instances.
    pub ecs_managed: bool,
    /// Its capacity counts weights, vCPUs or memory, and not machines.
    pub weighted: bool,
    /// Its machines get the deployment's tag, without which `lifecycle` may not read their consoles.
    pub tags_machines: bool,
    pub zones: Vec<String>,
    /// Empty in the default VPC.
    pub subnets: Vec<String>,
    /// The id and the version, which may be `$Latest` or `$Default`.
    pub launch_template: Option<(String, String)>,
    /// The role as which it launches, and so uses a disk's key.
    pub role: Option<String>,
}

impl AutoScaling {
    /// Every group that carries the deployment's tag.
    pub async fn inspect(&self) -> Result<Vec<Inspection>, CloudError> {
        let mut inspections = Vec::new();
        for group in self.tagged_groups().await? {
            inspections.push(self.inspection(&group).await?);
        }
        Ok(inspections)
    }

    /// A group that may not have been adopted yet.
    pub async fn inspect_named(&self, name: &str) -> Result<Option<Inspection>, CloudError> {
        let request = self.client.describe_auto_scaling_groups().auto_scaling_group_names(name);
        match request.into_paginator().items().send().try_next().await.map_err(failed)? {
            Some(group) => self.inspection(&group).await.map(Some),
            None => Ok(None),
        }
    }

    async fn inspection(&self, described: &AutoScalingGroup) -> Result<Inspection, CloudError> {
        let group = translate::group(described)?;
        let policies = self.client.describe_policies().auto_scaling_group_name(&group.name);
        let policies = policies.into_paginator().items().send().try_collect().await.map_err(failed)?;
        let actions = self.client.describe_scheduled_actions().auto_scaling_group_name(&group.name);
        let actions = actions.into_paginator().items().send().try_collect().await.map_err(failed)?;
        let mut weights = translate::overrides(described).iter().filter_map(|other| other.weighted_capacity());
        let template = translate::launch_template(described).and_then(|template| {
            Some((template.launch_template_id()?.to_owned(), template.version().unwrap_or("$Default").to_owned()))
        });
        let subnets = described.vpc_zone_identifier().unwrap_or_default().split(',').map(str::trim);
        let mut tags = described.tags().iter();
        Ok(Inspection {
            group,
            launches_protected: described.new_instances_protected_from_scale_in().unwrap_or(false),
            scaling_policies: (policies.into_iter().filter(|policy| policy.enabled != Some(false)))
                .filter_map(|policy| policy.policy_name)
                .collect(),
            scheduled_actions: actions.into_iter().filter_map(|action| action.scheduled_action_name).collect(),
            ecs_managed: translate::tag(described, "AmazonECSManaged").is_some(),
            weighted: weights.any(|weight| weight != "1")
                || described.desired_capacity_type().is_some_and(|unit| unit != "units"),
            tags_machines: tags.any(|tag| tag.key() == Some(DEPLOYMENT_TAG) && tag.propagate_at_launch() == Some(true)),
            zones: described.availability_zones().to_vec(),
            subnets: subnets.filter(|id| !id.is_empty()).map(str::to_owned).collect(),
            launch_template: template,
            role: described.service_linked_role_arn().map(str::to_owned),
        })
    }
}
