//! The commands of OpenPBS and PBS Professional, and the reading of their answers.
//!
//! `qstat`'s JSON can be invalid or incomplete, and its history is off at many sites, so neither is used.

use nix::unistd::{Uid, User};
use spillway_control::allocator::{Listed, Look, Submitted};
use spillway_engine::allocator::just_submitted;
use spillway_engine::model::allocator::{JobEnd, JobState, Request};

use super::command::{Ran, run, words};
use super::folder::{JobFolder, OUTPUT, SCRIPT};

pub const PROGRAMS: [&str; 4] = ["qsub", "qstat", "qselect", "qdel"];
/// In lower case. The server did not answer, and may have taken the job all the same.
const NO_ANSWER: [&str; 6] =
    ["cannot connect", "connection re", "timed out", "communication failure", "end of file", "protocol error"];
const CAPPED: [&str; 2] = ["would exceed", "maximum number of jobs"];
/// What is said of an id whose job has gone. The exit code is then not 0, though the others were dealt with.
const GONE: [&str; 2] = ["Unknown Job Id", "Job has finished"];

/// The pool's own come first, so that ours hold.
pub fn submit_args(request: &Request, job_name: &str, folder: &JobFolder) -> Vec<String> {
    let seconds = request.time_limit.0.as_secs();
    let walltime = format!("walltime={:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let (output, script) = (folder.path(OUTPUT), folder.path(SCRIPT));
    // Without -S the script would be read by the user's login shell, which may be tcsh.
    let ours = ["-N", job_name, "-l", &walltime, "-r", "n", "-S", "/bin/bash", "-j", "oe", "-o", &output, &script];
    [request.submit_args.clone(), words(ours)].concat()
}

pub async fn submit(args: &[String]) -> Submitted {
    read_submit(&run("qsub", args).await)
}

fn read_submit(ran: &Ran) -> Submitted {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| ran.err.to_lowercase().contains(phrase));
    match (ran.code, ran.out.lines().map(str::trim).rfind(|line| is_id(line))) {
        (Some(0), Some(id)) => Submitted::Job(id.to_owned()),
        (Some(0), None) => Submitted::InDoubt(format!("qsub gave no job id: {}", ran.said())),
        (None, _) => Submitted::InDoubt(ran.said()),
        _ if says(&NO_ANSWER) => Submitted::InDoubt(ran.said()),
        _ if says(&CAPPED) => Submitted::Capped(ran.said()),
        _ => Submitted::Refused(ran.said()),
    }
}

/// Such as `53.server`.
fn is_id(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_@:".contains(c))
}

fn has_answered(ran: &Ran) -> bool {
    let mut complaints = ran.err.lines().filter(|line| !line.trim().is_empty()).peekable();
    let is_of_gone_job = |line: &str| GONE.iter().any(|phrase| line.contains(phrase));
    ran.is_ok() || ran.code.is_some() && complaints.peek().is_some() && complaints.all(is_of_gone_job)
}

/// Without ids `qstat` would fetch every job of the site, so a search asks for the user's ids first.
pub async fn list(look: &Look) -> Result<Vec<Listed>, String> {
    let mut ids = look.ids.clone();
    if look.is_search {
        let listed = User::from_uid(Uid::current()).ok().flatten().map(|user| user.name);
        let user = listed.or_else(|| std::env::var("USER").ok()).ok_or("this user has no name; set USER")?;
        let ran = run("qselect", &words(["-u", &user])).await;
        if !ran.is_ok() {
            return Err(ran.said());
        }
        ids.extend(ran.out.lines().map(str::trim).filter(|id| is_id(id)).map(str::to_owned));
        ids.sort();
        ids.dedup();
    }
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let ran = run("qstat", &[words(["-f"]), ids].concat()).await;
    if has_answered(&ran) { Ok(read_jobs(&ran.out)) } else { Err(ran.said()) }
}

