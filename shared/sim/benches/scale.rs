//! How the scaler's work grows with the fleet and with the backlog.

use std::time::{Duration, Instant};

use futures::executor::block_on;
use serde_json::json;
use spillway_control::cloud::{Clock, CloudError, Fleet};
use spillway_control::intake::{Delivery, record_all};
use spillway_control::memory::MemoryStore;
use spillway_control::{load, scaler};
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND, Time};
use spillway_engine::model::group::{Group, GroupCall, Launch};
use spillway_engine::model::scaler::Changed;
use spillway_engine::plan::{Plan, plan};
use spillway_engine::table::Write;
use spillway_engine::table::snapshot::{Groups, Snapshot};
use spillway_sim::simulation::Simulation;
use spillway_sim::world::computer::TYPES;
use spillway_sim::world::group::Quirks;

const WORKERS: usize = 1000;
const TENANTS: usize = 500;
const SAMPLES: usize = 31;

/// The groups and the time as they were at one moment.
struct Still(Vec<Group>, Time);

impl Clock for Still {
    fn now(&self) -> Time {
        self.1
    }
}

impl Fleet for Still {
    async fn groups(&self) -> Result<Vec<Group>, CloudError> {
        Ok(self.0.clone())
    }

    async fn launches(&self, _: &str, _: Time) -> Result<Vec<Launch>, CloudError> {
        Ok(Vec::new())
    }

    async fn call(&self, _: &str, _: &GroupCall) -> Result<(), CloudError> {
        Ok(())
    }
}

/// Five pools at their caps. A fifth of the tenants are dedicated, and all have a budget.
fn config() -> String {
    let pool = |(name, .., price): &(&str, _, _, _, _, _, f64)| {
        let (pool, max) = (name.replace('.', "-"), WORKERS / 5);
        format!(
            "[pools.{pool}]\ninstance_types = ['{name}']\nmax_workers = {max}\nidle_timeout = '1h'\nprice_per_hour = {price}\n"
        )
    };
    let pools: String = TYPES[..5].iter().map(pool).collect();
    let dedicated: String = (0..TENANTS / 5).map(|n| format!("[tenants.t{n}]\ndedicated = true\n")).collect();
    format!(
        "name = 'bench'\n[tasks.work]\ncommand = ['work']\n[tenant_defaults]\nmonthly_budget = 1e6\n{pools}{dedicated}"
    )
}

fn message(n: usize, secs: u64) -> String {
    json!({ "id": n, "task": "work", "tenant": format!("t{}", n % TENANTS), "input": { "secs": secs } }).to_string()
}

/// The oracles do not see these, so the simulation must not go on afterwards.
fn submit(store: &MemoryStore, clock: &Still, ids: std::ops::Range<usize>, secs: u64) {
    let delivery =
        |n: usize| Delivery { message_id: n.to_string(), body: message(n, secs), sent_at: clock.now(), order: None };
    let deliveries: Vec<Delivery> = ids.map(delivery).collect();
    assert!(block_on(record_all(store, clock, &deliveries, clock.now() + HOUR)).is_empty());
}

fn still(simulation: &Simulation) -> Still {
    let world = simulation.world();
    Still(world.groups.values().map(|group| group.shown.clone()).collect(), world.now())
}

/// The slowest of the calls that one pass makes, each taken as the median of many.
fn slowest_plan(store: &MemoryStore, still: &Still) -> (Duration, usize) {
    let mut snapshot: Snapshot =
        block_on(load::snapshot(store)).expect("memory does not fail").expect("it has a config");
    let (now, mut slowest, mut assigned) = (still.now(), Duration::ZERO, 0);
    loop {
        let time_once = |_| {
            let started = Instant::now();
            std::hint::black_box(plan(&snapshot, now));
            started.elapsed()
        };
        let mut samples: Vec<Duration> = (0..SAMPLES).map(time_once).collect();
        samples.sort();
        slowest = slowest.max(samples[SAMPLES / 2]);
        match plan(&snapshot, now) {
            Plan::Commit(changes) => {
                for change in changes {
                    assigned += change
                        .steps
                        .iter()
                        .filter(|step| matches!(step, spillway_engine::plan::Step::Start(_)))
                        .count();
                    let items = store.get_many_now(&change.reads());
                    let writes: Vec<Write> =
                        change.complete(items, &snapshot.config, now).expect("nothing else writes");
                    store.commit_now(&writes).expect("nothing else writes");
                    snapshot.apply(writes);
                }
            }
            Plan::ReadQueues(queues) => {
                block_on(load::deepen(store, &mut snapshot, &queues)).expect("memory does not fail")
            }
            Plan::ReadGroups => {
                snapshot.groups = Groups::Read(still.0.iter().map(|g| (g.name.clone(), g.clone())).collect())
            }
            Plan::Call(_) | Plan::Rest { .. } => return (slowest, assigned),
        }
    }
}

