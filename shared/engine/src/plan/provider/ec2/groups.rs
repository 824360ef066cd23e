//! Keeps each group's record in step with what Auto Scaling shows, and says when to look again.

use std::time::Duration;

use crate::basics::names;
use crate::basics::time::{MINUTE, SECOND, Span, Time};
use crate::model::group::{Group, InstanceState};
use crate::model::group_state::GroupState;
use crate::model::news::ProviderNews;
use crate::model::release::Features;
use crate::model::worker::{Worker, WorkerState};
use crate::plan::Change;
use crate::plan::provider::ec2::launches;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::{Groups, Snapshot};
use crate::table::{Expected, Versioned, Write};

/// A little under the schedule's minute, so that every scheduled pass looks.
const ROUTINE: Duration = SECOND.saturating_mul(50);
/// Between looks while something is under way. Auto Scaling's rate limit is the whole account's.
pub(in crate::plan) const SOON: Duration = SECOND.saturating_mul(5);
/// For this long after a request is withdrawn, its machine may still appear.
pub(in crate::plan) const IN_FLIGHT: Duration = SECOND.saturating_mul(90);
const FORGET_MISSING: Duration = MINUTE.saturating_mul(10);
pub(in crate::plan) const LAUNCH_HISTORY: Duration = MINUTE.saturating_mul(15);

pub(in crate::plan) fn put(before: &Versioned<GroupState>, after: GroupState) -> Option<Change> {
    let expect = Expected::Version(before.version);
    (after != before.value)
        .then(|| Change::of(Write::put(Key::group(&after.name), Record::Group(after)).expecting(expect)))
}

/// From when to read a group's scaling activities, if they could tell anything.
pub fn launches_wanted(snapshot: &Snapshot, group: &Group, now: Time) -> Option<Time> {
    let has_newcomer = group.instances.iter().any(|instance| !snapshot.workers.contains_key(&instance.id));
    let backoff = snapshot.group_states.get(&group.name).and_then(|stored| stored.value.backoff.as_ref());
    let awaits_cause = backoff.is_some_and(|it| it.unexplained_end().is_some() && now.since(it.at) < LAUNCH_HISTORY);
    (group.desired > group.size() || has_newcomer || awaits_cause).then(|| now - LAUNCH_HISTORY)
}

pub(in crate::plan) fn discover(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    let groups = snapshot.groups.read().into_iter().flat_map(|groups| groups.values());
    let first_sight = |group: &Group| {
        let adopted = snapshot.config.pools.get(&group.pool).is_some_and(|pool| pool.group.is_some());
        let mut state = GroupState {
            name: group.name.clone(),
            first_seen: now,
            judged_until: now,
            inherited: group.instances.iter().filter(|_| adopted).map(|instance| instance.id.clone()).collect(),
            ..GroupState::default()
        };
        // The next write may fail, and later stages would then take a maximum of 0 for the group's own.
        copy_settings(&mut state, group, snapshot);
        Change::of(Write::put(Key::group(&group.name), Record::Group(state)).expecting(Expected::Absent))
    };
    groups.filter(|group| !snapshot.group_states.contains_key(&group.name)).map(first_sight).collect()
}

pub(in crate::plan) fn observe(snapshot: &Snapshot, now: Time) -> Vec<Change> {
    let changes = snapshot.group_states.iter().filter_map(|(name, before)| {
        // The samples of lookalikes include the newest. Only a back-off needs to count the live ones.
        let is_own = |worker: &&Worker| worker.group() == Some(name);
        let workers: Vec<&Worker> = match before.value.backoff {
            Some(_) => snapshot.workers_of(name).collect(),
            None => snapshot.sampled_workers().filter(is_own).collect(),
        };
        let mut state = before.value.clone();
        let group = snapshot.groups.read().and_then(|groups| groups.get(name));
        if group.is_none() && snapshot.groups.read().is_some() {
            let since = *state.missing_since.get_or_insert(now);
            // Its requests count until then, so the time in which nobody looked does not.
            if workers.is_empty() && now.since(since.max(snapshot.heartbeats.excused_at)) >= FORGET_MISSING {
                return Some(Change::of(Write::delete(Key::group(name)).expecting(Expected::Version(before.version))));
            }
        }
        state.missing_since.take_if(|_| matches!(snapshot.groups, Groups::Unknown));
        let decision = launches::judge(&mut state, snapshot, group, &workers, now);
        if let Some(group) = group {
            copy_settings(&mut state, group, snapshot);
            let sampled = snapshot.sampled_workers().filter(is_own).filter(|worker| takes_room(worker)).count();
            let others =
                snapshot.workers.lookalikes().filter(|alike| is_own(&alike.sample())).map(|alike| alike.others().len());
            follow_requests(&mut state, group, (sampled + others.sum::<usize>()) as u32, now);
        }
        learn_from_machines(&mut state, &workers, snapshot);
        let mut change = put(before, state)?;
        change.writes.extend(decision.map(|decision| decision.into_write()));
        Some(change)
    });
    changes.collect()
}

fn copy_settings(state: &mut GroupState, group: &Group, snapshot: &Snapshot) {
    if state.template != group.template {
        (state.unlisted_type, state.older_agent) = (None, None);
    }
    state.pool.clone_from(&group.pool);
    state.template.clone_from(&group.template);
    (state.min, state.max, state.missing_since) = (group.min, group.max, None);
    state.launch_suspended = group.suspension("Launch").is_some_and(|suspension| !suspension.by_aws);
    state.inherited.retain(|instance| !snapshot.workers.contains_key(instance));
}

