//! Follows trials through the table, from before they are sent to their end.
//!
//! A rejection goes to the events queue, which is not ours to read. So each submit is put to the same rule that intake
//! applies, before it is sent and again for as long as it has not been recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use spillway_control::arrays;
use spillway_control::store::Store;
use spillway_control::view::{self, BatchView, Census, Origin, TrialResult};
use spillway_engine::basics::text::{count, quote};
use spillway_engine::basics::time::{SECOND, parse_duration};
use spillway_engine::message::Submit;
use spillway_engine::table::Item;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::transition::admit;

use super::members::last_tries;
use super::outgoing::Outgoing;
use super::poll::{INTAKE_PATIENCE, LONG_INTAKE_PATIENCE, OUTAGE_PATIENCE, Poll, WINDOW, stored};
use super::{list, show, summary, watch};
use crate::support::deployment::Deployment;
use crate::support::exit::{Exit, bad_input, not_found};
use crate::support::output::{self, clean, now};

#[derive(Debug, Default, clap::Args)]
pub struct Waiting {
    /// Wait for the outcome, and exit with 4 unless it is success
    #[arg(long, short)]
    pub wait: bool,
    /// Stop waiting after this long, and exit with 5
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "wait")]
    pub wait_timeout: Option<Duration>,
}

#[derive(Clone)]
pub enum Sent {
    /// A trial or an array.
    One,
    Many,
    /// A sweep, which goes by the name of its batch.
    Batch(String),
}

/// Sees submits that were sent into the table, and to their end if that is asked for. Then prints them.
pub async fn report(
    deployment: &Deployment,
    sent: &mut Outgoing,
    waiting: &Waiting,
    json: bool,
    shape: Sent,
) -> Result<()> {
    let (mut ids, single) = (Vec::new(), matches!(shape, Sent::One));
    for submit in sent.submits()? {
        let (_, Submit { id, .. }) = submit?;
        if waiting.wait || json || matches!(shape, Sent::Batch(_)) { ids.push(id) } else { output::print(clean(&id))? }
    }
    if let (Sent::Batch(name), false) = (&shape, waiting.wait || json) {
        output::print(clean(name))?;
    }
    if let ([id], true) = (&ids[..], waiting.wait) {
        output::note(format!("submitted {}", clean(id)));
    }
    let mut poll = Poll::new(waiting.wait_timeout);
    until_noticed(deployment, sent.notices(), &mut poll).await?;
    if waiting.wait {
        await_recorded(deployment, sent, &mut poll).await?;
        return match shape {
            Sent::Batch(name) => see_batch_out(deployment, &name, &mut poll, json).await,
            _ => see_out(deployment, &ids, &mut poll, json, single).await,
        };
    }
    until_recorded(deployment, sent, &mut poll, INTAKE_PATIENCE).await?.into_iter().for_each(output::note);
    if json { print_as_sent(deployment, &ids, single).await } else { Ok(()) }
}

async fn print_as_sent(deployment: &Deployment, ids: &[String], single: bool) -> Result<()> {
    let known = view::results(&deployment.store, ids, now()).await?;
    let mut known: BTreeMap<String, TrialResult> =
        known.into_iter().map(|found| (found.trial.id.clone(), found)).collect();
    let in_transit = |id: &String| {
        let (reason, code) = ("it is on the queue, and not recorded yet".to_owned(), "sent".to_owned());
        let trial = view::TrialView { id: id.clone(), state: "waiting", reason, code, ..Default::default() };
        TrialResult { trial, output: None }
    };
    let results: Vec<TrialResult> = ids.iter().map(|id| known.remove(id).unwrap_or_else(|| in_transit(id))).collect();
    match &results[..] {
        [result] if single => output::json(result),
        _ => output::json(&results),
    }
}

pub async fn await_recorded(deployment: &Deployment, sent: &mut Outgoing, poll: &mut Poll) -> Result<()> {
    let late = until_recorded(deployment, sent, poll, LONG_INTAKE_PATIENCE).await?;
    late.map_or(Ok(()), |late| Err(Exit::TimedOut.because(late)))
}

/// Returns what to say if some had not been seen in the table when patience ran out.
async fn until_recorded(
    deployment: &Deployment,
    sent: &mut Outgoing,
    poll: &mut Poll,
    patience: Duration,
) -> Result<Option<String>> {
    let (mut unseen, mut window) = (sent.submit_count(), Vec::new());
    let mut submits = sent.submits()?;
    while unseen > 0 && poll.quiet_for() < patience {
        for submit in submits.by_ref().take(WINDOW - window.len()) {
            window.push(submit?.1);
        }
        let ids = window.iter().map(|submit| submit.id.as_str());
        // They have been sent, and an error here would have people send them again.
        let Ok((stored, config)) = futures::try_join!(stored(deployment, ids), deployment.config()) else {
            poll.pause(false).await?;
            continue;
        };
        let before = unseen;
        for submit in std::mem::take(&mut window) {
            match admit(&submit, stored.get(&Key::trial(&submit.id)), None, &config, now()) {
                Ok(writes) if writes.is_empty() => unseen -= 1,
                Ok(_) => window.push(submit),
                Err(rejection) => return Err(bad_input(format!("{} was rejected: {rejection}", quote(&submit.id)))),
            }
        }
        poll.pause(unseen < before).await?;
    }
    Ok((unseen > 0).then(|| still_queued(count(unseen, "trial"))))
}

