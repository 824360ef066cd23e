//! Why each trial waits, read off the placement that the plan acts on.

use std::collections::BTreeMap;

use super::ids::TrialIndex;
use super::placement::Placement;
use super::room::Stage;
use crate::plan::wait::{Block, Explanation, Wait};

impl Placement<'_> {
    pub fn lacks_group(&self) -> bool {
        let is_blocked =
            |wait: &Wait| matches!(wait, Wait::Blocked(blocks) if blocks.iter().any(|b| b.1 == Block::NoGroup));
        self.queues.ids().filter_map(|queue| self.queues[queue].rest.as_ref()).any(is_blocked)
    }

    /// Both are by pool: the new machines that its policy wants, and those of them that the cap over all pools holds back.
    pub fn explain(&self, added: &BTreeMap<&str, u32>, held_back: &BTreeMap<String, u32>) -> Explanation {
        let mut explanation = Explanation::default();
        let config = &self.snapshot.config;
        let mut tell = |trial: TrialIndex, wait: Wait| {
            let wait = if config.observe_only { Wait::ObserveOnly } else { wait };
            explanation.by_trial.insert(self.queues.entry(trial).id.clone(), wait);
        };
        for room in self.supply.rooms() {
            let worker = || room.worker.map(|worker| worker.name.clone()).unwrap_or_default();
            room.assigned.iter().for_each(|(trial, _)| tell(*trial, Wait::Assigning { worker: worker() }));
        }
        for supply in self.supply.pools() {
            let pool = || supply.name.to_owned();
            let added = added.get(supply.name).copied().unwrap_or(0);
            let granted = added.saturating_sub(held_back.get(supply.name).copied().unwrap_or(0));
            for (trial, room) in &supply.claims {
                let room = &self.supply[*room];
                let wait = match (room.stage, room.worker) {
                    _ if !supply.is_scaled() => Wait::Base,
                    (Stage::Coming, Some(worker)) => {
                        Wait::Booting { pool: pool(), worker: worker.name.clone(), since: worker.came_at }
                    }
                    (Stage::New(nth), _) if nth >= added => Wait::Deferred { pool: pool() },
                    (Stage::New(nth), _) if nth >= granted => {
                        Wait::Blocked(vec![(pool(), Block::FleetFull(config.max_workers.unwrap_or(0)))])
                    }
                    (Stage::New(_), _) => Wait::Launching { pool: pool() },
                    _ => Wait::Backlog { pool: pool(), trials_per_worker: supply.quota() },
                };
                tell(*trial, wait);
            }
        }
        for head in self.queues.real() {
            explanation.by_queue.extend(head.rest.clone().map(|wait| (head.name.to_owned(), wait)));
            explanation.by_trial.extend(head.cancelled.iter().map(|id| ((*id).to_owned(), Wait::BatchCancelled)));
            let delayed = head.delayed.iter().filter(|_| !matches!(head.rest, Some(Wait::Held(_))));
            explanation.by_trial.extend(delayed.map(|(id, until)| ((*id).to_owned(), Wait::RetryDelay(*until))));
        }
        explanation
    }
}
