//! `spillway.toml`. A `Config` has been checked, so the rest of the engine trusts it.

mod advice;
mod checked;
mod error;
mod keys;
mod lenient;
mod outline;
mod pool;
mod pushed;
mod read;
mod reads;
mod schedule;
mod schema;
pub mod selftest;
mod settings;
mod submit_args;
mod task;
mod tenant;
#[cfg(test)]
mod tests;
mod validate;

pub use self::advice::keys_of;
pub use self::checked::{Config, revision_of};
pub use self::error::{ConfigError, Problem};
pub use self::pool::{Pool, PoolKind, Price, split_the_pool};
pub use self::pushed::{PastConfig, PushedConfig};
pub use self::schedule::ScheduledMinimum;
pub use self::settings::{MetricName, Settings};
pub use self::submit_args::{Asked, Scheduler};
pub use self::task::Task;
pub use self::tenant::{BudgetAction, Tenant, TenantSettings};
