//! The one decision: given what is, what to do next.
//!
//! A pass calls `plan`, does what it says, and calls it again until it says to rest. The stages come in a fixed order
//! and the first that has something to do answers, so each stage builds only on what the earlier ones have committed.
//! That is why a machine is unprotected only after its fence is stored, and why a pass may die at any point.

mod answer;
mod change;
mod cluster_wait;
mod crowd;
mod draft;
mod explain;
mod fit;
mod funds;
pub mod late_starts;
mod observe;
mod place;
mod provider;
mod size;
mod upkeep;
mod wait;

pub use self::answer::Plan;
pub use self::change::{Change, Stale, Step};
pub use self::cluster_wait::{ClusterBlock, JobProgress};
pub use self::crowd::explain_in_crowd;
pub use self::explain::explain;
pub(crate) use self::funds::Funds;
use self::observe::{false_starts, heartbeats, newcomers, reports};
pub use self::provider::ec2::groups::launches_wanted;
pub use self::provider::{ec2, launch_block};
use self::size::learning;
pub(crate) use self::upkeep::billing::budget_warning;
pub(crate) use self::upkeep::wallets::warning as wallet_warning;
use self::upkeep::{batches, billing, tidy, wake_timer, wallets};
pub use self::wait::{Block, Explanation, Misfit, Remedy, Wait};
use crate::basics::time::Time;
use crate::table::snapshot::{Groups, Snapshot};

pub fn plan(snapshot: &Snapshot, now: Time) -> Plan {
    let commit = |mut changes: Vec<Change>| {
        changes.retain(|change| !snapshot.set_aside.contains(&change.subject));
        (!changes.is_empty()).then_some(Plan::Commit(changes))
    };
    let observed = commit(heartbeats::update(snapshot, now))
        .or_else(|| commit(provider::discover(snapshot, now)))
        .or_else(|| commit(newcomers::enrol(snapshot, now)))
        .or_else(|| commit(reports::observe(snapshot, now)))
        .or_else(|| commit(provider::observe(snapshot, now)))
        .or_else(|| commit(false_starts::judge(snapshot, now)))
        .or_else(|| commit(batches::keep(snapshot, now)));
    if let Some(plan) = observed {
        return plan;
    }

    let funds = Funds::of(snapshot, now);
    if let Some(plan) = commit(wallets::enforce(snapshot, &funds, now)) {
        return plan;
    }
    let placement = place::place(snapshot, &funds, now);
    let queues = placement.queues_to_read();
    if !queues.is_empty() {
        return Plan::ReadQueues(queues);
    }
    let mut changes = placement.changes();
    changes.extend(learning::learn(snapshot, &placement, now));
    let lined_up = || match placement.line_up()? {
        Plan::Commit(changes) => commit(changes),
        read_on => Some(read_on),
    };
    if let Some(plan) = commit(changes).or_else(|| commit(placement.recalls())).or_else(lined_up) {
        return plan;
    }

    let sizes = size::decide(snapshot, &placement, now);
    let targets = provider::decide(snapshot, sizes.wanted, now);
    if let Some(plan) = commit(sizes.dismissals).or_else(|| commit(targets.orders)) {
        return plan;
    }
    let would_resize = !sizes.fences.is_empty() || !targets.changes.is_empty();
    let is_held_up = !targets.held_back.is_empty() || placement.lacks_group();
    if matches!(snapshot.groups, Groups::Unread) && provider::next_look(snapshot, would_resize, is_held_up) <= now {
        return Plan::ReadGroups;
    }
    // Without a look at the groups, no machine is fenced: it could not be ended, and may yet be of use.
    let resize = snapshot.groups.read().and_then(|_| commit(sizes.fences).or_else(|| commit(targets.changes)));
    resize
        .or_else(|| Some(provider::calls(snapshot, now)).filter(|calls| !calls.is_empty()).map(Plan::Call))
        .or_else(|| commit(billing::announce(snapshot, &funds, now)))
        .or_else(|| commit(billing::bill(snapshot, now)))
        .or_else(|| commit(billing::file(snapshot, now)))
        .or_else(|| commit(tidy::tidy(snapshot, now)))
        .or_else(|| commit(crowd::note(snapshot, || placement.explain(&sizes.added, &targets.held_back))))
        .unwrap_or_else(|| {
            let wake_at = [placement.wake_at, sizes.wake_at, wake_timer::next_deadline(snapshot, now), snapshot.agenda];
            let wake_at = wake_at.into_iter().flatten().chain(funds.next_deadline(now)).filter(|at| *at > now).min();
            commit(wake_timer::set(snapshot, wake_at, now)).unwrap_or(Plan::Rest { wake_at })
        })
}
