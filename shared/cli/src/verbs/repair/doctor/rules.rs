//! The EventBridge rules: the one-minute schedule, and the one that brings news of machines.

use aws_sdk_eventbridge::types::RuleState;
use spillway_aws::explain;
use spillway_engine::basics::names;

use super::evidence::{Answer, Evidence, Kind, Rule};
use super::finding::{Finding, RECREATE};
use crate::support::deployment::Deployment;

/// Each function that a rule must run, as `infra/core.yaml` has it.
const WANTED: [(&str, Kind); 5] = [
    ("scaler", Kind::Schedule),
    ("lifecycle", Kind::Schedule),
    ("metrics", Kind::Schedule),
    ("notifier", Kind::Schedule),
    ("lifecycle", Kind::MachineEvents),
];

/// The rules that have this function as a target. They are found that way round, as CloudFormation names them.
pub(super) async fn that_run(deployment: &Deployment, function_arn: &str) -> Answer<Vec<Rule>> {
    let events = aws_sdk_eventbridge::Client::new(&deployment.aws);
    let (mut rules, mut next) = (Vec::new(), None);
    loop {
        let list = events.list_rule_names_by_target().target_arn(function_arn).set_next_token(next);
        let page = list.send().await.map_err(|error| explain(&error))?;
        for name in page.rule_names() {
            let rule = events.describe_rule().name(name).send().await.map_err(|error| explain(&error))?;
            let is_schedule = rule.schedule_expression().is_some_and(|expression| !expression.is_empty());
            let kind = if is_schedule { Kind::Schedule } else { Kind::MachineEvents };
            rules.push(Rule { name: name.clone(), kind, enabled: rule.state() != Some(&RuleState::Disabled) });
        }
        next = page.next_token.filter(|token| !token.is_empty());
        if next.is_none() {
            return Ok(rules);
        }
    }
}

pub(super) fn judge(evidence: &Evidence) -> Vec<Finding> {
    let deployment = &evidence.snapshot.config.name;
    let finding = |(short_name, kind): (&str, Kind)| {
        let (_, function) = evidence.functions.iter().find(|(name, _)| *name == short_name)?;
        let rules = match function.as_ref().ok().filter(|function| function.exists)?.rules.as_ref()? {
            Ok(rules) => rules.iter().filter(|rule| rule.kind == kind).collect::<Vec<_>>(),
            Err(cause) => return Some(Finding::unknown("triggers", "the EventBridge rules", cause)),
        };
        let what = match kind {
            Kind::Schedule => "the one-minute schedule",
            Kind::MachineEvents => "the rule for the events of machines",
        };
        match rules.first() {
            _ if rules.iter().any(|rule| rule.enabled) => None,
            Some(Rule { name, .. }) => Some(Finding::problem(
                "triggers",
                format!("{what} is disabled"),
                format!("run `aws events enable-rule --name {name}`"),
            )),
            None => Some(Finding::problem(
                "triggers",
                format!("{what} does not run the function {}", names::function(deployment, short_name)),
                RECREATE,
            )),
        }
    };
    let mut findings: Vec<Finding> = WANTED.into_iter().filter_map(finding).collect();
    // One rule runs several functions.
    findings.dedup();
    findings
}

pub(super) fn is_wanted_for(function: &str) -> bool {
    WANTED.iter().any(|(name, _)| *name == function)
}