/// A notice counts as recorded once it, or its trial, can be shown.
async fn until_noticed(deployment: &Deployment, mut unseen: Vec<&str>, poll: &mut Poll) -> Result<()> {
    let keys_of = |id: &&str| [Key::expected_trial(id), Key::trial(id)];
    while !unseen.is_empty() && poll.quiet_for() < INTAKE_PATIENCE {
        let before = unseen.len();
        let window = unseen.split_off(before.saturating_sub(WINDOW));
        let keys = Vec::from_iter(window.iter().flat_map(keys_of));
        let found = deployment.store.get_many(&keys).await.unwrap_or_default();
        let found = BTreeSet::from_iter(found.into_iter().map(|item| item.key));
        unseen.extend(window.into_iter().filter(|id| !keys_of(id).iter().any(|key| found.contains(key))));
        poll.pause(unseen.len() < before).await?;
    }
    if !unseen.is_empty() {
        output::note(still_queued(count(unseen.len(), "notice")));
    }
    Ok(())
}

fn still_queued(what: impl Display) -> String {
    format!("the queue holds {what} not yet seen in the table; if that lasts, run `spillway doctor`")
}

async fn see_batch_out(deployment: &Deployment, name: &str, poll: &mut Poll, json: bool) -> Result<()> {
    let view = watch::until_ended(deployment, Census::of_batch(name, None), poll).await?;
    let origins = if json { view::batch_origins(&deployment.store, name).await? } else { Vec::new() };
    conclude_whole(deployment, &view, &origins, json).await
}

/// A sweep is told in a few lines. Its JSON is still that of its trials, each as its latest retry.
async fn conclude_whole(deployment: &Deployment, view: &BatchView, origins: &[Origin], json: bool) -> Result<()> {
    if json {
        let ids = Vec::from_iter(origins.iter().flat_map(Origin::ids));
        let rows = view::batch_rows(&deployment.store, &ids, now()).await?;
        output::json(&Vec::from_iter(rows.into_iter().map(|row| row.latest)))?;
    } else {
        summary::print(view, false)?;
    }
    watch::verdict(view)
}

/// Waits for these trials and arrays, and for their retries. Then prints them, and fails unless all have succeeded.
pub async fn see_out(deployment: &Deployment, ids: &[String], poll: &mut Poll, json: bool, single: bool) -> Result<()> {
    let (mut waited, mut arrays) = (Vec::new(), Vec::new());
    until_known(deployment, ids, poll).await?;
    loop {
        let latest = view::latest(&deployment.store, ids).await?;
        let last = Vec::from_iter(ids.iter().map(|id| latest.get(id).map_or(id, |trial| &trial.id).clone()));
        if last == waited {
            break;
        }
        arrays.clear();
        for head in latest.values().filter(|trial| trial.array.is_some()) {
            let view = watch::until_ended(deployment, Census::of_array(head), poll).await?;
            if single || view.counts.waiting > 0 {
                return conclude_whole(deployment, &view, &[Origin::of(head)], json).await;
            }
            arrays.push(Origin::of(head));
        }
        until_ended(deployment, &last, poll).await?;
        waited = last;
    }
    let mut all = Vec::new();
    for (id, last) in ids.iter().zip(waited) {
        if let Some(array) = arrays.iter().find(|array| array.id == last) {
            let members = array.ids();
            let mut latest = view::latest(&deployment.store, &members).await?;
            all.extend(members.iter().filter_map(|id| Some(latest.remove(id)?.id)));
            continue;
        } else if *id != last {
            output::note(format!("{} was retried, and {} counts instead", quote(id), quote(&last)));
        }
        all.push(last);
    }
    let mut seen = BTreeSet::new();
    all.retain(|id| seen.insert(id.clone()));
    conclude(deployment, &all, json, single).await
}

