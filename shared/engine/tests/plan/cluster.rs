//! Cluster pools: how many allocations, what ends them, who may start on one, and when work spills.

use spillway_engine::basics::time::Span;
use spillway_engine::model::allocator::{JobEnd, JobState};
use spillway_engine::model::cluster::ClusterState;
use spillway_engine::model::mailbox::{Condition, Ending, Farewell, Status};
use spillway_engine::model::release::Features;
use spillway_engine::model::run_time::RunTime;
use spillway_engine::model::switch::PoolMode;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::case::{Case, NOW, base_worker, check, machine, span, trial};

const HPC: &str = "pools.hpc.scheduler = 'slurm'; pools.hpc.submit_args = ['--gres=gpu:1']";
const EC2: &str = "pools.gpu.idle_timeout = '5m'";

fn cluster(keys: &str) -> Case {
    Case::new(&format!("{HPC}; {keys}")).with_allocators()
}

/// With one allocation, which runs trial `x`.
fn busy(keys: &str) -> Case {
    cluster(keys).with(trial("x")).granted(1).so_far_unshown()
}

fn takes(time: &str) -> impl FnOnce(&mut ClusterState) {
    let time = Span(span(time));
    move |state| state.run_times.extend([("t".to_owned(), RunTime { at: NOW, typical: time, longest: time })])
}

fn grants_in(time: &str) -> impl FnOnce(&mut ClusterState) {
    let time = span(time);
    move |state| state.note_grant(time, NOW)
}

