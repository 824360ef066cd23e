//! What is known of one pretend machine.

use std::collections::BTreeMap;

use serde::Deserialize;

/// An instance, as the emulator announces it.
#[derive(Clone, Deserialize)]
pub struct Machine {
    pub id: String,
    pub instance_type: String,
    /// Keys that have the machine's role, in the fields of instance metadata.
    pub keys: BTreeMap<String, String>,
    pub arn: String,
    pub deployment: Option<String>,
    pub pool: Option<String>,
    pub hardware: serde_json::Value,
}
