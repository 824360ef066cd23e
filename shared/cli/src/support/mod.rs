//! What several verbs need. Nothing here knows a verb.

pub mod ask;
pub mod deployment;
pub mod exit;
pub mod files;
pub mod output;
pub mod programs;
pub mod python_tool;
pub mod releases;
pub mod sender;
pub mod signals;
pub mod when;
