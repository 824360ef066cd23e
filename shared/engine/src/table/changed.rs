//! Gathers the keys of what has changed, and keeps them few enough to be stored.

use std::collections::BTreeMap;

use crate::model::scaler::Changed;
use crate::table::key::Key;

/// More entries of one queue than this are stored as the queue.
const ENTRIES_NAMED: usize = 16;
/// The lease holds three such sets, and is written at each turn.
const MOST_BYTES: usize = 48 * 1024;

impl Changed {
    pub fn healing() -> Changed {
        Changed { heal: true, ..Changed::default() }
    }

    pub fn all() -> Changed {
        Changed { everything: true, ..Changed::default() }
    }

    pub fn add(&mut self, key: Key) {
        self.keys.entry(key.pk).or_default().insert(key.sk);
    }

    pub fn remove(&mut self, key: &Key) {
        if self.keys.get_mut(&key.pk).is_some_and(|keys| keys.remove(&key.sk) && keys.is_empty()) {
            self.keys.remove(&key.pk);
        }
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.keys.get(&key.pk).is_some_and(|keys| keys.contains(&key.sk))
    }

    pub fn merge(&mut self, other: &Changed) {
        self.extend(other.iter());
        self.heal |= other.heal;
        self.everything |= other.everything;
    }

    pub fn iter(&self) -> impl Iterator<Item = Key> {
        self.keys.iter().flat_map(|(pk, keys)| keys.iter().map(|sk| Key { pk: pk.clone(), sk: sk.clone() }))
    }

    /// About what it takes in an item.
    pub fn bytes(&self) -> usize {
        self.keys.iter().map(|(pk, keys)| pk.len() + 5 + keys.iter().map(|sk| sk.len() + 3).sum::<usize>()).sum()
    }

    /// The same or more, in a size that can be stored: entries give way to their queues, and those to everything.
    pub fn bounded(self) -> Changed {
        let mut short = self.with_queues_for(ENTRIES_NAMED);
        if short.bytes() > MOST_BYTES {
            short = short.with_queues_for(0);
        }
        if short.everything || short.bytes() > MOST_BYTES { Changed::all() } else { short }
    }

    fn with_queues_for(mut self, more_than: usize) -> Changed {
        let mut by_queue: BTreeMap<Key, Vec<Key>> = BTreeMap::new();
        self.iter().filter(Key::is_waiting).for_each(|key| by_queue.entry(key.whole_queue()).or_default().push(key));
        for (queue, entries) in by_queue {
            if entries.len() > more_than || self.contains(&queue) {
                entries.iter().for_each(|key| self.remove(key));
                self.add(queue);
            }
        }
        self
    }
}

impl Extend<Key> for Changed {
    fn extend<I: IntoIterator<Item = Key>>(&mut self, keys: I) {
        keys.into_iter().for_each(|key| self.add(key));
    }
}

impl FromIterator<Key> for Changed {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Changed {
        let mut changed = Changed::default();
        changed.extend(keys);
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::basics::text::digest;
    use crate::basics::time::Time;

    fn entries(queues: usize, each: usize) -> Changed {
        let entry = |n: usize| Key::waiting(&digest((n / each).to_string()), 0, Time(1), &n.to_string());
        (0..queues * each).map(entry).chain([Key::config()]).collect()
    }

    #[test]
    fn entries_give_way_to_their_queues_and_those_to_everything() {
        assert_eq!(entries(2, ENTRIES_NAMED).bounded(), entries(2, ENTRIES_NAMED));
        for (queues, each) in [(2, ENTRIES_NAMED + 1), (1000, 2)] {
            let named = entries(queues, each);
            let whole = named.iter().map(|key| if key.is_waiting() { key.whole_queue() } else { key }).collect();
            assert_eq!(named.bounded(), whole);
        }
        assert_eq!(entries(2000, 1).bounded(), Changed::all());
    }
}
