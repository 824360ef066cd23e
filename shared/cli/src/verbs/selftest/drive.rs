//! The rounds: read the deployment, let each pool's test decide, make its calls, and say how it goes.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use futures::future::join_all;
use spillway_aws::explain;
use spillway_aws::logs::Logs;
use spillway_control::cancel::cancel_trial;
use spillway_control::cloud::{Fleet, SystemClock};
use spillway_control::settings::drain_worker;
use spillway_control::store::Store;
use spillway_engine::basics::time::{MINUTE, SECOND, Time, show};
use spillway_engine::model::trial::Cancel;
use spillway_engine::table::Write;
use spillway_fleet::AutoScaling;
use tokio::signal::unix::SignalKind;

use super::case::{Act, End, Failure};
use super::course::{CANCELLER, Course};
use super::look::{Scene, Trials, look};
use super::remedy;
use super::scrub::Scrubber;
use crate::support::deployment::Deployment;
use crate::support::output::{self, now};
use crate::support::signals;

/// A step that has just begun is looked at often, so that a quick one is timed fairly.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = SECOND.saturating_mul(3);
/// A laptop's network may drop for a while during a boot.
const UNREADABLE: Duration = MINUTE.saturating_mul(2);
const WORTH_TELLING: Duration = SECOND.saturating_mul(5);

/// Until every test is over and cleared up, or a second signal comes.
pub async fn drive(deployment: &Deployment, courses: &mut [Course], scrubber: &Scrubber) -> Result<()> {
    let mut signals = signals::to_stop(&[SignalKind::hangup()])?;
    let is_interrupted = Cell::new(false);
    // The first signal lets the round finish, so that it is known what has been sent.
    let second_signal = async {
        signals.next().await;
        is_interrupted.set(true);
        output::note("interrupted; clearing up. Press Ctrl-C again to leave at once");
        signals.next().await;
    };
    tokio::select! {
        () = rounds(deployment, courses, scrubber, &is_interrupted) => {}
        () = second_signal => {}
    }
    courses.iter_mut().for_each(|course| course.stop(End::Interrupted, now()));
    Ok(())
}

async fn rounds(deployment: &Deployment, courses: &mut [Course], scrubber: &Scrubber, is_interrupted: &Cell<bool>) {
    // If Auto Scaling does not say, the scaler's word is waited for.
    if let Ok(groups) = AutoScaling::new(&deployment.aws, &deployment.name).groups().await {
        for subject in courses.iter_mut().map(|course| &mut course.subject) {
            subject.lacks_group = groups.iter().all(|group| group.pool != subject.pool);
        }
    }
    let logs = Logs::new(&deployment.aws, &deployment.name);
    let mut told = vec![Told::default(); courses.len()];
    let (mut read_at, mut news_at) = (now(), now());
    while !courses.iter().all(Course::is_over) {
        let seen = look(&deployment.store, &logs, courses.iter().map(|course| &course.subject).collect()).await;
        if is_interrupted.get() {
            courses.iter_mut().for_each(|course| course.stop(End::Interrupted, now()));
        }
        match seen {
            Ok((scene, trials)) => {
                read_at = scene.now;
                let each = courses.iter_mut().zip(&trials);
                join_all(each.map(|(course, trials)| play(deployment, course, &scene, trials))).await;
            }
            Err(error) if now().since(read_at) >= UNREADABLE => {
                for course in courses.iter_mut() {
                    course.fail(Failure::new(format!("the table cannot be read: {error:#}"), remedy::CALL), now());
                    course.tidying.give_up("the table cannot be read");
                }
            }
            Err(_) => {}
        }
        for line in courses.iter().zip(&mut told).flat_map(|(course, told)| told.news(course, now())) {
            output::note(scrubber.scrub(&line));
            news_at = now();
        }
        tokio::time::sleep((now().since(news_at) / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

async fn play(deployment: &Deployment, course: &mut Course, scene: &Scene, trials: &Trials) {
    let mut error = None;
    for act in course.advance(scene, trials) {
        error = error.or(perform(deployment, scene, act).await.err().map(|error| format!("{error:#}")));
    }
    match error {
        _ if course.end.is_some() => course.tidying.note(error),
        Some(error) => course.fail(Failure::new(error, remedy::CALL), now()),
        None => {}
    }
}

async fn perform(deployment: &Deployment, scene: &Scene, act: Act) -> Result<()> {
    let store = &deployment.store;
    match act {
        Act::Send(messages) => deployment.send(&messages).await?,
        Act::Cancel(id) => {
            let cancel = Cancel { at: now(), by: Some(CANCELLER.to_owned()), ..Cancel::default() };
            cancel_trial(store, &SystemClock, &id, &cancel, scene.snapshot.config.retention.0).await?;
        }
        Act::Drain(machine) => drain_worker(store, &machine, now()).await?,
        // The report does without a console that does not come.
        Act::FetchConsole => drop(deployment.invoke("lifecycle").await),
        Act::DeleteRecords(keys) => store.commit(&keys.into_iter().map(Write::delete).collect::<Vec<_>>()).await?,
        Act::DeleteLog(stream) => {
            let call = aws_sdk_cloudwatchlogs::Client::new(&deployment.aws).delete_log_stream();
            if let Err(error) =
                call.log_group_name(stream.group(&deployment.name)).log_stream_name(stream.name).send().await
                && !error.as_service_error().is_some_and(|error| error.is_resource_not_found_exception())
            {
                bail!("CloudWatch Logs: {}", explain(&error));
            }
        }
    }
    Ok(())
}

/// How much of one test's progress has been printed.
#[derive(Clone, Default)]
struct Told {
    steps: usize,
    wait: Option<String>,
    has_ended: bool,
    left: Vec<String>,
}

impl Told {
    fn news(&mut self, course: &Course, now: Time) -> Vec<String> {
        let mut lines = Vec::new();
        for finished in &course.finished[self.steps..] {
            let (name, took) = (finished.step.name(), show(finished.took));
            lines.extend(finished.detail.as_ref().map(|detail| format!("{name} ({took}): {detail}")));
        }
        self.steps = course.finished.len();
        if course.waits_for != self.wait && now.since(course.step_began) >= WORTH_TELLING {
            self.wait.clone_from(&course.waits_for);
            lines.extend(self.wait.as_ref().map(|wait| format!("waiting: {wait}")));
        }
        if let Some((end, at)) = &course.end {
            if let (End::Failed(failure), Some(step), false) = (end, course.step(), self.has_ended) {
                lines.push(format!("{} failed: {}", step.name(), failure.cause));
            }
            self.has_ended = true;
            if !course.is_over() && course.tidying.left != self.left && now.since(*at) >= WORTH_TELLING {
                self.left.clone_from(&course.tidying.left);
                lines.extend(self.left.first().map(|left| format!("clearing up {left}")));
            }
        }
        lines.into_iter().map(|line| format!("{}: {line}", course.subject.pool)).collect()
    }
}
