//! What a pool's group can give, by its record.

use crate::basics::time::Time;
use crate::model::group_state::GroupState;
use crate::plan::provider::contract::Offer;
use crate::plan::provider::ec2::launches;
use crate::plan::wait::Block;
use crate::table::snapshot::Snapshot;

pub(in crate::plan) fn of<'a>(snapshot: &'a Snapshot, pool: &str, now: Time) -> Offer<'a> {
    let Some(group) = snapshot.group_of(pool, now) else { return Offer::none() };
    Offer {
        group: Some(&group.name),
        min: group.min,
        max: group.max,
        asked_for: group.target,
        launch_limit: launch_limit(snapshot, group, now),
        doubt: None,
        boot_time: group.boot_time.map(|boot| boot.0),
        agent_lacks: group.older_agent.map(|(lacking, _)| lacking).unwrap_or_default(),
        unlisted_type: group.unlisted_type.as_ref().map(|(name, _)| name.as_str()),
    }
}

/// After a failure, one machine is tried at a time.
fn launch_limit(snapshot: &Snapshot, group: &GroupState, now: Time) -> Option<(u32, Block)> {
    if group.launch_suspended {
        return Some((0, Block::LaunchSuspended));
    }
    let backoff = group.backoff.as_ref()?;
    let is_due = backoff.next_try().is_some_and(|at| at <= now);
    let may_probe = is_due && launches::probes(backoff, snapshot.workers_of(&group.name)) == 0;
    Some((may_probe.into(), Block::LaunchBackoff(Box::new(backoff.clone()))))
}

/// A group replaces what goes below its own minimum, so emptying it further would only start new machines.
pub(in crate::plan) fn above_minimum(snapshot: &Snapshot, group: &str) -> u32 {
    let live = snapshot.workers_of(group).filter(|worker| worker.state.is_live()).count() as u32;
    live.saturating_sub(snapshot.group_states.get(group).map_or(0, |stored| stored.value.min))
}
