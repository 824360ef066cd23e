//! The worker's program: the real host behind `spillway_control::agent`. It runs commands that misbehave, so nothing
//! here waits without a limit on what a trial controls, and nothing grows with what a trial writes.
//!
//! The layers, from the bottom: `base`; `process`, `log` and `cluster`; `machine` and `files`; `run`; `host`.

mod base;
mod cluster;
mod files;
mod host;
mod log;
mod machine;
mod process;
mod run;

pub use crate::base::{Account, Settings};
pub use crate::host::{Args, LinuxHost, serve};
pub use crate::process::{KEEPER_FLAG, keep};
