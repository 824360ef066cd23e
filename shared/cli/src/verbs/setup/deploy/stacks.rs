//! Creates, updates and deletes CloudFormation stacks, from whatever state an earlier run left them in.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use aws_config::SdkConfig;
use aws_sdk_cloudformation::error::ProvideErrorMetadata;
use aws_sdk_cloudformation::types::{Capability, Parameter, Stack, StackStatus, Tag};
use spillway_engine::basics::names;

use super::telling::{OrExplain, Progress};

pub type Values = BTreeMap<String, String>;

/// A stack as it should be.
#[derive(Clone)]
pub struct Wanted {
    pub name: String,
    pub template: &'static str,
    pub parameters: Values,
    pub tags: Values,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    None,
    Create,
    /// With a line for each difference.
    Update(Vec<String>),
}

pub struct Stacks {
    client: aws_sdk_cloudformation::Client,
    progress: Progress,
}

impl Stacks {
    pub fn new(aws: &SdkConfig, progress: Progress) -> Self {
        Self { client: aws_sdk_cloudformation::Client::new(aws), progress }
    }

    pub async fn change(&self, wanted: &Wanted) -> Result<Change> {
        let Some(stack) = self.describe(&wanted.name).await?.filter(|stack| !must_be_deleted(stack)) else {
            return Ok(Change::Create);
        };
        let owner = |tags: &Values| tags.get(names::DEPLOYMENT_TAG).cloned();
        if owner(&tags(&stack)) != owner(&wanted.tags) {
            bail!("the stack {} exists and is not this deployment's; choose another name", wanted.name);
        }
        let mut lines = Vec::new();
        let template = self.client.get_template().stack_name(&wanted.name).send().await;
        let template = template.or_explain(format!("read the template of {}", wanted.name))?.template_body;
        if template.as_deref() != Some(wanted.template) {
            lines.push("a new version of its template".to_owned());
        }
        let mut parameters = parameters(&stack);
        parameters.retain(|key, _| wanted.parameters.contains_key(key));
        lines.extend(differences("", &parameters, &wanted.parameters));
        lines.extend(differences("tag ", &tags(&stack), &wanted.tags));
        if is_busy(&stack) || stack.stack_status == Some(StackStatus::UpdateRollbackFailed) {
            lines.push(format!("an earlier run left it in {}", status(&stack)));
        }
        Ok(if lines.is_empty() { Change::None } else { Change::Update(lines) })
    }

