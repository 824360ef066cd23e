//! The workers, each with where it came from and what it runs.

use schemars::JsonSchema;
use serde::Serialize;
use spillway_engine::basics::needs::{Card, Hardware, Labels, LabelsSchema};
use spillway_engine::basics::time::Time;
use spillway_engine::basics::units::{Dollars, Size};
use spillway_engine::model::cluster::Allocation;
use spillway_engine::model::mailbox::Progress;
use spillway_engine::model::reason::{Cause, Reader};
use spillway_engine::model::worker::{Allocated, Held, Worker};
use spillway_engine::plan::JobProgress;

use super::jobs::{self, JobView};
use super::trial::progress;
use super::{Scene, Stamp, ViewError, passes};
use crate::store::Store;

/// A machine, an allocation or a base worker, with what it runs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Worker")]
pub struct WorkerView {
    pub name: String,
    pub pool: String,
    /// An allocation that its cluster has not granted yet is `queued`.
    #[schemars(extend("examples" = [&Worker::STATES[..], &["queued"]].concat()))]
    pub state: &'static str,
    /// Why it takes no trials, if it takes none.
    pub reason: Option<String>,
    /// Why a machine that is idle has not been released.
    pub kept_because: Option<String>,
    /// Null unless it is a machine, as are `instance_type`, `group` and `launch`.
    pub instance_id: Option<String>,
    pub instance_type: Option<String>,
    pub group: Option<String>,
    /// The scaling activity that started it.
    pub launch: Option<String>,
    #[serde(flatten)]
    pub job: JobView,
    /// Null for a base worker.
    pub started_because: Option<String>,
    pub launched_at: Stamp,
    pub ready_at: Option<Stamp>,
    pub idle_seconds: Option<f64>,
    pub dedicated_to: Option<String>,
    #[schemars(with = "LabelsSchema")]
    pub labels: Labels,
    #[serde(flatten)]
    pub hardware: HardwareView,
    pub slots: u32,
    pub price_per_hour: Option<Dollars>,
    pub agent_version: Option<String>,
    pub clock_skew_seconds: Option<i64>,
    pub trials: Vec<RunningTrial>,
}

/// Sizes are as the machine is sold, which is what needs are held against. All is null until it is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct HardwareView {
    pub cpus: Option<u32>,
    pub memory_gib: Option<f64>,
    pub gpus: Option<u32>,
    pub gpu: Option<String>,
    pub vram_gib: Option<f64>,
    /// Each GPU, where they differ. `gpu` and `vram_gib` are then of the smallest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<CardView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Card")]
pub struct CardView {
    pub gpu: Option<String>,
    pub vram_gib: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RunningTrial {
    pub id: String,
    pub task: String,
    pub tenant: String,
    pub started_at: Stamp,
    pub stopping: bool,
    pub progress: Option<Progress>,
}

/// By pool, then from the oldest. Those that have gone stay for a few minutes. A tenant sees the ones that it owns or
/// runs trials on.
pub async fn workers(store: &impl Store, tenant: Option<&str>, now: Time) -> Result<Vec<WorkerView>, ViewError> {
    let scene = Scene::load(store, now).await?;
    let workers = scene.snapshot.all_workers().filter(|worker| is_visible(worker, tenant));
    let mut shown: Vec<WorkerView> = workers.map(|worker| WorkerView::new(&scene, worker, tenant, now)).collect();
    for (pool, allocation, state) in jobs::without_worker(&scene.snapshot).filter(|_| tenant.is_none()) {
        shown.push(WorkerView { state, ..WorkerView::of_allocation(&scene, pool, allocation, now) });
    }
    shown.sort_by_cached_key(|worker| (worker.pool.clone(), worker.launched_at.0));
    Ok(shown)
}

pub(super) fn is_visible(worker: &Worker, tenant: Option<&str>) -> bool {
    tenant.is_none_or(|own| worker.serves(own))
}

impl WorkerView {
    /// As the worker that it should become.
    fn of_allocation(scene: &Scene, pool: &str, allocation: &Allocation, now: Time) -> WorkerView {
        let settings = scene.snapshot.config.pools.get(pool).cloned().unwrap_or_default();
        let worker = Worker {
            name: allocation.name.clone(),
            pool: pool.to_owned(),
            allocation: Some(Box::new(Allocated { job: None, ordered_because: allocation.ordered_because.clone() })),
            came_at: allocation.ordered_at,
            labels: settings.labels,
            slots: settings.slots,
            ..Worker::default()
        };
        let progress = || JobProgress::of(scene.snapshot.job(pool, &allocation.name), false).to_string();
        let reason = allocation.end.as_ref().map_or_else(progress, |end| end.reason.to_string());
        WorkerView { reason: Some(reason), ..WorkerView::new(scene, &worker, None, now) }
    }

