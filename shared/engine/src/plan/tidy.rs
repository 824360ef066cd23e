//! Deletes records that have done their work, so that what a pass reads stays the size of the fleet.

use std::time::Duration;

use super::{Change, machine, warming};
use crate::key::Key;
use crate::names;
use crate::snapshot::Snapshot;
use crate::state::Note;
use crate::table::{Expected, Versioned, Write};
use crate::time::{MINUTE, Time};
use crate::worker::{Standing, Worker};

/// Long enough that no stale listing can make a new worker of a machine that is gone.
const TOMBSTONE: Duration = MINUTE.saturating_mul(5);

pub(super) fn tidy(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    let workers = snapshot.touched_workers().filter_map(|(_, stored)| forget(snapshot, stored, now));
    let notes = snapshot.notes.iter().filter(|(_, note)| is_absorbed(snapshot, note, now));
    let notes = notes.map(|(name, _)| Write::delete(Key::stored_note(name)));
    let notices = snapshot.notices.iter().filter(|(_, stored)| stored.value.expires <= now);
    let notices =
        notices.map(|(id, stored)| Write::delete(Key::notice(id)).expecting(Expected::Version(stored.version)));
    // A machine that no group lists writes its status again if it is alive. A dead one must not keep the scaler looking.
    let strangers = snapshot.touched_statuses().filter(|(mailbox, _)| {
        snapshot.groups.read().is_some()
            && names::instance_of(mailbox).is_some_and(|id| !snapshot.workers.contains_key(id))
    });
    let strangers = strangers.map(|(mailbox, stored)| {
        let mut change = Change::of(Write::delete(Key::status(mailbox)).expecting(Expected::Version(stored.version)));
        change.writes.extend(warming::brief_ahead(snapshot, mailbox, &stored.value, now));
        change
    });
    let learnt = snapshot.learnt.keys().filter(|pool| !snapshot.config.pools.contains_key(*pool));
    let learnt = learnt.map(|pool| Write::delete(Key::learnt(pool)));
    workers.chain(strangers).chain(notes.chain(notices).chain(learnt).map(Change::of)).collect()
}

/// The earlier stages had nothing left to take from the note, unless their record could not be written.
fn is_absorbed(snapshot: &Snapshot, note: &Note, now: Time) -> bool {
    let early = match note {
        Note::Launch { launch, .. } => launch.started_at > now,
        // It was read ahead, for when the machine is given up.
        Note::Console { instance, .. } => {
            snapshot.workers.get(instance).is_some_and(|it| matches!(it.value.standing, Standing::Starting { .. }))
        }
        Note::Machine { .. } => false,
    };
    let unlisted_yet = matches!(note, Note::Launch { launch, .. } if now.since(launch.started_at) < TOMBSTONE)
        && machine::subject(note).is_some_and(|instance| !snapshot.workers.contains_key(instance));
    snapshot.set_aside.is_empty() && !early && !unlisted_yet
}

fn forget(snapshot: &Snapshot, stored: &Versioned<Worker>, now: Time) -> Option<Change> {
    let worker = &stored.value;
    let Standing::Gone(parting) = &worker.standing else { return None };
    if now.since(parting.at) < TOMBSTONE || !worker.meter.unbilled.is_empty() {
        return None;
    }
    let mut keys = vec![Key::orders(&worker.mailbox), Key::brief(&worker.mailbox)];
    if let Some(group) = worker.group() {
        if snapshot.groups.read()?.get(group).is_some_and(|group| group.instance(&worker.name).is_some()) {
            return None;
        }
        keys.extend([Key::status(&worker.mailbox), Key::drain(&worker.name)]);
    }
    let mut change = Change::of(Write::delete(Key::worker(&worker.name)).expecting(Expected::Version(stored.version)));
    change.writes.extend(keys.into_iter().map(Write::delete));
    Some(change)
}
