//! Notes in a worker's record how long its trials took, for cluster pools to place the next ones by.

use crate::basics::time::{Span, Time};
use crate::model::mailbox::{AttemptReport, Ending, Status};
use crate::model::run_time::RunTime;
use crate::model::worker::{Held, TrackRecord};
use crate::table::snapshot::Snapshot;

const TASKS_TRACKED: usize = 8;

pub(super) fn track(
    record: &mut TrackRecord,
    snapshot: &Snapshot,
    held: &Held,
    report: &AttemptReport,
    status: &Status,
    now: Time,
) {
    if snapshot.clusters.is_empty() || report.never_started {
        return;
    }
    let known = record.run_times.get(&held.task).copied().or_else(|| snapshot.run_time(&held.task));
    let ran_for = report.ran_for.min(held.timeout).0;
    let took = match report.ending {
        Some(Ending::Exited(0)) => ran_for,
        // One that its worker's time limit cut short is taken to have been half done.
        Some(Ending::HandedBack(_))
            if status.time_left == Some(Span::default()) && known.is_none_or(|known| known.longest.0 < ran_for) =>
        {
            ran_for.saturating_mul(2)
        }
        _ => return,
    };
    record.run_times.insert(held.task.clone(), RunTime::after(known, took, now));
    if record.run_times.len() > TASKS_TRACKED {
        let oldest = record.run_times.iter().min_by_key(|(_, time)| time.at).map(|(task, _)| task.clone());
        record.run_times.retain(|task, _| Some(task) != oldest.as_ref());
    }
}
