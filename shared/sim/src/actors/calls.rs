//! The traits that the real code calls. Every call waits before and after its effect, so that all others may come in
//! between, and any of them may be struck by a fault.

use std::slice::from_ref;
use std::time::Duration;

use futures::future::join_all;
use spillway_control::cloud::{Clock, CloudError, Described, Events, Fleet, Machines};
use spillway_control::store::{DELETES_A_CALL, Page, Query, Store, StoreError};
use spillway_engine::basics::needs::Hardware;
use spillway_engine::basics::time::Time;
use spillway_engine::model::event::Event;
use spillway_engine::model::group::{Group, GroupCall, Launch};
use spillway_engine::model::prices::{ByZone, Market};
use spillway_engine::table::key::Key;
use spillway_engine::table::{Expected, Item, Write};

use super::poison::panic_if_marked;
use crate::coverage::{Fault, Recovery};
use crate::oracle;
use crate::world::capacity::Demand;
use crate::world::cluster::ALLOCATORS;
use crate::world::computer::hardware_of;
use crate::world::executor::TaskId;
use crate::world::platform::Caller;
use crate::world::prices::prices_at;
use crate::world::promise::Invariant;
use crate::world::script::{PANICS_ON_READ, PANICS_ON_WRITE};
use crate::world::{Sim, World};

const DEFAULT_DISK_KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/default-for-disks";

/// One invocation of a function, or one run of an agent.
#[derive(Clone)]
pub struct Process {
    pub sim: Sim,
    pub task: TaskId,
    pub caller: Caller,
    pub skew_ms: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Service {
    TableRead,
    TableWrite,
    AutoScaling,
    Bucket,
    Other,
}

enum Fate {
    Refused(&'static str),
    Crashes,
    LandsAfter(Duration),
    Proceeds,
}

impl Process {
    fn draw_fate(&self, world: &mut World, service: Service) -> (Duration, Fate) {
        let on_table = matches!(service, Service::TableRead | Service::TableWrite);
        let latency = match () {
            () if world.strikes(Fault::Slow) => world.millis(300..=3000),
            () if on_table => world.millis(1..=12),
            () => world.millis(20..=200),
        };
        let cut_off = matches!(&self.caller, Caller::Agent(name)
            if world.is_down(Fault::MassPartition) || world.computers[name].is_cut_off(service == Service::TableRead, world.now()));
        let cut_off =
            cut_off || self.caller == Caller::Function(ALLOCATORS[0]) && world.is_down(Fault::AllocatorCutOff);
        let down = on_table && world.is_down(Fault::TableOutage)
            || service == Service::AutoScaling && world.is_down(Fault::FleetOutage)
            || service == Service::Bucket && world.is_down(Fault::BucketOutage);
        let fate = match () {
            () if cut_off || down => Fate::Refused("timed out"),
            () if world.strikes(Fault::Throttled) => Fate::Refused("rate exceeded"),
            () if self.may_crash(world) && world.strikes(Fault::CrashBefore) => Fate::Crashes,
            () if service != Service::TableRead && world.strikes(Fault::LandsLate) => {
                Fate::LandsAfter(world.millis(1..=5000))
            }
            () => Fate::Proceeds,
        };
        (latency, fate)
    }

    /// An agent or an allocator makes calls all the time, and would otherwise do little but crash.
    fn may_crash(&self, world: &mut World) -> bool {
        let polls = matches!(self.caller, Caller::Agent(_)) || ALLOCATORS.contains(&self.caller.kind());
        !polls || world.rng.u8(..8) == 0
    }

    fn fail(&self, cause: &'static str) -> &'static str {
        self.note_failure(&mut self.sim.world());
        if let Caller::Agent(name) = &self.caller {
            self.sim.world().computer(name).hinder(self.sim.runtime.now());
        }
        cause
    }

    fn note_failure(&self, world: &mut World) {
        if matches!(self.caller, Caller::Scaler(_)) {
            world.seen.wallets.scaler_failed_at = world.now();
        }
    }

    pub(super) async fn crash<T>(&self) -> T {
        {
            let mut world = self.sim.world();
            self.note_failure(&mut world);
            world.log(|| format!("{:?} crashes", self.caller));
            match &self.caller {
                Caller::Agent(name) => world.restart_agent(name),
                _ => world.kill(self.task),
            }
        }
        std::future::pending().await
    }

    /// `late` is the effect again, for when it outlives the call.
    async fn call<T: Send>(
        &self,
        service: Service,
        effect: impl FnOnce(&mut World) -> T + Send,
        late: impl FnOnce(&World, Duration) + Send,
    ) -> Result<T, &'static str> {
        let (latency, fate) = self.draw_fate(&mut self.sim.world(), service);
        self.sim.runtime.sleep(latency).await;
        match fate {
            Fate::Refused(cause) => return Err(self.fail(cause)),
            Fate::Crashes => return self.crash().await,
            Fate::LandsAfter(delay) => {
                late(&self.sim.world(), delay);
                return Err(self.fail("timed out"));
            }
            Fate::Proceeds => {}
        }
        let (result, crashes, lost, way_back) = {
            let world = &mut *self.sim.world();
            let result = effect(world);
            let crashes = self.may_crash(world) && world.strikes(Fault::CrashAfter);
            (result, crashes, world.strikes(Fault::FailsYetSucceeds), world.millis(1..=8))
        };
        if crashes {
            return self.crash().await;
        }
        self.sim.runtime.sleep(way_back).await;
        if lost { Err(self.fail("the connection was reset")) } else { Ok(result) }
    }

