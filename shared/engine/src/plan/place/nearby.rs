//! Between equal workers, a trial goes where its files are. It never waits for such a worker.

use super::ids::{PoolId, RoomId, TrialIndex};
use super::placement::Placement;
use super::room::MachineRoom;

/// So that a burst on a large idle fleet does not compare every trial with every worker.
const MOST_COMPARED: usize = 200;

impl Placement<'_> {
    /// Of the machines that `find` could give, the first that holds the most of the trial's sources.
    pub(super) fn find_near_files(
        &self,
        pool: PoolId,
        trial: TrialIndex,
        test: impl Fn(&MachineRoom) -> bool,
    ) -> Option<RoomId> {
        let marks = &self.queues.entry(trial).marks;
        if marks.is_empty() {
            return self.find(pool, trial, test);
        }
        let missing = |room: &RoomId| {
            let status = self.supply[*room].worker.and_then(|worker| self.snapshot.status(worker));
            status.map_or(marks.len(), |status| marks.difference(&status.cached).count())
        };
        self.unfilled(pool, trial, test).take(MOST_COMPARED).min_by_key(missing)
    }
}
