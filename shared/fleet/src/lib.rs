//! EC2 Auto Scaling, as the calls that the scaler makes. It translates and splits; it decides nothing.

mod inspect;
mod translate;

use std::error::Error;

use aws_config::SdkConfig;
use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};
use spillway_control::cloud::{CloudError, Fleet};
use spillway_engine::basics::names::DEPLOYMENT_TAG;
use spillway_engine::basics::time::Time;
use spillway_engine::model::group::{Group, GroupCall, Launch};

pub use self::inspect::Inspection;

const PAGE: i32 = 100;
const MAX_PROTECTED_IDS: usize = 50;
/// Auto Scaling's rate limit is shared by the whole account, so a stale list is not worth many more calls.
const MAX_DROPPED_IDS: usize = 5;

#[derive(Clone, Debug)]
pub struct AutoScaling {
    client: Client,
    deployment: String,
}

impl AutoScaling {
    pub fn new(config: &SdkConfig, deployment: &str) -> AutoScaling {
        AutoScaling { client: Client::new(config), deployment: deployment.to_owned() }
    }

    async fn tagged_groups(&self) -> Result<Vec<AutoScalingGroup>, CloudError> {
        let filter = Filter::builder().name(format!("tag:{DEPLOYMENT_TAG}")).values(&self.deployment).build();
        let request = self.client.describe_auto_scaling_groups().filters(filter).max_records(PAGE);
        let mut groups: Vec<_> = request.into_paginator().items().send().try_collect().await.map_err(failed)?;
        groups.retain(|group| translate::tag(group, DEPLOYMENT_TAG) == Some(&self.deployment));
        Ok(groups)
    }

    /// One instance that has just left fails the whole call, so the rest are sent again without the one that the
    /// error names. The result is still an error, because not all that was asked for is done.
    async fn set_protection(&self, group: &str, ids: &[String], protected: bool) -> Result<(), CloudError> {
        let (mut result, mut dropped) = (Ok(()), 0);
        for chunk in ids.chunks(MAX_PROTECTED_IDS) {
            let mut ids = chunk.to_vec();
            while !ids.is_empty() {
                let request = self.client.set_instance_protection().auto_scaling_group_name(group);
                let request = request.set_instance_ids(Some(ids.clone())).protected_from_scale_in(protected);
                let Err(error) = request.send().await else { break };
                let named: Vec<&str> = translate::instance_ids(error.message().unwrap_or_default()).collect();
                let asked = ids.len();
                ids.retain(|id| !named.contains(&id.as_str()));
                dropped += 1;
                if error.code() != Some("ValidationError") || ids.len() == asked || dropped > MAX_DROPPED_IDS {
                    return Err(failed(error));
                }
                result = Err(failed(error));
            }
        }
        result
    }
}

impl Fleet for AutoScaling {
    async fn groups(&self) -> Result<Vec<Group>, CloudError> {
        self.tagged_groups().await?.iter().map(translate::group).collect()
    }

    async fn launches(&self, group: &str, since: Time) -> Result<Vec<Launch>, CloudError> {
        let request = self.client.describe_scaling_activities().auto_scaling_group_name(group).max_records(PAGE);
        let mut activities = request.into_paginator().items().send();
        let mut launches = Vec::new();
        while let Some(activity) = activities.try_next().await.map_err(failed)? {
            if translate::started_at(&activity) >= since {
                launches.extend(translate::launch(&activity));
            } else if translate::has_ended(&activity) {
                // Those in progress come first, and then six weeks of ended ones from the newest.
                break;
            }
        }
        Ok(launches)
    }

    async fn call(&self, group: &str, call: &GroupCall) -> Result<(), CloudError> {
        let client = &self.client;
        match call {
            GroupCall::Protect(ids) => self.set_protection(group, ids, true).await,
            GroupCall::Unprotect(ids) => self.set_protection(group, ids, false).await,
            GroupCall::SetDesired(desired) => {
                let request = client.set_desired_capacity().auto_scaling_group_name(group).honor_cooldown(false);
                done(request.desired_capacity(i32::try_from(*desired).unwrap_or(i32::MAX)).send().await)
            }
            GroupCall::Terminate(id) => {
                let request = client.terminate_instance_in_auto_scaling_group().instance_id(id);
                done(request.should_decrement_desired_capacity(false).send().await)
            }
            GroupCall::Suspend(process) => {
                done(client.suspend_processes().auto_scaling_group_name(group).scaling_processes(*process).send().await)
            }
            GroupCall::Resume(process) => {
                done(client.resume_processes().auto_scaling_group_name(group).scaling_processes(*process).send().await)
            }
        }
    }
}

fn done<T, E: ProvideErrorMetadata + Error + 'static>(result: Result<T, SdkError<E>>) -> Result<(), CloudError> {
    result.map(drop).map_err(failed)
}

fn failed<E: ProvideErrorMetadata + Error + 'static>(error: SdkError<E>) -> CloudError {
    CloudError(format!("Auto Scaling: {}", spillway_aws::explain(&error)))
}
