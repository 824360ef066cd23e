//! What a replay takes as given: the config, and all that a config leaves to AWS or to the application.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use spillway_engine::basics::instance_types;
use spillway_engine::basics::names::DEFAULT_TENANT;
use spillway_engine::basics::needs::Hardware;
use spillway_engine::basics::text::{count, quote};
use spillway_engine::basics::time::{DAY, MINUTE, Span};
use spillway_engine::config::{Config, Pool, Settings};
use spillway_engine::message::Submit;

use super::ReplayError;
use super::trace::{Job, Trace};

/// One pool of one-slot machines. The cap and the timeout are beyond the reach of any trace.
const PLAIN_CONFIG: &str = r#"
name = "replay"
[tasks.job]
command = ["true"]
[pools.gpu]
instance_types = ["g5.xlarge"]
max_workers = 1
boot_timeout = "24h"
"#;

#[derive(Clone, Debug)]
pub struct Options {
    /// Without one, the trace's columns other than its times ask for nothing.
    pub config: Option<Config>,
    /// Replaces that of every pool.
    pub wait_cost: Option<f64>,
    /// From the request to the first trial, Auto Scaling's delay included.
    pub boot: Duration,
    /// The same for a machine out of a warm pool.
    pub warm_boot: Duration,
    /// Dollars per hour, for pools that have no price.
    pub price: f64,
    /// By base pool.
    pub base_workers: BTreeMap<String, u32>,
    /// By instance type or base pool.
    pub hardware: BTreeMap<String, Hardware>,
    /// For jobs that name none.
    pub task: Option<String>,
    /// How long before each submit an `expect` message comes.
    pub notice: Option<Duration>,
    /// Notices that no submit follows, for each true one.
    pub false_notices: f64,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            config: None,
            wait_cost: None,
            boot: MINUTE * 4,
            warm_boot: MINUTE,
            price: 1.0,
            base_workers: BTreeMap::new(),
            hardware: BTreeMap::new(),
            task: None,
            notice: None,
            false_notices: 0.0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub config: Config,
    /// In the order of preference.
    pub pools: Vec<PoolModel>,
    /// What every rule's waste is scored by.
    pub wait_cost: f64,
    pub boot: Duration,
    pub warm_boot: Duration,
    pub notice: Option<Duration>,
    pub false_notices: f64,
    /// What was assumed.
    pub notes: Vec<String>,
    task: String,
    uses_columns: bool,
}

#[derive(Clone, Debug)]
pub struct PoolModel {
    pub name: String,
    pub base: bool,
    /// Each with its hardware. Machines are all of the first.
    pub types: Vec<(String, Hardware)>,
    pub hardware: Hardware,
    pub base_workers: u32,
    pub warm_workers: u32,
    pub slots: u32,
    pub min_workers: u32,
    pub max_workers: u32,
    pub price_per_hour: f64,
}

impl Scenario {
    pub fn new(trace: &Trace, options: Options) -> Result<Scenario, ReplayError> {
        let config = options.config.clone().unwrap_or_else(plain_config).varied(|settings| {
            settings.observe_only = false;
            settings.pools.values_mut().for_each(|pool| pool.wait_cost = options.wait_cost.or(pool.wait_cost));
        });
        if let Some((name, _)) = config.pools.iter().find(|(_, pool)| pool.scheduler.is_some()) {
            let advice = "leave it out, or make it a base pool and give its size with --base-workers";
            return Err(ReplayError(format!("a replay has no cluster's queue, which pool {name} needs; {advice}")));
        }
        if let Some(name) =
            options.base_workers.keys().find(|name| config.pools.get(*name).is_none_or(|p| p.kind().is_scaled()))
        {
            return Err(ReplayError(format!("--base-workers names {}, which is not a base pool", quote(name))));
        }
        let is_used =
            |name: &String| config.pools.iter().any(|(pool, p)| pool == name || p.instance_types.contains(name));
        if let Some(name) = options.hardware.keys().find(|name| !is_used(name)) {
            return Err(ReplayError(format!("--hardware names {}, which the config does not", quote(name))));
        }
        if let Some((name, pool)) = config.pools.iter().find(|(_, pool)| options.boot >= pool.boot_timeout.0) {
            return Err(ReplayError(format!(
                "--boot-time must be under the boot_timeout of pool {name}, {}",
                pool.boot_timeout
            )));
        }
        let mut notes = Vec::new();
        let pools: Vec<PoolModel> =
            config.pools_by_preference().map(|(name, pool)| PoolModel::of(name, pool, &options, &mut notes)).collect();
        let Some(first_cloud) = pools.iter().find(|pool| !pool.base) else {
            return Err(ReplayError("the config has no cloud pool, so there is nothing to scale".to_owned()));
        };
        notes.extend(limits_on_spillway_alone(&config));
        let uses_columns = options.config.is_some();
        let task = if uses_columns { usual_task(trace, &config, &options, &mut notes)? } else { "job".to_owned() };
        let Options { boot, warm_boot, notice, false_notices, .. } = options;
        let wait_cost = config.pools[&first_cloud.name].wait_cost.unwrap_or(1.0);
        Ok(Scenario { config, pools, wait_cost, boot, warm_boot, notice, false_notices, notes, task, uses_columns })
    }

    pub fn submit(&self, id: String, job: &Job) -> Submit {
        let plain = Job::default();
        let job = if self.uses_columns { job } else { &plain };
        Submit {
            id,
            task: job.task.clone().filter(|task| self.config.tasks.contains_key(task)).unwrap_or(self.task.clone()),
            tenant: job.tenant.clone().unwrap_or(DEFAULT_TENANT.to_owned()),
            needs: job.needs.clone(),
            ..Submit::default()
        }
    }

