//! Spillway's types and decisions. Nothing here does I/O, reads a clock, draws a random number or depends on hash
//! order, so the simulator and the replay run exactly what production runs.

pub mod agent;
pub mod allocator;
pub mod basics;
pub mod config;
pub mod explain;
pub mod message;
pub mod model;
pub mod plan;
pub mod table;
pub mod transition;
