//! A simulated deployment with the few verbs that scripted cases need.

use std::sync::MutexGuard;
use std::time::Duration;

use futures::executor::block_on;
use serde_json::{Value, json};
use spillway_control::load;
use spillway_engine::basics::needs::Labels;
use spillway_engine::basics::time::{HOUR, SECOND};
use spillway_engine::config::Config;
use spillway_engine::model::decision::Decision;
use spillway_engine::model::event::Event;
use spillway_engine::model::trial::{Code, Trial};
use spillway_engine::plan;
use spillway_engine::table::snapshot::Snapshot;
use spillway_sim::simulation::Simulation;
use spillway_sim::world::World;
use spillway_sim::world::group::Quirks;

pub const TASK: &str = "[tasks.work]\ncommand = ['work']\n";

/// A pool with a fixed idle time of two minutes, unless `more` sets one.
pub fn pool(name: &str, instance_type: &str, max_workers: u32, more: &str) -> String {
    let idle = if more.contains("idle_timeout") { "" } else { "idle_timeout = '2m'" };
    format!("[pools.{name}]\ninstance_types = ['{instance_type}']\nmax_workers = {max_workers}\n{idle}\n{more}\n")
}

pub fn gpu(max_workers: u32, more: &str) -> String {
    format!("{TASK}{}", pool("gpu", "g5.2xlarge", max_workers, more))
}

/// A base pool alone, with these further keys for the task and for the pool.
pub fn own_machines(task: &str, pool: &str) -> String {
    format!("{TASK}{task}\n[pools.lab]\nbase = true\n{pool}\n")
}

pub struct Deployment(pub Simulation);

impl Deployment {
    pub fn new(config: &str) -> Deployment {
        Deployment::with(config, Quirks::default())
    }

    pub fn with(config: &str, quirks: Quirks) -> Deployment {
        let mut deployment = Deployment(Simulation::new(&format!("name = 'sim'\n{config}"), quirks, 1, true));
        deployment.pass(SECOND * 10);
        deployment
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.world()
    }

    pub fn push(&self, config: &str) {
        self.world().push_config(Config::parse(&format!("name = 'sim'\n{config}")).unwrap());
    }

    pub fn join(&mut self, name: &str, like: &str) {
        self.0.add_base_worker(name, "lab", like, Labels::new(), None);
        self.pass(SECOND * 5);
    }

    pub fn send(&self, message: Value) {
        self.world().send(&message.to_string());
    }

    pub fn submit(&self, id: &str, secs: u64) {
        self.submit_with(id, secs, json!({}));
    }

    /// `more` holds further fields of the message, and under `input` further fields of the script.
    pub fn submit_with(&self, id: &str, secs: u64, mut more: Value) {
        (more["id"], more["input"]["secs"]) = (json!(id), json!(secs));
        more["task"] = more.get("task").cloned().unwrap_or(json!("work"));
        self.send(more);
    }

    /// Their ids are the prefix and a number from 0.
    pub fn submit_many(&self, prefix: &str, count: usize, secs: u64, more: Value) {
        (0..count).for_each(|n| self.submit_with(&format!("{prefix}{n}"), secs, more.clone()));
    }

    #[track_caller]
    pub fn pass(&mut self, duration: Duration) {
        if let Err(violation) = self.0.advance(duration) {
            panic!("{violation}");
        }
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn until(&mut self, reached: impl Fn(&Deployment) -> bool) -> Duration {
        let mut waited = Duration::ZERO;
        while !reached(self) {
            assert!(waited < HOUR * 3, "it never came to that");
            self.pass(SECOND);
            waited += SECOND;
        }
        waited
    }

    #[track_caller]
    pub fn until_state(&mut self, id: &str, state: &str) -> Duration {
        self.until(|deployment| deployment.state(id) == state)
    }

    /// The queue drains, the fleet reaches its minimum, and the books balance.
    #[track_caller]
    pub fn settle(&mut self) {
        if let Err(violation) = self.0.settle() {
            panic!("{violation}");
        }
    }

    pub fn trial(&self, id: &str) -> Trial {
        self.world().seen.trials[id].clone()
    }

    pub fn state(&self, id: &str) -> &'static str {
        self.world().seen.trials.get(id).map_or("unknown", |trial| trial.state.name())
    }

    pub fn count(&self, prefix: &str, state: &str) -> usize {
        self.world().seen.trials.values().filter(|t| t.id.starts_with(prefix) && t.state.name() == state).count()
    }

    /// How each attempt has ended so far.
    pub fn endings(&self, id: &str) -> Vec<Code> {
        self.trial(id).attempts.iter().filter_map(|attempt| Some(attempt.outcome.as_ref()?.code)).collect()
    }

    pub fn worker_of(&self, id: &str) -> String {
        self.trial(id).attempts.last().unwrap().worker.clone()
    }

    pub fn pool_of(&self, id: &str) -> String {
        self.trial(id).attempts.last().unwrap().pool.clone()
    }

    pub fn is_process_running(&self, id: &str) -> bool {
        let world = self.world();
        world.computers.values().flat_map(|computer| computer.running(world.now())).any(|run| run.trial == id)
    }

    pub fn machines(&self) -> usize {
        self.world().machines(None).len()
    }

    pub fn machines_of(&self, pool: &str) -> usize {
        self.world().machines(Some(pool)).len()
    }

    pub fn desired(&self, group: &str) -> u32 {
        self.world().groups[group].shown.desired
    }

    pub fn launches(&self, group: &str) -> usize {
        self.world().groups[group].launches.len()
    }

    pub fn snapshot(&self) -> Snapshot {
        let table = self.world().table.clone();
        block_on(load::snapshot(&table)).unwrap().unwrap()
    }

    pub fn why(&self, id: &str) -> String {
        let now = self.world().now();
        plan::explain(&self.snapshot(), now).of(&self.trial(id).entry()).to_string()
    }

    pub fn decisions(&self) -> Vec<Decision> {
        let mut decisions = Vec::new();
        self.world().table.visit("decisions", |item| decisions.extend(item.record.clone().try_into().ok()));
        decisions
    }

    pub fn events(&self, state: &str) -> Vec<Event> {
        self.world().events.iter().filter(|event| event.state == state).cloned().collect()
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let history = self.world().history.take().unwrap_or_default();
            eprintln!("{}", history[history.len().saturating_sub(150)..].join("\n"));
        }
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{text:?} does not say {words:?}");
}
