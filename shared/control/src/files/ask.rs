//! How an agent gets keys for an attempt's files. It asks only when it has something to fetch or to store.

use std::sync::atomic::{AtomicBool, Ordering};

use spillway_engine::basics::time::{DAY, Time};
use spillway_engine::model::files::access::{Answer, Grant, Proof, Refusal, Request, Secret, Want};
use spillway_engine::model::mailbox::AttemptId;
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::store::Store;

/// Invokes the `grants` function.
pub trait Grants: Sync {
    fn invoke(&self, request: &Request) -> impl Future<Output = Result<Answer, Unreached>> + Send;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unreached {
    /// `AccessDeniedException`.
    Denied,
    /// `ResourceNotFoundException`.
    Missing,
    /// Anything else, the function's own failure too.
    Passing(String),
}

pub struct Asker<S, G> {
    store: S,
    grants: G,
    mailbox: String,
    secret: Secret,
    has_proved: AtomicBool,
}

impl<S: Store, G: Grants> Asker<S, G> {
    /// One for a run of the agent. `secret` comes from the system's source of randomness, with 128 bits or more.
    pub fn new(store: S, grants: G, mailbox: &str, secret: Secret) -> Self {
        Asker { store, grants, mailbox: mailbox.to_owned(), secret, has_proved: AtomicBool::new(false) }
    }

    /// Works from when the attempt's spec is in the mailbox until the attempt is settled. Only the proof's expiry
    /// depends on `clock`.
    pub async fn ask(&self, attempt: &AttemptId, want: Want, clock: Time) -> Result<Grant, Refusal> {
        let request =
            Request { mailbox: self.mailbox.clone(), secret: self.secret.clone(), attempt: attempt.clone(), want };
        for _ in 0..2 {
            if !self.has_proved.load(Ordering::Relaxed) {
                self.prove(clock).await?;
            }
            match self.grants.invoke(&request).await.map_err(refusal)? {
                Answer::Granted(grant) => return Ok(grant),
                Answer::Refused(refusal) => return Err(refusal),
                Answer::Unproven => self.has_proved.store(false, Ordering::Relaxed),
            }
        }
        Err(Refusal::Passing("another agent writes to this worker's mailbox".into()))
    }

    async fn prove(&self, clock: Time) -> Result<(), Refusal> {
        let write = Write::put(Key::proof(&self.mailbox), Record::Proof(Proof::of(&self.secret)));
        let written = self.store.commit(&[write.expiring(clock + DAY * 7)]).await;
        written.map_err(|error| Refusal::Passing(error.to_string()))?;
        self.has_proved.store(true, Ordering::Relaxed);
        Ok(())
    }
}

fn refusal(unreached: Unreached) -> Refusal {
    match unreached {
        Unreached::Denied => Refusal::NotSetUp(
            "this worker may not invoke the function `grants`, which files need; update a base worker's policy from \
             examples/on-prem/worker.yaml, or a cloud pool's with `spillway deploy`"
                .into(),
        ),
        Unreached::Missing => {
            Refusal::NotSetUp("the deployment has no function `grants`, which files need; run `spillway deploy`".into())
        }
        Unreached::Passing(cause) => Refusal::Passing(format!("cannot reach the function `grants`: {cause}")),
    }
}
