//! Pools that are Auto Scaling groups.

pub(in crate::plan) mod actuate;
pub(in crate::plan) mod groups;
pub(in crate::plan) mod launches;
pub(in crate::plan) mod machine;
pub(in crate::plan) mod warming;
