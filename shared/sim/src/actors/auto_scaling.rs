//! A strict model of Auto Scaling. It refuses what AWS refuses, acts in its own time, and picks its own victims.

use std::time::Duration;

use spillway_engine::basics::time::{SECOND, Time};
use spillway_engine::model::group::{Group, GroupCall, InstanceState, Launch, Suspension};
use spillway_engine::model::news::ProviderNews;
use spillway_engine::plan::ec2::refusal::Verdict;
use spillway_engine::plan::ec2::wordings::{NO_SPOT_CAPACITY, WORDINGS};

use super::instances::End;
use crate::coverage::Fault;
use crate::world::World;
use crate::world::group::AutoScalingGroup;

/// How old a stale listing can be.
const STALENESS: Duration = SECOND.saturating_mul(20);
/// AWS takes about a day. That would never be reached here.
const FAILURES_TO_SUSPEND: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Zone {
    First,
    Other,
}

/// How Auto Scaling begins the message for a machine that it did launch, and that ended while it was pending.
const ENDED_WHILE_PENDING: &str = "Instance became unhealthy";

impl World {
    pub fn create_group(&mut self, name: &str, pool: &str, types: &[String], max: u32) {
        let arn = format!("arn:aws:autoscaling:us-east-1:123456789012:autoScalingGroup:0:autoScalingGroupName/{name}");
        let shown = Group {
            name: name.into(),
            arn,
            pool: pool.into(),
            max,
            template: Some(AutoScalingGroup::FIRST_TEMPLATE.into()),
            ..Group::default()
        };
        self.groups.insert(name.to_owned(), AutoScalingGroup { shown, types: types.to_vec(), ..Default::default() });
    }

    /// The one way to change a group. It will act on the change a little later.
    pub fn change_group<T>(&mut self, name: &str, change: impl FnOnce(&mut Group) -> T) -> T {
        let (now, delay) = (self.now(), self.seconds(1..=self.quirks.reaction));
        let remembers = self.odds[Fault::StaleGroup as usize] > 0.0;
        let group = self.groups.get_mut(name).expect("only groups that exist are changed");
        group.past.retain(|(until, _)| now.since(*until) < STALENESS);
        group.past.extend(remembers.then(|| (now, group.shown.clone())));
        let result = change(&mut group.shown);
        if !std::mem::replace(&mut group.poked, true) {
            let name = name.to_owned();
            self.after(delay, move |world| world.reconcile(&name));
        }
        result
    }

    pub(super) fn describe_groups(&mut self) -> Vec<Group> {
        let (now, stale) = (self.now(), self.strikes(Fault::StaleGroup));
        let view = |group: &AutoScalingGroup| {
            let past = group.past.iter().find(|(until, _)| stale && now.since(*until) < STALENESS);
            past.map_or(&group.shown, |(_, shown)| shown).clone()
        };
        let mut groups: Vec<Group> = self.groups.values().map(view).collect();
        if !groups.is_empty() && self.strikes(Fault::Omission) {
            let place = self.rng.usize(..groups.len());
            match groups[place].instances.len() {
                count if count > 0 && self.rng.u8(..4) > 0 => {
                    drop(groups[place].instances.remove(self.rng.usize(..count)))
                }
                _ => drop(groups.remove(place)),
            }
            self.log(|| "the listing of groups leaves something out".to_owned());
        }
        let listed = |id: &String| groups.iter().any(|group| group.instance(id).is_some());
        for instance in self.groups.values().flat_map(|group| &group.shown.instances).filter(|it| !listed(&it.id)) {
            self.computers.entry(instance.id.clone()).and_modify(|computer| computer.omitted_at = now);
        }
        groups
    }

    pub fn call_group(&mut self, name: &str, call: &GroupCall) -> Result<(), String> {
        let result = self.try_call(name, call);
        self.log(|| format!("{name}: {call}{}", result.as_ref().err().map(|e| format!(": {e}")).unwrap_or_default()));
        result
    }

    fn try_call(&mut self, name: &str, call: &GroupCall) -> Result<(), String> {
        let group = &self.groups.get(name).filter(|group| !group.denies_calls).ok_or("AccessDenied")?.shown;
        match call {
            GroupCall::Protect(ids) | GroupCall::Unprotect(ids) => {
                let in_service = |id: &&String| group.instance(id).is_some_and(|i| i.state == InstanceState::InService);
                let good: Vec<String> = ids.iter().take_while(in_service).cloned().collect();
                let bad = ids.get(good.len());
                if bad.is_none() || self.quirks.protects_partly {
                    let protects = matches!(call, GroupCall::Protect(_));
                    let call = if protects { GroupCall::Protect(good) } else { GroupCall::Unprotect(good) };
                    self.change_group(name, |group| group.apply(&call));
                }
                return bad.map_or(Ok(()), |id| Err(format!("The instance {id} is not in InService")));
            }
            GroupCall::SetDesired(desired) if !(group.min..=group.max).contains(desired) => {
                return Err(format!("New SetDesiredCapacity value {desired} is outside the group's min and max"));
            }
            GroupCall::Terminate(id) if group.instance(id).is_none() => return Err("No managed instance found".into()),
            GroupCall::Terminate(id) => self.end_instance(id, End::ScaledIn),
            GroupCall::Suspend(process) if group.suspension(process).is_some() => {}
            _ => self.change_group(name, |group| group.apply(call)),
        }
        Ok(())
    }

