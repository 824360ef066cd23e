//! What a config comes to for agents: each pool's set-up, and what each task asks of them.

use std::collections::BTreeMap;

use crate::basics::text::digest;
use crate::basics::time::Span;
use crate::config::{Settings, Task};
use crate::model::mailbox::{AttemptTask, WorkerSetup};
use crate::model::release::Features;

/// Worked out once for a snapshot, as the digests are asked for with every worker.
#[derive(Clone, Debug)]
pub struct Instructions {
    setups: BTreeMap<String, WorkerSetup>,
    tasks: BTreeMap<String, (String, Features)>,
}

impl Instructions {
    pub fn of(settings: &Settings) -> Instructions {
        let describe = |task: &Task| {
            let spec = AttemptTask { timeout: Span::default(), kill_grace: Span::default(), ..task.into() };
            (digest(serde_json::to_vec(&spec).unwrap_or_default()), spec.features())
        };
        Instructions {
            setups: settings
                .pools
                .iter()
                .map(|(name, pool)| (name.clone(), WorkerSetup::new(pool, settings)))
                .collect(),
            tasks: settings.tasks.iter().map(|(name, task)| (name.clone(), describe(task))).collect(),
        }
    }

    pub fn worker_setup(&self, pool: &str) -> Option<&WorkerSetup> {
        self.setups.get(pool)
    }

    /// A digest that changes when a push changes what the task runs.
    pub fn definition(&self, task: &str) -> Option<&str> {
        self.tasks.get(task).map(|(definition, _)| definition.as_str())
    }

    /// What an agent must support to run the task.
    pub fn features_of(&self, task: &str) -> Features {
        self.tasks.get(task).map(|(_, features)| *features).unwrap_or_default()
    }
}
