//! Writes, calls and waits as short lines of text.

use spillway_engine::basics::time::show;
use spillway_engine::model::allocator::{AllocationOrder, AllocatorOrders};
use spillway_engine::model::decision::Decision;
use spillway_engine::model::group::GroupCall;
use spillway_engine::model::hold::TaskState;
use spillway_engine::model::trial::{Entry, Trial, TrialState};
use spillway_engine::model::worker::{Worker, WorkerState};
use spillway_engine::plan::Explanation;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::Snapshot;
use spillway_engine::table::{Op, Write};

use super::world::World;

#[derive(Debug)]
pub enum Line {
    Action(String),
    Upkeep(String),
    Wake(String),
}

/// `before` does not have these writes yet.
pub fn writes(writes: &[Write], before: &World) -> Vec<Line> {
    let lines = writes.iter().flat_map(|Write { key, op, .. }| match op {
        Op::Put { record, .. } => put(key, record, before),
        Op::Delete if Snapshot::holds(key) && !key.is_waiting() && before.item(key).is_some() => {
            let name = if key.sk.starts_with("note#") { "news" } else { &key.sk };
            vec![Line::Upkeep(format!("delete {name}"))]
        }
        _ => Vec::new(),
    });
    lines.collect()
}

fn put(key: &Key, record: &Record, before: &World) -> Vec<Line> {
    let action = match record {
        Record::Worker(after) => return worker(before.get(key), after),
        Record::Usage(row) => {
            let (payer, time) = (row.tenant.as_deref().unwrap_or("overhead"), row.machine_ms / 1000);
            return vec![Line::Upkeep(format!("ledger {} {} {payer}: {time} s, {}", row.day, row.pool, row.cost))];
        }
        Record::Trial(after) => Some(trial(after, before)),
        Record::Decision(made) => Some(decision(made)),
        Record::Event(event) if event.id.is_none() => Some(format!("event {}: {}", event.code, event.reason)),
        Record::Orders(orders) => orders.refusal.as_ref().map(|why| format!("refuse an agent: {why}")),
        Record::AllocatorOrders(orders) => return allocator(before.get(key), orders),
        Record::Task(TaskState { task, hold: Some(hold), .. }) => Some(hold.of_task(task).to_string()),
        _ => None,
    };
    action.map(Line::Action).into_iter().collect()
}

fn trial(trial: &Trial, before: &World) -> String {
    let (id, last) = (&trial.id, trial.attempts.last());
    match (&trial.state, last.and_then(|attempt| attempt.outcome.as_ref())) {
        (TrialState::Running, _) => format!("start {id} on {}", last.unwrap().worker),
        (TrialState::Waiting, outcome) => {
            let delay = trial.setback.as_ref().map(|setback| setback.until.since(before.now)).unwrap_or_default();
            format!("{id} may run again in {}: {}", show(delay), outcome.unwrap().reason)
        }
        (state, _) => format!("{id} {}: {}", state.name(), state.outcome().unwrap().reason),
    }
}

fn decision(decision: &Decision) -> String {
    let Decision { pool, action, worker, desired, reason, .. } = decision;
    let to = desired.map(|desired| format!(" to {desired}")).unwrap_or_default();
    let action = serde_json::to_value(action).unwrap();
    format!("{} {}{to}: {reason}", action.as_str().unwrap(), worker.as_ref().unwrap_or(pool))
}

/// A fence and an end have decisions of their own.
fn worker(before: Option<Worker>, after: &Worker) -> Vec<Line> {
    let (before, name, mut lines) = (before.unwrap_or_default(), &after.name, Vec::new());
    if after.state != before.state && after.state.is_live() {
        let state = match after.state {
            WorkerState::Ready => "ready",
            WorkerState::Booting { .. } => "booting",
            _ => after.state(),
        };
        let reason = after.state.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
        lines.push(Line::Action(format!("{name} is {state}{reason}")));
    }
    for held in after.attempts.iter().filter(|held| held.stop.is_some()) {
        if before.attempts.iter().any(|old| old.attempt == held.attempt && old.stop.is_none()) {
            lines.push(Line::Action(format!("stop {} on {name}", held.trial)));
        }
    }
    if let Some(set) = after.wake_timer.filter(|_| after.wake_timer != before.wake_timer) {
        lines.push(Line::Upkeep(format!("{name} is to wake the scaler in {}", set.wake_timer.after)));
    }
    lines
}

fn allocator(before: Option<AllocatorOrders>, after: &AllocatorOrders) -> Vec<Line> {
    let is_new = |order: &&AllocationOrder| before.as_ref().is_none_or(|before| !before.allocations.contains(order));
    let told = |order: &AllocationOrder| format!("{} {}", if order.end { "cancel" } else { "submit" }, order.name);
    let told: Vec<String> = after.allocations.iter().filter(is_new).map(told).collect();
    let mut lines = Vec::from_iter((!told.is_empty()).then(|| Line::Action(format!("order: {}", told.join(", ")))));
    if let Some(timer) = after.wake_timer.filter(|timer| before.is_none_or(|it| it.wake_timer != Some(*timer))) {
        lines.push(Line::Upkeep(format!("the allocator is to wake the scaler in {}", timer.after)));
    }
    lines
}

pub fn calls(group: &str, calls: &[GroupCall]) -> Line {
    Line::Action(format!("call {group}: {}", calls.iter().map(GroupCall::to_string).collect::<Vec<_>>().join(", ")))
}

/// Trials that wait for the same reason share a line.
pub fn waits(snapshot: &Snapshot, explanation: &Explanation) -> Vec<String> {
    let mut entries: Vec<&Entry> = snapshot.queues.values().flat_map(|queue| queue.entries.values()).collect();
    entries.sort_by_key(|entry| &entry.id);
    let lines = entries.chunk_by(|a, b| explanation.of(a) == explanation.of(b)).map(|same| {
        let (ids, wait) = (Vec::from_iter(same.iter().map(|entry| entry.id.as_str())), explanation.of(same[0]));
        format!("wait {} ({}): {wait}", ids.join(" "), wait.code())
    });
    lines.collect()
}
