//! Gives a record to each machine that a group lists and to each base agent that asks to join.

use crate::basics::names;
use crate::basics::text::closest;
use crate::basics::time::{DAY, Time};
use crate::config::PoolKind;
use crate::model::decision::Action;
use crate::model::group::{Group, Instance, InstanceState};
use crate::model::ledger::Meter;
use crate::model::mailbox::{Condition, Orders, Status};
use crate::model::reason::Cause;
use crate::model::worker::{Machine, Worker, WorkerState};
use crate::plan::Change;
use crate::plan::change::Edit;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;
use crate::table::{Expected, Versioned, Write};

pub(in crate::plan) fn enrol(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    let groups = snapshot.groups.read().into_iter().flat_map(|groups| groups.values());
    let machines = groups.flat_map(|group| {
        let is_new = |instance: &&Instance| !snapshot.workers.contains_key(&instance.id);
        let mut owed = None;
        group.instances.iter().filter(is_new).filter_map(move |instance| {
            let owed = owed.get_or_insert_with(|| machines_owed(snapshot, group));
            let was_asked_for = *owed > 0 && instance.state != InstanceState::Terminating;
            *owed -= u32::from(was_asked_for);
            machine(snapshot, group, instance, was_asked_for, now)
        })
    });
    let base = snapshot.statuses.iter().filter(|(mailbox, _)| names::instance_of(mailbox).is_none());
    machines.chain(base.filter_map(|(name, status)| base_worker(snapshot, name, status, now))).collect()
}

/// The scaler's requests that no known machine answers.
fn machines_owed(snapshot: &Snapshot, group: &Group) -> u32 {
    let is_live = |id: &String| snapshot.workers.get(id).is_some_and(|stored| stored.value.state.is_live());
    let known = group.instances.iter().filter(|it| it.state != InstanceState::Terminating && is_live(&it.id)).count();
    snapshot.group_states.get(&group.name).map_or(0, |stored| stored.value.requested.saturating_sub(known as u32))
}

fn machine(snapshot: &Snapshot, group: &Group, instance: &Instance, was_asked_for: bool, now: Time) -> Option<Change> {
    let state = &snapshot.group_states.get(&group.name)?.value;
    let inherited = state.inherited.contains(&instance.id) || snapshot.config.observe_only;
    let cause = match instance.state {
        _ if inherited => Cause::Inherited,
        InstanceState::Terminating => Cause::EndingWhenSeen,
        _ if !was_asked_for || state.raised_because.is_empty() => Cause::StartedByGroup,
        _ => Cause::stored(state.raise_cause.as_deref(), &state.raised_because),
    };
    let machine = Machine {
        group: group.name.clone(),
        instance_type: instance.instance_type.clone(),
        started_because: cause.to_string(),
        start_cause: Some(Box::new(cause.clone())),
        ..Machine::default()
    };
    let worker = Worker {
        name: instance.id.clone(),
        mailbox: names::instance_arn(&group.arn, &instance.id)?,
        pool: group.pool.clone(),
        machine: Some(machine),
        state: if inherited { WorkerState::Inherited } else { WorkerState::Booting { since: now } },
        came_at: now,
        idle_since: now,
        ..Worker::default()
    };
    let mut edit = Edit::replacing(None, worker, now);
    edit.decide(Action::Arrive, cause);
    if let Some(forget) = crate::plan::provider::ec2::warming::forget_old_status(snapshot, &edit.worker) {
        edit.writes.push(forget);
        return edit.finish();
    }
    crate::plan::observe::reports::update(&mut edit, snapshot, &[]);
    edit.finish()
}

/// A base worker's name is its mailbox, which IAM vouches for. Nothing in the status can make it another's.
fn base_worker(snapshot: &Snapshot, name: &str, stored: &Versioned<Status>, now: Time) -> Option<Change> {
    let before = snapshot.workers.get(name);
    if before.is_some_and(|before| !before.value.state.is_gone()) {
        return None;
    }
    let status = &stored.value;
    let mut dismissal = Change::of(Write::delete(Key::status(name)).expecting(Expected::Version(stored.version)));
    if status.condition == Condition::Left {
        return Some(dismissal);
    }
    let wrong_pool = || why_not_join(snapshot, &status.pool).map(|cause| cause.to_string());
    if let Some(refusal) = names::check_worker_name(name).err().or_else(wrong_pool) {
        let orders = Orders { session: Some(status.session.clone()), refusal: Some(refusal), ..Orders::default() };
        dismissal.writes.push(Write::put(Key::orders(name), Record::Orders(orders)).expiring(now + DAY));
        return Some(dismissal);
    }
    let earlier = before.map(|before| before.value.clone()).unwrap_or_default();
    let worker = Worker {
        name: name.to_owned(),
        mailbox: name.to_owned(),
        pool: status.pool.clone(),
        state: WorkerState::Booting { since: now },
        came_at: now,
        idle_since: now,
        meter: Meter { read_at: None, ..earlier.meter },
        ..Worker::default()
    };
    let mut edit = Edit::replacing(before, worker, now);
    edit.decide(Action::Arrive, Cause::AgentJoined);
    crate::plan::observe::reports::update(&mut edit, snapshot, &[]);
    edit.finish()
}

fn why_not_join(snapshot: &Snapshot, name: &str) -> Option<Cause> {
    let pools = &snapshot.config.pools;
    match pools.get(name) {
        Some(pool) => match pool.kind() {
            PoolKind::Base => None,
            PoolKind::Ec2 => Some(Cause::NotABasePool { pool: name.to_owned() }),
        },
        None => {
            let near = closest(name, pools.keys().map(String::as_str)).map(str::to_owned);
            Some(Cause::NoSuchPool { pool: name.to_owned(), near })
        }
    }
}
