//! Slurm's commands, and the reading of their answers.

use std::time::Duration;

use nix::unistd::Uid;
use spillway_control::allocator::{Listed, Submitted};
use spillway_engine::allocator::just_submitted;
use spillway_engine::basics::time::show;
use spillway_engine::model::allocator::{JobEnd, JobState, Request};

use super::command::{Ran, run, words};
use super::folder::{JobFolder, OUTPUT, SCRIPT};

pub const PROGRAMS: [&str; 3] = ["sbatch", "squeue", "scancel"];
/// The controller did not answer, and may have taken the job all the same.
const NO_ANSWER: [&str; 7] = [
    "timed out",
    "Unable to contact",
    "Zero Bytes",
    "Communication ",
    "Connection re",
    "Unexpected message",
    "standby mode",
];
/// `QOSMaxSubmitJobPerUserLimit`, `AssocGrpSubmitJobsLimit` and their kin, and the controller's `MaxJobCount`.
const CAPPED: [&str; 3] = ["SubmitJob", "MaxJobCount", "temporarily un"];
/// With these a job waits until somebody changes it or the cluster.
const HOPELESS: [&str; 15] = [
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "PartitionConfig",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "AccountNotAllowed",
    "QOSNotAllowed",
    "DependencyNeverSatisfied",
    "ReservationDeleted",
    "MaxMemPerLimit",
    "requeued held",
    "QOSMin",
    "PerJob",
    "PerNode",
];

/// The pool's own come first, so that ours hold.
pub fn submit_args(request: &Request, job_name: &str, folder: &JobFolder) -> Vec<String> {
    let ours = [
        "--parsable".to_owned(),
        // A job that ran again would be a second worker of one name.
        "--no-requeue".to_owned(),
        format!("--job-name={job_name}"),
        format!("--time={}", request.time_limit.0.as_secs().div_ceil(60)),
        format!("--output={}", folder.path(OUTPUT).replace('%', "%%")),
        folder.path(SCRIPT),
    ];
    request.submit_args.iter().cloned().chain(ours).collect()
}

/// Jobs that were sent to another cluster have to be looked for there.
fn cluster_flag(request: &Request) -> Option<String> {
    let args = &request.submit_args;
    let value = args.iter().enumerate().rev().find_map(|(at, arg)| match arg.as_str() {
        "-M" | "--cluster" | "--clusters" => args.get(at + 1).map(String::as_str),
        _ => ["--clusters=", "--cluster=", "-M"].iter().find_map(|flag| arg.strip_prefix(flag)),
    });
    value.map(|value| format!("--clusters={value}"))
}

pub async fn submit(args: &[String]) -> Submitted {
    read_submit(&run("sbatch", args).await)
}

fn read_submit(ran: &Ran) -> Submitted {
    // A site's wrapper may print more, or drop --parsable.
    let lines = ran.out.lines().map(|line| line.trim().trim_start_matches("Submitted batch job "));
    let id = lines.filter_map(|line| line.split(';').next()).rfind(|id| is_id(id));
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| ran.err.contains(phrase));
    match (ran.code, id) {
        (Some(0), Some(id)) => Submitted::Job(id.to_owned()),
        (Some(0), None) => Submitted::InDoubt(format!("sbatch gave no job id: {}", ran.said())),
        (None | Some(129..=159), _) => Submitted::InDoubt(ran.said()),
        _ if says(&NO_ANSWER) => Submitted::InDoubt(ran.said()),
        _ if says(&CAPPED) => Submitted::Capped(ran.said()),
        _ => Submitted::Refused(ran.said()),
    }
}

fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}

/// Slurm answers a question about one user's jobs from far less than one about all.
pub async fn list(request: &Request) -> Result<Vec<Listed>, String> {
    let mut args = words(["--noheader", "--all", "--states=all", "--format=%i|%T|%j|%r"]);
    args.extend([format!("--user={}", Uid::current())].into_iter().chain(cluster_flag(request)));
    let ran = run("squeue", &args).await;
    if ran.is_ok() { Ok(ran.out.lines().filter_map(read_line).collect()) } else { Err(ran.said()) }
}

fn read_line(line: &str) -> Option<Listed> {
    let [id, state, job_name, reason] = line.trim().splitn(4, '|').collect::<Vec<_>>()[..] else { return None };
    let ended = |how| {
        let said = if reason == "None" { state.to_owned() } else { format!("{state} ({reason})") };
        JobState::Ended { how, said, output: None }
    };
    let state = match state {
        "PENDING" if reason == "None" => just_submitted(),
        // While its nodes boot, the job is still waiting.
        "CONFIGURING" => JobState::Queued { reason: state.to_owned(), is_hopeless: false },
        "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => {
            let is_hopeless = HOPELESS.iter().any(|part| reason.contains(part));
            JobState::Queued { reason: reason.to_owned(), is_hopeless }
        }
        "COMPLETED" | "FAILED" | "OUT_OF_MEMORY" => ended(JobEnd::Exited),
        "CANCELLED" | "DEADLINE" | "REVOKED" => ended(JobEnd::Cancelled),
        "TIMEOUT" => ended(JobEnd::TimeLimit),
        "PREEMPTED" => ended(JobEnd::Preempted),
        "NODE_FAIL" | "BOOT_FAIL" => ended(JobEnd::NodeFailed),
        // COMPLETING and SUSPENDED too, and whatever a later Slurm adds: it may still have processes.
        _ => JobState::Running,
    };
    is_id(id).then(|| Listed { id: id.to_owned(), job_name: job_name.to_owned(), state })
}

