//! Why the trials of one queue wait, counted by reason.

use std::cmp::Reverse;

use crate::model::reason::Reader;
use crate::plan::{Explanation, Wait};
use crate::table::snapshot::Snapshot;

#[derive(Clone, Debug, PartialEq)]
pub struct Counted {
    pub code: &'static str,
    pub sentence: String,
    pub trials: u32,
}

/// What a person can act on comes first, and then what holds the most. `waiting` may count more trials than the
/// snapshot has read, and those share their queue's reason.
pub fn reasons(
    snapshot: &Snapshot,
    explanation: &Explanation,
    queue: &str,
    waiting: u32,
    reader: Reader,
) -> Vec<Counted> {
    let read = snapshot.queues.get(queue).into_iter().flat_map(|head| head.entries.values()).take(waiting as usize);
    let mut waits: Vec<(&Wait, u32)> = read.map(|entry| (explanation.of(entry), 1)).collect();
    waits.push((explanation.by_queue.get(queue).unwrap_or(&Wait::Queued), waiting - waits.len() as u32));

    let mut kinds: Vec<(String, &Wait, u32)> = Vec::new();
    for (wait, trials) in waits.into_iter().filter(|(_, trials)| *trials > 0) {
        let sentence = wait.in_general(reader);
        match kinds.iter_mut().find(|(known, ..)| *known == sentence) {
            Some((.., counted)) => *counted += trials,
            None => kinds.push((sentence, wait, trials)),
        }
    }
    kinds.sort_by_key(|(_, wait, trials)| (wait.remedy(), Reverse(*trials)));
    let counted = |(general, wait, trials): (String, &Wait, u32)| Counted {
        code: wait.code(),
        sentence: if trials == 1 { wait.sentence(reader) } else { general },
        trials,
    };
    kinds.into_iter().map(counted).collect()
}
