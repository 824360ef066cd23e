//! The worker's program: the real host behind `spillway_control::agent`. It runs commands that misbehave, so nothing
//! here waits without a limit on what a trial controls, and nothing grows with what a trial writes.

mod args;
mod attempt;
mod clock;
mod container;
mod disk;
mod hardware;
mod host;
mod log;
mod process;
mod run;
mod serve;
mod setback;
mod site;
mod spot;
mod upkeep;

pub use crate::args::Args;
pub use crate::host::Machine;
pub use crate::process::{Account, KEEPER_FLAG, keep};
pub use crate::serve::serve;
pub use crate::site::Settings;
