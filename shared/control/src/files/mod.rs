//! Each attempt's access to its files: the agent's asking, and the `grants` function's answer.

mod ask;

pub use self::ask::{Asker, Grants, Unreached};
