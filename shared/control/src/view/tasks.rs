//! The tasks, each with whether its trials may start.

use serde::Serialize;
use spillway_engine::table::snapshot::Snapshot;

use super::Stamp;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TaskView {
    pub name: String,
    /// `active` or `held`.
    pub state: &'static str,
    pub reason: Option<String>,
    pub held_at: Option<Stamp>,
    pub running: usize,
}

pub fn tasks(snapshot: &Snapshot) -> Vec<TaskView> {
    let view = |name: &String| {
        let hold = snapshot.hold_of(name);
        TaskView {
            name: name.clone(),
            state: if hold.is_some() { "held" } else { "active" },
            reason: hold.map(|hold| hold.of_task(name).to_string()),
            held_at: hold.map(|hold| Stamp(hold.at)),
            running: snapshot
                .all_workers()
                .flat_map(|worker| worker.running())
                .filter(|held| held.task == *name)
                .count(),
        }
    };
    snapshot.config.tasks.keys().map(view).collect()
}
