//! What a seed stands for: a config, a workload, a side of each unconfirmed fact, and a mix of faults.
//! Each seed uses only some of the features and faults, as rare pairs show best with the rest switched off.

mod clusters;
mod dice;
mod meters;
mod pipelines;
mod sessions;
mod wallets;

use std::fmt::Write;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use spillway_engine::basics::needs::Labels;
use spillway_engine::basics::time::{MINUTE, SECOND};

use self::clusters::ClusterPool;
use self::dice::{needs, one_in, pick, soon_or_within, within};
use self::pipelines::Pipeline;
use self::sessions::Sessions;
use crate::coverage::Fault;
use crate::world::cluster::Site;
use crate::world::computer::TYPES;
use crate::world::group::Quirks;
use crate::world::script::{Script, TENANTS, TYPO};

pub struct Scenario {
    pub config: String,
    /// Pushed in mid-flight, in turn with the first.
    pub other_config: String,
    pub quirks: Quirks,
    /// Of base pool `lab`: each worker's name, type of hardware, labels and time limit.
    pub base_workers: Vec<(String, &'static str, Labels, Option<Duration>)>,
    /// Set if the config has a cluster pool.
    pub site: Option<Site>,
    pub messages: Vec<(Duration, String)>,
    pub odds: Vec<(Fault, f64)>,
    pub incidents: Vec<(Duration, Fault)>,
    /// How long faults last.
    pub storm: Duration,
    /// Whether, after the storm, one more tenant keeps the queue full until all other trials have ended.
    pub flood: bool,
    /// See `World::be_thorough`.
    pub is_thorough: bool,
}

/// Writes the line into `text` one time in `n`.
macro_rules! sometimes {
    ($rng:expr, $n:expr, $text:expr, $($line:tt)*) => {
        if one_in($rng, $n) {
            let _ = writeln!($text, $($line)*);
        }
    };
}

impl Scenario {
    pub fn random(rng: &mut Rng) -> Scenario {
        // A cluster has a stream of its own too, and so have sessions.
        let own = &mut Rng::with_seed(rng.get_seed().rotate_left(32));
        let desks = &mut Rng::with_seed(rng.get_seed().rotate_left(47));
        let money = &mut Rng::with_seed(rng.get_seed().rotate_left(23));
        let meters = &mut Rng::with_seed(rng.get_seed().rotate_left(11));
        let mut scenario = Scenario::draw(rng, 5);
        let configs = [&mut scenario.config, &mut scenario.other_config];
        scenario.incidents.extend(meters::draw(meters, configs, scenario.storm));
        meters::draw_idle_gpus(meters, [&mut scenario.config, &mut scenario.other_config], &mut scenario.messages);
        let scenario = if one_in(desks, 8) { scenario.with_sessions(desks) } else { scenario };
        let scenario = match money.u8(..40) {
            0 => return Scenario::wallets(money),
            1..=6 => scenario.with_wallets(money),
            _ => scenario,
        };
        if one_in(own, 6) { scenario.with_a_cluster(own) } else { scenario }
    }

    /// As `random`, with more features at once and a second set of faults at their highest odds.
    pub fn harsh(rng: &mut Rng) -> Scenario {
        let mut scenario = Scenario::draw(rng, 3);
        let (odds, incidents) = faults(rng, scenario.storm);
        scenario.odds.extend(odds.into_iter().map(|(fault, _)| (fault, usual_odds(fault) * HIGHEST_ODDS)));
        scenario.incidents.extend(incidents);
        let configs = [&mut scenario.config, &mut scenario.other_config];
        scenario.incidents.extend(meters::draw(rng, configs, scenario.storm));
        let features = [Scenario::with_sessions, Scenario::with_wallets, Scenario::with_a_cluster];
        features.into_iter().fold(scenario, |scenario, add| if one_in(rng, 3) { add(scenario, rng) } else { scenario })
    }

