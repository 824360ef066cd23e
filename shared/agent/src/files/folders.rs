//! The names of the three folders in a command's own.

pub const INPUT_DIR: &str = "input";
pub const OUTPUT_DIR: &str = "output";
pub const CHECKPOINT_DIR: &str = "checkpoint";
