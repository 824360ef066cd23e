//! Folds what Auto Scaling lists and what EC2 told into a worker's record.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::basics::time::{MINUTE, Time};
use crate::model::group::{Group, Instance, InstanceState};
use crate::model::news::{MachineNews, ProviderNews};
use crate::model::worker::{Machine, Parting, WorkerState};
use crate::plan::change::Edit;
use crate::plan::provider::contract::Presence;
use crate::plan::provider::ec2::warming;
use crate::table::snapshot::{ABSENCE, Snapshot};

/// An unlisted machine stays tracked and charged until EC2 confirms its end or, failing that, for this long.
const PRESUMED_ENDED: Duration = MINUTE.saturating_mul(20);

/// The instance that the news is about, if any.
pub(in crate::plan) fn subject(news_item: &ProviderNews) -> Option<&str> {
    match news_item {
        ProviderNews::Machine { instance, .. } => Some(instance),
        ProviderNews::Launch { launch, .. } => launch.instance.as_deref().filter(|_| launch.failure.is_none()),
        ProviderNews::Console { .. } => None,
    }
}

/// Less what may be of a machine's earlier life.
pub(in crate::plan) fn news_by_worker(snapshot: &Snapshot) -> BTreeMap<&str, Vec<&ProviderNews>> {
    let mut by_worker: BTreeMap<&str, Vec<&ProviderNews>> = BTreeMap::new();
    for news_item in snapshot.provider_news.values() {
        let worker = subject(news_item).and_then(|instance| snapshot.workers.get(instance)).map(|stored| &stored.value);
        if let Some(worker) = worker.filter(|worker| !warming::is_of_earlier_life(snapshot, worker, news_item)) {
            by_worker.entry(&worker.name).or_default().push(news_item);
        }
    }
    by_worker
}

pub(in crate::plan) fn observe(edit: &mut Edit, snapshot: &Snapshot, provider_news: &[&ProviderNews]) -> Presence {
    let Some(machine) = &edit.worker.machine else { return Presence::There };
    let group = snapshot.groups.read().and_then(|groups| groups.get(&machine.group));
    if snapshot.groups.read().is_some() {
        follow_listing(edit, group);
    }
    let has_news = !provider_news.is_empty() || group.is_some_and(|group| !group.launches.is_empty());
    if has_news && take_news(edit, group, provider_news) {
        return Presence::Ended;
    }
    edit.worker.machine.as_ref().map_or(Presence::There, |machine| presence(machine, snapshot, edit.now))
}

/// Whether the groups show each lookalike as its record does.
pub(in crate::plan) fn has_no_news_of_lookalikes(snapshot: &Snapshot) -> bool {
    let Some(groups) = snapshot.groups.read() else { return true };
    let mut launched = groups.values().flat_map(|group| &group.launches).filter_map(|launch| launch.instance.as_ref());
    let is_as_usual =
        |group: &Group, it: &Instance| it.state == InstanceState::InService && it.protected && !is_outdated(group, it);
    !launched.any(|name| snapshot.workers.is_a_lookalike(name))
        && snapshot.workers.are_lookalikes_listed(groups, is_as_usual)
}

fn is_outdated(group: &Group, instance: &Instance) -> bool {
    instance.template.as_ref().zip(group.template.as_ref()).is_some_and(|(own, now)| own != now)
}

fn follow_listing(edit: &mut Edit, group: Option<&Group>) {
    let Some(machine) = &edit.worker.machine else { return };
    let before = (machine.unlisted_since, machine.protected, machine.outdated, machine.state);
    let after = match group.and_then(|group| Some((group, group.instance(&edit.worker.name)?))) {
        Some((group, instance)) => {
            // A stale listing must not bring a machine back.
            let state = if machine.state == InstanceState::Terminating { machine.state } else { instance.state };
            (None, instance.protected, is_outdated(group, instance), state)
        }
        None => (machine.unlisted_since.or(Some(edit.now)), machine.protected, machine.outdated, machine.state),
    };
    if after != before
        && let Some(machine) = &mut edit.worker.machine
    {
        (machine.unlisted_since, machine.protected, machine.outdated, machine.state) = after;
    }
}

/// True if the machine has ended.
fn take_news(edit: &mut Edit, group: Option<&Group>, provider_news: &[&ProviderNews]) -> bool {
    let worker = &mut *edit.worker;
    let Some(machine) = &mut worker.machine else { return false };
    let (mut launched_at, mut ended) = (worker.came_at, false);
    let told = provider_news
        .iter()
        .filter_map(|news_item| if let ProviderNews::Launch { launch, .. } = news_item { Some(launch) } else { None });
    for launch in group.into_iter().flat_map(|group| &group.launches).chain(told) {
        if launch.instance.as_ref() == Some(&worker.name) {
            machine.launch.get_or_insert_with(|| launch.activity.clone());
            launched_at = launched_at.min(launch.started_at);
        }
    }
    for news_item in provider_news {
        let ProviderNews::Machine { news, at, .. } = news_item else { continue };
        match news {
            MachineNews::Launched => launched_at = launched_at.min(*at),
            MachineNews::SpotWarning => machine.spot_warning = true,
            MachineNews::Ending => machine.state = InstanceState::Terminating,
            MachineNews::Ended => {
                machine.state = InstanceState::Terminating;
                edit.metered_until = edit.metered_until.min(*at);
                ended = true;
            }
        }
    }
    // Once the meter has been read, its start is fixed.
    if worker.meter.read_at.is_none() {
        worker.came_at = launched_at;
    }
    ended
}

fn presence(machine: &Machine, snapshot: &Snapshot, now: Time) -> Presence {
    // Absence counts only when this very pass has seen it too.
    let unlisted_for = machine.unlisted_since.filter(|_| snapshot.groups.read().is_some()).map(|at| now.since(at));
    match (machine.state, unlisted_for) {
        (InstanceState::Terminating, Some(_)) => Presence::Ended,
        (InstanceState::Terminating, None) => Presence::Ending,
        (_, Some(absent)) if absent >= PRESUMED_ENDED => Presence::Ended,
        (_, Some(absent)) if absent >= ABSENCE => Presence::Unlisted,
        _ => Presence::There,
    }
}

/// A machine that was taken for gone and is listed after all must still be ended. Its record stays while it is listed.
pub(in crate::plan) fn exhume(edit: &mut Edit, snapshot: &Snapshot, provider_news: &[&ProviderNews]) {
    let worker = &mut *edit.worker;
    let (WorkerState::Gone(parting), Some(machine)) = (&worker.state, &mut worker.machine) else { return };
    let Some(groups) = snapshot.groups.read() else { return };
    let listed = groups.get(&machine.group).and_then(|group| group.instance(&worker.name));
    machine.unlisted_since = listed.is_none().then(|| machine.unlisted_since.unwrap_or(edit.now));
    let Some(instance) = listed.filter(|instance| instance.state != InstanceState::Terminating) else { return };
    if provider_news.is_empty() && edit.now.since(parting.at) >= ABSENCE {
        (machine.state, machine.protected) = (instance.state, instance.protected);
        worker.state = WorkerState::Leaving(Parting { at: edit.now, ..parting.clone() });
    }
}
