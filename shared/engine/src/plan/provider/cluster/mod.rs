//! Pools whose workers are allocations on a Slurm or PBS cluster. It makes no call: it writes orders, which the pool's
//! allocator carries out, and follows that one's report.

mod failures;
pub(in crate::plan) mod follow;
mod learning;
pub(in crate::plan) mod offer;
pub(in crate::plan) mod orders;
mod record;
pub(in crate::plan) mod worker;
