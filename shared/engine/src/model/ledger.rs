//! Who pays for each millisecond of each machine.
//!
//! A worker's meter runs inside its own record, and its lines move to the ledger in one transaction with that
//! record, so no crash or repeat can lose or double a cent.

use serde::{Deserialize, Serialize};

use crate::basics::time::{HOUR, Time, millis};
use crate::basics::units::Dollars;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    pub price_per_hour: Dollars,
    /// `None` until the first reading, which starts from the launch.
    pub read_at: Option<Time>,
    /// Lines that are not yet in the ledger, and since when there have been any.
    pub unbilled: Vec<Usage>,
    pub unbilled_since: Time,
}

/// One tenant's use of one pool on one UTC day. Without a tenant, the pool's overhead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub day: String,
    pub pool: String,
    pub tenant: Option<String>,
    pub machine_ms: u64,
    pub cost: Dollars,
    pub attempts: u64,
}

/// A tenant's total in the ledger for one month, kept where a pass reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub tenant: String,
    pub month: String,
    pub billed: Dollars,
    /// The last percentage that was announced, and of which budget.
    pub announced: Option<(u64, Dollars)>,
}

impl Usage {
    /// Adds this line to the row that it belongs to.
    pub fn add_to(self, rows: &mut Vec<Usage>) {
        match rows.iter_mut().find(|row| (&row.day, &row.pool, &row.tenant) == (&self.day, &self.pool, &self.tenant)) {
            Some(row) => row.add(&self),
            None => rows.push(self),
        }
    }

    pub fn add(&mut self, other: &Usage) {
        self.machine_ms += other.machine_ms;
        self.cost += other.cost;
        self.attempts += other.attempts;
    }
}

/// The cost of the time between two readings. Rounding each end, not the difference, keeps the sum of any readings
/// equal to one long reading.
pub fn cost_between(price_per_hour: Dollars, from: Time, to: Time) -> Dollars {
    let since_epoch = |time: Time| u128::from(time.0) * u128::from(price_per_hour.micros) / u128::from(millis(HOUR));
    Dollars { micros: since_epoch(to).saturating_sub(since_epoch(from)) as u64 }
}