/// Machines that take up room: all that AWS is not yet ending, fenced or not.
pub(in crate::plan) fn takes_room(worker: &Worker) -> bool {
    !worker.state.is_gone() && worker.machine.as_ref().is_some_and(|m| m.state != InstanceState::Terminating)
}

/// A request stops counting once AWS shows it withdrawn and, if it was never filled, no launch can be under way.
fn follow_requests(state: &mut GroupState, group: &Group, machines: u32, now: Time) {
    let asked = group.desired.max(state.target);
    state.was_filled &= group.desired <= group.size();
    let settled = asked >= state.requested || machines >= state.requested || state.was_filled;
    if settled || now.since(*state.withdrawn_at.get_or_insert(now)) >= IN_FLIGHT {
        (state.requested, state.withdrawn_at) = (asked, None);
    }
}

fn learn_from_machines(state: &mut GroupState, workers: &[&Worker], snapshot: &Snapshot) {
    let boots = workers.iter().filter_map(|worker| Some((worker.first_ready_at?, worker.came_at)));
    if let Some((ready_at, came_at)) =
        boots.max().filter(|(_, came_at)| snapshot.heartbeats.have_watched_since(*came_at))
    {
        state.boot_time = Some(Span(ready_at.since(came_at)));
    }
    // A change of types that was pushed but not deployed would start machine after machine that does not fit.
    state.unlisted_type.take_if(|(_, at)| *at < snapshot.config_pushed_at);
    learn_agent(state, workers, snapshot);
    let Some(pool) = snapshot.config.pools.get(&state.pool) else { return };
    state.price = pool.price_per_hour.clone().filter(|_| pool.kind().has_group()).or(state.price.take());
    let newest = workers.iter().filter(|worker| worker.came_at > snapshot.config_pushed_at).max_by_key(|w| w.came_at);
    if let Some((worker, machine)) = newest.and_then(|worker| Some((worker, worker.machine.as_ref()?))) {
        let unlisted = !pool.instance_types.contains(&machine.instance_type) && !machine.outdated;
        state.unlisted_type = unlisted.then(|| (machine.instance_type.clone(), worker.came_at));
    }
}

/// A group whose machines bring an older agent would start one after another for a trial that needs a newer.
fn learn_agent(state: &mut GroupState, workers: &[&Worker], snapshot: &Snapshot) {
    let resumed_at = snapshot.pool_switches.get(&state.pool).map(|switch| switch.at).unwrap_or_default();
    let since = snapshot.config_pushed_at.max(resumed_at);
    state.older_agent.take_if(|(_, at)| *at <= since);
    let current = workers.iter().filter(|worker| {
        worker.came_at > since && worker.state.is_live() && worker.machine.as_ref().is_some_and(|m| !m.outdated)
    });
    // A status is looked up only for a machine that would be the newest so far.
    let newest = current.rev().fold(None, |newest: Option<(Time, Features)>, worker| {
        let is_newer = newest.is_none_or(|(came_at, _)| worker.came_at > came_at);
        is_newer.then(|| Some((worker.came_at, snapshot.status(worker)?.supported()))).flatten().or(newest)
    });
    if let Some((came_at, supported)) = newest {
        let lacking = Features::ALL.without(supported);
        state.older_agent = (lacking != Features::default()).then_some((lacking, came_at));
    }
}

/// A machine whose agent is ready gets work only after a look shows it in service and protected.
pub(in crate::plan) fn awaits_admission(snapshot: &Snapshot, worker: &Worker) -> bool {
    let is_booting = worker.machine.is_some() && matches!(worker.state, WorkerState::Booting { .. });
    is_booting && snapshot.status(worker).is_some_and(|status| worker.agent_is_ready(status))
}

fn is_under_way(snapshot: &Snapshot) -> bool {
    let lingers = |worker: &Worker| matches!(worker.state, WorkerState::Leaving(_)) && takes_room(worker);
    snapshot.sampled_workers().any(|worker| lingers(worker) || awaits_admission(snapshot, worker))
}

/// A pass that only hands out trials does not call Auto Scaling, except for the routine look. `is_held_up` says that
/// trials wait for what only a look can show: a group that is missing, or room under the cap over all pools.
pub(in crate::plan) fn next_look(snapshot: &Snapshot, would_resize: bool, is_held_up: bool) -> Time {
    let is_stranger =
        |mailbox: &String| names::instance_of(mailbox).is_some_and(|id| !snapshot.workers.contains_key(id));
    let urgent = would_resize
        || snapshot.statuses.unclaimed().any(|(mailbox, _)| is_stranger(mailbox))
        || snapshot.provider_news.values().any(|news_item| matches!(news_item, ProviderNews::Launch { .. }))
        || snapshot.sampled_workers().any(|worker| awaits_admission(snapshot, worker))
        || snapshot.config_pushed_at > snapshot.heartbeats.groups_read_at;
    let looked_at = snapshot.heartbeats.groups_read_at;
    match () {
        () if urgent => Time::default(),
        () if is_under_way(snapshot) || is_held_up => looked_at + SOON,
        () => looked_at + ROUTINE,
    }
}
