//! Spillway on a virtual clock, under seeded faults.
//!
//! It runs the real engine, control loops and agent logic. It may not know an SDK, a real clock or an unseeded random
//! number.
//!
//! `world` is what is so, `oracle` holds the promises against it, `actors` change it, `scenario` is what a seed stands
//! for, and `simulation` plays one. `traffic` plays a steady load.
//! Each knows only those before it.

pub mod actors;
pub mod coverage;
pub mod oracle;
pub mod scenario;
pub mod simulation;
pub mod traffic;
pub mod world;
