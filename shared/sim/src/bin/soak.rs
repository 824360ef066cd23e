//! Plays many seeds, and fails if one breaks a promise or if a fault or a recovery was never reached.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Parser;
use spillway_sim::coverage::Coverage;
use spillway_sim::scenario::Scenario;
use spillway_sim::simulation::{self, Failure, Summary};

/// With the system's, a third of the time goes on allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about = "Play seeded faults against the real control logic")]
struct Args {
    /// How many seeds to play
    #[arg(default_value_t = 100_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Print the history of this one seed
    #[arg(long)]
    seed: Option<u64>,
    /// Play 60 machines of 6 types and 200 tenants
    #[arg(long)]
    large: bool,
    /// Play pipelines, arrays and files in nearly every seed
    #[arg(long, conflicts_with = "large")]
    pipelines: bool,
    /// Play a cluster pool in every seed
    #[arg(long, conflicts_with_all = ["large", "pipelines"])]
    clusters: bool,
    /// Play services and workspaces in every seed
    #[arg(long, conflicts_with_all = ["large", "pipelines", "clusters"])]
    sessions: bool,
    /// Play more features and faults at once, so that rare failures show sooner
    #[arg(long, conflicts_with_all = ["large", "pipelines", "clusters", "sessions"])]
    harsh: bool,
    /// Go on after a failure, and list the seeds that fail
    #[arg(long)]
    keep_going: bool,
    /// Start no seed after this many minutes
    #[arg(long)]
    minutes: Option<u64>,
    /// By default, one for each core
    #[arg(long)]
    threads: Option<usize>,
}

#[derive(Default)]
struct Totals {
    coverage: Coverage,
    seeds: u64,
    trials: usize,
    machines: usize,
    peak_machines: usize,
    simulated: Duration,
    failures: BTreeMap<u64, Box<Failure>>,
}

impl Totals {
    fn add(&mut self, outcome: Result<Summary, Box<Failure>>) {
        self.seeds += 1;
        match outcome {
            Ok(summary) => {
                self.coverage.add(&summary.coverage);
                self.trials += summary.trials;
                self.machines += summary.machines;
                self.peak_machines = self.peak_machines.max(summary.peak_machines);
                self.simulated += summary.simulated;
            }
            Err(failure) => {
                eprintln!("seed {} fails: {}", failure.seed, failure.violation);
                self.failures.insert(failure.seed, failure);
            }
        }
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    let scenario = match () {
        () if args.large => Scenario::large,
        () if args.pipelines => Scenario::pipelines,
        () if args.clusters => Scenario::clusters,
        () if args.sessions => Scenario::sessions,
        () if args.harsh => Scenario::harsh,
        () => Scenario::random,
    };
    if let Some(seed) = args.seed {
        // A reader such as `head` may leave early.
        writeln!(std::io::stdout(), "{}", simulation::history(seed, scenario).join("\n")).ok();
        return ExitCode::from(u8::from(simulation::run(seed, scenario).is_err()));
    }
    let (started, next, totals) = (Instant::now(), AtomicU64::new(args.from), Mutex::new(Totals::default()));
    let play = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let has_time = || args.minutes.is_none_or(|minutes| started.elapsed().as_secs() < minutes * 60);
        for seed in seeds.take_while(|seed| *seed < args.from + args.seeds && has_time()) {
            let outcome = simulation::run(seed, scenario);
            let Ok(mut totals) = totals.lock() else { return };
            totals.add(outcome);
            if totals.seeds % 5000 == 0 {
                eprintln!("{} of {} seeds, {:.0?}", totals.seeds, args.seeds, started.elapsed());
            }
            if !args.keep_going && !totals.failures.is_empty() {
                return;
            }
        }
    };
    let threads = args.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(play))));
    report(&totals.into_inner().expect("a thread that panicked has ended the scope"), &args, started.elapsed())
}

fn report(totals: &Totals, args: &Args, elapsed: Duration) -> ExitCode {
    if let Some(first) = totals.failures.values().next() {
        println!("{first}");
        println!("{} of {} seeds failed", totals.failures.len(), totals.seeds);
        return ExitCode::FAILURE;
    }
    totals.coverage.rows().for_each(|(what, count)| println!("{count:>10}  {what}"));
    let reasons = &totals.coverage.reasons;
    println!("{} reasons of {} kinds were true", reasons.values().sum::<u64>(), reasons.len());
    let Totals { seeds, trials, machines, peak_machines, simulated, .. } = totals;
    let days = simulated.as_secs() / 86_400;
    println!("{seeds} seeds without a violation in {elapsed:.0?}: {trials} trials, {days} simulated days,");
    println!("{machines} machines, at most {peak_machines} at once");
    let unreached: Vec<&str> = totals.coverage.rows().filter(|(_, count)| *count == 0).map(|(what, _)| what).collect();
    if unreached.is_empty() || args.large {
        return ExitCode::SUCCESS;
    }
    println!("never reached: {}", unreached.join("; "));
    ExitCode::FAILURE
}
