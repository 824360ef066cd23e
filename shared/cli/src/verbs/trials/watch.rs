//! Waits for a batch or an array, with a progress bar.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use spillway_control::store::StoreError;
use spillway_control::view::{BatchView, Census, ViewError};
use spillway_engine::basics::text::quote;
use spillway_engine::basics::time::{MINUTE, SECOND};

use super::members::no_batch;
use super::poll::{INTAKE_PATIENCE, OUTAGE_PATIENCE, Poll};
use super::summary;
use crate::support::deployment::Deployment;
use crate::support::exit::Exit;
use crate::support::output::{self, clean, now};

/// Between two lines where there is no terminal to draw on.
const PLAIN_LINES: Duration = SECOND.saturating_mul(10);
/// A recount finds trials that have joined. It reads much, so it is put off for a second for each this many trials.
const TRIALS_A_SECOND: u32 = 100;

/// It also returns when the batch is held by its failures and nothing of it runs, as only a person can end that.
pub async fn until_ended(deployment: &Deployment, mut census: Census, poll: &mut Poll) -> Result<BatchView> {
    let (store, mut bar) = (&deployment.store, Bar::new());
    let (mut recount_at, mut read_at, mut resting) = (Instant::now(), None::<Instant>, None);
    loop {
        let (began, is_exact) = (Instant::now(), Instant::now() >= recount_at);
        let look = async {
            if is_exact {
                census.recount(store).await?
            } else {
                census.catch_up(store).await?
            };
            census.progress(store, now()).await
        };
        let view = match look.await {
            Err(ViewError::Store(error @ StoreError::Unavailable(_)))
                if read_at.is_some_and(|at| at.elapsed() < OUTAGE_PATIENCE) =>
            {
                bar.say(format!("{error}; trying again"));
                poll.rest(SECOND * 2).await?;
                continue;
            }
            view => view?,
        };
        read_at = Some(Instant::now());
        let counts = view.counts;
        if counts.total == 0 && poll.quiet_for() >= INTAKE_PATIENCE {
            return Err(no_batch(&view.name));
        }
        let is_at_rest = counts.total > 0
            && counts.running == 0
            && (counts.waiting == 0 || (view.state == "held" && view.held_by_failures));
        // A batch has no stated size, so it has ended when no more trials come.
        if is_at_rest && is_exact && resting == Some(counts) {
            drop(bar);
            return Ok(census.view(store, now()).await?);
        }
        resting = is_at_rest.then_some(counts);
        if is_at_rest || counts.total == 0 {
            recount_at = Instant::now();
        } else if is_exact {
            recount_at = Instant::now() + (SECOND * counts.total / TRIALS_A_SECOND).max(SECOND * 5);
        }
        let is_stalled = counts.running == 0 && counts.waiting > 0;
        if is_stalled && bar.wants_a_reason() {
            // The next look reports a table that cannot be read.
            bar.reason = census.reason(store, now()).await.unwrap_or_default();
        }
        bar.show(&view, is_stalled);
        let pause = if is_exact { SECOND } else { (began.elapsed() * 4).clamp(SECOND, MINUTE / 2) };
        // What has ended in time must not be reported as late.
        if is_at_rest { tokio::time::sleep(SECOND).await } else { poll.rest(pause).await? }
    }
}

/// Fails unless every trial has succeeded.
pub fn verdict(view: &BatchView) -> Result<()> {
    let (name, counts) = (quote(&view.name), view.counts);
    Err(Exit::TrialFailed.because(match view.reason.as_ref().filter(|_| counts.waiting > 0) {
        _ if counts.succeeded == counts.total => return Ok(()),
        Some(held) => held.clone(),
        None => format!("{} of {} trials of {name} did not succeed", counts.total - counts.succeeded, counts.total),
    }))
}

struct Bar {
    bar: ProgressBar,
    reason: Option<String>,
    asked_at: Option<Instant>,
    said: Option<(Instant, String)>,
}

impl Bar {
    fn new() -> Bar {
        let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("it is well formed");
        let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        Bar { bar, reason: None, asked_at: None, said: None }
    }

    fn wants_a_reason(&mut self) -> bool {
        let is_due = self.asked_at.is_none_or(|at| at.elapsed() >= PLAIN_LINES);
        self.asked_at = if is_due { Some(Instant::now()) } else { self.asked_at };
        is_due
    }

    fn show(&mut self, view: &BatchView, is_stalled: bool) {
        let (ended, total) = (view.counts.ended(), view.counts.total);
        self.bar.update(|state| {
            state.set_len(total.max(1).into());
            state.set_pos(ended.into());
        });
        let left = view.seconds_left.map(|left| format!("{} left", summary::time_left(left)));
        let cost = (view.cost.micros > 0).then(|| view.cost.to_string());
        let reason = view.reason.clone().or(self.reason.clone().filter(|_| is_stalled));
        let parts = Vec::from_iter([Some(summary::counts(&view.counts)), cost, left, reason].into_iter().flatten());
        self.say(if total == 0 {
            "it has no trial yet".into()
        } else {
            format!("{ended} of {total}: {}", parts.join("; "))
        });
    }

    fn say(&mut self, text: String) {
        let text = clean(&text);
        self.bar.set_message(text.clone());
        if self.bar.is_hidden()
            && self.said.as_ref().is_none_or(|(at, said)| *said != text && at.elapsed() >= PLAIN_LINES)
        {
            output::note(&text);
            self.said = Some((Instant::now(), text));
        }
    }
}
