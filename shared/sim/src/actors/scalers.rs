//! How the scaler is invoked: in whichever of its processes is free, with keys that are late, repeated or lost.

use spillway_control::scaler;
use spillway_engine::basics::time::SECOND;
use spillway_engine::model::scaler::Changed;

use crate::coverage::{Fault, Recovery};
use crate::oracle;
use crate::world::World;
use crate::world::platform::Caller;

impl World {
    pub(super) fn stream_to_scaler(&mut self) {
        let (keys, scalers) = (self.table.take_keys_for_scaler(), &mut self.platform.scalers);
        if let Some(open) = scalers.open {
            return scalers.batches.entry(open).or_default().extend(keys);
        }
        scalers.batches_made += 1;
        let (batch, keys) = (scalers.batches_made, Changed::from_iter(keys));
        scalers.batches.insert(batch, keys.clone());
        for delay in self.delays() {
            self.platform.scalers.open = self.platform.scalers.open.or((delay < SECOND).then_some(batch));
            let repeat = keys.clone();
            self.after(delay, move |world| {
                world.platform.scalers.open.take_if(|open| *open == batch);
                let told = world.platform.scalers.batches.get(&batch).cloned().unwrap_or(repeat);
                world.invoke_scaler(told, Some(batch));
            });
        }
    }

    pub(super) fn tick_scaler(&mut self) {
        self.invoke_scaler(Changed::healing(), None);
    }

    fn invoke_scaler(&mut self, told: Changed, batch: Option<u64>) {
        if self.is_down(Fault::ScalerOutage) {
            return;
        }
        self.platform.scaler_invocations += 1;
        let holder = format!("scaler-{}", self.platform.scaler_invocations);
        let warm = self.platform.scalers.idle.len();
        let mut memory = if warm == 0 || self.strikes(Fault::ColdStart) {
            scaler::Memory::default()
        } else {
            // No dice are thrown, so that any process may get any event in a world without faults too.
            self.platform.scalers.idle.swap_remove(self.now().0 as usize % warm)
        };
        oracle::about_to_plan(self, &memory);
        self.invoke(Caller::Scaler(holder.clone()), |process, deadline| async move {
            let report = scaler::run(&process, &process, &process, &mut memory, &told, &holder, deadline).await;
            let mut world = process.sim.world();
            let scalers = &mut world.platform.scalers;
            scalers.idle.push(memory);
            if scalers.idle.len() > PROCESSES {
                scalers.idle.remove(0);
            }
            if let (Ok(_), Some(batch)) = (&report, batch) {
                scalers.batches.remove(&batch);
            }
            match report {
                Ok(report) if report.unfinished => world.coverage.count(Recovery::PassContinued),
                Ok(report) if report.passes == 0 => world.coverage.count(Recovery::PassesOverlap),
                Ok(_) => {}
                Err(error) => world.log(|| format!("{holder} fails: {error}")),
            }
        });
    }
}

/// Lambda keeps no more than this many warm.
const PROCESSES: usize = 4;