    /// Wallets that run out under many machines, with any faults, and often with passes that nothing prompts.
    pub fn wallets(rng: &mut Rng) -> Scenario {
        let (mut scenario, storm) = (Scenario::draw(rng, u32::MAX), MINUTE * 14);
        let (config, messages) = wallets::platform(rng, storm);
        scenario.odds.extend(rng.bool().then_some((Fault::EventLost, 0.9)));
        let (other_config, base_workers) = (config.clone(), Vec::new());
        Scenario { config, other_config, messages, base_workers, storm, flood: false, ..scenario }.with_wallets(rng)
    }

    fn with_wallets(mut self, rng: &mut Rng) -> Scenario {
        self.incidents.extend(wallets::draw(rng, [&mut self.config, &mut self.other_config], self.storm));
        self
    }

    /// As `random`, but each has a cluster.
    pub fn clusters(rng: &mut Rng) -> Scenario {
        Scenario::draw(rng, 5).with_a_cluster(rng)
    }

    fn with_a_cluster(mut self, rng: &mut Rng) -> Scenario {
        let ClusterPool { site, tables: [table, other], incidents, odds } = ClusterPool::draw(rng, self.storm);
        self.config += &table;
        self.other_config += &other;
        self.incidents.extend(incidents);
        self.odds.extend(odds);
        Scenario { site: Some(site), ..self }
    }

    /// As `random`, but each has services and workspaces.
    pub fn sessions(rng: &mut Rng) -> Scenario {
        let scenario = Scenario::draw(rng, 5).with_sessions(rng);
        if one_in(rng, 6) { scenario.with_a_cluster(rng) } else { scenario }
    }

    fn with_sessions(mut self, rng: &mut Rng) -> Scenario {
        let Sessions { task, has_spare, messages, incidents, odds } = Sessions::draw(rng, self.storm);
        for config in [&mut self.config, &mut self.other_config] {
            if has_spare {
                *config = config.replace("[pools.p0]\n", "[pools.p0]\nspare_workers = 1\n");
            }
            config.push_str(&task);
        }
        self.messages.extend(messages);
        self.incidents.extend(incidents);
        self.odds.extend(odds);
        self
    }

    /// As `random`, but nearly each has pipelines, arrays or files.
    pub fn pipelines(rng: &mut Rng) -> Scenario {
        Scenario::draw(rng, 1)
    }

    fn draw(rng: &mut Rng, pipelines_in: u32) -> Scenario {
        // Pipelines have a stream of their own, so that a change to them leaves all other seeds as they are.
        let own = &mut Rng::with_seed(!rng.get_seed());
        let storm = MINUTE * rng.u32(3..=12);
        let base_workers =
            if one_in(rng, 3) { (0..rng.usize(1..=3)).map(|n| base_worker(rng, n)).collect() } else { Vec::new() };
        let pools: Vec<String> = (0..pick(rng, &[1, 1, 2, 2, 3])).map(|n| cloud_pool(rng, n)).collect();
        let (config, other_config) = configs(rng, &pools, !base_workers.is_empty());
        let count = if one_in(rng, 12) { rng.usize(30..=50) } else { rng.usize(2..=14) };
        let (odds, incidents) = faults(rng, storm);
        let messages = workload(rng, count, storm);
        let (quirks, flood, is_thorough) = (quirks(rng), one_in(rng, 16), one_in(rng, 10));
        let scenario = Scenario {
            config,
            other_config,
            quirks,
            base_workers,
            site: None,
            messages,
            odds,
            incidents,
            storm,
            flood,
            is_thorough,
        };
        match rng.u32(..200) {
            0 | 1 => scenario.with_typo_before_a_backlog(rng),
            2 => scenario.with_a_large_trial_before_a_flood(),
            3 => scenario.with_a_crash_loop_under_long_trials(),
            4..=23 => scenario.with_a_sweep(rng),
            _ if one_in(own, pipelines_in) => scenario.with_a_pipeline(own),
            _ => scenario,
        }
    }

