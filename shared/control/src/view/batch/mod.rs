//! Batches and arrays: how they stand, and their results.

mod census;
mod failures;
mod roster;
mod rows;
mod summary;
#[cfg(test)]
mod tests;

pub use self::census::{Census, Counts};
pub use self::failures::Failure;
pub use self::rows::{BatchRow, Origin, batch_origins, batch_rows, latest};
pub use self::summary::{BatchView, batch, is_batch};
