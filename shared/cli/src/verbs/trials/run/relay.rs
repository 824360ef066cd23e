//! Shows one trial as if it ran here: why it waits, and then its log, through its retries.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use spillway_aws::logs::{Line, Logs, Stream};
use spillway_control::store::read;
use spillway_engine::basics::text::quote;
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::model::mailbox::AttemptId;
use spillway_engine::model::trial::{Attempt, Code, Trial};
use spillway_engine::table::key::Key;

use crate::support::deployment::Deployment;
use crate::support::output::{self, clean};
use crate::verbs::trials::follow;
use crate::verbs::trials::logs::{LAST_LINES_PATIENCE, disarm};
use crate::verbs::trials::poll::{OUTAGE_PATIENCE, Poll};

/// A trial that prints sooner than this needs no explaining.
const UNEXPLAINED: Duration = Duration::from_millis(1500);

struct Relay<'a> {
    deployment: &'a Deployment,
    id: &'a str,
    logs: Logs,
    /// Standard output is kept for JSON.
    is_json: bool,
    /// Those whose logs have been printed to their ends.
    done: BTreeSet<AttemptId>,
    cursor: Option<Cursor>,
    /// When the trial last changed its state, and last did that or printed.
    changed_at: Instant,
    news_at: Instant,
    explain_at: Instant,
    /// What was last said, with its code and time.
    said: Option<(String, String, Instant)>,
}

/// How far an attempt's log has been printed.
struct Cursor {
    attempt: AttemptId,
    next: Option<String>,
    has_printed: bool,
    is_complete: bool,
    has_ended: bool,
}

/// Returns the trial once it has ended.
pub async fn until_ended(deployment: &Deployment, id: &str, poll: &Poll, is_json: bool) -> Result<Trial> {
    let (logs, now) = (Logs::new(&deployment.aws, &deployment.name), Instant::now());
    let (done, cursor, said) = Default::default();
    let explain_at = now + UNEXPLAINED;
    let mut relay =
        Relay { deployment, id, logs, is_json, done, cursor, changed_at: now, news_at: now, explain_at, said };
    let mut read_at = now;
    loop {
        match relay.look().await {
            Ok(Some(trial)) => return Ok(trial),
            Ok(None) => read_at = Instant::now(),
            Err(error) if read_at.elapsed() < OUTAGE_PATIENCE => relay.say("outage", format!("{error}; trying again")),
            Err(error) => return Err(error.context(format!("lost sight of {}, which goes on", quote(id)))),
        }
        poll.rest(relay.pause()).await?;
    }
}

impl Relay<'_> {
    /// Quick just after a change. AWS allows a whole account only some tens of reads of logs a second.
    fn pause(&self) -> Duration {
        (self.changed_at.elapsed() / 20).min(SECOND).max(self.news_at.elapsed() / 20).clamp(SECOND / 20, SECOND * 2)
    }

    async fn look(&mut self) -> Result<Option<Trial>> {
        let trial = read::<Trial>(&self.deployment.store, &Key::trial(self.id)).await?;
        let trial = trial.context("the trial is no longer in the table")?.value;
        for attempt in trial.attempts.iter().filter(|attempt| !attempt.is_lined_up || attempt.outcome.is_some()) {
            if !self.done.contains(&attempt.id) && !self.follow(attempt, &trial).await? {
                break;
            }
        }
        if trial.state.outcome().is_some() {
            return Ok(self.cursor.is_none().then_some(trial));
        }
        if !self.cursor.as_ref().is_some_and(|cursor| cursor.has_printed) && Instant::now() >= self.explain_at {
            // This reads all that the scaler does.
            self.explain_at = Instant::now() + (self.changed_at.elapsed() / 5).clamp(SECOND * 2, MINUTE / 2);
            if let Some((code, text)) = follow::why(self.deployment, self.id).await {
                self.say(&code, text);
            }
        }
        Ok(None)
    }

    /// Prints what has arrived of this attempt's log. True once no more will.
    async fn follow(&mut self, attempt: &Attempt, trial: &Trial) -> Result<bool> {
        if self.cursor.as_ref().is_none_or(|cursor| cursor.attempt != attempt.id) {
            let (next, has_printed, is_complete, has_ended) = Default::default();
            self.cursor = Some(Cursor { attempt: attempt.id.clone(), next, has_printed, is_complete, has_ended });
            (self.changed_at, self.news_at) = (Instant::now(), Instant::now());
            if attempt.number > 1 {
                output::note(format!("--- attempt {} on {}", attempt.number, clean(&attempt.worker)));
            }
        }
        let (stream, Some(cursor)) = (Stream::attempt(&attempt.worker, &attempt.id), &mut self.cursor) else {
            return Ok(false);
        };
        let mut is_at_end = attempt.is_silent;
        while !is_at_end {
            let page = self.logs.read(&stream, cursor.next.clone()).await?;
            for line in &page.lines {
                print(line, self.is_json)?;
                (cursor.is_complete, self.news_at) = (line.is_last(), Instant::now());
                cursor.has_printed = true;
            }
            (cursor.next, is_at_end) = (page.next.or(cursor.next.take()), page.at_end);
        }
        let Some(outcome) = &attempt.outcome else { return Ok(false) };
        if !std::mem::replace(&mut cursor.has_ended, true) {
            (self.changed_at, self.news_at) = (Instant::now(), Instant::now());
        }
        // One that was cancelled before it started has no log at all.
        let may_have_none = outcome.code == Code::Cancelled && cursor.next.is_none();
        let patience = if may_have_none { SECOND * 2 } else { LAST_LINES_PATIENCE };
        if !attempt.is_silent && !cursor.is_complete {
            if self.news_at.elapsed() < patience {
                return Ok(false);
            } else if !may_have_none {
                output::note("the end of the log has not arrived from the worker");
            }
        }
        if trial.state.outcome().is_none() || trial.attempts.last() != Some(attempt) {
            output::note(format!("attempt {}: {}", attempt.number, outcome.reason.lines().next().unwrap_or_default()));
        }
        self.done.insert(attempt.id.clone());
        (self.cursor, self.explain_at) = (None, Instant::now() + UNEXPLAINED);
        Ok(true)
    }

    /// A reason whose words alone change, as with a count of seconds, is not news each time.
    fn say(&mut self, code: &str, text: String) {
        let is_known = |(known, words, at): &(String, String, Instant)| {
            known == code && (*words == text || at.elapsed() < SECOND * 15)
        };
        if !self.said.as_ref().is_some_and(is_known) {
            output::note(clean(&text));
            self.said = Some((code.to_owned(), text, Instant::now()));
        }
    }
}

fn print(line: &Line, is_json: bool) -> Result<()> {
    match line {
        _ if line.is_last() => {}
        _ if line.is_note() || is_json => output::note(disarm(&line.text).replace('\t', "    ")),
        _ => output::write(&(disarm(&line.text) + "\n"))?,
    }
    Ok(())
}
