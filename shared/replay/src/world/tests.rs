//! What `plan` is shown and when, and what it does with clusters.

use spillway_engine::basics::time::{HOUR, MINUTE};
use spillway_engine::config::{Config, PoolKind};

use super::*;
use crate::tests::{bursts, compare, crowded, lives, run, trace, with_pool};
use crate::{Options, Schedule};

fn world<'a>(trace: &'a Trace, scenario: &'a Scenario) -> World<'a> {
    World::new(Agenda::new(trace, scenario), scenario, &|| ())
}

/// Under the fixed rule only. An adaptive pool's forecast drifts between its looks.
#[test]
fn waking_the_plan_at_extra_moments_changes_no_decision() {
    for seed in 0..12 {
        let (trace, scenario) = crowded(seed, false);
        let usual = replay(&trace, &scenario, &|| ()).unwrap();
        let mut world = world(&trace, &scenario);
        [13, 37].into_iter().for_each(|offset| world.agenda.later(SECOND * offset, Event::Tick));
        let woken = world.run(plan::plan).unwrap();
        assert!(woken.passes > usual.passes);
        assert_eq!(woken.schedule.runs, usual.schedule.runs, "seed {seed}");
        assert_eq!(lives(&woken.schedule), lives(&usual.schedule), "seed {seed}");
    }
}

#[test]
fn not_one_byte_that_the_plan_reads_depends_on_the_future() {
    let shown = |last_jobs: &[(u64, u64)], options: Options| {
        let trace = trace([(0, 500), (30, 900), (700, 60)].iter().chain(last_jobs).copied());
        let (scenario, mut shown) = (Scenario::new(&trace, options).unwrap(), Vec::new());
        let watch = |snapshot: &Snapshot, now: Time| {
            shown.extend((now < trace.start + SECOND * 2500).then(|| format!("{now} {snapshot:?}")));
            plan::plan(snapshot, now)
        };
        world(&trace, &scenario).run(watch).unwrap();
        shown
    };
    for options in [Options::default(), on_a_cluster("time_limit = '1h'\nmax_workers = 4", 5)] {
        let first = shown(&[(800, 5000)], options.clone());
        assert!(first.len() > 50 && first == shown(&[(800, 2000), (2500, 100)], options.clone()));
        assert!(first != shown(&[(800, 1000)], options));
    }
}

#[test]
fn lookalikes_change_no_plan() {
    let mut random = fastrand::Rng::with_seed(3);
    let rows = (0..150).map(|_| format!("{},{},t{}\n", random.u64(..5000), random.u64(60..3000), random.u8(..3)));
    let trace = Trace::read(format!("submit,duration,tenant\n{}", rows.collect::<String>()).as_bytes()).unwrap();
    for pool in [
        "max_workers = 200",
        "max_workers = 30\n[tenants.t0]\ndedicated = true\nmax_workers = 9\n[tenants.t1]\nmax_running = 8",
        "max_workers = 30\ntrials_per_worker = 2",
    ] {
        let scenario = Scenario::new(&trace, with_pool(pool)).unwrap();
        let mut with_lookalikes = 0;
        let checked = |snapshot: &Snapshot, now| {
            let (planned, mut one_by_one) = (plan::plan(snapshot, now), snapshot.clone());
            one_by_one.workers.break_up_lookalikes();
            assert_eq!(planned, plan::plan(&one_by_one, now), "{pool}");
            with_lookalikes += snapshot.workers.lookalikes().count().min(1);
            planned
        };
        world(&trace, &scenario).run(checked).unwrap();
        assert!(with_lookalikes > 500, "{pool}");
    }
}

/// `keys` go on from the pool's scheduler.
fn on_a_cluster(keys: &str, queue_minutes: u32) -> Options {
    let text = format!("name = 't'\ntasks.t.command = ['x']\n[pools.hpc]\nscheduler = 'slurm'\n{keys}");
    let queue_waits = [(None, MINUTE * queue_minutes)].into();
    Options { config: Some(Config::parse(&text).unwrap()), queue_waits, ..Options::default() }
}