    /// Among some of the messages that it had.
    fn with_a_pipeline(mut self, rng: &mut Rng) -> Scenario {
        self.storm += MINUTE * 4;
        let Pipeline { task_keys, messages, incidents, odds } = Pipeline::draw(rng, self.storm);
        for config in [&mut self.config, &mut self.other_config] {
            *config = config.replace("[tasks.work]\n", &format!("[tasks.work]\n{task_keys}"));
        }
        self.messages.truncate(rng.usize(0..=8));
        self.messages.extend(messages);
        self.incidents.extend(incidents);
        self.odds.extend(odds);
        self
    }

    /// Short trials that are alike, so that workers line them up. A few turn out long, fail or are cancelled.
    fn with_a_sweep(mut self, rng: &mut Rng) -> Scenario {
        let (at, longest) = (within(rng, self.storm / 2), pick(rng, &[50, 2000, 15_000]));
        let (tenants, batch, needs) = (rng.usize(1..=2), pick(rng, &[None, Some("b-1")]), needs(rng));
        for id in (0..rng.usize(15..=80)).map(|n| format!("s-{n}")) {
            let input = Script {
                secs: if one_in(rng, 25) { rng.u64(10..=200) } else { 0 },
                millis: rng.u64(1..=longest),
                fails: one_in(rng, 20).into(),
                ..Script::default()
            };
            let tenant = pick(rng, &TENANTS[..tenants]);
            let body =
                json!({ "id": id, "task": "work", "tenant": tenant, "batch": batch, "needs": needs, "input": input });
            self.messages.push((at + within(rng, SECOND * 5), body.to_string()));
            if one_in(rng, 12) {
                let cancel = json!({ "action": "cancel", "id": id });
                self.messages.push((at + within(rng, MINUTE * 4), cancel.to_string()));
            }
        }
        self
    }

    /// One machine of four slots, and these trials of `work`, each with its time, seconds and CPUs.
    fn on_one_machine(self, trials: &[(Duration, u64, u32)]) -> Scenario {
        let pool = "[pools.p0]\ninstance_types = [\"g5.12xlarge\"]\nprice_per_hour = 5\nmax_workers = 1\nslots = 4\n";
        let config = format!("name = \"sim\"\n{}{pool}boot_timeout = \"3m\"\n", tasks(1));
        let submit = |(n, &(at, secs, cpus)): (usize, &(Duration, u64, u32))| {
            let (input, needs) = (Script { secs, ..Script::default() }, json!({ "cpus": cpus, "gpus": 0 }));
            let body =
                json!({ "id": format!("t-{n}"), "task": "work", "tenant": TENANTS[0], "needs": needs, "input": input });
            (at, body.to_string())
        };
        let messages = trials.iter().enumerate().map(submit).collect();
        Scenario { other_config: config.clone(), config, base_workers: Vec::new(), messages, ..self }
    }

    /// The machine is never empty by itself, so the trial that needs all of it starts only if room is kept.
    fn with_a_large_trial_before_a_flood(self) -> Scenario {
        let trials = [(self.storm - SECOND * 60, 500, 1), (self.storm - SECOND * 5, 10, 48)];
        Scenario { flood: true, ..self.on_one_machine(&trials) }
    }

    /// Other faults would excuse a worker that keeps its trials, and short trials would end before it shows.
    fn with_a_crash_loop_under_long_trials(self) -> Scenario {
        let (storm, incidents) = (MINUTE * 12, vec![(MINUTE * 4, Fault::AgentCrashLoop)]);
        Scenario { storm, incidents, odds: Vec::new(), ..self.on_one_machine(&[(SECOND, 550, 1), (SECOND, 550, 1)]) }
    }

    /// Chance seldom brings the two together, and only both show whether a broken task burns its queue.
    fn with_typo_before_a_backlog(mut self, rng: &mut Rng) -> Scenario {
        self.other_config = with_typo(&self.config);
        self.incidents.push((SECOND, Fault::ConfigChanged));
        self.messages = workload(rng, 50, self.storm / 4);
        self
    }