    async fn read<T: Send>(&self, read: impl FnOnce(&mut World) -> T + Send) -> Result<T, StoreError> {
        self.call(Service::TableRead, read, |_, _| {}).await.map_err(|cause| StoreError::Unavailable(cause.to_owned()))
    }

    async fn ask<T: Send>(&self, service: Service, ask: impl FnOnce(&mut World) -> T + Send) -> Result<T, CloudError> {
        self.call(service, ask, |_, _| {}).await.map_err(|cause| CloudError(cause.to_owned()))
    }

    /// A call of S3's, which may take effect after it has timed out.
    pub(super) async fn on_bucket<T: Send>(
        &self,
        effect: impl FnOnce(&mut World) -> T + Clone + Send + 'static,
    ) -> Result<T, &'static str> {
        let again = effect.clone();
        self.call(Service::Bucket, effect, |world, delay| world.after(delay, |world| drop(again(world)))).await
    }

    /// A call of Lambda or STS.
    pub(super) async fn on_aws<T: Send>(&self, invoke: impl FnOnce(&mut World) -> T + Send) -> Result<T, CloudError> {
        self.ask(Service::Other, invoke).await
    }
}

impl World {
    pub fn commit(&mut self, caller: &Caller, writes: &[Write]) -> Result<(), StoreError> {
        let result = self.table.commit_now(writes);
        match &result {
            Ok(()) => oracle::committed(self, caller, writes),
            Err(StoreError::Conflict) if matches!(caller, Caller::Scaler(_)) => {
                self.coverage.count(Recovery::WriteConflict)
            }
            Err(StoreError::Conflict) => {}
            Err(error) => self.violate(Invariant::ValidCalls, format!("{caller:?}: {error}")),
        }
        self.table.take_wakes().into_iter().for_each(|whom| self.stream(whom));
        result
    }

    fn glance(&mut self, key: &Key) -> Option<Item> {
        let item = self.table.get_now(key);
        if self.odds[Fault::StaleIndex as usize] == 0.0 {
            return item;
        }
        let lags = self.strikes(Fault::StaleIndex);
        let states = self.platform.replicas.entry(key.clone()).or_insert_with(|| vec![None]);
        if states.last() != Some(&item) {
            states.drain(..states.len().saturating_sub(3));
            states.push(item.clone());
        }
        if lags { self.rng.choice(&states[..states.len() - 1]).cloned().flatten() } else { item }
    }

    fn shorten(&mut self, query: &Query, mut page: Page) -> Page {
        if !page.items.is_empty() && self.strikes(Fault::ShortPage) {
            page.items.truncate(self.rng.usize(usize::from(query.after.is_none())..=page.items.len()));
            page.next = page.items.last().map(|item| item.key.sk.clone()).or(query.after.clone());
        }
        page
    }
}

impl Clock for Process {
    fn now(&self) -> Time {
        Time(self.sim.runtime.now().0.saturating_add_signed(self.skew_ms))
    }
}

impl Store for Process {
    async fn get(&self, key: &Key) -> Result<Option<Item>, StoreError> {
        panic_if_marked(key, PANICS_ON_READ);
        self.within_limits(|world| Demand::of_keys(&world.table, from_ref(key))).await?;
        self.read(|world| world.table.get_now(key)).await
    }

    async fn glance(&self, key: &Key) -> Result<Option<Item>, StoreError> {
        self.within_limits(|world| Demand::of_keys(&world.table, from_ref(key)).eventually_consistent()).await?;
        self.read(|world| world.glance(key)).await
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        if self.caller == Caller::Function("intake") {
            keys.iter().for_each(|key| panic_if_marked(key, PANICS_ON_READ));
        }
        self.within_limits(|world| Demand::of_keys(&world.table, keys)).await?;
        self.read(|world| world.table.get_many_now(keys)).await
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        self.within_limits(|world| Demand::of_page(&query.partition, &world.table.query_now(query).items)).await?;
        self.read(|world| world.shorten(query, world.table.query_now(query))).await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        let page = |world: &World| Demand::of_page(&query.partition, &world.table.list_now(query).items);
        self.within_limits(|world| page(world).eventually_consistent()).await?;
        self.read(|world| if world.strikes(Fault::StaleIndex) { Page::default() } else { world.table.list_now(query) })
            .await
    }

    async fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        writes.iter().for_each(|write| panic_if_marked(&write.key, PANICS_ON_WRITE));
        self.within_limits(|world| Demand::of_writes(&world.table, writes, writes.len() > 1)).await?;
        self.write(writes).await
    }