    fn reconcile(&mut self, name: &str) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.poked = false;
        let (size, desired) = (group.shown.size(), group.shown.desired);
        if group.shown.suspension("Launch").is_none() {
            (size + group.in_flight + group.changing_zone..desired).for_each(|_| self.begin_launch(name, Zone::First));
        }
        if self.groups[name].shown.suspension("Terminate").is_none() {
            (desired..size).for_each(|_| self.scale_in(name));
        }
    }

    /// Idleness plays no part in the choice, and protection starts only at InService.
    fn scale_in(&mut self, name: &str) {
        let eligible = self.groups[name].shown.instances.iter().filter(|instance| match instance.state {
            InstanceState::InService => !instance.protected,
            InstanceState::Pending => self.quirks.scales_in_pending,
            InstanceState::Terminating | InstanceState::Aside => false,
        });
        let eligible: Vec<String> = eligible.map(|instance| instance.id.clone()).collect();
        if let Some(victim) = self.rng.choice(eligible) {
            self.end_instance(&victim, End::ScaledIn);
        }
    }

    /// Launches first and terminates afterwards, and so goes over the desired capacity.
    pub(super) fn rebalance(&mut self, name: &str) {
        let group = &self.groups[name].shown;
        if group.suspension("AZRebalance").is_none() && group.instances.iter().any(|instance| !instance.protected) {
            self.seen.note_meddling(self.now());
            self.begin_launch(name, Zone::Other);
        }
    }

    fn begin_launch(&mut self, name: &str, zone: Zone) {
        let (name, started_at, delay) = (name.to_owned(), self.now(), self.seconds(0..=self.quirks.reaction.min(20)));
        self.groups.entry(name.clone()).and_modify(|group| group.in_flight += 1);
        self.after(delay, move |world| world.finish_launch(&name, started_at, zone));
    }

    fn try_other_zone(&mut self, name: &str) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.changing_zone -= 1;
        let is_wanted = group.shown.size() + group.in_flight < group.shown.desired;
        if is_wanted && group.shown.suspension("Launch").is_none() {
            self.begin_launch(name, Zone::Other);
        }
    }

    /// One of AWS's messages for a failed launch.
    pub fn draw_refusal(&mut self, wanted: impl Fn(Verdict) -> bool) -> &'static str {
        let wordings: Vec<_> = WORDINGS.iter().filter(|wording| wanted(wording.verdict)).collect();
        wordings[self.rng.usize(..wordings.len())].message
    }

    /// The machine ends within seconds, and its activity shows the cause only later.
    fn launch_in_vain(&mut self, name: &str, started_at: Time, message: &'static str) {
        let id = self.create_computer(name);
        self.list_instance(name, &id);
        self.log(|| format!("{name}: launches {id}, which will end at once"));
        let place = self.groups[name].launches.len();
        let activity = format!("{name}-launch-{}", place + 1);
        let launch = Launch { activity, started_at, instance: Some(id.clone()), failure: None };
        self.groups.entry(name.to_owned()).and_modify(|group| group.launches.push(launch.clone()));

        let (life, lag) = (self.seconds(2..=20), self.seconds(5..=60));
        self.after(life, move |world| world.end_instance(&id, End::Forced));
        if self.quirks.reports_failures {
            let (group, launch) = (name.to_owned(), Launch { failure: Some(message.to_owned()), ..launch });
            self.after(life + lag, move |world| {
                world.groups.entry(group.clone()).and_modify(|group| group.launches[place] = launch.clone());
                world.emit(ProviderNews::Launch { group, launch });
            });
        }
    }

    fn finish_launch(&mut self, name: &str, started_at: Time, zone: Zone) {
        let (now, unlucky) = (self.now(), self.strikes(Fault::LaunchRefused));
        let wrong_zone = zone == Zone::First && self.strikes(Fault::ZoneRefuses);
        let in_zone = wrong_zone.then(|| self.draw_refusal(|verdict| verdict == Verdict::OfOneZone));
        let Some(group) = self.groups.get_mut(name) else { return };
        group.in_flight -= 1;
        let refusal = group.refusal.filter(|(until, _)| now < *until).map(|(_, message)| message);
        if let Some(message) = refusal.filter(|message| message.starts_with(ENDED_WHILE_PENDING)) {
            return self.launch_in_vain(name, started_at, message);
        }
        let failure = refusal.or(unlucky.then_some(NO_SPOT_CAPACITY));
        group.failures = if failure.is_some() { group.failures + 1 } else { 0 };
        let failure = in_zone.or(failure).map(str::to_owned);
        group.changing_zone += u32::from(wrong_zone);
        let gives_up = self.quirks.suspends_launches && group.failures >= FAILURES_TO_SUSPEND;
        let activity = format!("{name}-launch-{}", group.launches.len() + 1);
        let instance = failure.is_none().then(|| self.start_instance(name, started_at));
        let launch = Launch { activity, started_at, instance, failure };
        if let Some(failure) = &launch.failure {
            self.log(|| format!("{name}: a launch fails: {failure}"));
            let (group, retry_in) = (name.to_owned(), self.seconds(if wrong_zone { 1..=45 } else { 20..=60 }));
            self.after(retry_in, move |world| match wrong_zone {
                true => world.try_other_zone(&group),
                false => world.change_group(&group, |_| ()),
            });
            if self.quirks.reports_failures {
                self.emit(ProviderNews::Launch { group: name.to_owned(), launch: launch.clone() });
            }
        }
        if gives_up && self.groups[name].shown.suspension("Launch").is_none() {
            self.change_group(name, |group| {
                group.suspended.push(Suspension { process: "Launch".into(), by_aws: true })
            });
        }
        if launch.failure.is_none() || self.quirks.reports_failures {
            self.groups.entry(name.to_owned()).and_modify(|group| group.launches.push(launch));
        }
    }
}