fn starts(schedule: &Schedule) -> Vec<(f64, PoolKind)> {
    schedule.runs.iter().map(|run| (run.start, schedule.machines[run.machine].kind)).collect()
}

#[test]
fn an_allocation_queues_takes_job_after_job_and_is_billed_from_its_grant() {
    let trace = trace([(0, 100), (1350, 100)]);
    let schedule = run(&trace, on_a_cluster("time_limit = '4h'\nmax_workers = 5\nprice_per_hour = 36", 20));
    assert_eq!(starts(&schedule), [(1201.0, PoolKind::Cluster), (1351.0, PoolKind::Cluster)]);
    let score = schedule.score(&trace, 1.0);
    assert_eq!((lives(&schedule), score.cost_dollars), (vec![(0.0, 1751.0)], 5.51));
    assert_eq!((score.allocation_hours, score.overhead_s), (551.0 / 3600.0, 175.5));
}

#[test]
fn a_cluster_keeps_to_max_queued_and_max_workers() {
    let trace = trace([(0, 5000); 8]);
    let schedule = run(&trace, on_a_cluster("time_limit = '24h'\nmax_workers = 5\nmax_queued = 2", 10));
    let ordered = Vec::from_iter(schedule.machines.iter().map(|allocation| allocation.requested));
    assert_eq!(ordered, [0.0, 0.0, 600.0, 600.0, 1200.0]);
}

#[test]
fn a_slow_cluster_spills_and_its_queued_allocation_is_withdrawn() {
    let pools = "time_limit = '4h'\nmax_workers = 5\nmax_wait = '5m'\n\
                 [pools.gpu]\ninstance_types = ['g5.xlarge']\nmax_workers = 5\nidle_timeout = '1m'";
    let trace = trace([(0, 100)]);
    assert_eq!(starts(&run(&trace, on_a_cluster(pools, 2))), [(121.0, PoolKind::Cluster)]);
    let schedule = run(&trace, on_a_cluster(pools, 600));
    assert_eq!(starts(&schedule), [(541.0, PoolKind::Ec2)]);
    assert_eq!((schedule.machines[0].ready, schedule.machines[0].ended), (None, 550.0));
}

#[test]
fn a_job_that_outlasts_its_allocation_needs_a_checkpoint() {
    let (trace, mut options) = (trace([(0, 5000)]), on_a_cluster("time_limit = '1h'\nmax_workers = 1", 10));
    let replayed = replay(&trace, &Scenario::new(&trace, options.clone()).unwrap(), &|| ()).unwrap();
    assert!(replayed.schedule.runs.is_empty() && replayed.cut_short > 1, "{replayed:?}");
    assert_eq!(replayed.never_ended.values().sum::<usize>(), 1);

    let every = |task: &mut spillway_engine::config::Task| task.checkpoint_every = Some(Span(HOUR));
    options.config = options.config.map(|it| it.varied(|settings| settings.tasks.values_mut().for_each(every)));
    let ours = compare(&trace, options).rules.remove(0);
    let runs = Vec::from_iter(ours.schedule.runs.iter().map(|run| (run.start, run.end)));
    assert_eq!(runs, [(601.0, 4080.0), (4681.0, 6202.0)]);
    assert_eq!((ours.score.trials_run, ours.score.mean_wait_s), (1, 1202.0));
}

#[test]
fn without_a_queue_wait_a_cluster_is_as_slow_as_the_trace_shows() {
    let trace = Trace::read(b"submit,start,duration\n0,30,100\n9000,12000,100").unwrap();
    let options = Options { queue_waits: [].into(), ..on_a_cluster("time_limit = '4h'\nmax_workers = 5", 0) };
    let comparison = compare(&trace, options.clone());
    assert_eq!(starts(&comparison.ours().schedule), [(31.0, PoolKind::Cluster), (12_001.0, PoolKind::Cluster)]);
    assert_eq!((comparison.hindsight().score.mean_wait_s, comparison.recorded_mean_wait_s), (1515.0, Some(1515.0)));
    assert!(compare(&bursts(1), options).notes.iter().any(|note| note.contains("queue for 10m")));
}
