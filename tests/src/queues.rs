//! The stack as an application sees it: messages in, events out.

use std::fmt::Display;

use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, SendMessageBatchRequestEntry};
use serde_json::Value;

use crate::{Stack, wait_for};

impl Stack {
    /// Sends a `json!` value, or any text, to the trial queue. Returns SQS's id for the message.
    pub fn send(&self, body: impl Display) -> String {
        let call = self.sqs().send_message().queue_url(&self.env["SPILLWAY_QUEUE_URL"]).message_body(body.to_string());
        self.block_on(call.send()).unwrap().message_id.unwrap()
    }

    /// Sends ten to a call.
    pub fn send_all(&self, bodies: impl IntoIterator<Item = impl Display>) {
        let entry = |(n, body): (usize, _)| {
            SendMessageBatchRequestEntry::builder().id(n.to_string()).message_body(format!("{body}")).build().unwrap()
        };
        let sqs = self.sqs();
        for entries in Vec::from_iter(bodies.into_iter().enumerate().map(entry)).chunks(10) {
            let call = sqs.send_message_batch().queue_url(&self.env["SPILLWAY_QUEUE_URL"]);
            let sent = self.block_on(call.set_entries(Some(entries.to_vec())).send()).unwrap();
            assert_eq!(sent.failed, []);
        }
    }

    /// Every event so far, in the order of arrival, repeats included. This empties the events queue.
    pub fn events(&self) -> Vec<Value> {
        let mut events = self.events.lock().unwrap();
        events.extend(self.take_events());
        events.clone()
    }

    /// Empties the events queue, and keeps nothing for `events`.
    pub fn take_events(&self) -> Vec<Value> {
        let (sqs, queue) = (self.sqs(), &self.env["SPILLWAY_EVENTS_URL"]);
        let mut events = Vec::new();
        loop {
            let received = self.block_on(sqs.receive_message().queue_url(queue).max_number_of_messages(10).send());
            let messages = received.unwrap().messages.unwrap_or_default();
            if messages.is_empty() {
                return events;
            }
            let mut delete = sqs.delete_message_batch().queue_url(queue);
            for message in messages {
                events.push(serde_json::from_str(message.body().unwrap()).unwrap());
                let entry = DeleteMessageBatchRequestEntry::builder().set_id(message.message_id);
                delete = delete.entries(entry.set_receipt_handle(message.receipt_handle).build().unwrap());
            }
            self.block_on(delete.send()).unwrap();
        }
    }

    /// Waits for the first event that is `wanted`.
    #[track_caller]
    pub fn event(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || self.events().into_iter().find(&wanted))
    }

    /// Waits for a trial's first `running` event. Its command may not have started yet.
    #[track_caller]
    pub fn running(&self, id: &str) -> Value {
        self.event(&format!("{id} to run"), |event| event["id"] == id && event["state"] == "running")
    }

    /// Waits for a trial's last event.
    #[track_caller]
    pub fn outcome(&self, id: &str) -> Value {
        self.event(&format!("{id} to end"), |event| event["id"] == id && event["state"] != "running")
    }

    pub fn sqs(&self) -> aws_sdk_sqs::Client {
        aws_sdk_sqs::Client::new(&self.aws)
    }
}