#[test]
fn allocations_asked_for() {
    let trials = |keys: &str, count| cluster(keys).with(trial("x").times(count));
    let needing = |needs: &str| cluster("").with(trial("x").times(2).needs(needs));
    check(
        "allocations_asked_for",
        [
            ("none without a trial", cluster("")),
            ("one for each trial, and the queued count as coming", trials("", 2).queued([1, 2]).after("5m")),
            ("one for each worker's slots", trials("pools.hpc.slots = 4", 5)),
            ("within max_workers", trials("pools.hpc.max_workers = 2", 3)),
            ("within max_queued, and more as they start", trials("pools.hpc.max_queued = 1", 4).granted(1).queued([2])),
            (
                "the caps on machines are not for them",
                trials("max_workers = 0; tenants.a.max_workers = 0", 1).granted(1),
            ),
            ("within a tenant's max_running", trials("tenants.a.max_running = 1", 3)),
            (
                "a base worker comes first",
                cluster("pools.rigs.base = true").with(base_worker("rig", "rigs")).with(trial("x").times(2)),
            ),
            ("none for more GPUs than submit_args ask for", needing(r#"{"gpus": 2}"#)),
            ("none for a label that the pool lacks", needing(r#"{"labels": {"site": "eu"}}"#)),
            ("none for a dedicated tenant", trials("tenants.a.dedicated = true", 1)),
            ("all at once for what submit_args ask for", needing(r#"{"gpus": 1}"#)),
            ("one to see what the cluster decides, then the rest", needing(r#"{"gpu": "A10G"}"#).granted(1)),
            ("and no more if that does not fit", needing(r#"{"gpu": "A100"}"#).granted(1)),
            ("none while it only observes", trials("observe_only = true", 1)),
            ("one ahead of an expected trial", cluster("").with(trial("x").expected_in("2m"))),
        ],
    );
}

#[test]
fn allocations_ended() {
    let three = || cluster("").with(trial("x").times(3)).queued([1, 2, 3]).so_far_unshown();
    let idle = || busy("pools.hpc.idle_timeout = '1m'").attempts_end(1, Ending::Exited(0), "1s");
    let left = |status: &mut Status| (status.condition, status.farewell) = (Condition::Left, Some(Farewell::Closed));
    let stranger = Status { session: "first".into(), pool: "hpc".into(), joining: true, ..Status::default() };
    check(
        "allocations_ended",
        [
            ("the youngest are withdrawn first, after a moment", three().trials_go(2).after("10s")),
            ("not for demand that is back by then", three().trials_go(1).after("9s").with(trial("y")).after("1m")),
            (
                "one that is being withdrawn counts against max_workers until it has gone",
                (cluster("pools.hpc.max_workers = 1").with(trial("x")).queued([1]).trials_go(1).after("1m"))
                    .so_far_unshown()
                    .with(trial("y"))
                    .after("1m")
                    .job_ends(1, JobEnd::Withdrawn, "CANCELLED"),
            ),
            ("one that starts too late is sent away", three().trials_go(1).after("1m").joins(3)),
            (
                "so is an agent that no allocation started",
                cluster("").record(Key::status("rig"), Record::Status(stranger)),
            ),
            (
                "an idle one is dismissed, and needs no cancel if it goes",
                idle().after("1m").agent(1, left).after("5s").job_ends(1, JobEnd::Exited, "COMPLETED").after("1m"),
            ),
            ("it is cancelled if it stays", idle().after("2m")),
            ("no look at the groups is needed for that", idle().groups_unreadable().after("1m")),
            ("a pause withdraws the queued at once", three().granted(1).switch("hpc", PoolMode::Paused)),
            (
                "other submit_args replace the queued, and drain the running",
                three().granted(1).so_far_unshown().push("pools.hpc.scheduler = 'slurm'"),
            ),
            ("another idle_timeout does not", three().push(&format!("{HPC}; pools.hpc.idle_timeout = '1m'"))),
            (
                "a removed pool's record goes with its last job",
                (cluster("").with(trial("x")).queued([1]).trials_go(1).so_far_unshown().showing_upkeep().push(""))
                    .job_ends(1, JobEnd::Withdrawn, "CANCELLED"),
            ),
        ],
    );
}

#[test]
fn allocations_that_fail() {
    let two = |keys: &str| cluster(keys).with(trial("x").times(2)).so_far_unshown();
    let refuse = |case: Case, number| case.job_ends(number, JobEnd::Refused, "Invalid partition name specified");
    let paused = || refuse(refuse(refuse(refuse(two(""), 1), 2).after("30s"), 3).after("1m"), 4).after("1h");
    let output = Some("cannot reach AWS, and HTTPS_PROXY is not set".to_owned());
    let printed = |how, said: &str| JobState::Ended { how, said: said.to_owned(), output: output.clone() };
    let hopeless = JobState::Queued { reason: "PartitionTimeLimit".to_owned(), is_hopeless: true };
    let capped = || two("").queued([1]).job_ends(2, JobEnd::Capped, "QOSMaxSubmitJobPerUserLimit");
    let unhealthy = |status: &mut Status| status.condition = Condition::Unhealthy("no GPU".into());
    let trouble = Some("Unable to contact slurm controller".to_owned());
    check(
        "allocations_that_fail",
        [
            ("refusals back off, one try at a time, and then pause", paused()),
            ("a resume tries again", paused().so_far_unshown().switch("hpc", PoolMode::Running)),
            ("a job that ends with no worker shows its output", two("").jobs([1], printed(JobEnd::Exited, "FAILED"))),
            (
                "a worker ends the back-off",
                two("").jobs([1], printed(JobEnd::Exited, "FAILED")).so_far_unshown().granted(2),
            ),
            (
                "one whose agent never joins is given up",
                (two("pools.hpc.boot_timeout = '2m'").jobs([1], JobState::Running).after("2m"))
                    .jobs([1], printed(JobEnd::Withdrawn, "CANCELLED")),
            ),
            ("so is one that is unfit", two("").joins(1).agent(1, unhealthy)),
            ("one that can never start", two("").jobs([1, 2], hopeless)),
            ("one that somebody cancels is not put straight back", two("").job_ends(1, JobEnd::Cancelled, "CANCELLED")),
            ("one that is pre-empted is no failure", two("").job_ends(1, JobEnd::Preempted, "PREEMPTED")),
            ("the submit cap is a limit", capped()),
            (
                "one more is tried ever more rarely",
                capped().after("30s").job_ends(3, JobEnd::Capped, "QOSMaxSubmitJobPerUserLimit").after("1m"),
            ),
            ("it is forgotten once one gets past it", capped().with(trial("y").times(2)).after("30s").queued([3])),
            ("nothing is ordered of an allocator that never was", Case::new(HPC).with(trial("x"))),
            (
                "a silent allocator's jobs keep their places",
                two("").queued([1, 2]).silence_allocator("hpc").after("3m").with(trial("y")),
            ),
            (
                "a moment's trouble changes nothing",
                two("").allocator("hpc", |it| it.trouble = trouble.clone()).after("1m"),
            ),
            ("trouble that lasts is told", two("").allocator("hpc", |it| it.trouble = trouble.clone()).after("2m")),
        ],
    );
}

#[test]
fn time_left_in_an_allocation() {
    let timeout = |time: &str| trial("y").with(|submit| submit.timeout = Some(Span(span(time))));
    // Its one allocation is idle, and has an hour left.
    let used = |keys: &str| {
        let case = busy(&format!("pools.hpc.idle_timeout = '4h'; {keys}")).attempts_end(1, Ending::Exited(1), "1s");
        case.after("178m").so_far_unshown()
    };
    let cut_short = |keys: &str| {
        let case = busy(keys).after("238m").agent(1, |status| {
            status.condition = Condition::Leaving("the agent reached its time limit".into());
            status.attempts[0].ending = Some(Ending::HandedBack("the agent reached its time limit".into()));
            status.attempts[0].ran_for = Span(span("238m"));
        });
        case.after("1s")
    };
    check(
        "time_left_in_an_allocation",
        [
            ("enough for its timeout", used("").with(timeout("59m"))),
            ("too little for its timeout", used("").with(timeout("61m"))),
            ("enough by its task's run times", used("").cluster_state("hpc", takes("45m")).with(trial("y"))),
            ("too little by them", used("").cluster_state("hpc", takes("50m")).with(trial("y"))),
            ("with the default timeout and no history, only a fresh one", used("").with(trial("y"))),
            ("at max_workers the used one gives way", used("pools.hpc.max_workers = 1").with(trial("y"))),
            (
                "a success is learnt from",
                (busy("pools.hpc.idle_timeout = '4h'").after("10m").attempts_end(1, Ending::Exited(0), "10m"))
                    .after("3h")
                    .with(trial("y")),
            ),
            ("no allocation for a timeout that none has time for", cluster("").with(timeout("5h"))),
            ("that goes to a machine", cluster(EC2).with(timeout("5h"))),
            ("unless its task stores checkpoints", cluster("tasks.t.checkpoint_every = '5m'").with(timeout("5h"))),
            ("one that meets the limit goes on in another, with no retry", cut_short("")),
            ("or on a machine, now that it is known to outlast one", cut_short(EC2)),
            ("unless its task stores checkpoints", cut_short(&format!("{EC2}; tasks.t.checkpoint_every = '5m'"))),
            (
                "pre-emption with no last word uses no retry",
                busy("tasks.t.lost_retries = 0").job_ends(1, JobEnd::Preempted, "PREEMPTED"),
            ),
            (
                "a lined-up trial whose start and loss are seen at once runs again",
                (busy("pools.hpc.max_workers = 1").with(trial("y").times(2)).attempts_end(1, Ending::Exited(0), "1s"))
                    .agent(1, |status| status.features = Some(Features::ALL))
                    .node_fails_after(1, |status| status.attempts[0].ending = Some(Ending::Exited(0))),
            ),
            (
                "a node's failure uses a retry",
                busy("tasks.t.lost_retries = 0").job_ends(1, JobEnd::NodeFailed, "NODE_FAIL"),
            ),
        ],
    );
}

#[test]
fn spilling() {
    let both = |keys: &str| cluster(&format!("{EC2}; {keys}"));
    let queued = |keys: &str| both(keys).with(trial("x")).queued([1]);
    let learnt = |keys: &str, grant: &str| both(keys).cluster_state("hpc", grants_in(grant)).with(trial("x"));
    let full = |keys: &str, run: &str| {
        busy(&format!("{EC2}; pools.hpc.max_workers = 1; {keys}")).cluster_state("hpc", takes(run))
    };
    let spilled = || queued("pools.hpc.max_wait = '1m'").after("2m").so_far_unshown();
    check(
        "spilling",
        [
            ("the cluster comes first", queued("").after("11m")),
            ("until the wait costs more than a machine", queued("").after("12m")),
            ("which is later where waiting is cheap", queued("pools.gpu.wait_cost = 0.1").after("100m")),
            (
                "or reaches max_wait, by the allocator's timer",
                both("pools.hpc.max_wait = '20s'").showing_upkeep().with(trial("x")).after("20s"),
            ),
            ("the cloud pool's max_wait counts too", queued("pools.gpu.max_wait = '1m'").after("1m")),
            ("a cluster that is known to be slow is not waited for", learnt("", "1h")),
            ("one that is known to be quick enough is", learnt("pools.hpc.max_wait = '5m'", "4m")),
            ("not if it would pass max_wait", learnt("pools.hpc.max_wait = '5m'", "6m")),
            (
                "nor for a short trial, whose machine is cheap",
                both("").cluster_state("hpc", grants_in("4m")).cluster_state("hpc", takes("10s")).with(trial("x")),
            ),
            (
                "a grant is learnt from",
                queued("pools.hpc.max_wait = '5m'").after("4m").granted(1).so_far_unshown().with(trial("y").aged("2m")),
            ),
            (
                "but not one that waited for its allocator",
                (both("pools.hpc.max_wait = '5m'").with(trial("x")).allocator("hpc", |it| it.has_left = true))
                    .after("4m")
                    .allocator("hpc", |it| it.has_left = false)
                    .granted(1)
                    .so_far_unshown()
                    .with(trial("y").aged("2m")),
            ),
            ("the allocation goes once a machine has the trial", spilled().with(machine("i-1", "gpu")).after("10s")),
            ("the machine goes if the allocation comes first", spilled().granted(1)),
            ("a machine that is idle anyway is used", both("").with(machine("i-1", "gpu")).with(trial("x"))),
            ("a short queue waits for a full cluster", full("", "10s").with(trial("y").times(3))),
            (
                "a long one gets machines for its end",
                full("", "10s").with(trial("y").times(20)).so_far_unshown().after("1s"),
            ),
            (
                "what has waited for max_wait spills",
                full("pools.hpc.max_wait = '1m'", "10s").with(trial("y").aged("1m")),
            ),
            ("a silent allocator's work spills", queued("").silence_allocator("hpc").after("3m")),
            ("so does that of a pool that backs off", queued("").job_ends(1, JobEnd::Refused, "Invalid account")),
            (
                "and what the cluster cannot fit",
                both("pools.gpu.labels.site = 'aws'").with(trial("x").needs(r#"{"labels": {"site": "aws"}}"#)),
            ),
            (
                "it stays with the cluster if no machine may start",
                queued("pools.hpc.max_wait = '1m'; max_workers = 0").after("2m"),
            ),
            (
                "an adaptive pool starts nothing for what the cluster serves",
                cluster("pools.gpu.wait_cost = 1").with(trial("x").times(5)).queued(1..=5).after("5m"),
            ),
            (
                "and starts a machine at max_wait",
                cluster("pools.gpu.wait_cost = 0.01; pools.hpc.max_wait = '1m'").with(trial("x")).after("1m"),
            ),
            (
                "a second cluster takes what the first has no room for",
                cluster("pools.hpc.max_workers = 1; pools.pbs.scheduler = 'pbs'").with(trial("x").times(2)),
            ),
        ],
    );
}
