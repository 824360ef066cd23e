//! The script of a job. It is made of the allocator's own words, each quoted, and reads the rest from private files.

use std::collections::BTreeMap;

use spillway_engine::config::Scheduler;
use spillway_engine::model::allocator::Request;

use super::folder::{ENVIRONMENT, JobFolder, SETUP};

/// What is the same for every job of an allocator.
#[derive(Clone, Debug)]
pub struct Origin {
    pub deployment: String,
    pub pool: String,
    /// This program.
    pub agent: String,
    /// Where the allocator was started, and so where a task's `./run.sh` is looked for.
    pub folder: String,
}

pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./@=:,+".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn exports(variables: &BTreeMap<String, String>) -> String {
    variables.iter().map(|(name, value)| format!("export {name}={}\n", quoted(value))).collect()
}

/// A shell's set-up is sourced, so that what it loads and exports reaches the agent and its trials.
fn reading_of(setup: &str) -> String {
    let Some(line) = setup.trim_start().lines().next().and_then(|line| line.strip_prefix("#!")) else {
        return ".".to_owned();
    };
    let is_shell = line.split_whitespace().any(|word| matches!(word.rsplit('/').next(), Some("sh" | "bash")));
    let words = line.trim().splitn(2, ' ').map(|word| quoted(word.trim()));
    if is_shell { ".".to_owned() } else { Vec::from_iter(words).join(" ") }
}

pub fn script(origin: &Origin, request: &Request, name: &str, folder: &JobFolder) -> String {
    let flags = [
        format!("--deployment={}", origin.deployment),
        format!("--pool={}", origin.pool),
        format!("--name={name}"),
        format!("--allocation={}", folder.0.display()),
        format!("--exit-when-idle={}s", request.idle_timeout.0.as_secs()),
    ];
    let flags = flags.map(|flag| quoted(&flag)).join(" \\\n  ");
    let (agent, home, environment) = (quoted(&origin.agent), quoted(&origin.folder), quoted(&folder.path(ENVIRONMENT)));
    let (limit, margin) = (request.time_limit.0.as_secs(), request.margin().as_secs());
    let of_scheduler = match request.scheduler {
        Scheduler::Slurm => {
            "\
# Slurm says so from 23.02 on. It may be sooner, as with --time-min.
spillway_end=$((${SLURM_JOB_END_TIME:-spillway_end} < spillway_end ? SLURM_JOB_END_TIME : spillway_end))
# A job that was given no GPU leaves the node's alone.
export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-}
"
        }
        Scheduler::Pbs => "",
    };
    let setup = request.setup.as_ref().map_or(String::new(), |setup| {
        format!(
            r#"trap 'echo "spillway: the setup of the pool ended the job, with exit code $?" >&2' EXIT
{} {}
trap - EXIT
"#,
            reading_of(setup),
            quoted(&folder.path(SETUP))
        )
    });
    format!(
        r#"#!/bin/bash
set -e -o pipefail
spillway_end=$(($(date +%s) + {limit}))
{of_scheduler}. {environment}
cd {home} || echo "spillway: going on in $PWD" >&2
{setup}# The agent leaves {margin} s early, so that its trials can store their checkpoints.
spillway_left=$((spillway_end - {margin} - $(date +%s)))
((spillway_left > 0)) || {{ echo "spillway: the setup used up the time_limit" >&2; exit 1; }}
exec {agent} \
  {flags} \
  --time-limit="${{spillway_left}}s"
"#
    )
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Output};

    use spillway_engine::basics::time::{HOUR, MINUTE, Span};

    use super::*;

    /// Runs a job whose agent only prints its arguments and `$FROM_SETUP`.
    fn run(setup: &str, variables: &[(&str, String)]) -> (Output, String) {
        let temporary = tempfile::tempdir().unwrap();
        let folder = JobFolder(temporary.path().join("it's $(touch bad) `touch bad`"));
        std::fs::create_dir(&folder.0).unwrap();
        let (agent, home) = ("agent".to_owned(), folder.path(""));
        let origin = Origin { deployment: "lab".into(), pool: "cluster".into(), agent, folder: home };
        let request = Request {
            scheduler: Scheduler::Slurm,
            submit_args: Vec::new(),
            time_limit: Span(HOUR),
            setup: Some(setup.to_owned()),
            idle_timeout: Span(MINUTE),
        };
        folder.write(SETUP, setup).unwrap();
        let stand_in = r#"exec() { printf '%s\n' "$FROM_SETUP" "$HTTPS_PROXY" "$@"; }"#;
        let proxy = BTreeMap::from([("HTTPS_PROXY".to_owned(), "http://a:';touch bad@proxy".to_owned())]);
        folder.write(ENVIRONMENT, &(exports(&proxy) + stand_in)).unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-c", &script(&origin, &request, "cluster@0123456789", &folder)]).current_dir(&folder.0);
        let output = bash.env_remove("SLURM_JOB_END_TIME").envs(variables.iter().cloned()).output().unwrap();
        assert!(!folder.0.join("bad").exists());
        (output, folder.0.display().to_string())
    }

    fn seconds_left(output: &Output) -> u64 {
        let text = String::from_utf8_lossy(&output.stdout);
        text.rsplit_once("--time-limit=").unwrap().1.trim().trim_end_matches('s').parse().unwrap()
    }

    #[test]
    fn every_word_stays_a_word_and_the_setup_reaches_the_agent() {
        let (output, folder) = run("#!/usr/bin/env bash\nset -u\nexport FROM_SETUP=cuda", &[]);
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.starts_with("cuda\nhttp://a:';touch bad@proxy\nagent\n--deployment=lab\n"), "{output:?}");
        assert!(text.contains(&format!("\n--allocation={folder}\n")), "{text}");
        assert!((3400..=3480).contains(&seconds_left(&output)), "{text}");
    }

    #[test]
    fn an_earlier_end_that_slurm_names_counts() {
        let soon = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 600;
        assert!((400..=480).contains(&seconds_left(&run("", &[("SLURM_JOB_END_TIME", soon.to_string())]).0)));
        let (output, _) = run("", &[("SLURM_JOB_END_TIME", (soon - 590).to_string())]);
        assert!(String::from_utf8_lossy(&output.stderr).contains("used up the time_limit"), "{output:?}");
    }

    #[test]
    fn a_setup_that_fails_is_named_and_starts_no_agent() {
        for (setup, code) in [("false\necho on", 1), ("exit 0", 0), ("#!/usr/bin/env false\n", 1)] {
            let (output, _) = run(setup, &[]);
            let said = format!("the setup of the pool ended the job, with exit code {code}");
            assert!(output.stdout.is_empty() && String::from_utf8_lossy(&output.stderr).contains(&said), "{output:?}");
        }
    }
}
