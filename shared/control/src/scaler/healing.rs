//! Finds what no hint has named. Once a minute a small deployment is read whole. A large one is read but for its queues
//! and its tenants' records, of which this reads a slice, so that the cost does not grow with the tenants.

use spillway_engine::model::scaler::Changed;
use spillway_engine::model::trial::Trial;
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::record::trial_list;
use spillway_engine::table::snapshot::Snapshot;

use super::refresh;
use crate::load::{self, HEAD};
use crate::store::{Page, Query, Store, StoreError};

/// Entries at the heads of queues, and tenants' records.
const SMALL: usize = 100;
/// Each trial that was started since the last step adds an entry, up to the most.
const ENTRIES: u32 = 8;
const MOST_ENTRIES: u32 = 1000;
const TENANTS: u32 = 4;
const NEWEST: u32 = 4;

pub(super) fn is_small(snapshot: &Snapshot) -> bool {
    let heads: usize = snapshot.queues.values().map(|queue| queue.entries.len().min(HEAD)).sum();
    heads + snapshot.tenants.len() + snapshot.accounts.len() + snapshot.wallets.len() <= SMALL
}

/// The entries that are in the snapshot and no longer in the table. It looks only among a few, and not at those that
/// were just told of.
pub(super) async fn gone_entries(
    store: &impl Store,
    snapshot: &Snapshot,
    told: &Changed,
) -> Result<Vec<Key>, StoreError> {
    let entries = || snapshot.queues.values().flat_map(|queue| queue.entries.values());
    if entries().nth(SMALL).is_some() {
        return Ok(Vec::new());
    }
    let mut keys: Vec<Key> = entries().map(|entry| entry.key()).filter(|key| !told.contains(key)).collect();
    if !keys.is_empty() {
        let found = store.get_many(&keys).await?;
        keys.retain(|key| found.iter().all(|item| item.key != *key));
    }
    Ok(keys)
}

/// How far one process has got with its own snapshot.
#[derive(Clone, Debug, Default)]
pub(super) struct Healing {
    shard: u32,
    after_entry: Option<String>,
    after_tenant: Option<String>,
    earned: u32,
    /// New entries that the last step found and no hint has named. Their records may have been on their way then.
    unannounced: Vec<Key>,
}

impl Healing {
    pub fn earn(&mut self, written: &Changed) {
        self.earned = self.earned.saturating_add(written.iter().filter(Key::is_waiting).count() as u32);
    }

    pub fn acquit(&mut self, changed: &Changed) {
        self.unannounced.retain(|key| !changed.contains(key) && !changed.contains(&key.whole_queue()));
    }

    pub fn finds_events_lost(&self) -> bool {
        !self.unannounced.is_empty()
    }

    /// Returns the entries that were wrong in the slice, for the other processes.
    pub async fn step(&mut self, store: &impl Store, snapshot: &mut Snapshot) -> Result<Changed, StoreError> {
        let limit = Some(ENTRIES.saturating_add(std::mem::take(&mut self.earned)).min(MOST_ENTRIES));
        let entries = Query { after: self.after_entry.clone(), limit, ..Query::of(key::waiting_partition(self.shard)) };
        let (first, end) = (Key::tenant("").sk, Key::END_OF_TENANTS);
        let after = self.after_tenant.clone().unwrap_or(first);
        let tenants = Query { limit: Some(TENANTS), ..Query::between(key::STATE, after, end) };
        let newest = Query { backwards: true, limit: Some(NEWEST), ..Query::of(trial_list("waiting")) };
        let (entries_read, tenants_read, newest) =
            futures::join!(store.query(&entries), store.query(&tenants), store.list(&newest));
        let (entries_read, tenants_read) = (entries_read?, tenants_read?);

        let wrong = wrong_entries(snapshot, &entries, &entries_read);
        let newest = newest.unwrap_or_default().items.into_iter().filter_map(|item| Trial::try_from(item.record).ok());
        let missed: Vec<Key> = newest.map(|trial| trial.entry().key()).filter(|key| lacks(snapshot, key)).collect();
        load::again(store, snapshot, &missed).await?;
        // The index lags, and not every waiting trial has an entry.
        self.unannounced = missed.into_iter().filter(|key| !lacks(snapshot, key)).collect();
        if !wrong.is_empty() {
            refresh::apply(store, snapshot, &wrong).await?;
        }
        tenants_read.items.into_iter().for_each(|item| snapshot.insert(item));

        self.after_tenant = tenants_read.next;
        self.after_entry = entries_read.next.map(|sk| Key { pk: entries.partition, sk }).map(|last| {
            let is_past_head = snapshot
                .queues
                .get(last.queue())
                .is_some_and(|queue| queue.more_after.as_ref().is_some_and(|end| last >= *end));
            if is_past_head { last.end_of_queue() } else { last.sk }
        });
        self.shard = (self.shard + u32::from(self.after_entry.is_none())) % key::WAITING_SHARDS;
        Ok(wrong)
    }
}

/// Whether the snapshot says that there is no such entry.
fn lacks(snapshot: &Snapshot, key: &Key) -> bool {
    snapshot.queues.get(key.queue()).is_none_or(|queue| !queue.is_unread(key) && !queue.entries.contains_key(&key.sk))
}

/// Those that the page has and the snapshot lacks, and the other way round.
fn wrong_entries(snapshot: &Snapshot, query: &Query, page: &Page) -> Changed {
    let found: Changed = page.items.iter().map(|item| item.key.clone()).collect();
    let is_in_page = |sk: &String| {
        query.after.as_ref().is_none_or(|after| sk > after) && page.next.as_ref().is_none_or(|end| sk <= end)
    };
    let kept = snapshot.queues.values().flat_map(|queue| &queue.entries).filter(|(sk, _)| is_in_page(sk));
    let gone = kept.map(|(_, entry)| entry.key()).filter(|key| key.pk == query.partition && !found.contains(key));
    gone.chain(found.iter().filter(|key| lacks(snapshot, key))).collect()
}
