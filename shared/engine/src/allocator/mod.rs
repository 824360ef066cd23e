//! What a cluster pool's allocator does next, given its orders and what the scheduler has said.
//! `spillway_control::allocator` makes the calls. How many allocations there should be is not decided here.
//!
//! Every `now` here is a reading of a monotonic clock.

mod jobs;
mod pace;
mod seat;
mod state;

pub use self::jobs::{Listed, Look, Submitted, job_name, just_submitted};
pub use self::seat::{AllocatorOptions, Standby};
pub use self::state::{Act, AllocatorState};
