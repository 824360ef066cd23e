//! How a deploy tells of its progress and its failures.

use std::fmt;

use anyhow::{Result, anyhow};
use aws_sdk_cloudformation::error::{ProvideErrorMetadata, SdkError};

use crate::support::output;

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Shown,
    Hidden,
}

impl Progress {
    pub fn say(self, line: fmt::Arguments) {
        if self == Self::Shown {
            output::note(line);
        }
    }
}

/// Puts AWS's own words after what could not be done.
pub trait OrExplain<T> {
    fn or_explain(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: ProvideErrorMetadata + std::error::Error + 'static> OrExplain<T> for Result<T, SdkError<E>> {
    fn or_explain(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|error| anyhow!("cannot {what}: {}", spillway_aws::explain(&error)))
    }
}
