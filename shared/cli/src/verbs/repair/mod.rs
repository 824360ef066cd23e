//! Finds what is wrong with a deployment, and mends it.

pub mod doctor;
pub mod redrive;
