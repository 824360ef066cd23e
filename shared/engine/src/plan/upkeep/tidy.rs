//! Deletes records that have done their work, so that what a pass reads stays the size of the fleet.

use std::time::Duration;

use crate::basics::names;
use crate::basics::time::{MINUTE, Time};
use crate::model::news::ProviderNews;
use crate::model::worker::{Worker, WorkerState};
use crate::plan::Change;
use crate::plan::provider::ec2::{groups, machine, warming};
use crate::table::key::Key;
use crate::table::snapshot::Snapshot;
use crate::table::{Expected, Versioned, Write};

/// Long enough that no stale listing can make a new worker of a machine that is gone.
const TOMBSTONE: Duration = MINUTE.saturating_mul(5);

pub(in crate::plan) fn tidy(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    let workers = snapshot.workers.values().filter_map(|stored| forget(snapshot, stored, now));
    let provider_news = snapshot.provider_news.iter().filter(|(_, news_item)| is_absorbed(snapshot, news_item, now));
    let provider_news = provider_news.map(|(name, _)| Write::delete(Key::stored_provider_news(name)));
    let expected_trials = snapshot.expected_trials.iter().filter(|(_, stored)| stored.value.expires <= now);
    let expected_trials = expected_trials
        .map(|(id, stored)| Write::delete(Key::expected_trial(id)).expecting(Expected::Version(stored.version)));
    // A machine that no group lists writes its status again if it is alive. A dead one must not keep the scaler looking.
    let strangers = snapshot.statuses.iter().filter(|(mailbox, _)| {
        snapshot.groups.read().is_some()
            && names::instance_of(mailbox).is_some_and(|id| !snapshot.workers.contains_key(id))
    });
    let strangers = strangers.map(|(mailbox, stored)| {
        let mut change = Change::of(Write::delete(Key::status(mailbox)).expecting(Expected::Version(stored.version)));
        change.writes.extend(warming::setup_ahead(snapshot, mailbox, &stored.value, now));
        change
    });
    let learnt = snapshot.learnt.keys().filter(|pool| !snapshot.config.pools.contains_key(*pool));
    let learnt = learnt.map(|pool| Write::delete(Key::learnt(pool)));
    workers.chain(strangers).chain(provider_news.chain(expected_trials).chain(learnt).map(Change::of)).collect()
}

/// The earlier stages had nothing left to take from the news, unless their record could not be written.
fn is_absorbed(snapshot: &Snapshot, news_item: &ProviderNews, now: Time) -> bool {
    let early = match news_item {
        ProviderNews::Launch { launch, .. } => launch.started_at > now,
        // It was read ahead, for when the machine is given up.
        ProviderNews::Console { instance, .. } => {
            snapshot.workers.get(instance).is_some_and(|it| matches!(it.value.state, WorkerState::Booting { .. }))
        }
        ProviderNews::Machine { .. } => false,
    };
    let unlisted_yet = matches!(news_item, ProviderNews::Launch { launch, .. } if now.since(launch.started_at) < TOMBSTONE)
        && machine::subject(news_item).is_some_and(|instance| !snapshot.workers.contains_key(instance));
    snapshot.set_aside.is_empty() && !early && !unlisted_yet
}

fn forget(snapshot: &Snapshot, stored: &Versioned<Worker>, now: Time) -> Option<Change> {
    let worker = &stored.value;
    let WorkerState::Gone(parting) = &worker.state else { return None };
    if now.since(parting.at) < TOMBSTONE || !worker.meter.unbilled.is_empty() {
        return None;
    }
    let mut keys = vec![Key::orders(&worker.mailbox), Key::worker_setup(&worker.mailbox)];
    if let Some(machine) = &worker.machine {
        // A group may list a dead machine for minutes, and one listing may leave it out. Enrolled again, it would be
        // charged again from its launch, for as long as that can be looked up.
        let is_listed =
            snapshot.groups.read()?.get(&machine.group).is_some_and(|it| it.instance(&worker.name).is_some());
        let has_left = !is_listed && now.since(machine.unlisted_since?) >= TOMBSTONE;
        if !has_left || now.since(worker.came_at) <= groups::LAUNCH_HISTORY {
            return None;
        }
        keys.extend([Key::status(&worker.mailbox), Key::drain(&worker.name)]);
    }
    let mut change = Change::of(Write::delete(Key::worker(&worker.name)).expecting(Expected::Version(stored.version)));
    change.writes.extend(keys.into_iter().map(Write::delete));
    Some(change)
}
