//! What people and CloudWatch are told of a snapshot. Nothing here changes anything.

pub mod metrics;
