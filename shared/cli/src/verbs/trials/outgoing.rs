//! Messages that are all checked before any is sent. They wait in a temporary file, so that memory does not grow with
//! their size.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use spillway_engine::basics::json::Json;
use spillway_engine::basics::text::{digest, quote};
use spillway_engine::basics::time::SECOND;
use spillway_engine::config::Config;
use spillway_engine::message::{Message, Submit};
use spillway_engine::model::release;
use spillway_engine::table::key::Key;
use spillway_engine::transition::{admit, note_expected};
use tempfile::SpooledTempFile;

use super::pieces::OnLine;
use super::poll::{self, Poll, WINDOW};
use crate::support::deployment::Deployment;
use crate::support::exit::bad_input;
use crate::support::output::now;
use crate::support::sender::BATCH_MESSAGES;
use crate::support::{files, releases};

/// After this many, the rest of a file is not worth reading.
pub const MAX_PROBLEMS: usize = 20;
/// Each id takes about 50 bytes of memory.
const MAX_MESSAGES: usize = 1_000_000;
const KEPT_IN_MEMORY: usize = 4 << 20;
/// Intakes run side by side, and a free worker takes whatever is recorded first. So each of the first few calls waits
/// until the one before is recorded. By then there is a queue, and that keeps the order.
const CALLS_IN_STEP: usize = 10;
const STEP_PATIENCE: Duration = SECOND.saturating_mul(5);
const NO_ROOM: &str = "cannot keep the messages in a temporary file; set TMPDIR to a folder with room for them";

pub struct Outgoing {
    config: Config,
    /// Each is its line, a space, its body and a NUL, which JSON cannot hold.
    spool: BufWriter<SpooledTempFile>,
    count: usize,
    spooled: usize,
    /// The digest of each submit's content, by the digest of its id.
    submits: BTreeMap<u128, u128>,
    /// The ids of the trials that are only expected.
    notices: BTreeSet<String>,
    problems: Vec<OnLine<String>>,
    /// What an older function would not understand.
    novelties: BTreeSet<&'static str>,
}

impl Outgoing {
    pub fn new(config: &Config) -> Outgoing {
        let (config, spool) = (config.clone(), BufWriter::new(SpooledTempFile::new(KEPT_IN_MEMORY)));
        let (submits, notices, problems, novelties) = Default::default();
        Outgoing { config, spool, count: 0, spooled: 0, submits, notices, problems, novelties }
    }

    /// All that was added, repeats included.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn submit_count(&self) -> usize {
        self.submits.len()
    }

    pub fn notices(&self) -> Vec<&str> {
        self.notices.iter().map(String::as_str).collect()
    }

    /// Whether there is no point in adding more.
    pub fn is_hopeless(&self) -> bool {
        self.problems.len() > MAX_PROBLEMS || self.count > MAX_MESSAGES
    }

    /// Takes a message, or the reason that a line is none.
    pub fn add(&mut self, line: usize, message: Result<Message, String>) -> Result<()> {
        self.count += 1;
        match message.and_then(|message| self.body(&message)) {
            Ok(Some(body)) => {
                write!(self.spool, "{line} {body}\0").context(NO_ROOM)?;
                self.spooled += 1;
            }
            Ok(None) => {}
            Err(problem) => self.problems.push((line, problem)),
        }
        Ok(())
    }

    /// `None` for a submit that was added before.
    fn body(&mut self, message: &Message) -> Result<Option<String>, String> {
        if self.count > MAX_MESSAGES {
            return Err(format!("the limit is {MAX_MESSAGES} messages at a time; split the file"));
        }
        let body = message.to_body().map_err(|rejection| rejection.reason)?;
        match message {
            Message::Submit(submit) => {
                self.novelties.extend(release::new_in_submit(submit));
                let number = |hex: &str| u128::from_str_radix(hex, 16).map_err(|error| error.to_string());
                let (id, content) = (number(&digest(&submit.id))?, number(&submit.digest)?);
                match self.submits.get(&id) {
                    None => self.submits.insert(id, content),
                    Some(above) if *above == content => return Ok(None),
                    Some(_) => return Err(format!("the id {} is used above with other content", quote(&submit.id))),
                };
            }
            Message::Expect(expect) => {
                note_expected(expect, now(), false, None, &self.config).map_err(|rejection| rejection.reason)?;
                self.notices.insert(expect.id.clone());
            }
            Message::Cancel(_) => {}
            Message::Keep(_) | Message::Stop(_) => self.novelties.extend([release::SERVICE]),
        }
        Ok(Some(body))
    }

    fn bodies(&mut self) -> Result<impl Iterator<Item = Result<OnLine<String>>> + use<'_>> {
        self.spool.rewind().context(NO_ROOM)?;
        Ok(BufReader::new(self.spool.get_mut()).split(0).map(|record| {
            let record = String::from_utf8(record?)?;
            let Some((line, body)) = record.split_once(' ') else { bail!("the temporary file is damaged") };
            Ok((line.parse()?, body.to_owned()))
        }))
    }

    /// Without their inputs, which are large and which no further check looks at.
    pub fn submits(&mut self) -> Result<impl Iterator<Item = Result<OnLine<Submit>>> + use<'_>> {
        let submit = |body: Result<OnLine<String>>| {
            let (line, body) = body?;
            Ok(submit_in(&body).map(|submit| (line, Submit { input: Json::default(), ..submit })))
        };
        Ok(self.bodies()?.map(submit).filter_map(Result::transpose))
    }

    /// Puts each submit to the rule that intake applies. Returns how many are repeats, or all that is wrong.
    pub async fn vet(&mut self, deployment: &Deployment) -> Result<Result<usize, Vec<OnLine<String>>>> {
        // Behind a line that is wrong anyway, a long file is not worth the reads.
        let most = if self.problems.is_empty() { usize::MAX } else { WINDOW * 5 };
        let (config, mut problems, mut repeats) = (self.config.clone(), std::mem::take(&mut self.problems), 0);
        let mut submits = self.submits()?.take(most);
        while problems.len() <= MAX_PROBLEMS {
            let window: Vec<OnLine<Submit>> = submits.by_ref().take(WINDOW * 4).collect::<Result<_>>()?;
            if window.is_empty() {
                break;
            }
            let stored = poll::stored(deployment, window.iter().map(|(_, submit)| submit.id.as_str())).await?;
            for (line, submit) in window {
                match admit(&submit, stored.get(&Key::trial(&submit.id)), None, &config, now()) {
                    Ok(writes) => repeats += usize::from(writes.is_empty()),
                    Err(rejection) => problems.push((line, rejection.reason)),
                }
            }
        }
        problems.sort();
        Ok(if problems.is_empty() { Ok(repeats) } else { Err(problems) })
    }

    pub async fn send(&mut self, deployment: &Deployment) -> Result<()> {
        releases::require(deployment, &Vec::from_iter(self.novelties.clone())).await?;
        let mut sender = deployment.sender(self.spooled).await?;
        let mut bodies = self.bodies()?.map(|body| body.map(|(_, body)| body)).peekable();
        for _ in 0..CALLS_IN_STEP {
            let step: Vec<String> = bodies.by_ref().take(BATCH_MESSAGES).collect::<Result<_>>()?;
            let ids = Vec::from_iter(step.iter().filter_map(|body| Some(submit_in(body)?.id)));
            sender.send(step.into_iter().map(Ok)).await?;
            if bodies.peek().is_none() || !is_soon_recorded(deployment, &ids).await {
                break;
            }
        }
        sender.send(bodies).await
    }
}