    /// A platform's day: 200 tenants on 60 machines of 6 types, a fifth of them dedicated.
    pub fn large(rng: &mut Rng) -> Scenario {
        let storm = MINUTE * 20;
        let mut config = format!("name = \"sim\"\nmax_workers = 60\n{}", tasks(1));
        for (n, (name, .., price)) in TYPES.iter().enumerate() {
            let _ = writeln!(
                config,
                "[pools.p{n}]\ninstance_types = [\"{name}\"]\nmax_workers = 14\nprice_per_hour = {price}"
            );
            config.push_str(if n % 2 == 0 { "idle_timeout = \"2m\"\n" } else { "" });
        }
        for n in 0..40 {
            let _ = writeln!(config, "[tenants.t{n}]\ndedicated = true\nmax_workers = 2");
        }
        let submit = |n: usize| {
            let input = Script { secs: rng.u64(60..=400), ..Script::default() };
            let needs = json!({ "instance_type": pick(rng, &TYPES).0 });
            let body = json!({ "id": format!("t-{n}"), "task": "work", "tenant": format!("t{}", n % 200), "needs": needs, "input": input });
            (within(rng, storm / 2), body.to_string())
        };
        let messages = (0..600).map(submit).collect();
        let chances = Fault::ALL.iter().filter(|fault| **fault <= Fault::SetupFails);
        let odds = chances.map(|fault| (*fault, usual_odds(*fault) / 20.0)).collect();
        let kinds =
            [Fault::MachineDies, Fault::AgentRestarts, Fault::SpotReclaim, Fault::Partition, Fault::ProtectionChanged];
        let incidents = (0..30).map(|_| (within(rng, storm), pick(rng, &kinds))).collect();
        let (other_config, quirks) = (config.clone(), Quirks { agent_poll: SECOND * 4, ..quirks(rng) });
        Scenario {
            config,
            other_config,
            quirks,
            base_workers: Vec::new(),
            site: None,
            messages,
            odds,
            incidents,
            storm,
            flood: false,
            is_thorough: true,
        }
    }
}

fn quirks(rng: &mut Rng) -> Quirks {
    Quirks {
        scales_in_pending: rng.bool(),
        protects_partly: rng.bool(),
        launches_protected: !one_in(rng, 5),
        reports_failures: !one_in(rng, 5),
        suspends_launches: one_in(rng, 4),
        shuts_down_gently: rng.bool(),
        reaction: pick(rng, &[2, 15, 90]),
        boot: pick(rng, &[10, 40, 100]),
        // Slow polls keep a seed cheap, and widen every race that involves an agent.
        agent_poll: if one_in(rng, 30) { SECOND / 2 } else { SECOND * rng.u32(4..=12) },
    }
}

fn base_worker(rng: &mut Rng, n: usize) -> (String, &'static str, Labels, Option<Duration>) {
    // The first can run anything, so that no trial waits for a worker that never comes.
    let hardware = match n {
        0 => "g5.12xlarge",
        _ if one_in(rng, 3) => "unlike GPUs",
        _ => pick(rng, &TYPES).0,
    };
    let labels = if n == 0 || rng.bool() { Labels::from([("site".into(), "lab".into())]) } else { Labels::new() };
    (format!("rig-{n}"), hardware, labels, (n > 0 && one_in(rng, 3)).then(|| MINUTE * rng.u32(4..=15)))
}

fn cloud_pool(rng: &mut Rng, n: usize) -> String {
    let (first, .., price) = pick(rng, &TYPES);
    let second = pick(rng, &TYPES).0;
    let types = if second != first && one_in(rng, 5) { vec![first, second] } else { vec![first] };
    let mut pool =
        format!("[pools.p{n}]\ninstance_types = {types:?}\nprice_per_hour = {price}\nboot_timeout = \"3m\"\n");
    let _ = writeln!(pool, "max_workers = {}", rng.u32(1..=4));
    if !one_in(rng, 3) {
        let _ = writeln!(pool, "idle_timeout = \"{}s\"", pick(rng, &[0, 5, 40, 120]));
        sometimes!(rng, 5, pool, "trials_per_worker = {}", rng.u32(1..=3));
    }
    sometimes!(rng, 4, pool, "slots = {}", rng.u32(2..=12));
    sometimes!(rng, if n == 0 { 8 } else { u32::MAX }, pool, "min_workers = 1");
    sometimes!(rng, 5, pool, "setup = \"true\"\nsetup_timeout = \"2m\"");
    sometimes!(rng, 8, pool, "warm_workers = {}", rng.u32(1..=2));
    sometimes!(rng, 3, pool, "wait_cost = {}", pick(rng, &[0.1, 4.0, 30.0]));
    // From five minutes after the start, for ten.
    sometimes!(
        rng,
        if n == 0 { 8 } else { u32::MAX },
        pool,
        "schedule = [{{ min_workers = 1, hours = \"23:55-0:05\" }}]"
    );
    pool
}

fn tasks(retries: u32) -> String {
    format!("[tasks.work]\ncommand = [\"work\"]\nretries = {retries}\ntimeout = \"10m\"\n")
}

fn with_typo(config: &str) -> String {
    config.replace("[\"work\"]", &format!("[\"{TYPO}\"]"))
}

fn configs(rng: &mut Rng, pools: &[String], has_base: bool) -> (String, String) {
    let mut top = String::from("name = \"sim\"\n");
    sometimes!(rng, 3, top, "max_workers = {}", rng.u32(2..=5));
    sometimes!(rng, 3, top, "worker_grace = \"{}s\"", rng.u32(90..=150));
    let mut rest = tasks(rng.u32(0..=2));
    sometimes!(rng, 4, rest, "retry_delay = \"{}s\"", pick(rng, &[0, 20, 200]));
    if has_base {
        let _ = writeln!(rest, "[pools.lab]\nbase = true\nslots = {}", pick(rng, &[1, 1, 2, 4]));
        sometimes!(rng, 2, rest, "trials_per_worker = {}", rng.u32(2..=5));
        sometimes!(rng, 3, rest, "max_wait = \"{}s\"", rng.u32(10..=200));
    }
    for tenant in TENANTS {
        let _ = writeln!(rest, "[tenants.{tenant}]");
        sometimes!(rng, 5, rest, "dedicated = true");
        sometimes!(rng, 5, rest, "max_running = {}", rng.u32(1..=3));
        sometimes!(rng, 5, rest, "max_workers = {}", rng.u32(1..=2));
        sometimes!(rng, 5, rest, "weight = {}", pick(rng, &[0.5, 2.0, 3.0]));
        sometimes!(rng, 8, rest, "monthly_budget = {}", pick(rng, &[0.01, 0.05, 0.2]));
    }
    let mut quick = "[tasks.quick]\ncommand = [\"quick\"]\ntimeout = \"1m\"\nlost_retries = 1\n".to_owned();
    quick.push_str("needs = { gpus = 1 }\n");
    sometimes!(rng, 2, quick, "env = {{ MODE = \"fast\" }}");
    let config = format!("{top}{rest}{quick}{}", pools.concat());
    let other = match rng.u8(..5) {
        0 => format!("{top}{rest}{}", pools.concat()),
        4 => with_typo(&config),
        1 if pools.len() > 1 => format!("{top}{rest}{quick}{}", pools[1..].concat()),
        2 => config.replace("max_workers = 3", "max_workers = 1").replace("max_workers = 4", "max_workers = 2"),
        _ => config.replace("setup = \"true\"", "setup = \"other\"").replace("slots = 2", "slots = 1"),
    };
    (config, other)
}

fn workload(rng: &mut Rng, count: usize, storm: Duration) -> Vec<(Duration, String)> {
    let bursts: Vec<Duration> = (0..rng.usize(1..=4)).map(|_| within(rng, storm)).collect();
    let (tenants, picky, cancels) = (rng.usize(1..=TENANTS.len()), rng.bool(), pick(rng, &[3, 6, 1000]));
    let longest = if count > 20 { 30 } else { pick(rng, &[20, 90, 300]) };
    let mut messages = Vec::new();
    for n in 0..count {
        let at = pick(rng, &bursts) + soon_or_within(rng, 60);
        let (id, task) = (format!("t-{n}"), pick(rng, &["work", "work", "quick"]));
        let input = Script {
            secs: if one_in(rng, 60) { 5000 } else { rng.u64(1..=longest) },
            fails: if one_in(rng, 8) { rng.u32(1..=2) } else { 0 },
            stubborn: one_in(rng, 4),
            deadly: one_in(rng, 120),
            ..Script::default()
        };
        let (tenant, needs) = (pick(rng, &TENANTS[..tenants]), if picky { needs(rng) } else { Value::Null });
        let batch = pick(rng, &[None, Some("b-1"), Some("b-2")]);
        let priority = pick(rng, &[0, 0, 0, 5, -1]);
        let mut submit = json!({ "id": id, "task": task, "tenant": tenant, "needs": needs, "batch": batch, "priority": priority, "input": input });
        messages.push((at, submit.to_string()));
        if one_in(rng, cancels) {
            let cancel_at = (at + soon_or_within(rng, 200)).saturating_sub(SECOND);
            messages.push((cancel_at, json!({ "action": "cancel", "id": id, "by": "web" }).to_string()));
        }
        if one_in(rng, 12) {
            let id = if one_in(rng, 6) { format!("never-{n}") } else { id };
            let notice =
                json!({ "action": "expect", "id": id, "task": task, "tenant": tenant, "needs": needs, "in": "1m" });
            messages.push((at.saturating_sub(MINUTE), notice.to_string()));
        }
        if one_in(rng, 15) {
            submit[pick(rng, &["priority", "priorty", "task"])] = json!(7);
            messages.push((within(rng, storm), submit.to_string()));
        }
    }
    if one_in(rng, 4) {
        let at = pick(rng, &bursts) + soon_or_within(rng, 200);
        messages.push((at, json!({ "action": "cancel", "batch": "b-1" }).to_string()));
    }
    messages
}

/// As a multiple of the usual.
const HIGHEST_ODDS: f64 = 4.0;

fn usual_odds(fault: Fault) -> f64 {
    match fault {
        Fault::CrashBefore | Fault::CrashAfter => 0.004,
        Fault::FailsYetSucceeds | Fault::LandsLate | Fault::Throttled | Fault::Slow => 0.015,
        Fault::SentTwice | Fault::Collision | Fault::NeverBoots | Fault::SetupFails => 0.06,
        _ => 0.15,
    }
}

type Faults = (Vec<(Fault, f64)>, Vec<(Duration, Fault)>);

fn faults(rng: &mut Rng, storm: Duration) -> Faults {
    let rarity = pick(rng, &[2, 4, 8]);
    let mut odds = Vec::new();
    let mut kinds = Vec::new();
    for fault in Fault::ALL.iter().filter(|fault| **fault <= Fault::SwitchedByOps) {
        if *fault <= Fault::SetupFails && one_in(rng, rarity) {
            odds.push((*fault, usual_odds(*fault) * pick(rng, &[0.3, 1.0, HIGHEST_ODDS])));
        } else if *fault > Fault::SetupFails && one_in(rng, 2 * rarity) {
            kinds.push(*fault);
        }
    }
    let count = if kinds.is_empty() { 0 } else { rng.usize(1..=8) };
    (odds, (0..count).map(|_| (within(rng, storm), pick(rng, &kinds))).collect())
}
