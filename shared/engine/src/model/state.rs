//! The smaller records that the scaler works from: what ops switched, what EC2 told, what it noted for itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::basics::needs::{Hardware, Needs};
use crate::basics::time::{DAY, MINUTE, Span, Time};
use crate::config::{Config, Price, TenantSettings};
use crate::model::group::Launch;
use crate::model::reason::{Cause, Reason, if_known};
use crate::model::release::Features;
use crate::model::trial::Cancel;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Wake, Write};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PushedConfig {
    pub config: Config,
    pub pushed_at: Time,
}

impl PushedConfig {
    /// The time of a submit that was checked against this config. Only a trial from before the push waits for a change
    /// to be undone, so a later one must not seem earlier because the pusher's clock was a little ahead.
    pub fn submit_time(&self, now: Time) -> Time {
        self.pushed_at.clamp(now, now + MINUTE * 5)
    }
}

/// One push in the history. It keeps the text alone, so that it opens whatever keys it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastConfig {
    /// Counts the pushes, from 1.
    pub number: u64,
    pub source: String,
    pub pushed_at: Time,
}

/// What `spillway pool pause|resume|drain` stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolSwitch {
    pub pool: String,
    pub mode: PoolMode,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolMode {
    #[default]
    Running,
    /// A cloud pool starts no machines; a base pool gets no trials.
    Paused,
    /// Its workers also get no more trials, and its machines go as they fall idle.
    Draining,
}

/// What `spillway worker drain` stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub worker: String,
    pub at: Time,
}

/// What `spillway tenant set` stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantOverride {
    pub tenant: String,
    pub settings: TenantSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeFacts {
    pub instance_type: String,
    /// `None` if EC2 does not offer the type here.
    pub hardware: Option<Hardware>,
    pub checked_at: Time,
}

/// A trial that is coming.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExpectedTrial {
    pub id: String,
    pub task: String,
    pub tenant: String,
    pub needs: Needs,
    pub sent_at: Time,
    pub due: Time,
    pub expires: Time,
}

/// A cancelled batch whose members are still being cancelled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CancelProgress {
    pub batch: String,
    pub cancel: Cancel,
    /// The sort key of the last member that is done.
    pub after: Option<String>,
}

/// Something that `lifecycle` learnt. The scaler folds it into its own records and deletes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderNews {
    Machine { instance: String, news: MachineNews, at: Time },
    Launch { group: String, launch: Launch },
    Console { instance: String, tail: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineNews {
    Launched,
    SpotWarning,
    /// Shutting down or stopping.
    Ending,
    /// Terminated or stopped.
    Ended,
}

impl ProviderNews {
    pub fn into_write(self) -> Write {
        let record = Record::ProviderNews(self);
        Write::put(Key::provider_news(&record.encode()), record).waking(Wake::Scaler)
    }
}

/// What the scaler keeps about one Auto Scaling group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupState {
    pub name: String,
    pub pool: String,
    /// The desired capacity that the scaler wants. It is stored before it is asked for.
    pub target: u32,
    /// The most that AWS may still be acting on. This counts against caps.
    pub requested: u32,
    /// Since when AWS has shown a desired capacity below `requested`.
    pub withdrawn_at: Option<Time>,
    /// Every request had its machine when the target last fell, so no launch can still be under way.
    pub was_filled: bool,
    /// What Auto Scaling said to the last call that it refused, until it shows the target.
    pub refusal: Option<String>,
    /// When the target last fell. The group may then end any machine that is still pending.
    pub lowered_at: Time,
    /// Since when AWS has owed a machine and delivered none.
    pub owed_since: Option<Time>,
    /// Why the target was last raised. New machines take it as their reason.
    pub raised_because: String,
    #[serde(default, deserialize_with = "if_known", skip_serializing_if = "Option::is_none")]
    pub raise_cause: Option<Box<Cause>>,
    pub min: u32,
    pub max: u32,
    pub template: Option<String>,
    /// Its pool's, for a machine that is first seen after the pool was removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    /// A type that the group launched though its pool does not list it, and when.
    pub unlisted_type: Option<(String, Time)>,
    /// What the agent of its latest machine lacks, and when that machine came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub older_agent: Option<(Features, Time)>,
    /// How long its latest machine took from launch to ready.
    pub boot_time: Option<Span>,
    pub launch_suspended: bool,
    /// Since when listings have left the group out.
    pub missing_since: Option<Time>,
    pub first_seen: Time,
    /// The machines that an adopted group already had.
    pub inherited: BTreeSet<String>,
    #[serde(rename = "trouble")]
    pub backoff: Option<LaunchBackoff>,
    /// Launches that began before this have been accounted for.
    pub judged_until: Time,
}

