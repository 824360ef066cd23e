//! Why things happen. A decision gives a `Cause`, `words` makes a sentence of it, and a `Reason` stores both.

mod cause;
mod stored;
mod summary;
#[cfg(test)]
mod tests;
mod words;

pub use self::cause::{Allowance, Cause, Shortfall};
pub use self::stored::{Reason, if_known};
pub use self::summary::gist;
pub use self::words::Reader;