/// What the process has resident now, and has had at most, in megabytes.
fn memory() -> [f64; 2] {
    let status = std::fs::read_to_string("/proc/self/status").expect("this needs Linux");
    ["VmRSS:", "VmHWM:"].map(|field| {
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
        kibibytes.map_or(f64::NAN, |kibibytes: f64| kibibytes * 1024.0 / 1e6)
    })
}

/// Whole passes over the table in memory, with 60 busy machines and one waiting trial for each tenant.
fn crowd() {
    let config = "name = 'bench'\ntasks.work.command = ['work']\n\
        pools.gpu = { instance_types = ['g5.2xlarge'], max_workers = 60, idle_timeout = '1h' }";
    let mut simulation = Simulation::new(config, Quirks { agent_poll: SECOND * 15, ..Quirks::default() }, 1, false);
    let store = simulation.world().table.clone();
    let send = |bodies: Vec<serde_json::Value>, still: &Still| {
        let delivery = |body: &serde_json::Value| Delivery {
            message_id: body["id"].to_string(),
            body: body.to_string(),
            sent_at: still.now(),
            order: None,
        };
        let deliveries: Vec<Delivery> = bodies.iter().map(delivery).collect();
        assert!(block_on(record_all(&store, still, &deliveries, still.now() + HOUR)).is_empty());
        Changed::from_iter(store.take_keys_for_scaler())
    };
    let trial = |n: usize| json!({ "id": n, "task": "work", "tenant": format!("t{n}"), "input": { "secs": 3600 } });
    (0..60).for_each(|n| drop(simulation.world().send(&trial(n).to_string())));
    simulation.advance(MINUTE * 5).expect("no promise is broken");
    let (still, mut sent) = (still(&simulation), 60);
    for tenants in [1000, 20_000] {
        (sent..tenants).step_by(100).for_each(|n| drop(send((n..tenants.min(n + 100)).map(trial).collect(), &still)));
        let ([before, _], mut kept) = (memory(), scaler::Memory::default());
        let mut pass = |told: Changed| {
            let started = Instant::now();
            block_on(scaler::run(&store, &still, &still, &mut kept, &told, "bench", still.now() + HOUR))
                .expect("memory does not fail");
            started.elapsed()
        };
        let cold = pass(Changed::all());
        sent = tenants + SAMPLES;
        let mut warm: Vec<Duration> = (tenants..sent).map(|n| pass(send(vec![trial(n)], &still))).collect();
        warm.sort();
        let (warm, grown) = (warm[SAMPLES / 2], memory()[1] - before);
        println!("{tenants} tenants waiting: a cold pass {cold:.1?}, a warm one {warm:.1?}, {grown:.0} MB at the peak");
    }
}

fn main() {
    crowd();
    if std::env::args().any(|argument| argument == "crowd") {
        return;
    }
    let quirks = Quirks { agent_poll: SECOND * 15, ..Quirks::default() };
    let mut simulation = Simulation::new(&config(), quirks, 1, false);
    let store = simulation.world().table.clone();
    (0..WORKERS).for_each(|n| drop(simulation.world().send(&message(n, 120))));
    let is_idle = |simulation: &Simulation| {
        simulation.world().seen.trials.values().filter(|trial| trial.state.outcome().is_some()).count() == WORKERS
    };
    while !is_idle(&simulation) {
        simulation.advance(MINUTE).expect("no promise is broken");
    }
    let (still, machines) = (still(&simulation), simulation.world().machines(None).len());

    submit(&store, &still, WORKERS..2 * WORKERS + 10_000, 3600);
    let (slowest, assigned) = slowest_plan(&store, &still);
    println!("plan, {machines} workers, {TENANTS} tenants, {assigned} trials to hand out: {slowest:.1?}");
    println!("plan, all of them busy and 10000 waiting: {:.1?}", slowest_plan(&store, &still).0);

    for (waiting, more) in [(10_000, 0..0), (100_000, 20_000..110_000)] {
        submit(&store, &still, more, 3600);
        let before = store.counts();
        block_on(scaler::run(
            &store,
            &still,
            &still,
            &mut scaler::Memory::default(),
            &Changed::all(),
            "bench",
            still.now() + HOUR,
        ))
        .expect("memory does not fail");
        let (reads, items) = (store.counts().reads - before.reads, store.counts().items_read - before.items_read);
        println!("a pass with {waiting} trials waiting: {reads} reads of {items} items");
    }
}
