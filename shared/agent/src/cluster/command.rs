//! Running a scheduler's command, which may hang for as long as its controller does.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use spillway_engine::basics::text::tail;
use spillway_engine::basics::time::show;
use spillway_engine::model::allocator::MAX_SAID_BYTES;
use tokio::process::Command;

use super::environment;

/// Slurm gives up by itself after 10 to 20 s, and says more than a timeout can.
const TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Clone, Debug, Default)]
pub struct Ran {
    /// `None` if it hung or was killed, and so may have done anything.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn is_ok(&self) -> bool {
        self.code == Some(0)
    }

    /// Its complaint, on one line. A site's filter may print a banner first, so it is the end that is kept.
    pub fn said(&self) -> String {
        let text = if self.err.trim().is_empty() { &self.out } else { &self.err };
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        match self.code {
            Some(code) if lines.is_empty() => format!("it exited with {code}, and said nothing"),
            None if lines.is_empty() => "it was killed".to_owned(),
            _ => tail(&lines.join("; "), MAX_SAID_BYTES).to_owned(),
        }
    }
}

/// Without a shell, and in a process group of its own, so that Ctrl-C does not cut a submit short.
pub async fn run(program: &str, args: &[String]) -> Ran {
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(environment::for_commands(std::env::vars_os()));
    command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let (code, err) = match tokio::time::timeout(TIMEOUT, command.output()).await {
        Ok(Ok(ran)) => return Ran { code: ran.status.code(), out: text(ran.stdout), err: text(ran.stderr) },
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => (Some(127), not_installed(program)),
        Ok(Err(error)) => (Some(126), format!("cannot run {program}: {error}")),
        Err(_) => (None, format!("{program} did not answer in {}", show(TIMEOUT))),
    };
    Ran { code, out: String::new(), err }
}

pub fn not_installed(program: &str) -> String {
    format!("{program} is not on the PATH; run the allocator on a login node, with the scheduler's module loaded")
}

pub fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

#[cfg(test)]
pub fn ran(code: i32, out: &str, err: &str) -> Ran {
    Ran { code: Some(code), out: out.to_owned(), err: err.to_owned() }
}
