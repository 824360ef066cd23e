//! What several checks ask of the world.

use spillway_engine::basics::time::Time;
use spillway_engine::config::Tenant;
use spillway_engine::message::{Message, Target};
use spillway_engine::model::switch::PoolMode;
use spillway_engine::model::trial::Trial;
use spillway_engine::model::worker::Worker;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::world::World;
use crate::world::group::AutoScalingGroup;
use crate::world::seen::READ_LAG;

impl World {
    pub(crate) fn limits_of(&self, tenant: &str) -> Tenant {
        let stored = self.table.peek(&Key::tenant(tenant), Record::clone);
        self.config.tenant(tenant, if let Some(Record::Tenant(it)) = &stored { Some(&it.settings) } else { None })
    }

    pub(super) fn switch_of(&self, pool: &str) -> Option<PoolMode> {
        let mode = |record: &Record| if let Record::PoolSwitch(switch) = record { Some(switch.mode) } else { None };
        self.table.peek(&Key::pool_switch(pool), mode).flatten()
    }

    pub(super) fn mode_of(&self, pool: &str) -> PoolMode {
        self.switch_of(pool).unwrap_or_default()
    }

    pub(super) fn is_described(&self, instance_type: &str) -> bool {
        let has_hardware = |record: &Record| matches!(record, Record::TypeFacts(facts) if facts.hardware.is_some());
        self.table.peek(&Key::type_facts(instance_type), has_hardware) == Some(true)
    }

    pub(super) fn minimum_of(&self, group: &AutoScalingGroup, at: Time) -> u32 {
        self.config.pools.get(&group.shown.pool).map_or(0, |pool| pool.minimum_at(at)).max(group.shown.min)
    }

    /// For all that a pass under way may know.
    pub(super) fn was_live(&self, worker: &Worker) -> bool {
        worker.state.is_live() || self.now().since(self.seen.state_changed_at[&worker.name]) <= READ_LAG
    }

    /// For all that a pass under way may know.
    pub(super) fn was_waiting(&self, trial: &Trial) -> bool {
        trial.is_queued()
            || self.seen.waited_until.get(&trial.id).is_some_and(|until| self.now().since(*until) <= READ_LAG)
    }

    /// The most trials that can be expected: those that were announced, and those that wait to run again.
    pub(super) fn due_later(&self) -> usize {
        let announced = self.seen.expected.values().filter(|expected| self.now() <= expected.expires + READ_LAG);
        let retried = self.seen.trials.values().filter(|trial| self.was_waiting(trial) && !trial.attempts.is_empty());
        announced.count() + retried.count()
    }

    /// Of the trial, its array or its batch, whether or not intake is done with it.
    pub(super) fn cancel_was_sent(&self, trial: &Trial) -> bool {
        let ids = || [&trial.id].into_iter().chain(trial.element.as_ref().map(|element| &element.array));
        let names_it = |body: &str| match Message::parse(body) {
            Ok(Message::Cancel(request)) => match request.target {
                Target::Trial(id) => ids().any(|own| *own == id),
                Target::Batch(batch) => trial.batch == Some(batch),
            },
            _ => false,
        };
        ids().any(|id| self.seen.cancelled.contains_key(id))
            || trial.batch.as_ref().is_some_and(|batch| self.seen.cancelled_batches.contains_key(batch))
            || self.platform.queue.values().any(|(delivery, _)| names_it(&delivery.body))
    }
}
