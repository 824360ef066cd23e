//! Spillway on a virtual clock, under seeded faults.
//!
//! It runs the real engine, control loops and agent logic. It may not know an SDK, a real clock or an unseeded random
//! number.

pub mod coverage;
pub mod oracle;
pub mod scenario;
pub mod simulation;
pub mod world;
