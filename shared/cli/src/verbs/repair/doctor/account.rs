//! What holds a new account back: the Free plan, and a Lambda concurrency of ten.

use aws_sdk_freetier::types::AccountPlanType;
use spillway_aws::explain;

use super::evidence::{Account, Evidence};
use super::finding::Finding;
use crate::support::deployment::Deployment;

/// What EC2 launches on the Free plan.
const FREE_TYPES: [&str; 6] = ["c7i-flex.large", "m7i-flex.large", "t3.micro", "t3.small", "t4g.micro", "t4g.small"];
/// A burst keeps four of `intake` and one of each other function running, and every machine's event starts one more.
const ENOUGH_CONCURRENCY: i32 = 25;
const CONCURRENCY_QUOTA: &str = "L-B99A9384";

pub(super) async fn gather(deployment: &Deployment) -> Account {
    let (plan, settings) = futures::join!(
        aws_sdk_freetier::Client::new(&deployment.aws).get_account_plan_state().send(),
        aws_sdk_lambda::Client::new(&deployment.aws).get_account_settings().send(),
    );
    let is_on_free_plan = match plan {
        Ok(plan) => Ok(plan.account_plan_type == AccountPlanType::Free),
        // An account from before there were plans has none.
        Err(error) if error.as_service_error().is_some_and(|error| error.is_resource_not_found_exception()) => {
            Ok(false)
        }
        Err(error) => Err(explain(&error)),
    };
    let concurrency = settings.map_err(|error| explain(&error)).and_then(|settings| {
        let limit = settings.account_limit.ok_or("Lambda gave no limit")?;
        Ok(limit.unreserved_concurrent_executions.unwrap_or(limit.concurrent_executions))
    });
    Account { is_on_free_plan, concurrency }
}

pub(super) fn judge(evidence: &Evidence) -> Vec<Finding> {
    let plan = match &evidence.account.is_on_free_plan {
        Ok(true) => Some(free_plan(evidence)),
        Ok(false) => None,
        Err(cause) => Some(Finding::unknown("account", "the account's plan", cause)),
    };
    let concurrency = match &evidence.account.concurrency {
        Ok(limit) if *limit < ENOUGH_CONCURRENCY => Some(Finding::warning(
            "account",
            format!("Lambda's concurrency is {limit} for the whole account, so a burst delays trials and outcomes"),
            format!(
                "run `aws service-quotas request-service-quota-increase --service-code lambda \
                 --quota-code {CONCURRENCY_QUOTA} --desired-value 1001`"
            ),
        )),
        Ok(_) => None,
        Err(cause) => Some(Finding::unknown("account", "Lambda's concurrency", cause)),
    };
    plan.into_iter().chain(concurrency).collect()
}

fn free_plan(evidence: &Evidence) -> Finding {
    let mend = "run `aws freetier upgrade-account-plan --account-plan-type PAID --region us-east-1`";
    let mut types = evidence.snapshot.config.pools.values().flat_map(|pool| &pool.instance_types);
    match types.find(|name| !FREE_TYPES.contains(&name.as_str())) {
        Some(name) => {
            Finding::problem("account", format!("the account is on the Free plan, which starts no {name}"), mend)
        }
        None => Finding::warning("account", "the account is on the Free plan, and closes when that ends", mend),
    }
}
