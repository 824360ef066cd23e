//! What every other folder builds on. It knows none of them.

mod account;
mod backoff;
mod clock;
pub mod disk;
mod grants;
mod panics;
mod settings;

pub use self::account::Account;
pub use self::backoff::Backoff;
pub use self::clock::Clock;
pub use self::grants::{GrantsFunction, new_secret, unguessable};
pub use self::panics::{lock, survive};
pub use self::settings::Settings;

/// Where a command wrote a piece of its output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pipe {
    Out,
    Err,
}