/// Without a file, all that is sent was made from the flags, and the first problem stands for the rest.
pub fn refusal(file: Option<&Path>, mut problems: Vec<OnLine<String>>) -> anyhow::Error {
    problems.dedup();
    let Some(file) = file else {
        return bad_input(format!("rejected: {}", problems.first().map_or("", |(_, problem)| problem)));
    };
    let listed = problems.iter().take(MAX_PROBLEMS).map(|(line, problem)| format!("\n  line {line}: {problem}"));
    let more = if problems.len() > MAX_PROBLEMS { "\n  and more" } else { "" };
    bad_input(format!("nothing was sent, because of {}:{}{more}", files::name_of(file), listed.collect::<String>()))
}

fn submit_in(body: &str) -> Option<Submit> {
    if let Ok(Message::Submit(submit)) = Message::parse(body) { Some(*submit) } else { None }
}

async fn is_soon_recorded(deployment: &Deployment, ids: &[String]) -> bool {
    let mut poll = Poll::new(Some(STEP_PATIENCE));
    while let Ok(stored) = poll::stored(deployment, ids.iter().map(String::as_str)).await {
        if stored.len() == ids.len() {
            return true;
        }
        if poll.pause(false).await.is_err() {
            break;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_added_comes_back_once_and_in_order_from_the_disk() {
        let config = Config::parse("name = 'a'\ntasks.t.command = ['true']\npools.own.base = true").unwrap();
        let mut outgoing = Outgoing::new(&config);
        let body =
            |n: usize| format!("{{\"id\":\"{n} \\u0000\",\"task\":\"t\",\"input\":[\n\"{}\"]}}", "x".repeat(200_000));
        let expect = r#"{"action": "expect", "id": "a", "task": "typo"}"#.to_owned();
        let others = [body(7), body(8).replace('x', "y"), expect];
        for (line, text) in (0..30).map(body).chain(others).enumerate() {
            outgoing.add(line, Ok(Message::parse(&text).unwrap())).unwrap();
        }
        let bodies: Vec<OnLine<String>> = outgoing.bodies().unwrap().map(Result::unwrap).collect();
        assert!(bodies == Vec::from_iter((0..30).map(body).enumerate()) && outgoing.spool.get_ref().is_rolled());
        let [(31, taken), (32, unknown)] = &outgoing.problems[..] else { panic!("{:?}", outgoing.problems) };
        assert!(taken.contains("used above") && unknown.contains("no task \"typo\""));
    }
}
