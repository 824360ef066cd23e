//! What the scaler remembers of a cluster pool from pass to pass. Its allocator's orders follow from this.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::basics::needs::Hardware;
use crate::basics::time::{HOUR, Span, Time};
use crate::model::allocator::{AllocationOrder, AllocatorOrders, Request};
use crate::model::group_state::LaunchBackoff;
use crate::model::reason::{Cause, Reason};
use crate::model::release::Features;
use crate::model::run_time::RunTime;
use crate::model::worker::SetWakeTimer;

/// How many grants tell how long the next will take, and for how long.
const GRANTS_KEPT: usize = 5;
const GRANTS_LAPSE: Duration = HOUR.saturating_mul(12);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterState {
    pub pool: String,
    pub request: Request,
    /// Oldest first. Each stays until its job has ended and its worker has gone.
    #[serde(default)]
    pub allocations: Vec<Allocation>,
    /// How many have ever been ordered.
    #[serde(default)]
    pub ordered: u64,
    /// Since when more have been queued than are wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surplus_since: Option<Time>,
    /// Since when the pool has not been a cluster pool of the config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_at: Option<Time>,
    /// Since when its allocator has said that it cannot act.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub troubled_since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<LaunchBackoff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap: Option<SubmitCap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<Sample>,
    /// When each of the latest waits for an allocation ended, and how long it was.
    #[serde(default)]
    pub grants: Vec<(Time, Span)>,
    /// By task.
    #[serde(default)]
    pub run_times: BTreeMap<String, RunTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_timer: Option<SetWakeTimer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    /// Also its worker's.
    pub name: String,
    pub ordered_at: Time,
    pub ordered_because: String,
    /// When its job was first seen to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_ready: bool,
    /// It had to wait for its allocator, so its wait says nothing of the cluster.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_untimed: bool,
    /// The pool has come to ask for something else.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_outdated: bool,
    /// Set once it is of no more use. That cannot be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<AllocationEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocationEnd {
    /// Until then its job may end by itself, which costs the scheduler no call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancel_at: Option<Time>,
    #[serde(flatten)]
    pub reason: Reason,
}

/// The site's limit on submitted jobs, as far as a refusal has shown it. The user's other jobs count against it too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubmitCap {
    /// The pool's jobs at the time.
    pub jobs: u32,
    pub said: String,
    pub refusals: u32,
    /// From then one more is tried.
    pub retry_at: Time,
}

/// What the latest allocation really gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Time,
    pub hardware: Hardware,
    /// From when its worker was ready until that had to leave.
    pub usable: Span,
    pub agent_lacks: Features,
}

impl ClusterState {
    pub fn new(pool: &str, request: Request) -> ClusterState {
        ClusterState {
            pool: pool.to_owned(),
            request,
            allocations: Vec::new(),
            ordered: 0,
            surplus_since: None,
            closed_at: None,
            troubled_since: None,
            backoff: None,
            cap: None,
            sample: None,
            grants: Vec::new(),
            run_times: BTreeMap::new(),
            wake_timer: None,
        }
    }

    pub fn allocation(&self, name: &str) -> Option<&Allocation> {
        self.allocations.iter().find(|allocation| allocation.name == name)
    }

    /// From ordering an allocation until it takes trials: the median of the latest.
    pub fn grant_time(&self, now: Time) -> Option<Duration> {
        let recent = self.grants.iter().filter(|(at, _)| now.since(*at) < GRANTS_LAPSE);
        let mut waits: Vec<Duration> = recent.map(|(_, wait)| wait.0).collect();
        waits.sort();
        waits.get(waits.len().saturating_sub(1) / 2).copied()
    }

    pub fn note_grant(&mut self, wait: Duration, now: Time) {
        self.grants.drain(..self.grants.len().saturating_sub(GRANTS_KEPT - 1));
        self.grants.push((now, Span(wait)));
    }

    pub fn orders(&self) -> AllocatorOrders {
        let order = |allocation: &Allocation| AllocationOrder {
            name: allocation.name.clone(),
            end: allocation.end.as_ref().is_some_and(|end| end.cancel_at.is_none()),
        };
        AllocatorOrders {
            request: self.request.clone(),
            allocations: self.allocations.iter().map(order).collect(),
            wake_timer: self.wake_timer.map(|set| set.wake_timer),
            closed: self.closed_at.map(|_| Cause::PoolRemoved { pool: self.pool.clone() }.to_string()),
        }
    }
}
