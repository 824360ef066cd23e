//! One simulated deployment, driven by a seed or by a test's script.

use std::fmt;
use std::sync::MutexGuard;
use std::time::Duration;

use serde_json::json;
use spillway_engine::basics::needs::{Card, Hardware, Labels};
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND, Time};
use spillway_engine::config::Config;

use crate::coverage::{Coverage, Fault};
use crate::oracle;
use crate::scenario::Scenario;
use crate::world::computer::{Computer, hardware_of};
use crate::world::executor::Executor;
use crate::world::group::Quirks;
use crate::world::promise::{Invariant, Violation};
use crate::world::seen::Seen;
use crate::world::{Sim, World};

/// Ten minutes before the year 2027, so that runs cross the end of a day and of a month.
const START: Time = Time(1_798_761_000_000);
/// After the last fault. The longest outage and the longest excuse for silence fit in it twice.
const TIME_TO_SETTLE: Duration = HOUR.saturating_mul(6);
/// Trials that a change of config has stranded wait for a day before they fail.
const TIME_TO_SETTLE_AFTER_A_PUSH: Duration = HOUR.saturating_mul(26);
/// Events that were delayed by a fault may still come for this long.
const STRAGGLERS: Duration = MINUTE.saturating_mul(4);
const FLOODER: &str = "flood";
/// In seconds.
const LONGEST_OF_A_FLOOD: u32 = 90;

pub struct Simulation {
    executor: Executor,
    sim: Sim,
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub violation: Violation,
    pub history: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nseed {} breaks {}", self.history.join("\n"), self.seed, self.violation)
    }
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub coverage: Coverage,
    pub trials: usize,
    pub machines: usize,
    pub peak_machines: usize,
    pub simulated: Duration,
}

impl Simulation {
    /// Each cloud pool gets a group of its own name.
    pub fn new(config: &str, quirks: Quirks, seed: u64, with_history: bool) -> Simulation {
        let config = Config::parse(config).unwrap_or_else(|error| panic!("{error}\n{config}"));
        let executor = Executor::starting_at(START);
        let sim = Sim::new(executor.runtime.clone(), config.clone(), quirks.clone(), fastrand::Rng::with_seed(seed));
        let mut world = sim.world();
        world.history = with_history.then(Vec::new);
        world.log(|| format!("{quirks:?}"));
        for (name, pool) in config.pools.iter().filter(|(_, pool)| pool.kind().has_group()) {
            world.create_group(name, name, &pool.instance_types, pool.max_workers.unwrap_or_default());
            (0..pool.warm_workers).for_each(|_| world.warm_one_up(name));
        }
        world.push_config(config);
        world.seen = Seen::default();
        world.tick();
        oracle::audit(&mut world);
        drop(world);
        Simulation { executor, sim }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.sim.world()
    }

    /// It is `like` an instance type, or else has three GPUs that all differ.
    pub fn add_base_worker(&self, name: &str, pool: &str, like: &str, labels: Labels, time_limit: Option<Duration>) {
        let mut computer = Computer::new(name, pool, hardware_of(like).unwrap_or_else(unlike_gpus));
        (computer.labels, computer.time_limit) = (labels, time_limit);
        let mut world = self.world();
        world.computers.insert(name.to_owned(), computer);
        world.start_agent(name);
    }

