//! Publishes the deployment's metrics to CloudWatch.

// The handler's future, with the SDK's inside it, nests deeper than the compiler looks by default.
#![recursion_limit = "256"]

use std::collections::BTreeMap;

use aws_sdk_cloudwatch::Client;
use aws_sdk_cloudwatch::types::{Dimension, MetricDatum, StandardUnit};
use lambda_runtime::{Error, LambdaEvent, service_fn};
use spillway_control::cloud::SystemClock;
use spillway_control::metrics;
use spillway_control::scaler::WIND_DOWN;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::explain::metrics::Metric;
use spillway_engine::model::release::Abilities;
use spillway_store::DynamoStore;

const MAX_METRICS_PER_CALL: usize = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, deployment) = spillway_aws::start_function().await?;
    let (store, cloudwatch) = (&DynamoStore::new(&config, &deployment), &Client::new(&config));
    lambda_runtime::run(service_fn(|event: LambdaEvent<Json>| async move {
        if let Some(abilities) = Abilities::asked_by(&event.payload) {
            return Ok(Some(abilities));
        }
        let deadline = Time(event.context.deadline) - WIND_DOWN;
        let metrics = metrics::collect(store, &SystemClock, deadline).await?;
        publish(cloudwatch, &metrics).await.map(|()| None)
    }))
    .await
}

/// A namespace that CloudWatch refuses does not hold back the others.
async fn publish(cloudwatch: &Client, metrics: &[Metric]) -> Result<(), Error> {
    let mut result = Ok(());
    for (namespace, data) in calls(metrics) {
        if let Err(error) = cloudwatch.put_metric_data().namespace(&namespace).set_metric_data(Some(data)).send().await
        {
            result = Err(format!("CloudWatch, namespace {namespace}: {}", spillway_aws::explain(&error)).into());
        }
    }
    result
}

fn calls(metrics: &[Metric]) -> Vec<(String, Vec<MetricDatum>)> {
    let mut namespaces = BTreeMap::<&str, Vec<MetricDatum>>::new();
    for metric in metrics {
        let dimension = |(name, value): &(String, String)| Dimension::builder().name(name).value(value).build();
        let dimensions: Vec<Dimension> = metric.dimensions.iter().map(dimension).collect();
        let datum = (MetricDatum::builder().metric_name(&metric.name).value(metric.value))
            .unit(StandardUnit::from(metric.unit))
            .set_dimensions(Some(dimensions).filter(|dimensions| !dimensions.is_empty()));
        namespaces.entry(&metric.namespace).or_default().push(datum.build());
    }
    let calls = namespaces.iter().flat_map(|(namespace, data)| {
        data.chunks(MAX_METRICS_PER_CALL).map(|chunk| ((*namespace).to_owned(), chunk.to_vec()))
    });
    calls.collect()
}
