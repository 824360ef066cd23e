//! A worker's record that is copied only when it is first written to.
//!
//! Every round of a pass looks at every worker, and nearly all are as they were. So what runs for a worker with no news
//! compares before it assigns. Forgetting to costs time, and changes no decision.

use std::ops::{Deref, DerefMut};

use crate::model::worker::Worker;

pub(super) enum Draft<'a> {
    Stored(&'a Worker),
    Copy(Box<Worker>),
}

impl Deref for Draft<'_> {
    type Target = Worker;
    fn deref(&self) -> &Worker {
        match self {
            Draft::Stored(worker) => worker,
            Draft::Copy(worker) => worker,
        }
    }
}

impl DerefMut for Draft<'_> {
    fn deref_mut(&mut self) -> &mut Worker {
        match self {
            Draft::Copy(worker) => worker,
            Draft::Stored(worker) => {
                *self = Draft::Copy(Box::new(worker.clone()));
                self.deref_mut()
            }
        }
    }
}
