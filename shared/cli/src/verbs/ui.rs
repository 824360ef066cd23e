//! `spillway ui`: gives the page's server this deployment's table, logs, queue and metrics.

use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_sdk_cloudwatch::types::{Dimension, Metric, MetricDataQuery, MetricStat, ScanBy};
use spillway_api::Api;
use spillway_aws::logs::Logs;
use spillway_control::view;
use spillway_engine::basics::time::Time;
use spillway_engine::explain::metrics::NAMESPACE;
use spillway_engine::message::Message;
use spillway_ui::{Backend, History, Server};

use crate::support::deployment::{Common, Deployment};
use crate::support::output;

const USUAL_PORT: u16 = 7745;
/// About as many as the chart can show.
const POINTS: u64 = 360;

/// Serve a live page of pools, workers, trials, logs, decisions and spend, on this machine only
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  spillway ui\n  ssh -t -L 7745:127.0.0.1:7745 login-node spillway ui --port 7745")]
pub struct Args {
    /// The port on 127.0.0.1 [default: 7745, or any free one]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    // Wrong credentials or a wrong name show here, and not in the browser.
    view::fleet(&deployment.store).await?;
    let port = args.port.unwrap_or(USUAL_PORT);
    let server = match Server::bind(port).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse && args.port.is_none() => Server::bind(0).await,
        result => result,
    };
    let server = server.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    output::note("open this address; whoever has it can read and cancel trials until you press Ctrl-C");
    let url = server.url()?;
    output::print(if args.common.json { serde_json::json!({ "url": url }).to_string() } else { url })?;

    let api = Api { store: deployment.store.clone(), logs: Logs::new(&deployment.aws, &deployment.name) };
    let (name, cloudwatch) = (deployment.name.clone(), aws_sdk_cloudwatch::Client::new(&deployment.aws));
    Ok(server.serve(&name, api, Aws { deployment, cloudwatch }).await?)
}

struct Aws {
    deployment: Deployment,
    cloudwatch: aws_sdk_cloudwatch::Client,
}

impl Backend for Aws {
    async fn send(&self, message: Message) -> Result<(), String> {
        self.deployment.send(&[message]).await.map_err(|error| format!("{error:#}"))
    }

    async fn history(&self, span: Duration) -> Result<History, String> {
        let period = (span.as_secs() / 60).div_ceil(POINTS).max(1) as i32 * 60;
        let query = |id: &str, name: &str| {
            let dimension = Dimension::builder().name("Deployment").value(&self.deployment.name).build();
            let metric = Metric::builder().namespace(NAMESPACE).metric_name(name).dimensions(dimension).build();
            let stat = MetricStat::builder().metric(metric).period(period).stat("Maximum").build();
            MetricDataQuery::builder().id(id).metric_stat(stat).build()
        };
        let now = SystemTime::now();
        let request = (self.cloudwatch.get_metric_data().start_time((now - span).into()).end_time(now.into()))
            .scan_by(ScanBy::TimestampAscending)
            .metric_data_queries(query("waiting", "PendingTrials"))
            .metric_data_queries(query("running", "RunningTrials"))
            .metric_data_queries(query("desired", "DesiredCapacity"));
        let pages = request.into_paginator().send().try_collect().await;
        let pages = pages.map_err(|error| format!("CloudWatch: {}", spillway_aws::explain(&error)))?;
        let series = |id: &str| {
            let results = pages.iter().flat_map(|page| page.metric_data_results()).filter(|it| it.id() == Some(id));
            let points = results.flat_map(|result| result.timestamps().iter().zip(result.values()));
            points.map(|(at, value)| (Time(at.secs().unsigned_abs() * 1000), *value)).collect()
        };
        Ok(History { waiting: series("waiting"), running: series("running"), desired: series("desired") })
    }
}
