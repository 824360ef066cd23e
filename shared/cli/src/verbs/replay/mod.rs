//! Turns past trials into a trace, and tries a config on one.

pub mod history;
pub mod simulate;
