//! Spillway's types and decisions. Nothing here does I/O, reads a clock, draws a random number or depends on hash
//! order, so the simulator and the replay run exactly what production runs.

pub mod adaptive;
pub mod config;
pub mod duty;
pub mod event;
pub mod group;
pub mod hold;
pub mod json;
pub mod key;
pub mod ledger;
pub mod mailbox;
pub mod message;
pub mod metrics;
pub mod names;
pub mod needs;
pub mod plan;
pub mod record;
pub mod release;
pub mod selftest;
pub mod snapshot;
pub mod state;
pub mod table;
pub mod text;
pub mod time;
pub mod transition;
pub mod trial;
pub mod units;
pub mod worker;
