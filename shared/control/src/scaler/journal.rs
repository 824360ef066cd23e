//! Several processes take turns as the scaler. The journal tells each what the others have seen and done since its own.
//! Its last page is in the lease, so most turns neither read nor write an item of it.

use std::time::Duration;

use spillway_engine::basics::time::{HOUR, Time};
use spillway_engine::model::scaler::{Changed, JournalPage};
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::store::{Query, Store, StoreError};

/// With this much the lease still costs one write unit.
const BYTES_IN_LEASE: usize = 600;
const BYTES_OF_A_TURN: usize = 24;
const KEPT: Duration = HOUR;

/// A journal that says nothing of the turns before this one.
pub(super) fn after_a_gap(turn: u64) -> JournalPage {
    JournalPage { after: turn, turn, changes: Vec::new() }
}

pub(super) fn append(last: &mut JournalPage, turn: u64, changed: Changed) {
    let changed = changed.bounded();
    if changed.everything {
        *last = after_a_gap(turn);
        return;
    }
    for (_, earlier) in &mut last.changes {
        changed.iter().for_each(|key| earlier.remove(&key));
        earlier.heal &= !changed.heal;
    }
    last.changes.push((turn, changed));
    last.changes.retain(|(_, changed)| !changed.is_empty());
    last.turn = turn;
}

fn gather(page: &JournalPage, after: u64, into: &mut Changed) {
    page.changes.iter().filter(|(turn, _)| *turn > after).for_each(|(_, changed)| into.merge(changed));
}

/// Stores a page that has filled up, and begins the next.
pub(super) async fn turn_page(store: &impl Store, last: &mut JournalPage, now: Time) {
    if last.changes.iter().map(|(_, changed)| changed.bytes() + BYTES_OF_A_TURN).sum::<usize>() > BYTES_IN_LEASE {
        let write = Write::put(Key::journal(last.turn), Record::Journal(last.clone())).expiring(now + KEPT);
        // Without its page the journal has a gap, which costs the others a full read and no more.
        let _ = store.commit(&[write]).await;
        *last = after_a_gap(last.turn);
    }
}

/// What has changed since that turn. It is everything if a page is missing, or if there are more than `most_pages`.
pub(super) async fn since(
    store: &impl Store,
    mut turn: u64,
    last: &JournalPage,
    most_pages: usize,
) -> Result<Changed, StoreError> {
    if turn >= last.turn {
        return Ok(if turn == last.turn { Changed::default() } else { Changed::all() });
    }
    let (mut changed, mut left) = (Changed::default(), most_pages);
    gather(last, turn, &mut changed);
    let Key { pk, sk } = Key::journal(turn);
    let mut query = Query::between(pk, sk, Key::journal(last.after).sk);
    while turn < last.after {
        if left == 0 || query.after.is_none() {
            return Ok(Changed::all());
        }
        query.limit = Some(left as u32);
        let read = store.query(&query).await?;
        left = left.saturating_sub(read.items.len());
        query.after = read.next;
        for page in read.items.into_iter().filter_map(|item| JournalPage::try_from(item.record).ok()) {
            if page.after > turn {
                return Ok(Changed::all());
            }
            gather(&page, turn, &mut changed);
            turn = page.turn;
        }
    }
    Ok(changed)
}
