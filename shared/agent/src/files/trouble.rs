//! Why files could not be moved, by whose fault it is.

use spillway_engine::model::files::access::Refusal;
use spillway_files::{Error, Fault};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    /// It says nothing of the task or the worker.
    #[error("{0}")]
    Trial(String),
    /// One of the task's own `files`, so its other trials will fail too.
    #[error("{0}")]
    Task(String),
    /// Another worker may do better.
    #[error("{0}")]
    Worker(String),
}

impl Trouble {
    pub(super) fn of_input(error: Error, is_of_task: bool) -> Trouble {
        match error.into() {
            Trouble::Trial(cause) if is_of_task => Trouble::Task(cause),
            trouble => trouble,
        }
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Trouble {
        match error.fault {
            Fault::Unavailable => Trouble::Worker(error.to_string()),
            // If it is the disk that is broken, the health check that follows any failure hands the trial back.
            _ => Trouble::Trial(error.to_string()),
        }
    }
}

impl From<Refusal> for Trouble {
    fn from(refusal: Refusal) -> Trouble {
        match refusal {
            Refusal::BadInput(cause) | Refusal::NotSetUp(cause) => Trouble::Trial(cause),
            Refusal::Passing(_) | Refusal::NotCurrent => Trouble::Worker(refusal.to_string()),
        }
    }
}