/// Each job is a line `Job Id: ID` and indented lines `name = value`. A long one goes on after a tab.
fn read_jobs(text: &str) -> Vec<Listed> {
    let text = format!("\n{}", text.replace("\n\t", ""));
    let read = |block: &str| {
        let field = |name: &str| block.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" = "));
        let comment = field("comment");
        let state = match (field("job_state")?, comment) {
            ("Q", None) => just_submitted(),
            ("H", None) => JobState::Queued { reason: "held".to_owned(), is_hopeless: false },
            ("Q" | "H" | "W" | "T", _) => {
                let reason = comment.unwrap_or("waiting").to_owned();
                let is_hopeless = reason.starts_with("Can Never Run") || reason.contains("too many failed attempts");
                JobState::Queued { reason, is_hopeless }
            }
            ("F" | "C" | "M", _) => {
                JobState::Ended { how: JobEnd::Exited, said: comment.unwrap_or("finished").to_owned(), output: None }
            }
            _ => JobState::Running,
        };
        Some(Listed { id: block.lines().next()?.trim().to_owned(), job_name: field("Job_Name")?.to_owned(), state })
    };
    text.split("\nJob Id:").skip(1).filter_map(read).collect()
}

pub async fn cancel(ids: &[String]) -> Result<(), String> {
    let ran = run("qdel", ids).await;
    if has_answered(&ran) { Ok(()) } else { Err(ran.said()) }
}

/// PBS cannot check a job without taking it, so it is submitted on hold, and deleted.
pub async fn check(args: &[String]) -> Result<String, String> {
    match submit(&[&words(["-h"]), args].concat()).await {
        Submitted::Job(id) => match cancel(std::slice::from_ref(&id)).await {
            Ok(()) => Ok(format!("it took the job on hold, as {id}, which is deleted again")),
            Err(cause) => Err(format!("it took the job on hold, but did not delete it; run `qdel {id}`: {cause}")),
        },
        Submitted::InDoubt(cause) => Err(format!("{cause}; if a held job is left, delete it")),
        Submitted::Refused(said) | Submitted::Capped(said) => Err(said),
    }
}

#[cfg(test)]
mod tests {
    use super::super::command::ran;
    use super::*;

    #[test]
    fn a_submit_is_a_job_a_refusal_a_cap_or_in_doubt() {
        assert_eq!(read_submit(&ran(0, "53.server\n", "")), Submitted::Job("53.server".into()));
        let read = |said| read_submit(&ran(38, "", said));
        assert!(matches!(read("qsub: Job violates queue and/or server resource limits"), Submitted::Refused(_)));
        assert!(matches!(read("qsub: would exceed queue generic's per-user limit"), Submitted::Capped(_)));
        assert!(matches!(read("qsub: cannot connect to server pbs (errno=15010)"), Submitted::InDoubt(_)));
    }

    #[test]
    fn a_job_that_has_gone_is_an_answer_and_a_server_that_has_is_none() {
        let gone =
            "qstat: Unknown Job Id 1.pbs\nqstat: 2.pbs Job has finished, use -x or -H to obtain historical job\n";
        assert!(has_answered(&ran(153, "", gone)));
        assert!(!has_answered(&ran(255, "", &format!("{gone}qstat: cannot connect to server pbs (errno=15010)"))));
        assert!(!has_answered(&ran(1, "", "")));
    }

    #[test]
    fn long_lines_are_joined() {
        let text = "Job Id: 7.pbs\n    Job_Name = spillway-lab\n\t-1\n    job_state = Q\n    comment = Can Never Run: In\n\
                    \tsufficient amount of resource: ncpus\n\nJob Id: 8.pbs\n    Job_Name = b\n    job_state = E\n";
        let [first, second] = &read_jobs(text)[..] else { panic!() };
        let reason = "Can Never Run: Insufficient amount of resource: ncpus".to_owned();
        assert_eq!((&*first.id, &*first.job_name), ("7.pbs", "spillway-lab-1"));
        assert_eq!(
            (&first.state, &second.state),
            (&JobState::Queued { reason, is_hopeless: true }, &JobState::Running)
        );
    }
}
