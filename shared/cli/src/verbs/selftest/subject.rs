//! The pool under test, and its two trials.

use std::collections::BTreeSet;
use std::time::Duration;

use spillway_engine::basics::time::Time;
use spillway_engine::config::{Pool, selftest};
use spillway_engine::message::{Message, Submit};
use spillway_engine::table::snapshot::Snapshot;

/// What is tested, and what the test must remember in order to read the scene.
#[derive(Clone, Debug)]
pub struct Subject {
    pub pool: String,
    pub settings: Pool,
    /// Also the tenant.
    pub task: String,
    /// The ids of the two trials.
    pub first: String,
    pub second: String,
    /// How long to wait for a busy pool.
    pub room: Duration,
    /// Auto Scaling itself has said so. The scaler may only not have looked yet.
    pub lacks_group: bool,
    /// When the backoff began that the group had before the test.
    pub earlier_backoff: Option<Time>,
    /// Those that were there when the trials were sent.
    pub earlier_workers: BTreeSet<String>,
    /// The machine that the trials wait for, or ran on.
    pub machine: Option<String>,
    pub is_cancel_sent: bool,
}

pub fn backoff_since(snapshot: &Snapshot, pool: &str, now: Time) -> Option<Time> {
    Some(snapshot.group_of(pool, now)?.backoff.as_ref()?.at)
}

impl Subject {
    pub fn new(snapshot: &Snapshot, pool: &str, run: &str, room: Duration, now: Time) -> Subject {
        Subject {
            pool: pool.to_owned(),
            settings: snapshot.config.pools[pool].clone(),
            task: selftest::name(pool),
            first: format!("selftest-{run}-{pool}-1"),
            second: format!("selftest-{run}-{pool}-2"),
            room,
            lacks_group: false,
            earlier_backoff: backoff_since(snapshot, pool, now),
            earlier_workers: BTreeSet::new(),
            machine: None,
            is_cancel_sent: false,
        }
    }

    /// Both at once, as the machine goes the moment that it has nothing to do.
    pub fn submits(&self) -> Vec<Message> {
        let submit = |id: &String, args: Vec<String>, priority| {
            let (id, task, tenant) = (id.clone(), self.task.clone(), self.task.clone());
            Message::Submit(Box::new(Submit { id, task, tenant, args, priority, ..Submit::default() }))
        };
        vec![submit(&self.first, Vec::new(), 0), submit(&self.second, vec!["wait".to_owned()], -1)]
    }
}