    /// A batch is no transaction, but any fault that strikes it here strikes all of its items.
    async fn delete_all(&self, keys: &[Key]) -> Result<(), StoreError> {
        let batches = keys.chunks(DELETES_A_CALL).map(|keys| async move {
            let deletes = Vec::from_iter(keys.iter().cloned().map(Write::delete));
            self.within_limits(|world| Demand::of_writes(&world.table, &deletes, false)).await?;
            self.write(&deletes).await
        });
        join_all(Vec::from_iter(batches)).await.into_iter().collect()
    }
}

impl Process {
    async fn write(&self, writes: &[Write]) -> Result<(), StoreError> {
        let effect = |world: &mut World| {
            if world.strikes(Fault::Collision) {
                self.note_failure(world);
                return Err(StoreError::Conflict);
            }
            oracle::acts(world, &self.caller, writes.iter().any(|write| write.key != Key::lease()));
            world.commit(&self.caller, writes)?;
            // A transaction carries a token, so only a single write can fail on its own first try.
            let conditional = matches!(writes, [write] if write.expect != Expected::Anything);
            if conditional && world.strikes(Fault::SentTwice) { Err(StoreError::Conflict) } else { Ok(()) }
        };
        let late = |world: &World, delay| {
            let (caller, writes) = (self.caller.clone(), writes.to_vec());
            world.after(delay, move |world| {
                if world.commit(&caller, &writes).is_ok() && matches!(caller, Caller::Scaler(_)) {
                    world.log(|| format!("a write of {caller:?} lands {delay:?} after it timed out"));
                }
            });
        };
        let sent = self.call(Service::TableWrite, effect, late).await;
        // The scaler must keep its promises through the races that it loses.
        if sent == Ok(Err(StoreError::Conflict)) && !matches!(self.caller, Caller::Scaler(_)) {
            self.fail("it met another write");
        }
        sent.unwrap_or_else(|cause| Err(StoreError::Unavailable(cause.to_owned())))
    }
}

impl Fleet for Process {
    async fn groups(&self) -> Result<Vec<Group>, CloudError> {
        self.ask(Service::AutoScaling, World::describe_groups).await
    }

    async fn launches(&self, group: &str, since: Time) -> Result<Vec<Launch>, CloudError> {
        let recent = |world: &mut World| {
            let launches = world.groups.get(group).into_iter().flat_map(|group| &group.launches);
            launches.rev().filter(|launch| launch.started_at >= since).cloned().collect()
        };
        self.ask(Service::AutoScaling, recent).await
    }

    async fn call(&self, group: &str, call: &GroupCall) -> Result<(), CloudError> {
        let effect = |world: &mut World| {
            oracle::acts(world, &self.caller, true);
            oracle::calls(world, group, call);
            world.call_group(group, call)
        };
        let late = |world: &World, delay| {
            let (group, call) = (group.to_owned(), call.clone());
            world.after(delay, move |world| drop(world.call_group(&group, &call)));
        };
        let made = Process::call(self, Service::AutoScaling, effect, late).await;
        let made = made.map_err(str::to_owned).flatten();
        self.sim.world().groups.entry(group.to_owned()).and_modify(|group| group.has_refused |= made.is_err());
        made.map_err(CloudError)
    }
}

impl Machines for Process {
    async fn describe(&self, instances: &[String]) -> Result<Vec<Described>, CloudError> {
        self.ask(Service::Other, |world| instances.iter().filter_map(|id| world.describe_instance(id)).collect()).await
    }

    async fn types(&self, names: &[String]) -> Result<Vec<(String, Hardware)>, CloudError> {
        let offered = |name: &String| Some((name.clone(), hardware_of(name)?));
        self.ask(Service::Other, |_| names.iter().filter_map(offered).collect()).await
    }

    async fn prices(&self, instance_type: &str, market: Market) -> Result<ByZone, CloudError> {
        let look_up = |world: &mut World| match world.is_down(Fault::PricesOutage) {
            true => Err(CloudError("the price list is down".to_owned())),
            false => Ok(prices_at(instance_type, market, world.now())),
        };
        self.ask(Service::Other, look_up).await?
    }

    async fn console(&self, instance: &str) -> Result<String, CloudError> {
        self.ask(Service::Other, |world| world.console_of(instance)).await
    }

    async fn default_disk_key(&self) -> Result<Option<String>, CloudError> {
        self.ask(Service::Other, |_| Some(DEFAULT_DISK_KEY.to_owned())).await
    }
}

impl Events for Process {
    async fn send(&self, events: &[Event]) -> Vec<Result<(), CloudError>> {
        let send_each = |world: &mut World| {
            let send = |event: &Event| {
                if world.strikes(Fault::Throttled) {
                    return Err(CloudError("the entry failed".to_owned()));
                }
                world.events.push(event.clone());
                Ok(())
            };
            let results = events.iter().map(send).collect();
            world.capacity.iter_mut().for_each(|it| it.used.event_batches += events.len().div_ceil(10) as u64);
            results
        };
        self.ask(Service::Other, send_each).await.unwrap_or_else(|error| vec![Err(error); events.len()])
    }
}
