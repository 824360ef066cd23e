//! Functions that run but fail, by what CloudWatch has counted lately.

use std::time::{Duration, SystemTime};

use aws_sdk_cloudwatch::types::{Dimension, Statistic};
use futures::future::try_join_all;
use spillway_aws::explain;
use spillway_engine::basics::names;
use spillway_engine::basics::text::count;
use spillway_engine::basics::time::{MINUTE, show};

use super::evidence::{Answer, Evidence, Failures};
use super::finding::Finding;
use crate::support::deployment::Deployment;
use crate::support::programs::FUNCTIONS;

const LATELY: Duration = MINUTE.saturating_mul(15);
/// Fewer may be AWS's own hiccups, which the next run makes up for.
const FAILING: usize = 3;
/// The trial queue delivers a message again after three minutes, so one that is this old has failed twice.
const COMING_BACK: Duration = MINUTE.saturating_mul(5);

pub(super) async fn gather(deployment: &Deployment) -> Answer<Failures> {
    let cloudwatch = aws_sdk_cloudwatch::Client::new(&deployment.aws);
    // Each minute's sum and maximum, the latest last.
    let minutes = async |namespace: &str, metric: &str, dimension: &str, value: &str| {
        let now = SystemTime::now();
        let call = cloudwatch.get_metric_statistics().namespace(namespace).metric_name(metric);
        let call = call.dimensions(Dimension::builder().name(dimension).value(value).build());
        let call = call.start_time((now - LATELY).into()).end_time((now + MINUTE).into()).period(60);
        let answer = call.statistics(Statistic::Sum).statistics(Statistic::Maximum).send().await;
        let mut points = answer.map_err(|error| explain(&error))?.datapoints.unwrap_or_default();
        points.sort_by_key(|point| point.timestamp.map(|time| time.secs()));
        Answer::Ok(points)
    };
    let sum = async |metric, function: &str| {
        let points =
            minutes("AWS/Lambda", metric, "FunctionName", &names::function(&deployment.name, function)).await?;
        Answer::Ok(points.iter().filter_map(|point| point.sum).sum::<f64>() as usize)
    };
    let functions =
        FUNCTIONS.map(async |name| Answer::Ok((name, sum("Errors", name).await?, sum("Throttles", name).await?)));
    let queue = names::trial_queue(&deployment.name);
    let (functions, ages) = futures::try_join!(
        try_join_all(functions),
        minutes("AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", &queue)
    )?;
    let oldest = ages.last().and_then(|point| point.maximum).unwrap_or_default();
    Ok(Failures { functions, oldest_message: Duration::from_secs(oldest as u64) })
}

pub(super) fn judge(evidence: &Evidence) -> Vec<Finding> {
    let failures = match &evidence.failures {
        Ok(failures) => failures,
        Err(cause) => return vec![Finding::unknown("functions", "the functions' metrics", cause)],
    };
    let full_name = |function| names::function(&evidence.snapshot.config.name, function);
    let read_log =
        |function| format!("find the cause with `aws logs tail /aws/lambda/{} --since 30m`", full_name(function));
    let mut findings = Vec::new();
    for &(function, errors, throttles) in &failures.functions {
        let (name, lately) = (full_name(function), show(LATELY));
        if errors > 0 {
            let finding = format!("the function {name} has failed {} in the last {lately}", count(errors, "time"));
            let graded = if errors >= FAILING { Finding::problem } else { Finding::warning };
            findings.push(graded("functions", finding, read_log(function)));
        }
        if throttles >= FAILING {
            let finding = format!("Lambda has refused to run {name} {} in the last {lately}", count(throttles, "time"));
            let mend = "raise the account's concurrency, or find what else uses it up";
            findings.push(Finding::warning("functions", finding, mend));
        }
    }
    if failures.oldest_message >= COMING_BACK {
        let finding =
            format!("a message has been on the trial queue for {}, unrecorded", show(failures.oldest_message));
        findings.push(Finding::problem("functions", finding, read_log("intake")));
    }
    findings
}
