//! A stand-in for the `grants` function.

use std::collections::BTreeMap;

use spillway_engine::basics::time::{HOUR, Span};
use spillway_engine::model::files::access::{Answer, Cursor, Grant, Input, Keys, Refusal, Request, Secret, Want};
use spillway_engine::model::mailbox::AttemptId;

#[derive(Default)]
pub struct Grants {
    pub inputs: BTreeMap<AttemptId, Vec<Input>>,
    pub asked: Vec<Want>,
    /// Each is given once.
    pub refusals: Vec<Refusal>,
    pub keys_last: Option<Span>,
}

impl Grants {
    /// Each page has one input, and each answer keys of its own.
    pub fn answer(&mut self, body: &str) -> String {
        let Request { attempt, want, .. } = serde_json::from_str(body).unwrap();
        self.asked.push(want);
        let (secret, token) = (Secret("grant-secret".into()), Secret("grant-token".into()));
        let last = self.keys_last.unwrap_or(Span(HOUR));
        let keys = Keys { id: format!("GRANT{}", self.asked.len()), secret, token, last };
        let mut grant = Grant { keys, bucket: "own".into(), inputs: Vec::new(), next: None };
        if let Want::Inputs(Cursor { source, .. }) = want {
            grant.inputs.push(self.inputs[&attempt][source].clone());
            grant.next = self.inputs[&attempt].get(source + 1).map(|_| Cursor { source: source + 1, index: 0 });
        }
        serde_json::to_string(&self.refusals.pop().map_or(Answer::Granted(grant), Answer::Refused)).unwrap()
    }
}
