//! Makes, changes and removes a deployment.

pub mod config;
pub mod deploy;
mod losses;
