//! What is read in each round. Nothing here changes anything, and the events queue is never read.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use spillway_aws::logs::{Line, Logs, Stream};
use spillway_control::load;
use spillway_control::store::{Store, read};
use spillway_control::view::ViewError;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::config::selftest::{self, Output};
use spillway_engine::model::event::Event;
use spillway_engine::model::trial::{Attempt, Trial, TrialState};
use spillway_engine::model::worker::Worker;
use spillway_engine::plan::{Explanation, Wait, explain};
use spillway_engine::table::key::Key;
use spillway_engine::table::snapshot::Snapshot;

use super::subject::Subject;
use crate::support::output::now;

/// Far more than a built-in trial writes.
const LOG_LINES: u16 = 50;

/// The whole deployment, as the scaler would see it.
pub struct Scene {
    pub now: Time,
    pub snapshot: Snapshot,
    pub explanation: Explanation,
}

/// The two trials of one pool.
#[derive(Clone, Debug, Default)]
pub struct Trials {
    /// It runs to its end. `None` until intake has recorded it.
    pub first: Option<Trial>,
    /// It runs until it is cancelled.
    pub second: Option<Trial>,
    pub output: Option<Output>,
    /// The first one's last event is still in the outbox.
    pub is_unsent: bool,
    /// Of each one's latest attempt, by the trial's id.
    pub logs: BTreeMap<String, Result<Log, String>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Log {
    pub has_greeting: bool,
    /// The agent will add no more.
    pub is_closed: bool,
}

impl Scene {
    pub fn new(snapshot: Snapshot, now: Time) -> Scene {
        Scene { explanation: explain(&snapshot, now), snapshot, now }
    }

    pub fn worker(&self, name: &str) -> Option<&Worker> {
        self.snapshot.workers.get(name).map(|stored| &stored.value)
    }

    pub fn workers_in<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Worker> {
        self.snapshot.all_workers().filter(move |worker| worker.pool == pool)
    }

    pub fn wait_of(&self, trial: &Trial) -> Option<&Wait> {
        (trial.state == TrialState::Waiting).then(|| self.explanation.of(&trial.entry()))
    }
}

impl Trials {
    pub fn recorded(&self) -> impl Iterator<Item = &Trial> {
        self.first.iter().chain(&self.second)
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.recorded().flat_map(|trial| &trial.attempts)
    }

    pub fn log(&self, id: &str) -> Log {
        self.logs.get(id).and_then(|log| log.as_ref().ok()).copied().unwrap_or_default()
    }
}

/// The trials come first, so that the scene is never older than they are.
pub async fn look(store: &impl Store, logs: &Logs, subjects: Vec<&Subject>) -> Result<(Scene, Vec<Trials>)> {
    let trials = try_join_all(subjects.into_iter().map(|subject| trials(store, logs, subject))).await?;
    let snapshot = load::snapshot(store).await?.ok_or(ViewError::NotConfigured)?;
    Ok((Scene::new(snapshot, now()), trials))
}

async fn trials(store: &impl Store, logs: &Logs, subject: &Subject) -> Result<Trials> {
    let trial = async |id: &str| read::<Trial>(store, &Key::trial(id)).await.map(|found| found.map(|t| t.value));
    let (first, second) = futures::try_join!(trial(&subject.first), trial(&subject.second))?;
    let mut trials = Trials { first, second, ..Trials::default() };
    if let Some((first, outcome)) = trials.first.as_ref().and_then(|first| Some((first, first.state.outcome()?))) {
        let event = Event { id: Some(first.id.clone()), seq: first.seq, ..Event::default() };
        trials.is_unsent = store.get(&event.into_write(outcome.at).key).await?.is_some();
        let output = read::<Json>(store, &Key::output(&first.id)).await?;
        trials.output = output.and_then(|output| serde_json::from_str(output.value.text()).ok());
    }
    for trial in trials.first.iter().chain(&trials.second) {
        let Some(attempt) = trial.attempts.last() else { continue };
        let page = logs.tail(&Stream::attempt(&attempt.worker, &attempt.id), LOG_LINES).await;
        let log = page.map(|page| Log {
            has_greeting: page.lines.iter().any(|line| line.text == selftest::greeting(&trial.id)),
            is_closed: page.lines.iter().any(Line::is_last),
        });
        trials.logs.insert(trial.id.clone(), log.map_err(|error| error.to_string()));
    }
    Ok(trials)
}