/// The first of the ids under which nothing is stored, and which no array has yet to make.
async fn unknown<'a>(
    deployment: &Deployment,
    ids: &[&'a str],
    stored: &BTreeMap<Key, Item>,
) -> Result<Option<&'a str>> {
    for id in ids.iter().filter(|id| !stored.contains_key(&Key::trial(id))) {
        if arrays::find(&deployment.store, id).await?.is_none() {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// Whether an id is an array's shows only once it is recorded.
async fn until_known(deployment: &Deployment, ids: &[String], poll: &mut Poll) -> Result<()> {
    let first = Vec::from_iter(ids.iter().take(WINDOW).map(String::as_str));
    while poll.quiet_for() < INTAKE_PATIENCE {
        if unknown(deployment, &first, &stored(deployment, first.iter().copied()).await?).await?.is_none() {
            break;
        }
        poll.pause(false).await?;
    }
    Ok(())
}

/// An id that is unknown may be on its way through the queue, so it is given a little time.
pub async fn until_ended(deployment: &Deployment, ids: &[String], poll: &mut Poll) -> Result<()> {
    let mut pending: Vec<&str> = ids.iter().map(String::as_str).collect();
    let (mut read_at, mut told, mut all_known_at) = (None::<Instant>, Told::default(), None);
    while !pending.is_empty() {
        let window = pending[..WINDOW.min(pending.len())].to_vec();
        let stored = match stored(deployment, window.iter().copied()).await {
            Ok(stored) => stored,
            Err(error) if read_at.is_some_and(|at| at.elapsed() < OUTAGE_PATIENCE) => {
                told.say(format!("{error}; trying again"));
                poll.pause(false).await?;
                continue;
            }
            Err(error) => return Err(error),
        };
        read_at = Some(Instant::now());
        let record = |id: &str| stored.get(&Key::trial(id)).map(|item| &item.record);
        if poll.quiet_for() >= INTAKE_PATIENCE && all_known_at != Some(pending.len()) {
            if let Some(unknown) = unknown(deployment, &window, &stored).await? {
                return Err(not_found(format!("there is no trial {}", quote(unknown))));
            }
            all_known_at = Some(pending.len());
        }
        let is_live = |id: &&str| match record(id) {
            Some(Record::Trial(trial)) => trial.state.outcome().is_none(),
            other => other.is_none(),
        };
        let before = pending.len();
        pending.splice(..window.len(), window.iter().copied().filter(is_live));
        if !pending.is_empty() {
            told.progress(deployment, ids, pending.len()).await;
        }
        poll.pause(pending.len() < before).await?;
    }
    Ok(())
}

/// What was last said about the wait, and when it was last looked into.
#[derive(Default)]
struct Told {
    text: String,
    at: Option<Instant>,
}

impl Told {
    fn say(&mut self, text: String) {
        if text != self.text {
            output::note(clean(&text));
            self.text = text;
        }
    }

    async fn progress(&mut self, deployment: &Deployment, ids: &[String], pending: usize) {
        let interval = if std::io::stderr().is_terminal() { SECOND * 3 } else { SECOND * 30 };
        if self.at.is_some_and(|at| at.elapsed() < interval) {
            return;
        }
        self.at = Some(Instant::now());
        if ids.len() > 1 {
            return self.say(format!("{} of {} have ended", ids.len() - pending, ids.len()));
        }
        if let Some((_, text)) = why(deployment, &ids[0]).await {
            self.say(text);
        }
    }
}

/// The code of a trial's state, and that in words. `None` if the table cannot be read, which the wait itself reports.
pub async fn why(deployment: &Deployment, id: &str) -> Option<(String, String)> {
    let found = view::results(&deployment.store, &[id.to_owned()], now()).await.ok()?;
    let Some(TrialResult { trial, .. }) = found.first() else {
        return Some((String::new(), "it is not recorded yet".to_owned()));
    };
    if trial.code == "dependencies"
        && let Ok(Some(story)) = view::story(&deployment.store, id, None, now()).await
        && let Some(stuck) = show::held_up(&story)
    {
        return Some((trial.code.clone(), format!("waiting for {stuck}")));
    }
    Some((trial.code.clone(), format!("{}: {}", trial.state, list::reason_with_progress(trial))))
}

/// Prints ended trials, and fails unless each has succeeded or was retried among them.
pub async fn conclude(deployment: &Deployment, ids: &[String], json: bool, single: bool) -> Result<()> {
    let results = view::results(&deployment.store, ids, now()).await?;
    match ids {
        [id] if single => show::print(deployment, id, json).await?,
        _ if json => output::json(&results)?,
        _ => list::print_table(results.iter().map(|result| &result.trial))?,
    }
    let last = last_tries(&Vec::from_iter(results.iter().map(|result| &result.trial)));
    if last.len() < results.len() && !json {
        output::note(format!(
            "{} had been retried, and the retries count instead",
            count(results.len() - last.len(), "trial")
        ));
    }
    match &last.iter().filter(|trial| trial.state != "succeeded").collect::<Vec<_>>()[..] {
        [] => Ok(()),
        [trial] => Err(Exit::TrialFailed.because(format!("{} did not succeed", quote(&trial.id)))),
        many => Err(Exit::TrialFailed.because(format!("{} of {} trials did not succeed", many.len(), last.len()))),
    }
}
