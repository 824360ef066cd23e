//! Takes back lined-up trials that should not start after all, or that a free slot would start sooner.

use std::collections::{BTreeMap, BTreeSet};

use super::placement::{LaneHead, Placement};
use super::room::{MachineRoom, Stage};
use crate::model::lineup::Turn;
use crate::model::trial::Entry;
use crate::model::worker::{Held, WorkerState};
use crate::plan::change::{Change, Edit};

impl Placement<'_> {
    /// Only for a placement that starts nothing: a slot that is still free then is of no use to any waiting trial.
    pub fn recalls(&self) -> Vec<Change> {
        if self.lanes.is_empty() {
            return Vec::new();
        }
        let is_free = |room: &&MachineRoom| room.stage == Stage::Ready && room.load < room.slots;
        let mut free: Vec<(&MachineRoom, u32)> =
            self.supply.rooms().iter().filter(is_free).map(|room| (room, room.slots - room.load)).collect();
        let mut take_slot = |lane: &LaneHead| {
            let slot = free.iter_mut().find(|(room, slots)| *slots > 0 && self.would_start(lane, room));
            slot.map(|(_, slots)| *slots -= 1).is_some()
        };
        // Those that are on their way back will take free slots first.
        for lane in &self.lanes {
            for _ in lane.lined_up().filter(|held| held.turn == Turn::Recalled) {
                take_slot(lane);
            }
        }
        let mut recalled: BTreeMap<&str, BTreeSet<_>> = BTreeMap::new();
        for lane in &self.lanes {
            let mut next: Vec<&Held> = lane.lined_up().filter(|held| held.turn == Turn::Next).collect();
            let mut keep = next.len().min(self.most_to_keep(lane));
            // One whose slot is already free is as good as started.
            let starting = usize::from(next.first().is_some_and(|held| held.attempt == lane.first.attempt));
            while keep > starting && take_slot(lane) {
                keep -= 1;
            }
            recalled.entry(&lane.worker.name).or_default().extend(next.drain(keep..).map(|held| &held.attempt));
        }
        let changes =
            recalled.into_iter().filter(|(_, attempts)| !attempts.is_empty()).filter_map(|(name, attempts)| {
                let mut edit = Edit::of(self.snapshot.workers.get(name)?, self.now);
                let named = edit.worker.attempts.iter_mut().filter(|held| attempts.contains(&held.attempt));
                named.for_each(|held| held.turn = Turn::Recalled);
                edit.finish()
            });
        changes.collect()
    }

    /// Twice what would be lined up now, so that a pace that wavers moves nothing back and forth.
    fn most_to_keep(&self, lane: &LaneHead) -> usize {
        let (worker, first) = (lane.worker, lane.first);
        let may_go_on = worker.state == WorkerState::Ready
            && lane.head.rest.is_none()
            && self.may_line_up(worker, first, lane.head.tenant);
        let depth = 2 * worker.pace(&first.task).map_or(0, |pace| pace.depth(1)).max(1);
        if may_go_on { depth.min(self.batches.most_lined_up(first.batch.as_deref())) } else { 0 }
    }

    fn would_start(&self, lane: &LaneHead, room: &MachineRoom) -> bool {
        let entry = Entry { timeout: Some(lane.first.timeout), ..Entry::default() };
        self.batches.reached_limit(lane.first.batch.as_deref()).is_none()
            && self.tenants[lane.head.tenant].may_run_more()
            && room.has_room_for(&lane.head.needs)
            && self.could_use(room, &lane.head, &entry)
    }
}
