//! What people do to batches and trials from the command line. It is the real code, and may die at any call.

use spillway_control::cloud::Clock;
use spillway_control::{batches, lineage};
use spillway_engine::basics::time::SECOND;
use spillway_engine::message::{Message, Submit};
use spillway_engine::model::batch::Limits;
use spillway_engine::model::retry;
use spillway_engine::model::trial::{Code, Outcome, Trial};

use crate::coverage::Fault;
use crate::world::World;
use crate::world::platform::Caller;

const OPS: Caller = Caller::Function("ops");
const BATCHES: [&str; 4] = ["b-1", "sweep", "sweep", "p-0"];

impl World {
    /// Picks what it is done to at random. False if it is no such incident.
    pub(super) fn steer(&mut self, incident: Fault) -> bool {
        match incident {
            Fault::BatchSteered => self.steer_a_batch(),
            Fault::PriorityChanged => self.change_a_priority(),
            Fault::RetriedByHand => self.retry_some(),
            _ => return false,
        }
        true
    }

    fn any_batch(&mut self) -> &'static str {
        BATCHES[self.rng.usize(..BATCHES.len())]
    }

    fn steer_a_batch(&mut self) {
        let (batch, max_running) = (self.any_batch(), self.rng.bool().then(|| self.rng.u32(1..=3)));
        if self.rng.bool() {
            self.hold_batch(batch);
        } else {
            self.resume_batch(batch, Limits { max_running, ..Limits::default() });
        }
    }

    fn change_a_priority(&mut self) {
        let all = self.seen.trials.values().chain(self.seen.pipelines.heads.values());
        let live = Vec::from_iter(all.filter(|it| it.state.outcome().is_none()).map(|it| it.id.clone()));
        let (batch, priority) = (self.any_batch(), self.rng.i32(-2..=6));
        match self.rng.choice(live).filter(|_| self.rng.bool()) {
            Some(id) => self.set_priority(&id, priority),
            None => self.invoke(OPS, |ops, _| async move {
                let _ = batches::set_batch_priority(&ops, batch, priority).await;
            }),
        }
    }

    /// Most of what failed by itself or was cancelled, and a few of the others that have ended.
    fn retry_some(&mut self) {
        let is_last = |it: &&Trial| it.retried_as.is_none() && !self.seen.pipelines.retried.contains(&it.id);
        let mut ids = Vec::new();
        // An array is retried whole only if it failed for what it came after.
        let arrays =
            self.seen.pipelines.heads.values().filter(|it| it.state.outcome().is_some_and(Outcome::is_of_dependency));
        for trial in self.seen.trials.values().chain(arrays).filter(is_last).filter(|it| it.id.starts_with("p-")) {
            let Some(outcome) = trial.state.outcome() else { continue };
            let odds = if outcome.code == Code::Succeeded || outcome.is_of_dependency() { 0.03 } else { 0.75 };
            ids.extend((self.rng.f64() < odds).then(|| trial.id.clone()));
        }
        self.retry(ids);
    }

    pub fn hold_batch(&mut self, name: &str) {
        let name = name.to_owned();
        self.invoke(OPS, |ops, _| async move { drop(batches::hold(&ops, &name, ops.now()).await) });
    }

    pub fn resume_batch(&mut self, name: &str, limits: Limits) {
        let name = name.to_owned();
        self.invoke(OPS, |ops, _| async move { drop(batches::resume(&ops, &name, limits, ops.now()).await) });
    }

    pub(super) fn resume_held_batches(&mut self) {
        let held = self.seen.pipelines.batches.iter().filter(|(_, seen)| seen.record.hold.is_some());
        for name in Vec::from_iter(held.map(|(name, _)| name.clone())) {
            self.resume_batch(&name, Limits::default());
        }
    }

    pub fn set_priority(&mut self, id: &str, priority: i32) {
        let id = id.to_owned();
        self.log(|| format!("ops give {id} the priority {priority}"));
        self.invoke(OPS, |ops, _| async move { drop(batches::set_priority(&ops, &id, priority).await) });
    }

    /// As `spillway retry` does, but the messages are sent in any order. It gives up if a call fails.
    pub fn retry(&mut self, ids: Vec<String>) {
        let trials = Vec::from_iter(ids.iter().filter_map(|id| self.seen.recorded(id).cloned()));
        self.log(|| format!("ops retry {ids:?}"));
        self.seen.pipelines.retried.extend(ids);
        self.invoke(OPS, |ops, _| async move {
            let mut submits = Vec::new();
            for trial in trials {
                let Ok(Some(submit)) = lineage::resubmit(&ops, &trial).await else { return };
                submits.push(Submit { id: retry::ids(&trial).next().unwrap_or_default(), ..submit });
            }
            loop {
                let Ok(revival) = lineage::revive(&ops, &submits).await else { return };
                if revival.is_settled {
                    break submits.extend(revival.submits);
                }
                ops.sim.runtime.sleep(SECOND).await;
            }
            let world = &mut *ops.sim.world();
            world.rng.shuffle(&mut submits);
            for submit in submits {
                // The rest are lost, and those that name them must not wait for ever.
                if world.strikes(Fault::CrashBefore) {
                    return;
                }
                let (delay, body) = (world.millis(0..=3000), Message::Submit(Box::new(submit)).to_json());
                world.after(delay, move |world| drop(world.send(&body)));
            }
        });
    }
}
