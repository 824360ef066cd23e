//! What Spillway knows of trials, workers and pools. Nothing here knows how it is stored.

pub mod adaptive;
pub mod event;
pub mod group;
pub mod hold;
pub mod ledger;
pub mod mailbox;
pub mod reason;
pub mod release;
pub mod state;
pub mod trial;
pub mod worker;
