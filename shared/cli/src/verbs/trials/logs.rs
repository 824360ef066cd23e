//! `spillway logs`: what a trial or an agent wrote, from CloudWatch Logs, so also after its machine is gone.

use std::time::{Duration, Instant};

use serde_json::json;
use spillway_aws::logs::{Line, Logs, Stream};
use spillway_control::store::{Store, read};
use spillway_control::{arrays, view};
use spillway_engine::basics::names::check_worker_name;
use spillway_engine::basics::text::{count, quote};
use spillway_engine::message::MAX_ID_BYTES;
use spillway_engine::model::array::member_id;
use spillway_engine::model::trial::{Attempt, Trial};
use spillway_engine::table::key::Key;

use crate::support::deployment::Common;
use crate::support::exit::{bad_input, not_found};
use crate::support::output;

const POLL: Duration = Duration::from_secs(1);
/// How long after an attempt's end its last lines are waited for. Those of a lost worker never come.
pub const LAST_LINES_PATIENCE: Duration = Duration::from_secs(10);
/// A trial that was submitted a moment ago is still in the queue.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(15);
const MEMBERS_AT_ONCE: usize = 100;

/// Print what a trial wrote, or a worker's own log
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spillway logs t-42 --follow
  spillway logs t-42 --attempt 2 --tail 50
  spillway logs --worker rig-1")]
pub struct Args {
    /// The trial, or an array for the logs of its members, one after the other
    #[arg(required_unless_present = "worker")]
    id: Option<String>,
    /// Print this worker's own log instead, with the output of its set-up
    #[arg(long, value_name = "NAME", conflicts_with_all = ["id", "attempt"])]
    worker: Option<String>,
    /// Go on printing until the trial ends, through its retries
    #[arg(long, short)]
    follow: bool,
    /// Only this attempt, counted from 1
    #[arg(long, value_name = "NUMBER")]
    attempt: Option<u32>,
    /// Begin with only the last lines of each log
    #[arg(long, value_name = "LINES", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    tail: Option<u16>,
    /// Put its time before each line
    #[arg(long, short)]
    timestamps: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let deployment = args.common.open().await?;
    let printer = Printer { args: &args, logs: Logs::new(&deployment.aws, &deployment.name) };
    match &args.id {
        Some(id) if id.is_empty() || id.len() > MAX_ID_BYTES => {
            Err(bad_input(format!("an id has 1 to {MAX_ID_BYTES} bytes")))
        }
        Some(id) => printer.trial_or_array(&deployment.store, id).await,
        None => printer.worker(args.worker.as_deref().unwrap_or_default()).await,
    }
}

struct Printer<'a> {
    args: &'a Args,
    logs: Logs,
}

/// How far one stream has been printed.
struct Cursor {
    stream: Stream,
    trial: Option<String>,
    attempt: Option<u32>,
    /// `None` until the stream is found.
    next: Option<String>,
    is_complete: bool,
}

