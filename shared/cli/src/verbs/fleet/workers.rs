//! `spillway workers` and `spillway worker`.

use anyhow::Result;
use serde_json::json;
use spillway_control::settings::{drain_worker, resume_worker};
use spillway_control::view::{self, WorkerView};
use spillway_engine::basics::text::{argument, count};
use spillway_engine::model::worker::WorkerState;

use super::{gpus, unknown};
use crate::support::deployment::{Common, Deployment};
use crate::support::exit::bad_input;
use crate::support::output::{self, Table, now, pairs, seconds};

/// List the workers, or drain one
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  spillway workers --pool gpu\n  spillway worker drain rig-1\n  spillway worker resume rig-1"
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the workers, each with its pool, instance or job, launch and labels
    List(Filter),
    /// Let a worker finish its trials and give it no more. A machine is then ended, an inherited one too
    Drain {
        /// Its name, as `spillway workers` shows it
        name: String,
    },
    /// Give a drained worker trials again
    Resume {
        /// Its name, as `spillway workers` shows it
        name: String,
    },
}

#[derive(Debug, clap::Args)]
struct Filter {
    /// Only this pool's
    #[arg(long, short)]
    pool: Option<String>,
    /// Only those that this tenant owns or runs trials on
    #[arg(long)]
    tenant: Option<String>,
    /// Also those that went in the last few minutes
    #[arg(long, short)]
    all: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let (deployment, json) = (args.common.open().await?, args.common.json);
    let (name, state, text) = match args.action.unwrap_or(Action::List(args.filter)) {
        Action::List(filter) => return list(&deployment, &filter, json).await,
        Action::Drain { name } => (name.clone(), "draining", drain(&deployment, &name).await?),
        Action::Resume { name } => (name.clone(), "resumed", resume(&deployment, &name).await?),
    };
    if json { output::json(&json!({"name": name, "state": state, "reason": text})) } else { output::print(text) }
}

async fn list(deployment: &Deployment, filter: &Filter, json: bool) -> Result<()> {
    let mut workers = view::workers(&deployment.store, filter.tenant.as_deref(), now()).await?;
    if let Some(pool) = &filter.pool {
        workers.retain(|worker| worker.pool == *pool);
        let config = deployment.config().await?;
        if workers.is_empty() && !config.pools.contains_key(pool) {
            return Err(unknown("pool", pool, config.pools.keys().map(String::as_str)));
        }
    }
    workers.retain(|worker| filter.all || worker.state != "gone");
    if json {
        return output::json(&workers);
    }
    if workers.is_empty() {
        output::note("no workers");
        return Ok(());
    }
    let headings = ["WORKER", "POOL", "STATE", "TYPE", "GPUS", "UP", "LAUNCH", "LABELS", "TENANT", "TRIALS", "NOTE"];
    Table::new(headings, workers.into_iter().map(row)).print()
}

fn row(worker: WorkerView) -> [String; 11] {
    let trials = match &worker.trials[..] {
        few @ ([] | [_] | [_, _]) => few.iter().map(|trial| trial.id.as_str()).collect::<Vec<_>>().join(","),
        many => count(many.len(), "trial"),
    };
    let skew = worker.clock_skew_seconds.map(|skew| format!("its clock is {skew:+}s off"));
    let idle = worker.idle_seconds.map(|idle| format!("idle for {}", seconds(idle.floor())));
    let job = worker.job.job_id.zip(worker.job.job_state).map(|(id, state)| format!("job {id} {state}"));
    [
        worker.name,
        worker.pool,
        worker.state.to_owned(),
        worker.instance_type.unwrap_or_default(),
        gpus(&worker.hardware),
        seconds(now().since(worker.launched_at.0).as_secs() as f64),
        worker.launch.or(job).unwrap_or_default(),
        pairs(worker.labels),
        worker.dedicated_to.unwrap_or_default(),
        trials,
        Vec::from_iter([worker.reason, idle, worker.kept_because, skew].into_iter().flatten()).join("; "),
    ]
}

async fn drain(deployment: &Deployment, name: &str) -> Result<String> {
    let snapshot = view::fleet(&deployment.store).await?;
    let Some(worker) = snapshot.all_workers().find(|worker| worker.name == name && !worker.state.is_gone()) else {
        return Err(unknown(
            "worker",
            name,
            snapshot.workers.keys().map(String::as_str).filter(|other| *other != name),
        ));
    };
    drain_worker(&deployment.store, name, now()).await?;
    let running = count(worker.attempts.len(), "trial");
    Ok(match (&worker.state, &worker.machine) {
        (WorkerState::Inherited, _) => format!("{name} is released, and its machine will be ended"),
        (_, Some(_)) => format!("{name} runs {running} and gets no more; its machine will then be ended"),
        _ if worker.allocation.is_some() => format!("{name} runs {running} and gets no more; its job will then end"),
        (_, None) => {
            format!("{name} runs {running} and gets no more until `spillway worker resume {}`", argument(name))
        }
    })
}

/// A base worker stays drained while it is away, so it may be resumed while it is not listed.
async fn resume(deployment: &Deployment, name: &str) -> Result<String> {
    let snapshot = view::fleet(&deployment.store).await?;
    let worker = snapshot.workers.get(name).map(|stored| &stored.value);
    if worker.is_some_and(|worker| worker.kind().is_scaled() && !worker.state.is_live()) {
        return Err(bad_input(format!("it is too late: the machine {name} has been released")));
    }
    if snapshot.drains.contains_key(name) {
        resume_worker(&deployment.store, name, now()).await?;
        return Ok(format!("{name} takes trials again"));
    }
    match worker {
        Some(_) => Ok(format!("{name} was not drained, so nothing changed")),
        None => Err(unknown("worker", name, snapshot.workers.keys().chain(snapshot.drains.keys()).map(String::as_str))),
    }
}