    fn new(Scene { snapshot, explanation }: &Scene, worker: &Worker, tenant: Option<&str>, now: Time) -> WorkerView {
        let (machine, status) = (worker.machine.as_ref(), snapshot.status(worker));
        let told = |cause: &Cause| cause.sentence(Reader::of(tenant));
        let running = |held: &Held| RunningTrial {
            id: held.trial.clone(),
            task: held.task.clone(),
            tenant: held.tenant.clone(),
            started_at: Stamp(held.started_at),
            stopping: held.stop.is_some(),
            progress: progress(snapshot, &worker.name, &held.attempt),
        };
        WorkerView {
            name: worker.name.clone(),
            pool: worker.pool.clone(),
            state: worker.state(),
            reason: worker.hindrance(status.is_some()).as_ref().map(told),
            kept_because: explanation.by_worker.get(&worker.name).map(told),
            instance_id: machine.map(|_| worker.name.clone()),
            instance_type: worker.instance_type().map(str::to_owned),
            group: worker.group().map(str::to_owned),
            launch: machine.and_then(|machine| machine.launch.clone()),
            job: JobView::of(snapshot, worker),
            started_because: (machine.map(|machine| &machine.started_because))
                .or(worker.allocation.as_ref().map(|allocated| &allocated.ordered_because))
                .filter(|why| !why.is_empty())
                .cloned(),
            launched_at: Stamp(worker.came_at),
            ready_at: worker.first_ready_at.map(Stamp),
            idle_seconds: (worker.state() == "idle").then(|| now.since(worker.idle_since).as_secs_f64()),
            dedicated_to: worker.owner().map(str::to_owned),
            labels: worker.labels.clone(),
            hardware: HardwareView::new(Some(&worker.hardware)),
            slots: worker.slots,
            price_per_hour: Some(worker.meter.price_per_hour).filter(|price| price.micros > 0),
            agent_version: status.map(|status| status.agent_version.clone()),
            clock_skew_seconds: status.and_then(|status| status.clock_skew_secs),
            trials: worker.running().filter(|held| passes(tenant, &held.tenant)).map(running).collect(),
        }
    }
}

impl HardwareView {
    pub(super) fn new(hardware: Option<&Hardware>) -> HardwareView {
        let Some(hardware) = hardware.filter(|hardware| hardware.cpus > 0) else { return HardwareView::default() };
        let gib = |mib| Size { mib }.as_sold().mib as f64 / 1024.0;
        let vram = |mib| (mib > 0).then(|| gib(mib));
        let card = |card: &Card| CardView { gpu: card.model.clone(), vram_gib: vram(card.vram_mib) };
        HardwareView {
            cards: hardware.cards.iter().map(card).collect(),
            cpus: Some(hardware.cpus),
            memory_gib: Some(gib(hardware.memory_mib)),
            gpus: Some(hardware.gpus),
            gpu: hardware.gpu.clone(),
            vram_gib: vram(hardware.vram_mib).filter(|_| hardware.gpus > 0),
        }
    }
}