impl Printer<'_> {
    async fn worker(&self, name: &str) -> anyhow::Result<()> {
        if !name.starts_with("i-") {
            check_worker_name(name).map_err(bad_input)?;
        }
        let mut cursor =
            Cursor { stream: Stream::agent(name), trial: None, attempt: None, next: None, is_complete: false };
        self.catch_up(&mut cursor).await?;
        if cursor.next.is_none() {
            let absent = format!("no agent has logged as {}; `spillway workers` lists the names", quote(name));
            anyhow::ensure!(self.args.follow, not_found(absent));
            output::note(absent);
        }
        if !self.args.follow {
            return Ok(());
        }
        loop {
            tokio::time::sleep(POLL).await;
            self.catch_up(&mut cursor).await?;
        }
    }

    async fn trial_or_array(&self, store: &impl Store, id: &str) -> anyhow::Result<()> {
        let began = Instant::now();
        let mut found = arrays::find(store, id).await?;
        while found.is_none() && self.args.follow && began.elapsed() < ARRIVAL_PATIENCE {
            tokio::time::sleep(POLL).await;
            found = arrays::find(store, id).await?;
        }
        let Some(array) = found.and_then(|trial| trial.array) else { return self.trial(store, id).await };
        let (size, mut passed_over) = (if self.args.follow { array.size } else { array.made }, 0);
        for first in (0..size).step_by(MEMBERS_AT_ONCE) {
            let ids = Vec::from_iter((first..size).take(MEMBERS_AT_ONCE).map(|index| member_id(id, index)));
            let latest = view::latest(store, &ids).await?;
            for member in ids.iter().filter_map(|id| latest.get(id)) {
                let may_run = self.args.follow && member.state.outcome().is_none() && self.args.attempt.is_none();
                if may_run || member.attempts.iter().any(|attempt| self.is_wanted(attempt)) {
                    output::note(format!("=== {}", output::clean(&member.id)));
                    self.trial(store, &member.id).await?;
                } else {
                    passed_over += 1;
                }
            }
        }
        let left_out = (passed_over + array.size - size) as usize;
        (left_out > 0).then(|| output::note(format!("no log of {}", count(left_out, "member"))));
        Ok(())
    }

    fn is_wanted(&self, attempt: &Attempt) -> bool {
        self.args.attempt.is_none_or(|number| number == attempt.number)
    }

    async fn trial(&self, store: &impl Store, id: &str) -> anyhow::Result<()> {
        let mut printed = 0;
        loop {
            let trial = arrays::find(store, id).await?;
            let trial = trial.ok_or_else(|| not_found(format!("there is no trial {}", quote(id))))?;
            let more_may_come = self.args.follow && trial.state.outcome().is_none();
            match trial.attempts.iter().find(|attempt| self.is_wanted(attempt) && attempt.number > printed) {
                Some(attempt) => {
                    if !self.args.common.json && (attempt.number > 1 || trial.attempts.len() > 1) {
                        output::note(format!("--- attempt {} on {}", attempt.number, attempt.worker));
                    }
                    self.attempt(store, id, attempt).await?;
                    printed = attempt.number;
                }
                None if printed > 0 && (self.args.attempt.is_some() || !more_may_come) => return Ok(()),
                None if more_may_come => tokio::time::sleep(POLL).await,
                None => {
                    if let Some(number) = self.args.attempt {
                        return Err(not_found(format!("trial {} has no attempt {number}", quote(id))));
                    }
                    output::note(format!("trial {} is {} and has not run", quote(id), trial.state.name()));
                    return Ok(());
                }
            }
        }
    }

    async fn attempt(&self, store: &impl Store, id: &str, attempt: &Attempt) -> anyhow::Result<()> {
        let stream = Stream::attempt(&attempt.worker, &attempt.id);
        let mut cursor = Cursor {
            stream,
            trial: Some(id.to_owned()),
            attempt: Some(attempt.number),
            next: None,
            is_complete: false,
        };
        let mut last_news = Instant::now();
        loop {
            let trial = read::<Trial>(store, &Key::trial(id)).await?.unwrap_or_default().value;
            let runs = trial.current_attempt().is_some_and(|current| current.id == attempt.id);
            if trial.attempts.iter().any(|stored| stored.id == attempt.id && stored.is_silent) {
                output::note(format!("attempt {} printed nothing", attempt.number));
                return Ok(());
            }
            if self.catch_up(&mut cursor).await? || runs {
                last_news = Instant::now();
            }
            if !self.args.follow || !runs && (cursor.is_complete || last_news.elapsed() > LAST_LINES_PATIENCE) {
                if !runs && !cursor.is_complete {
                    output::note(format!(
                        "the end of attempt {}'s log has not arrived from its worker",
                        attempt.number
                    ));
                }
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Prints all that has arrived, and says whether there was anything.
    async fn catch_up(&self, cursor: &mut Cursor) -> anyhow::Result<bool> {
        let mut any = false;
        loop {
            let page = match self.args.tail.filter(|_| cursor.next.is_none()) {
                // The line that ends an attempt's log is not one of the trial's.
                Some(count) => self.logs.tail(&cursor.stream, count + u16::from(cursor.attempt.is_some())).await?,
                None => self.logs.read(&cursor.stream, cursor.next.clone()).await?,
            };
            cursor.is_complete = page.lines.last().map_or(cursor.is_complete, Line::is_last);
            any |= !page.lines.is_empty();
            let lines: Vec<&Line> = page.lines.iter().filter(|line| !line.is_last()).collect();
            let wanted = self.args.tail.filter(|_| cursor.next.is_none()).map_or(usize::MAX, usize::from);
            lines[lines.len().saturating_sub(wanted)..].iter().try_for_each(|line| self.print(line, cursor))?;
            cursor.next = page.next.or(cursor.next.take());
            if page.at_end {
                return Ok(any);
            }
        }
    }

    fn print(&self, line: &Line, cursor: &Cursor) -> anyhow::Result<()> {
        if self.args.common.json {
            output::json_line(
                &json!({"at": line.at.to_string(), "trial": cursor.trial, "attempt": cursor.attempt, "text": line.text}),
            )
        } else if self.args.timestamps || cursor.attempt.is_none() {
            output::write(&format!("{} {}\n", line.at, disarm(&line.text)))
        } else {
            output::write(&(disarm(&line.text) + "\n"))
        }
    }
}

/// A trial's output must not drive the reader's terminal. Colours are dropped, and other controls but tabs spelt out.
pub fn disarm(text: &str) -> String {
    let mut pieces = text.split("\u{1b}[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m') {
            Some(after_colour) => plain.push_str(after_colour),
            None => plain.extend(["\u{1b}[", piece]),
        }
    }
    plain.split('\t').map(output::clean).collect::<Vec<_>>().join("\t")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_cannot_drive_a_terminal() {
        assert_eq!(disarm("\u{1b}[1;31mred\u{1b}[0m\té\\"), "red\té\\");
        assert_eq!(disarm("\u{1b}[2J\u{1b}]0;x\u{7}\u{9b}"), r"\u{1b}[2J\u{1b}]0;x\u{7}\u{9b}");
    }
}