    /// Stops early at a violation.
    pub fn advance(&mut self, duration: Duration) -> Result<(), Violation> {
        let end = self.executor.runtime.now() + duration;
        while self.executor.runtime.now() < end {
            self.executor.run_until(end.min(self.executor.runtime.now() + SECOND * 10));
            self.world().seen.violation.clone().map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// Runs until the queue has drained and the fleet is at its minimum, then checks the accounts.
    pub fn settle(&mut self) -> Result<(), Violation> {
        let calm_since = self.world().now();
        let was_pushed = self.world().config_pushed_at > START;
        let give_up_at = calm_since + if was_pushed { TIME_TO_SETTLE_AFTER_A_PUSH } else { TIME_TO_SETTLE };
        let mut quiet_since = None;
        loop {
            self.advance(MINUTE)?;
            let world = &mut *self.world();
            let now = world.now();
            match (oracle::unfinished(world), quiet_since) {
                (Some((invariant, what)), _) if now >= give_up_at => world.violate(invariant, what),
                (Some(_), _) => {
                    quiet_since = None;
                    world.resume_what_waits();
                }
                (None, None) if now.since(calm_since) < STRAGGLERS => {}
                (None, None) => quiet_since = Some((now, world.platform.unprompted_invocations())),
                (None, Some((since, _))) if now.since(since) < MINUTE * 2 => {}
                (None, Some((since, invocations))) => {
                    oracle::check_quiet(world, since, invocations);
                    oracle::check_books(world);
                    oracle::check_expiry(world);
                    // No process lives through the days that this check lets pass.
                    world.platform.scalers.idle.clear();
                    return world.seen.violation.clone().map_or(Ok(()), Err);
                }
            }
        }
    }

    /// Trials of one more tenant keep coming until all others have ended. If any of those starves, that never happens.
    fn flood(&mut self) -> Result<(), Violation> {
        let (began, mut sent) = (self.world().now(), 0);
        loop {
            let mut world = self.world();
            let open = || world.seen.trials.values().filter(|trial| trial.state.outcome().is_none());
            let Some(starving) = open().find(|trial| trial.tenant != FLOODER).map(|trial| trial.id.clone()) else {
                return Ok(());
            };
            let ended =
                world.seen.trials.values().filter(|t| t.tenant == FLOODER && t.state.outcome().is_some()).count();
            while sent < ended + 16 {
                sent += 1;
                let input = json!({ "secs": world.rng.u32(30..=LONGEST_OF_A_FLOOD) });
                let needs = json!({ "cpus": 1, "gpus": 0 });
                world.send(&json!({ "id": format!("f-{sent}"), "task": "work", "tenant": FLOODER, "needs": needs, "input": input }).to_string());
            }
            world.resume_what_waits();
            if world.now() >= began + TIME_TO_SETTLE / 2 + earned_by_flooder(&world, began) {
                world.violate(Invariant::Progress, format!("{starving} starves"));
            }
            drop(world);
            self.advance(SECOND * 30)?;
        }
    }

    fn play(&mut self, scenario: Scenario) -> Result<(), Violation> {
        for (name, like, labels, time_limit) in scenario.base_workers {
            self.add_base_worker(&name, "lab", like, labels, time_limit);
        }
        let mut world = self.world();
        if scenario.is_thorough {
            world.be_thorough();
        }
        scenario.site.into_iter().for_each(|site| world.add_cluster(site));
        let config = world.config.clone();
        world.log(|| format!("{:?}", scenario.odds));
        scenario.odds.iter().for_each(|(fault, odds)| world.odds[*fault as usize] = *odds);
        let last_message = scenario.messages.iter().map(|(at, _)| *at).max().unwrap_or_default();
        for (at, body) in scenario.messages {
            world.after(at, move |world| drop(world.send(&body)));
        }
        for (at, incident) in scenario.incidents {
            let (first, other) = (config.clone(), scenario.other_config.clone());
            world.after(at, move |world| match Config::parse(&other) {
                Ok(other) if incident == Fault::ConfigChanged => {
                    world.coverage.count_fault(incident);
                    world.push_config(if world.config == first { other } else { first });
                }
                _ => world.cause(incident),
            });
        }
        drop(world);
        self.advance(scenario.storm.max(last_message) + SECOND)?;
        self.world().calm_down(&config);
        if scenario.flood && self.world().config_pushed_at == START {
            self.flood()?;
        }
        self.settle()
    }

    fn summary(&self) -> Summary {
        let world = self.world();
        let instances = || world.computers.values().filter_map(|computer| computer.instance.as_ref());
        let up_at =
            |at: Time| instances().filter(|i| i.launched_at <= at && i.ending_at.is_none_or(|end| at < end)).count();
        Summary {
            coverage: world.coverage.clone(),
            trials: world.seen.trials.len(),
            machines: instances().count(),
            peak_machines: instances().map(|instance| up_at(instance.launched_at)).max().unwrap_or(0),
            simulated: world.now().since(START),
        }
    }
}

/// Fair share gives it turns for each trial that another tenant has had, so a long backlog takes long without starving.
fn earned_by_flooder(world: &World, since: Time) -> Duration {
    let others = world.seen.trials.values().filter(|trial| trial.tenant != FLOODER);
    let served = others.filter(|trial| trial.attempts.last().is_some_and(|attempt| attempt.started_at > since));
    let turns: f64 = served.map(|trial| 1.0 / world.limits_of(&trial.tenant).weight).sum();
    (SECOND * LONGEST_OF_A_FLOOD).mul_f64(turns)
}

fn unlike_gpus() -> Hardware {
    let cards = [("A10G", 22_888), ("T4", 15_360), ("L40S", 45_776)];
    let cards = cards.map(|(model, vram_mib)| Card { model: Some(model.to_owned()), vram_mib });
    Hardware { cpus: 32, memory_mib: 128 * 1024, ..Hardware::default() }.with_cards(cards.to_vec())
}

/// Plays one seed. If it fails, it is played again to take down its history, so that good seeds stay cheap.
pub fn run(seed: u64, scenario: fn(&mut fastrand::Rng) -> Scenario) -> Result<Summary, Box<Failure>> {
    match play(seed, scenario, false) {
        (simulation, Ok(())) => Ok(simulation.summary()),
        (_, Err(violation)) => Err(Box::new(Failure { seed, violation, history: history(seed, scenario) })),
    }
}

pub fn history(seed: u64, scenario: fn(&mut fastrand::Rng) -> Scenario) -> Vec<String> {
    let (simulation, _) = play(seed, scenario, true);
    simulation.world().history.take().unwrap_or_default()
}

fn play(
    seed: u64,
    scenario: fn(&mut fastrand::Rng) -> Scenario,
    with_history: bool,
) -> (Simulation, Result<(), Violation>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let scenario = scenario(&mut rng);
    let mut simulation = Simulation::new(&scenario.config, scenario.quirks.clone(), rng.u64(..), with_history);
    let outcome = simulation.play(scenario);
    (simulation, outcome)
}
