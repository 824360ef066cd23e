//! Pools that are Auto Scaling groups. Only this folder knows what AWS's states and error texts mean.

pub(in crate::plan) mod actuate;
pub(in crate::plan) mod arrivals;
pub mod console;
pub(in crate::plan) mod groups;
pub(in crate::plan) mod launches;
pub(in crate::plan) mod machine;
pub mod news;
pub(in crate::plan) mod offer;
pub mod refusal;
pub(in crate::plan) mod targets;
pub(in crate::plan) mod tidy;
mod warming;
pub mod wordings;
