//! The way from an agent to keys: Lambda, the real `grants` function, and STS.

use futures::channel::oneshot::{self, Receiver};
use spillway_control::agent::AgentOptions;
use spillway_control::files::{Asker, Grantor, Grants, Roles, Unassumed, Unreached};
use spillway_engine::basics::time::{HOUR, Span};
use spillway_engine::model::files::access::{Answer, Cursor, Keys, Request, Secret, Want};

use super::calls::Process;
use crate::oracle;
use crate::world::World;
use crate::world::bucket::BUCKET;
use crate::world::platform::Caller;

/// AWS does not say how much of a policy fits a token, so here it is less than the documented limit.
const PACKED_CHARS: usize = 1300;

pub(super) type AgentAsker = Asker<Process, Lambda>;

/// As one worker reaches it.
pub(super) struct Lambda {
    process: Process,
    worker: String,
}

fn secret_of(mailbox: &str, session: &str) -> Secret {
    Secret(format!("{mailbox} {session}"))
}

pub(super) fn asker(process: &Process, worker: &str, options: &AgentOptions) -> AgentAsker {
    let lambda = Lambda { process: process.clone(), worker: worker.to_owned() };
    Asker::new(process.clone(), lambda, &options.mailbox, secret_of(&options.mailbox, &options.session))
}

impl Grants for Lambda {
    async fn invoke(&self, request: &Request) -> Result<Answer, Unreached> {
        let invoked = self.process.on_aws(|world| world.invoke_grants(&self.worker, request.clone())).await;
        let answer = invoked.map_err(|error| Unreached::Passing(error.0))?.await;
        answer.map_err(|_| Unreached::Passing("it failed".into()))
    }
}

impl Roles for Process {
    /// The token is the policy itself.
    async fn assume(&self, session: &str, policy: &str) -> Result<Keys, Unassumed> {
        self.on_aws(|_| ()).await.map_err(|error| Unassumed::Failed(error.0))?;
        let (secret, token) = (Secret(String::new()), Secret(policy.to_owned()));
        let keys = Keys { id: session.to_owned(), secret, token, last: Span(HOUR) };
        if policy.len() > PACKED_CHARS { Err(Unassumed::TooLarge) } else { Ok(keys) }
    }
}

impl World {
    /// No answer comes if the function fails or dies.
    fn invoke_grants(&mut self, worker: &str, request: Request) -> Receiver<Answer> {
        let ((reply, answer), worker) = (oneshot::channel(), worker.to_owned());
        let held_before = oracle::keys::trial_held(self, &worker, &request.attempt);
        self.invoke(Caller::Function("grants"), |process, _| async move {
            let grantor = Grantor { store: &process, roles: &process, partition: "aws", bucket: BUCKET };
            if let Ok(answer) = grantor.answer(&request).await {
                oracle::keys::answered(&mut process.sim.world(), &worker, &request, held_before, &answer);
                let _ = reply.send(answer);
            }
        });
        answer
    }

    /// Each worker asks for an attempt of each other, under its own mailbox and under the other's. False if
    /// there is none.
    pub fn pry(&mut self) -> bool {
        let mut requests = Vec::new();
        for (name, computer) in self.computers.iter().filter(|(_, computer)| !computer.is_off) {
            for other in self.seen.workers.values().filter(|other| other.name != *name) {
                for (held, mailbox) in
                    other.attempts.first().into_iter().flat_map(|it| [(it, &computer.mailbox), (it, &other.mailbox)])
                {
                    let (secret, attempt) = (secret_of(&computer.mailbox, &computer.session()), held.attempt.clone());
                    let want = if self.rng.bool() { Want::Store } else { Want::Inputs(Cursor::default()) };
                    requests.push((name.clone(), Request { mailbox: mailbox.clone(), secret, attempt, want }));
                }
            }
        }
        let is_done = !requests.is_empty();
        requests.into_iter().for_each(|(name, request)| drop(self.invoke_grants(&name, request)));
        is_done
    }
}
