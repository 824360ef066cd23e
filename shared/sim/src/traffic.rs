//! Steady traffic on a deployment that has DynamoDB's limits and no faults. The promises are checked all the while.

use std::time::Duration;

use serde_json::json;
use spillway_engine::agent::AgentOptions;
use spillway_engine::basics::time::{MINUTE, SECOND};

use crate::simulation::Simulation;
use crate::world::World;
use crate::world::capacity::{Capacity, Used};
use crate::world::group::Quirks;

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub workers: usize,
    pub slots: usize,
    /// They take turns to submit. With one, the trials are a sweep: one batch, in one queue.
    pub tenants: u64,
    pub trial_length: Duration,
    pub a_second: f64,
    /// Nothing is counted in this time.
    pub warm_up: Duration,
    pub counted: Duration,
}

#[derive(Clone, Debug)]
pub struct Carried {
    pub submitted: u64,
    /// Trials whose outcome reached the events queue in the counted time.
    pub ended: u64,
    pub used: Used,
}

impl Traffic {
    /// Returns the simulation too, with no more to be submitted.
    pub fn play(self) -> (Simulation, Carried) {
        let Traffic { workers, slots, .. } = self;
        let config = format!(
            "name = 'sim'\n[tasks.work]\ncommand = ['work']\nneeds = {{ gpus = 0 }}\n[pools.gpu]\n\
             instance_types = ['g5.12xlarge']\nprice_per_hour = 5.672\nidle_timeout = '1h'\nslots = {slots}\n\
             min_workers = {workers}\nmax_workers = {workers}"
        );
        let agent_poll = AgentOptions::new("", "", "").poll;
        let mut simulation = Simulation::new(&config, Quirks { agent_poll, ..Quirks::default() }, 1, false);
        let advance = |simulation: &mut Simulation, time| simulation.advance(time).expect("no promise is broken");
        let is_ready = |world: &World| world.seen.workers.values().filter(|it| it.first_ready_at.is_some()).count();
        while is_ready(&simulation.world()) < workers {
            advance(&mut simulation, SECOND * 10);
        }
        simulation.world().capacity = Some(Capacity::default());
        self.submit(&mut simulation.world(), 0);

        let tally = |world: &mut World| Carried {
            submitted: world.platform.sent,
            ended: world.events.iter().filter(|event| event.state == "succeeded").count() as u64,
            used: std::mem::take(&mut world.capacity.get_or_insert_default().used),
        };
        advance(&mut simulation, self.warm_up);
        let before = tally(&mut simulation.world());
        advance(&mut simulation, self.counted);
        let Carried { submitted, ended, used } = tally(&mut simulation.world());
        (simulation, Carried { submitted: submitted - before.submitted, ended: ended - before.ended, used })
    }

    /// Sends what is due in the next minute, each trial at a random moment of its share of the time.
    fn submit(self, world: &mut World, minute: u32) {
        let count_by = |time: Duration| (time.min(self.warm_up + self.counted).as_secs_f64() * self.a_second) as u64;
        let due = count_by(MINUTE * minute)..count_by(MINUTE * (minute + 1));
        if MINUTE * (minute + 1) < self.warm_up + self.counted {
            world.after(MINUTE, move |world| self.submit(world, minute + 1));
        }
        for n in due {
            let millis = (self.trial_length.as_millis() as f64 * (0.5 + world.rng.f64())) as u64;
            let mut submit = json!({ "id": format!("trial-{n:030}"), "task": "work", "input": { "millis": millis } });
            submit["tenant"] = format!("tenant-{}", n % self.tenants).into();
            if self.tenants == 1 {
                submit["batch"] = "sweep".into();
            }
            let at = Duration::from_secs_f64((n as f64 + world.rng.f64()) / self.a_second);
            world.after(at.saturating_sub(MINUTE * minute), move |world| drop(world.send(&submit.to_string())));
        }
    }
}