    pub fn is_adaptive(&self) -> bool {
        self.config.pools.values().all(|pool| !pool.kind().is_scaled() || pool.is_adaptive())
    }

    /// The same, with the adaptive policy in every cloud pool.
    pub fn adaptive(&self, wait_cost: f64) -> Scenario {
        self.varied(|settings| {
            for pool in settings.pools.values_mut().filter(|pool| pool.kind().is_scaled()) {
                (pool.idle_timeout, pool.trials_per_worker, pool.wait_cost) = (None, None, Some(wait_cost));
            }
        })
    }

    /// The same, with this cap on all cloud machines in place of the config's caps.
    pub fn capped(&self, max_workers: u32) -> Scenario {
        self.varied(|settings| {
            settings.max_workers = Some(max_workers);
            settings
                .pools
                .values_mut()
                .filter(|pool| pool.kind().is_scaled())
                .for_each(|pool| pool.max_workers = Some(max_workers));
        })
    }

    fn varied(&self, change: impl FnOnce(&mut Settings)) -> Scenario {
        Scenario { config: self.config.varied(change), ..self.clone() }
    }
}

/// Such limits cost something, and without this note the other rules would look better for no visible reason.
fn limits_on_spillway_alone(config: &Config) -> Option<String> {
    let limits_tenants = config.tenants.values().chain([&config.tenant_defaults]).any(|set| *set != Default::default());
    let cloud_pools = config.pools.values().filter(|pool| pool.kind().is_scaled()).count();
    let queues_for_base =
        config.pools.values().any(|pool| !pool.kind().is_scaled() && pool.trials_per_worker > Some(pool.slots));
    let limits = [
        (limits_tenants, "the tenants' settings"),
        (config.max_workers.is_some() && cloud_pools > 1, "the cap over all pools"),
        (queues_for_base, "a base pool's trials_per_worker"),
    ];
    let limits: Vec<&str> = limits.into_iter().filter_map(|(applies, limit)| applies.then_some(limit)).collect();
    (!limits.is_empty()).then(|| format!("only Spillway is held to {}", limits.join(", and ")))
}

fn plain_config() -> Config {
    Config::parse(PLAIN_CONFIG).expect("the plain config is valid").varied(|settings| {
        settings.pools.values_mut().for_each(|pool| pool.max_workers = Some(100_000_000));
        settings.tasks.values_mut().for_each(|task| task.timeout = Span(DAY * 400));
    })
}

fn usual_task(
    trace: &Trace,
    config: &Config,
    options: &Options,
    notes: &mut Vec<String>,
) -> Result<String, ReplayError> {
    let tasks = config.tasks.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let task = match (&options.task, config.tasks.keys().next()) {
        (Some(task), _) if config.tasks.contains_key(task) => return Ok(task.clone()),
        (Some(task), _) => {
            return Err(ReplayError(format!("there is no task {}; the config has {tasks}", quote(task))));
        }
        (None, Some(first)) => first.clone(),
        (None, None) => return Err(ReplayError("the config has no task for the jobs to run as".to_owned())),
    };
    let is_known = |job: &&Job| job.task.as_ref().is_some_and(|task| config.tasks.contains_key(task));
    let others = trace.jobs.len() - trace.jobs.iter().filter(is_known).count();
    let kinds: BTreeSet<String> =
        config.tasks.values().map(|task| format!("{:?}", (&task.needs, task.timeout))).collect();
    if others > 0 && kinds.len() > 1 {
        notes
            .push(format!("{} without a task of the config ran as {task}; --task picks another", count(others, "job")));
    }
    Ok(task)
}

impl PoolModel {
    fn of(name: &str, pool: &Pool, options: &Options, notes: &mut Vec<String>) -> PoolModel {
        let mut hardware_of = |name: &str| {
            options.hardware.get(name).cloned().or_else(|| instance_types::hardware_of(name)).unwrap_or_else(|| {
                notes
                    .push(format!("{name} is taken to fit any trial that names no GPU model; --hardware describes it"));
                instance_types::ample()
            })
        };
        let types: Vec<_> = pool.instance_types.iter().map(|name| (name.clone(), hardware_of(name))).collect();
        let hardware = types.first().map_or_else(|| hardware_of(name), |(_, hardware)| hardware.clone());
        let price = types.first().and_then(|(name, _)| pool.price(name)).map(|price| price.micros as f64 / 1e6);
        if pool.kind().is_scaled() && price.is_none() && options.config.is_some() {
            notes.push(format!("pool {name} has no price_per_hour, so it is costed at ${:.2}", options.price));
        }
        if !pool.kind().is_scaled() && !options.base_workers.contains_key(name) {
            notes.push(format!("base pool {name} is taken to have one worker; --base-workers {name}=N says otherwise"));
        }
        PoolModel {
            name: name.to_owned(),
            base: !pool.kind().is_scaled(),
            types,
            hardware,
            base_workers: options.base_workers.get(name).copied().unwrap_or(u32::from(!pool.kind().is_scaled())),
            warm_workers: pool.warm_workers,
            slots: pool.slots,
            min_workers: pool.min_workers,
            max_workers: pool.max_workers.unwrap_or(u32::MAX).min(cap_of(options)),
            price_per_hour: price.unwrap_or(options.price),
        }
    }
}

fn cap_of(options: &Options) -> u32 {
    options.config.as_ref().and_then(|config| config.max_workers).unwrap_or(u32::MAX)
}
