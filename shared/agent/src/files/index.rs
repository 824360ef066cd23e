//! What the cache holds, and what goes first when it needs room. It touches no file.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use spillway_files::Stamp;

/// Each takes about 300 bytes of memory.
const MOST_FILES: usize = 100_000;

/// In the order in which they are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// No trial has asked for it yet, and most never do.
    Output,
    Input,
}

/// A file's kind, and when it was last used.
type Rank = (Kind, u64);

/// Whoever holds one keeps its file from being dropped.
pub struct Slot {
    /// Names the file.
    pub number: u64,
    size: u64,
    /// Set once the file is whole. It is locked during the download, so attempts that want one file fetch it once.
    pub stamp: tokio::sync::Mutex<Option<Stamp>>,
}

#[derive(Default)]
pub struct Index {
    slots: BTreeMap<String, (Rank, Arc<Slot>)>,
    ranked: BTreeMap<Rank, String>,
    uses: u64,
    bytes: u64,
    budget: u64,
}

impl Index {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn find(&self, key: &str) -> Option<Weak<Slot>> {
        self.slots.get(key).map(|(_, slot)| Arc::downgrade(slot))
    }

    /// Returns the numbers of the files that must go.
    pub fn set_budget(&mut self, bytes: u64) -> Vec<u64> {
        self.budget = bytes;
        self.make_room(0, Kind::Input)
    }

    /// The file's slot, unless it is new and does not fit, and the numbers of the files that must go.
    pub fn claim(&mut self, key: String, size: u64, kind: Kind) -> (Option<Arc<Slot>>, Vec<u64>) {
        self.uses += 1;
        let mut dropped = Vec::new();
        let slot = match self.slots.remove(&key) {
            Some((rank, slot)) => {
                self.ranked.remove(&rank);
                slot
            }
            None => {
                if size <= self.budget {
                    dropped = self.make_room(size, kind);
                }
                if !self.has_room(size) {
                    return (None, dropped);
                }
                self.bytes += size;
                Arc::new(Slot { number: self.uses, size, stamp: Default::default() })
            }
        };
        self.ranked.insert((kind, self.uses), key.clone());
        self.slots.insert(key, ((kind, self.uses), slot.clone()));
        (Some(slot), dropped)
    }

    /// An output never takes an input's place.
    fn make_room(&mut self, size: u64, kind: Kind) -> Vec<u64> {
        let (mut dropped, mut from) = (Vec::new(), (Kind::Output, 0));
        while !self.has_room(size) {
            let is_idle = |(_, key): &(&Rank, &String)| Arc::strong_count(&self.slots[*key].1) == 1;
            let Some((&rank, _)) = self.ranked.range(from..(kind, u64::MAX)).find(is_idle) else { break };
            if let Some((_, slot)) = self.ranked.remove(&rank).and_then(|key| self.slots.remove(&key)) {
                self.bytes -= slot.size;
                dropped.push(slot.number);
            }
            from = rank;
        }
        dropped
    }

    fn has_room(&self, size: u64) -> bool {
        self.bytes + size <= self.budget && self.slots.len() < MOST_FILES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_go_first_and_a_file_in_use_stays() {
        let mut index = Index::default();
        index.set_budget(3);
        let mut claim = |key: &str, size, kind| index.claim(key.to_owned(), size, kind);
        let (in_use, _) = claim("a", 1, Kind::Input);
        claim("b", 1, Kind::Input);
        claim("c", 1, Kind::Output);
        assert_eq!(claim("d", 1, Kind::Output).1, [3]);
        assert_eq!(claim("e", 1, Kind::Input).1, [4]);
        assert!(matches!(claim("f", 1, Kind::Output), (None, dropped) if dropped.is_empty()));
        assert!(matches!(claim("g", 4, Kind::Input), (None, dropped) if dropped.is_empty()));
        assert_eq!(index.set_budget(0), [2, 5]);
        drop(in_use);
        assert_eq!((index.set_budget(0), index.bytes()), (vec![1], 0));
    }
}