/// Launches that gave no worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchBackoff {
    /// Tries in a row. Machines that were started together count once.
    pub failures: u32,
    /// The sentence of `failure`, which is the last one.
    pub cause: String,
    #[serde(default, deserialize_with = "if_known", skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<Cause>>,
    /// Waiting will not mend it.
    pub lasting: bool,
    pub at: Time,
    pub retry_at: Time,
    /// The machine that never reported, and the end of its console output.
    pub instance: Option<String>,
    pub console: Option<String>,
}

impl LaunchBackoff {
    pub const FAILURES_TO_PAUSE: u32 = 3;

    pub fn pauses(&self) -> bool {
        self.failures >= LaunchBackoff::FAILURES_TO_PAUSE
    }

    /// When one machine may be tried, or `None` if that takes a person.
    pub fn next_try(&self) -> Option<Time> {
        (!(self.pauses() && self.lasting)).then_some(self.retry_at)
    }

    pub fn last_failure(&self) -> Cause {
        Cause::stored(self.failure.as_deref(), &self.cause)
    }

    /// Why the pool holds its launches back.
    pub fn of_pool(&self, pool: &str) -> Cause {
        let (pool, because) = (pool.to_owned(), Box::new(self.last_failure()));
        let (failures, next_try, console) = (self.failures, self.next_try(), self.console.clone());
        if self.pauses() {
            Cause::LaunchesPaused { pool, failures, because, next_try, console }
        } else {
            Cause::BackingOff { pool, because, next_try, console }
        }
    }
}

/// The scaler's record of its own presence, and of each agent's heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heartbeats {
    pub at: Time,
    pub groups_read_at: Time,
    /// The last time at which silence proved nothing, because the scaler was away or many fell silent at once.
    pub excused_at: Time,
    pub heard: BTreeMap<String, Heard>,
    pub version: String,
    /// Set by `spillway destroy`. The first pass of a new scaler, of whatever release, leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destroyed_at: Option<Time>,
}

/// A status's version, and for how many milliseconds the scaler has watched it stay the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heard(pub u64, pub u64);

/// Trials started per unit of weight, for tenants that compete. It breaks ties, so that they take turns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shares(pub BTreeMap<String, f64>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub holder: Option<String>,
    pub until: Time,
    /// Somebody else came while it was held, so the holder must look again.
    pub marked: bool,
    /// Invocations in a row that ran out of time.
    pub overruns: u32,
}

/// A change of capacity, for `spillway decisions`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub at: Time,
    pub pool: String,
    pub action: Action,
    pub worker: Option<String>,
    /// The desired capacity afterwards, where it changed.
    pub desired: Option<u32>,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    ScaleOut,
    ScaleIn,
    /// A worker came.
    Arrive,
    /// A machine was fenced.
    Release,
    /// A worker went, or its machine's end was confirmed.
    Leave,
    BackOff,
    Pause,
    Resume,
}

impl Decision {
    const KEPT: Duration = DAY.saturating_mul(30);

    pub fn into_write(self) -> Write {
        let (at, record) = (self.at, Record::Decision(self));
        Write::put(Key::decision(at, &record.encode()), record).expiring(at + Decision::KEPT)
    }
}
