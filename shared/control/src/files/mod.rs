//! Each attempt's access to its files: the agent's asking, and the `grants` function's answer.

mod ask;
mod counted;
mod grant;
mod inputs;
#[cfg(test)]
mod tests;

pub use self::ask::{Asker, Grants, Unreached};
pub use self::counted::{standing_for, standing_for_each};
pub use self::grant::{GrantError, Grantor, Roles, Unassumed};
