//! The store as the engine sees it: versioned items, and writes that say what they expect to find.

mod batches;
mod changed;
mod clusters;
pub mod key;
pub mod lookalikes;
pub mod money;
pub mod pipeline_keys;
mod prices;
pub mod record;
mod scaler_keys;
mod shares;
pub mod snapshot;
pub mod workers;
mod writes;

use crate::basics::time::Time;
use crate::table::key::Key;
use crate::table::record::Record;

/// Stored with each item. A release reads every format up to its own.
pub const FORMAT: u32 = 1;
/// DynamoDB's limit for one transaction.
pub const MAX_WRITES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub key: Key,
    pub version: u64,
    pub record: Record,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versioned<T> {
    pub version: u64,
    pub value: T,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub key: Key,
    pub expect: Expected,
    pub op: Op,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    Anything,
    Absent,
    Version(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Put {
        record: Box<Record>,
        wake: Option<Wake>,
        expires: Option<Time>,
    },
    Delete,
    /// Only the expectation.
    Check,
    /// Sets the expiry of an item without sending it again. Its version stays.
    Expire(Time),
}

/// Stream filters cannot compare images, so a write says whom it wakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Scaler,
    Notifier,
}

impl Wake {
    pub fn name(self) -> &'static str {
        match self {
            Wake::Scaler => "scaler",
            Wake::Notifier => "notifier",
        }
    }
}

impl Expected {
    /// What was read: this version, or nothing.
    pub fn read(version: Option<u64>) -> Expected {
        version.map_or(Expected::Absent, Expected::Version)
    }

    pub fn holds(self, version: Option<u64>) -> bool {
        self == Expected::Anything || self == Expected::read(version)
    }

    /// The version that a put under this expectation leaves.
    pub fn next_version(self) -> u64 {
        match self {
            Expected::Anything | Expected::Absent => 1,
            Expected::Version(version) => version + 1,
        }
    }
}

impl Write {
    pub fn put(key: Key, record: Record) -> Write {
        Write { key, expect: Expected::Anything, op: Op::Put { record: Box::new(record), wake: None, expires: None } }
    }

    pub fn delete(key: Key) -> Write {
        Write { key, expect: Expected::Anything, op: Op::Delete }
    }

    pub fn check(key: Key, expect: Expected) -> Write {
        Write { key, expect, op: Op::Check }
    }

    pub fn expire(key: Key, at: Time) -> Write {
        Write { key, expect: Expected::Anything, op: Op::Expire(at) }
    }

    pub fn expecting(self, expect: Expected) -> Write {
        Write { expect, ..self }
    }

    pub fn waking(mut self, whom: Wake) -> Write {
        if let Op::Put { wake, .. } = &mut self.op {
            *wake = Some(whom);
        }
        self
    }

    pub fn expiring(mut self, at: Time) -> Write {
        if let Op::Put { expires, .. } = &mut self.op {
            *expires = Some(at);
        }
        self
    }
}
