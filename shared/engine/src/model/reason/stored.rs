//! A cause as records keep it: beside its sentence, which is all that another release may be able to read.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize};

use super::cause::Cause;

/// It is flattened into its record, as `reason` and `cause`. It reads as its sentence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    #[serde(rename = "reason")]
    sentence: String,
    #[serde(default, deserialize_with = "if_known", skip_serializing_if = "Option::is_none")]
    cause: Option<Box<Cause>>,
}

impl Reason {
    /// `Cause::Untyped` if the release that stored it gave no cause that this one knows.
    pub fn cause(&self) -> Cause {
        Cause::stored(self.cause.as_deref(), &self.sentence)
    }
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Reason {
        match cause {
            Cause::Untyped { sentence } => Reason { sentence, cause: None },
            cause => Reason { sentence: cause.to_string(), cause: Some(Box::new(cause)) },
        }
    }
}

impl Deref for Reason {
    type Target = str;
    fn deref(&self) -> &str {
        &self.sentence
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)
    }
}

/// Reads a field that holds a cause. One of a later release must not keep its record from opening.
pub fn if_known<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<Cause>>, D::Error> {
    serde_json::Value::deserialize(deserializer).map(|value| serde_json::from_value(value).ok())
}