pub async fn cancel(request: &Request, ids: &[String]) -> Result<(), String> {
    let ran = run("scancel", &Vec::from_iter(cluster_flag(request).into_iter().chain(ids.iter().cloned()))).await;
    if ran.is_ok() { Ok(()) } else { Err(ran.said()) }
}

/// Makes no job. `--test-only` passes a time above the partition's limit, so that is looked up too.
pub async fn check(request: &Request, args: &[String]) -> Result<String, String> {
    let ran = run("sbatch", &[&words(["--test-only"]), args].concat()).await;
    if !ran.is_ok() {
        return Err(ran.said());
    }
    let Some(partition) = ran.err.rsplit_once(" in partition ").and_then(|(_, rest)| rest.split_whitespace().next())
    else {
        return Ok(ran.said());
    };
    let mut args = words(["--noheader", "--format=%l", &format!("--partition={partition}")]);
    args.extend(cluster_flag(request));
    match run("sinfo", &args).await.out.lines().find_map(read_limit).filter(|most| *most < request.time_limit.0) {
        Some(most) => Err(format!(
            "partition {partition} allows {}, and time_limit is {}: unless your QOS lifts that, the job would wait \
             for ever, as PartitionTimeLimit",
            show(most),
            request.time_limit
        )),
        None => Ok(ran.said()),
    }
}

/// `[[DAYS-]HOURS:]MINUTES:SECONDS`.
fn read_limit(text: &str) -> Option<Duration> {
    let parts = text.trim().rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    parts.map(|(part, unit)| Some(Duration::from_secs(part.parse::<u64>().ok()?.checked_mul(unit)?))).sum()
}

#[cfg(test)]
mod tests {
    use super::super::command::ran;
    use super::*;

    #[test]
    fn a_submit_is_a_job_a_refusal_a_cap_or_in_doubt() {
        let failed = "sbatch: error: Batch job submission failed: ";
        let kind = |code, out, err: &str| {
            let read = read_submit(&ran(code, out, err));
            format!("{read:?}").split('(').next().unwrap().to_owned()
        };
        for out in ["17\n", "17;gpu\n", "3 jobs of yours are queued\nSubmitted batch job 17\n"] {
            assert_eq!(read_submit(&ran(0, out, "")), Submitted::Job("17".into()));
        }
        assert_eq!(kind(0, "welcome", ""), "InDoubt");
        for (said, expected) in [
            ("Invalid partition name specified", "Refused"),
            ("Socket timed out on send/recv operation", "InDoubt"),
            ("Unable to contact slurm controller (connect failure)", "InDoubt"),
            ("Resource temporarily unavailable", "Capped"),
        ] {
            assert_eq!(kind(1, "", &format!("{failed}{said}\n")), expected, "{said}");
        }
        // The last line is the same for a cap and for a job that is too large.
        let policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";
        for (limit, expected) in [("QOSMaxSubmitJobPerUserLimit", "Capped"), ("QOSMaxCpuPerJobLimit", "Refused")] {
            assert_eq!(kind(1, "", &format!("sbatch: error: {limit}\n{failed}{policy}\n")), expected);
        }
    }

    #[test]
    fn a_job_has_ended_only_when_slurm_says_so() {
        let state = |line: &str| read_line(line).map(|job| job.state);
        let queued = |reason: &str, is_hopeless| Some(JobState::Queued { reason: reason.into(), is_hopeless });
        assert_eq!(state("7|PENDING|a|Resources"), queued("Resources", false));
        assert_eq!(state("7|PENDING|a|QOSMaxJobsPerUserLimit"), queued("QOSMaxJobsPerUserLimit", false));
        assert_eq!(state("7|PENDING|a|PartitionTimeLimit"), queued("PartitionTimeLimit", true));
        assert_eq!(state("7|COMPLETING|a|None"), Some(JobState::Running));
        let said = "FAILED (NonZeroExitCode)".to_owned();
        assert_eq!(
            state("7|FAILED|a|NonZeroExitCode"),
            Some(JobState::Ended { how: JobEnd::Exited, said, output: None })
        );
        assert_eq!((state("CLUSTER: gpu"), state("8_[1-9]|PENDING|a|None")), (None, None));
    }

    #[test]
    fn a_partitions_limit_is_read_in_each_form() {
        let limits = ["30:00", "1:00:00", "2-00:00:00", "infinite"].map(|text| read_limit(text).map(show));
        assert_eq!(limits.each_ref().map(Option::as_deref), [Some("30m"), Some("1h"), Some("2d"), None]);
    }
}
