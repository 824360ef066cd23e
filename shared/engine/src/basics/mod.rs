//! Times, sizes, names and needs. They know nothing else of the engine.

pub mod instance_types;
pub mod json;
pub mod names;
pub mod needs;
pub mod policy;
pub mod source;
pub mod text;
pub mod time;
pub mod units;
