//! What an agent and the `grants` function say to each other.
//!
//! Lambda does not tell a function who called it. So an agent puts the hash of a secret in its reports, which only it
//! can write, and sends the secret itself with each request. Keys travel in the answer, and never touch the table.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Address;
use crate::basics::time::Span;
use crate::model::mailbox::AttemptId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub mailbox: String,
    pub secret: Secret,
    pub attempt: AttemptId,
    pub want: Want,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Want {
    /// To read the attempt's inputs, from this one on. One policy holds only so many.
    Inputs(Cursor),
    /// To write its output and its checkpoint, and to read the trial's checkpoints.
    Store,
}

/// A place among an attempt's inputs. The default is the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub source: usize,
    /// Within an array.
    pub index: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Granted(Grant),
    /// The mailbox holds no hash of this secret.
    Unproven,
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// Ask again.
    #[error("{0}")]
    Passing(String),
    /// The attempt is this worker's no longer, and its orders will say so.
    #[error("the attempt is no longer this worker's")]
    NotCurrent,
    /// One of the trial's files cannot be had. See `FilesReport::bad_input`.
    #[error("{0}")]
    BadInput(String),
    /// The worker or the deployment lacks what files need. It says what to update.
    #[error("{0}")]
    NotSetUp(String),
}

/// To renew it, ask for the same again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub keys: Keys,
    /// The deployment's, in its region. A source's may be in any.
    pub bucket: String,
    /// What these keys read.
    pub inputs: Vec<Input>,
    /// Where the inputs go on, under other keys.
    pub next: Option<Cursor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    pub id: String,
    pub secret: Secret,
    pub token: Secret,
    /// From when they were asked for. An agent's clock is not trusted.
    pub last: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// In `SPILLWAY_INPUT_DIR`: the source's name, or `NAME/INDEX` for a member of an array.
    pub path: String,
    pub origin: Origin,
    /// One of the task's own `files`.
    pub of_task: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// An upload's hash is known.
    Object { address: Address, sha256: Option<String> },
    /// Whatever a listing of this prefix gives.
    Folder(Address),
    /// What the manifest under this root lists, which must have this SHA-256.
    Stored { root: Address, manifest: String },
    /// The folder of a trial that stored nothing.
    Empty,
}

impl Origin {
    /// Of an address in a user's bucket.
    pub fn plain(address: &Address) -> Origin {
        let address = address.clone();
        if address.is_folder() { Origin::Folder(address) } else { Origin::Object { address, sha256: None } }
    }
}

/// Text that no log shows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

/// What an agent puts in its reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub sha256: String,
}

impl Proof {
    pub fn of(secret: &Secret) -> Proof {
        Proof { sha256: super::sha256(&secret.0) }
    }
}
