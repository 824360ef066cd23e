//! The tails of long queues. A pass reads only the heads, so that a deep backlog does not make it slow.

use std::collections::{BTreeMap, VecDeque};

use spillway_engine::config::Config;
use spillway_engine::table::Item;
use spillway_engine::table::snapshot::Snapshot;

pub(super) struct Backlog {
    /// A pass reads on until it finds a trial with no place, so it sees about as many as there can be places.
    head: usize,
    tails: BTreeMap<String, VecDeque<Item>>,
}

impl Backlog {
    pub fn new(config: &Config) -> Backlog {
        let slots = config.pools.values().map(|pool| pool.max_workers.unwrap_or(0) as usize * pool.slots as usize);
        Backlog { head: slots.sum::<usize>() + 8, tails: BTreeMap::new() }
    }

    pub fn add(&mut self, entry: Item, snapshot: &mut Snapshot) {
        let name = entry.key.queue();
        // A trial that is tried again goes back to its old place, which may be in the head.
        let belongs_in_tail = snapshot.queues.get_mut(name).filter(|queue| {
            (queue.more_after.is_some() || queue.entries.len() >= self.head)
                && queue.entries.last_key_value().is_none_or(|(last, _)| *last < entry.key.sk)
        });
        let Some(queue) = belongs_in_tail else { return snapshot.insert(entry) };
        queue.more_after.get_or_insert_with(|| entry.key.clone());
        let tail = self.tails.entry(name.to_owned()).or_default();
        tail.insert(tail.partition_point(|other| other.key < entry.key), entry);
    }

    pub fn show_heads(&mut self, snapshot: &mut Snapshot) {
        let head = self.head;
        self.show(snapshot, |_, _| head);
    }

    pub fn read_on(&mut self, queues: &[String], snapshot: &mut Snapshot) {
        self.show(snapshot, |name, shown| if queues.iter().any(|wanted| wanted == name) { shown * 2 + 8 } else { 0 });
    }

    fn show(&mut self, snapshot: &mut Snapshot, length: impl Fn(&str, usize) -> usize) {
        self.tails.retain(|name, tail| {
            let shown = snapshot.queues.get(name).map_or(0, |queue| queue.entries.len());
            let more = length(name, shown).saturating_sub(shown).min(tail.len());
            tail.drain(..more).for_each(|entry| snapshot.insert(entry));
            if let Some(queue) = snapshot.queues.get_mut(name).filter(|_| tail.is_empty()) {
                queue.more_after = None;
            }
            !tail.is_empty()
        });
    }
}
