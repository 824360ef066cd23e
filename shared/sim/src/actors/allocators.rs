//! The real allocator on a login node, with a controller that may not answer.

use std::time::Duration;

use spillway_control::allocator::{Allocator, AllocatorOptions, Cluster, Listed, Look, Next, Submitted, Unequipped};
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::model::allocator::Request;

use super::calls::Process;
use crate::coverage::Fault;
use crate::world::World;
use crate::world::cluster::{ALLOCATORS, AllocatorRun, BROKEN, POOL, Site};
use crate::world::platform::Caller;

const TIMED_OUT: &str = "Socket timed out on send/recv operation";

impl World {
    /// The config has a cluster pool, or will have.
    pub fn add_cluster(&mut self, site: Site) {
        self.log(|| format!("{site:?}"));
        self.cluster.site = site;
        self.supervise_allocator();
    }

    fn supervise_allocator(&mut self) {
        let now = self.now();
        // One that has crashed takes no more steps.
        if self.cluster.allocators[0].as_ref().is_none_or(|run| now.since(run.stepped_at) > MINUTE) {
            self.kill_allocator(0);
            if self.config.pools.contains_key(POOL) && !self.is_down(Fault::AllocatorKilled) {
                self.start_allocator(0);
            }
        }
        self.after(SECOND * 20, World::supervise_allocator);
    }

    fn start_allocator(&mut self, seat: usize) {
        self.cluster.sessions += 1;
        let options = AllocatorOptions {
            deployment: self.config.name.clone(),
            pool: POOL.to_owned(),
            session: format!("session-{}", self.cluster.sessions),
            host: format!("login-{seat}"),
            seat: format!("seat-{seat}"),
        };
        let caller = Caller::Function(ALLOCATORS[seat]);
        let task = self.spawn(|sim, task| run_allocator(Process { sim, task, caller, skew_ms: 0 }, seat, options));
        self.cluster.allocators[seat] = Some(AllocatorRun { task, stepped_at: self.now(), is_signalled: false });
        self.log(|| format!("the {} starts", ALLOCATORS[seat]));
    }

    fn kill_allocator(&mut self, seat: usize) {
        self.cluster.unattended_at = self.now();
        self.cluster.allocators[seat].take().into_iter().for_each(|run| self.kill(run.task));
    }

    /// False if that is nothing that happens to a cluster or its allocator.
    pub fn trouble_cluster(&mut self, incident: Fault, length: Duration) -> bool {
        match incident {
            Fault::AllocatorKilled => self.kill_allocator(0),
            Fault::AllocatorStopped => self.cluster.allocators[0].iter_mut().for_each(|run| run.is_signalled = true),
            Fault::AllocatorDoubled if self.cluster.allocators[1].is_none() => {
                self.start_allocator(1);
                self.after(length, |world| world.kill_allocator(1));
            }
            _ => return self.outage(incident, length) || self.strike_job(incident),
        }
        self.outage(incident, length);
        true
    }
}

async fn run_allocator(process: Process, seat: usize, options: AllocatorOptions) {
    let (sim, mut allocator) = (process.sim.clone(), Allocator::new(options));
    let (born, login) = (sim.runtime.now(), Login { process: process.clone(), seat });
    let clock = || sim.runtime.now().since(born);
    loop {
        let poll = {
            let world = &mut *sim.world();
            let now = world.now();
            let Some(run) = &mut world.cluster.allocators[seat] else { return };
            run.stepped_at = now;
            if run.is_signalled {
                allocator.leave();
            }
            world.quirks.agent_poll
        };
        match allocator.step(&process, &login, &clock).await {
            Next::After(pause) if pause < SECOND => sim.runtime.sleep(pause).await,
            // As with agents, a slow poll keeps a seed cheap.
            Next::After(pause) => sim.runtime.sleep(pause.max(poll / 2)).await,
            Next::Exit => break,
        }
    }
    let mut world = sim.world();
    world.log(|| format!("the {} exits", ALLOCATORS[seat]));
    (world.cluster.allocators[seat], world.cluster.unattended_at) = (None, world.now());
}

struct Login {
    process: Process,
    seat: usize,
}

impl Login {
    /// A call that times out may take effect all the same, a while later. The allocator may die on either side of it.
    async fn call<T: Send>(&self, effect: impl FnOnce(&mut World) -> T + Send + 'static) -> Result<T, String> {
        let sim = &self.process.sim;
        let (is_down, times_out, latency) = {
            let world = &mut *sim.world();
            world.cluster.calls += 1;
            (world.is_down(Fault::ControllerDown), world.strikes(Fault::ControllerTimesOut), world.millis(10..=900))
        };
        self.may_crash(Fault::CrashBefore).await;
        if is_down || times_out {
            {
                let world = &mut *sim.world();
                if !is_down && world.rng.bool() {
                    let delay = world.seconds(0..=25);
                    world.after(delay, |world| drop(effect(world)));
                }
            }
            sim.runtime.sleep(SECOND * 10).await;
            return Err(TIMED_OUT.to_owned());
        }
        sim.runtime.sleep(latency).await;
        let answer = effect(&mut sim.world());
        self.may_crash(Fault::CrashAfter).await;
        sim.runtime.sleep(latency).await;
        Ok(answer)
    }

    /// These calls are few, so each is likelier to be its last than one to AWS.
    async fn may_crash(&self, fault: Fault) {
        if (0..8).any(|_| self.process.sim.world().strikes(fault)) {
            self.process.crash().await
        }
    }
}

impl Cluster for Login {
    async fn list(&self, _: &Request, _: &Look) -> Result<Vec<Listed>, String> {
        self.call(|world| world.squeue()).await
    }

    async fn equip(&self, _: &str) -> Result<(), Unequipped> {
        self.process.on_aws(|_| ()).await.map_err(|error| Unequipped::Passing(error.0))
    }

    async fn submit(&self, request: &Request, name: &str, job_name: &str) -> Submitted {
        let (request, name, job_name) = (request.clone(), name.to_owned(), job_name.to_owned());
        self.call(move |world| world.sbatch(request, name, job_name)).await.unwrap_or_else(Submitted::InDoubt)
    }

    async fn cancel(&self, _: &Request, ids: &[String]) -> Result<(), String> {
        let ids = ids.to_vec();
        let is_by_order = {
            let world = self.process.sim.world();
            let is_signalled = world.cluster.allocators[self.seat].as_ref().is_none_or(|run| run.is_signalled);
            !is_signalled && !world.is_down(Fault::AllocatorCutOff) && !world.is_down(Fault::TableOutage)
        };
        self.call(move |world| ids.iter().for_each(|id| world.scancel(id, is_by_order))).await
    }

    fn output(&self, name: &str) -> String {
        let is_broken = self.process.sim.world().cluster.job_of(name).is_some_and(|job| job.is_broken);
        if is_broken { BROKEN.to_owned() } else { String::new() }
    }

    /// No file is simulated.
    fn equipped(&self) -> Vec<String> {
        Vec::new()
    }

    fn remove_files(&self, _: &str) {}
}
