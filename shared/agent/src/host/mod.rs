//! The agent as a whole: its command line, its parts put together, and its life. Only `lib.rs` imports this.

mod allocate;
mod allocation;
mod args;
mod context;
mod linux;
mod serve;
mod upkeep;

pub use self::args::Args;
pub use self::linux::LinuxHost;
pub use self::serve::serve;
