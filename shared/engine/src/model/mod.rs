//! What Spillway knows of trials, workers and pools. Nothing here knows how it is stored.

pub mod adaptive;
pub mod array;
pub mod batch;
pub mod chore;
pub mod crowd;
pub mod decision;
pub mod dependency;
pub mod event;
pub mod files;
pub mod group;
pub mod group_state;
pub mod hold;
pub mod instructions;
pub mod ledger;
pub mod lineup;
pub mod mailbox;
mod metering;
pub mod news;
pub mod order;
pub mod reason;
pub mod release;
pub mod retry;
pub mod scaler;
pub mod switch;
pub mod trial;
pub mod worker;
