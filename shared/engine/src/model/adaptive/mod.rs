//! The adaptive policy: how many machines a pool should have, given what it has learnt.
//!
//! It keeps down *waste*: billed seconds that run no trial, plus `wait_cost` times the seconds that trials wait.
//! `Learnt` holds what the pool has seen, `forecast` turns that into the chance that one more slot will be needed some
//! time from now, and `advise` starts or keeps a machine when that chance pays for it. Nothing here knows of limits,
//! tenants or AWS: `plan` describes the load, and may grant less than is advised.

mod arrivals;
mod forecast;
mod learnt;
mod load;
mod rule;
mod run_times;
#[cfg(test)]
mod tests;
mod timing;

pub use self::learnt::{Learnt, News, Seen};
pub use self::load::{Load, Running};
pub use self::rule::{Advice, advise};
pub use self::timing::{ASSUMED_BOOT, LONGEST_HOLD, MINIMUM_BILLED, RECHECK};