    /// Returns the stack's outputs.
    pub async fn apply(&self, wanted: &Wanted) -> Result<Values> {
        let name = &wanted.name;
        match self.wait(name).await?.0 {
            Some(stack) if must_be_deleted(&stack) => self.delete(name).await?,
            Some(stack) if stack.stack_status == Some(StackStatus::UpdateRollbackFailed) => {
                let rollback = self.client.continue_update_rollback().stack_name(name).send().await;
                rollback.or_explain(format!("roll back the stack {name}"))?;
                self.wait(name).await?;
            }
            _ => {}
        }

        let parameters = wanted.parameters.iter();
        let parameters = parameters.map(|(k, v)| Parameter::builder().parameter_key(k).parameter_value(v).build());
        let tags = wanted.tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let (parameters, tags) = (Some(parameters.collect()), Some(tags.collect()));
        match self.change(wanted).await? {
            Change::None => return self.outputs(name).await,
            Change::Create => {
                let create = self.client.create_stack().stack_name(name).template_body(wanted.template);
                let create = create.set_parameters(parameters).set_tags(tags).capabilities(Capability::CapabilityIam);
                create.send().await.or_explain(format!("create the stack {name}"))?;
            }
            Change::Update(_) => {
                let update = self.client.update_stack().stack_name(name).template_body(wanted.template);
                let update = update.set_parameters(parameters).set_tags(tags).capabilities(Capability::CapabilityIam);
                match update.send().await {
                    // The difference was in a comment, or in a parameter that no resource uses.
                    Err(error) if says(&error, "No updates are to be performed") => return self.outputs(name).await,
                    updated => updated.or_explain(format!("update the stack {name}"))?,
                };
            }
        }
        match self.wait(name).await? {
            (Some(stack), _) if matches!(status(&stack), "CREATE_COMPLETE" | "UPDATE_COMPLETE") => Ok(outputs(&stack)),
            (_, failure) => bail!("the stack {name} failed: {failure}\nMend that and run this again."),
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        if self.wait(name).await?.0.is_some() {
            self.client.delete_stack().stack_name(name).send().await.or_explain(format!("delete {name}"))?;
            if let (Some(_), failure) = self.wait(name).await? {
                bail!("the stack {name} was not deleted: {failure}\nMend that and run this again.");
            }
            self.progress.say(format_args!("{name}: deleted"));
        }
        Ok(())
    }

    /// Empty if there is no such stack.
    pub async fn outputs(&self, name: &str) -> Result<Values> {
        Ok(self.describe(name).await?.map(|stack| outputs(&stack)).unwrap_or_default())
    }

    /// The parameters of each of a deployment's stacks, by the stack's name.
    pub async fn of_deployment(&self, deployment: &str) -> Result<BTreeMap<String, Values>> {
        let all = self.client.describe_stacks().into_paginator().items().send().try_collect().await;
        let all = all.or_explain("list CloudFormation stacks")?;
        let ours = all.iter().filter(|stack| {
            exists(stack) && tags(stack).get(names::DEPLOYMENT_TAG).is_some_and(|tag| tag == deployment)
        });
        Ok(ours.filter_map(|stack| Some((stack.stack_name.clone()?, parameters(stack)))).collect())
    }

    async fn describe(&self, name: &str) -> Result<Option<Stack>> {
        match self.client.describe_stacks().stack_name(name).send().await {
            Ok(found) => Ok(found.stacks.unwrap_or_default().into_iter().find(exists)),
            Err(error) if says(&error, "does not exist") => Ok(None),
            Err(error) => Err(error).or_explain(format!("read the stack {name}")),
        }
    }

    /// Shows the stack's events until it rests. Returns it, with the first failure of its latest operation.
    async fn wait(&self, name: &str) -> Result<(Option<Stack>, String)> {
        let mut pause = Duration::from_millis(50);
        let mut shown = BTreeSet::new();
        loop {
            let Some(stack) = self.describe(name).await? else { return Ok((None, "it is gone".to_owned())) };
            let events = self.client.describe_stack_events().set_stack_name(stack.stack_id.clone()).send().await;
            let events = events.or_explain(format!("read the events of the stack {name}"))?;
            let events = events.stack_events();
            let began = events.iter().position(|event| {
                let status = event.resource_status().map_or("", |status| status.as_str());
                event.logical_resource_id() == Some(name)
                    && matches!(status, "CREATE_IN_PROGRESS" | "UPDATE_IN_PROGRESS" | "DELETE_IN_PROGRESS")
            });
            let mut failure = None;
            for event in events[..began.unwrap_or(events.len())].iter().rev() {
                let resource = event.logical_resource_id().unwrap_or_default();
                let status = event.resource_status().map_or("", |status| status.as_str());
                if status.ends_with("FAILED") {
                    failure.get_or_insert(format!("{resource}: {}", event.resource_status_reason().unwrap_or(status)));
                }
                let is_news = is_busy(&stack) || !shown.is_empty();
                if is_news && shown.insert(event.event_id.clone()) && !status.ends_with("IN_PROGRESS") {
                    self.progress.say(format_args!("{name}: {resource} {}", status.to_lowercase().replace('_', " ")));
                }
            }
            if !is_busy(&stack) {
                let failure = failure.or_else(|| stack.stack_status_reason.clone());
                let failure = failure.unwrap_or_else(|| status(&stack).to_owned());
                return Ok((Some(stack), failure));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(4));
        }
    }
}

fn says(error: &impl ProvideErrorMetadata, words: &str) -> bool {
    error.message().is_some_and(|message| message.contains(words))
}

fn status(stack: &Stack) -> &str {
    stack.stack_status().map_or("", StackStatus::as_str)
}

fn exists(stack: &Stack) -> bool {
    status(stack) != "DELETE_COMPLETE"
}

fn is_busy(stack: &Stack) -> bool {
    status(stack).ends_with("IN_PROGRESS") && status(stack) != "REVIEW_IN_PROGRESS"
}

/// CloudFormation cannot update a stack whose creation or deletion failed.
fn must_be_deleted(stack: &Stack) -> bool {
    matches!(status(stack), "CREATE_FAILED" | "ROLLBACK_COMPLETE" | "ROLLBACK_FAILED" | "DELETE_FAILED")
}

fn values<'a>(pairs: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>) -> Values {
    pairs.filter_map(|(key, value)| Some((key?.to_owned(), value.unwrap_or_default().to_owned()))).collect()
}

fn parameters(stack: &Stack) -> Values {
    values(stack.parameters().iter().map(|parameter| (parameter.parameter_key(), parameter.parameter_value())))
}

fn tags(stack: &Stack) -> Values {
    values(stack.tags().iter().map(|tag| (tag.key(), tag.value())))
}

fn outputs(stack: &Stack) -> Values {
    values(stack.outputs().iter().map(|output| (output.output_key(), output.output_value())))
}

fn differences(kind: &str, old: &Values, new: &Values) -> Vec<String> {
    let show = |value: Option<&String>| value.filter(|v| !v.is_empty()).map_or("nothing".to_owned(), String::clone);
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
    changed.map(|key| format!("{kind}{key}: {} -> {}", show(old.get(key)), show(new.get(key)))).collect()
}
