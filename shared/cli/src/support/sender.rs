//! Sends bodies to the trial queue, several calls at once. Each body claims a millisecond of its own, from which
//! intake restores their order.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry};
use futures::{StreamExt, stream};
use spillway_aws::explain;
use spillway_engine::basics::time::Time;
use spillway_engine::model::order;

use crate::support::output::now;

pub const BATCH_MESSAGES: usize = 10;
/// Well within SQS's limit for a batch, and quick enough over a slow line. A larger message goes alone.
const BATCH_BYTES: usize = 256 * 1024;
const BATCHES_AT_ONCE: usize = 4;
const SEND_TRIES: u32 = 3;

pub struct Sender {
    sqs: aws_sdk_sqs::Client,
    url: String,
    /// The first millisecond that no message has claimed.
    unclaimed: Time,
    sent: usize,
    all: usize,
}

impl Sender {
    /// `all` is how many messages there are to send, for an error to say.
    pub fn new(sqs: aws_sdk_sqs::Client, url: String, all: usize) -> Sender {
        Sender { sqs, url, unclaimed: Time(0), sent: 0, all }
    }

    pub async fn send(&mut self, bodies: impl Iterator<Item = Result<String>>) -> Result<()> {
        let Sender { sqs, url, unclaimed, sent, all } = self;
        let (sqs, url) = (&*sqs, url.as_str());
        let call = |batch: Result<Vec<String>>| {
            let first = now().max(*unclaimed);
            *unclaimed = first + Duration::from_millis(batch.as_ref().map_or(0, Vec::len) as u64);
            async move {
                // Claims must not run ahead of the clock, so at most a thousand messages go in a second.
                tokio::time::sleep(first.since(now()).min(order::LEEWAY)).await;
                send_batch(sqs, url, batch?, first).await
            }
        };
        let mut calls = stream::iter(batches(bodies)).map(call).buffered(BATCHES_AT_ONCE);
        while let Some(result) = calls.next().await {
            *sent += result.with_context(|| {
                format!("only {sent} of {all} messages are known to be sent; one that is sent twice counts once")
            })?;
        }
        Ok(())
    }
}

fn batches(bodies: impl Iterator<Item = Result<String>>) -> impl Iterator<Item = Result<Vec<String>>> {
    let mut bodies = bodies.peekable();
    std::iter::from_fn(move || {
        let first = bodies.next()?;
        Some(first.map(|first| {
            let mut batch = vec![first];
            let has_room = |batch: &[String], body: &String| {
                batch.len() < BATCH_MESSAGES && batch.iter().map(String::len).sum::<usize>() + body.len() <= BATCH_BYTES
            };
            while let Some(Ok(body)) = bodies.next_if(|body| body.as_ref().is_ok_and(|body| has_room(&batch, body))) {
                batch.push(body);
            }
            batch
        }))
    })
}

/// A call that succeeds may still have failed for some of its entries.
async fn send_batch(sqs: &aws_sdk_sqs::Client, url: &str, bodies: Vec<String>, first: Time) -> Result<usize> {
    let count = bodies.len();
    let entry = |(claim, body): (u64, String)| {
        let value = MessageAttributeValue::builder().data_type("Number").string_value(claim.to_string()).build()?;
        let entry = SendMessageBatchRequestEntry::builder().id(claim.to_string());
        // The attribute counts towards SQS's limit, which a dead letter may fill.
        let has_room = body.len() <= spillway_engine::message::MAX_BODY_BYTES - 100;
        let entry = if has_room { entry.message_attributes(order::ATTRIBUTE, value) } else { entry };
        entry.message_body(body).build()
    };
    let mut entries = (first.0..).zip(bodies).map(entry).collect::<Result<Vec<_>, _>>()?;
    let mut cause = String::new();
    for _ in 0..SEND_TRIES {
        let answer = sqs.send_message_batch().queue_url(url).set_entries(Some(entries.clone())).send().await;
        let failed = answer.map_err(|error| anyhow!("SQS: {}", explain(&error)))?.failed;
        let Some(first) = failed.first() else { return Ok(count) };
        cause = format!("{}: {}", first.code, first.message().unwrap_or_default());
        entries.retain(|entry| failed.iter().any(|failure| failure.id == entry.id));
    }
    bail!("SQS: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_stay_within_the_count_and_the_size() {
        let sizes = |bodies: Vec<usize>| -> Vec<usize> {
            batches(bodies.into_iter().map(|bytes| Ok("x".repeat(bytes)))).map(|batch| batch.unwrap().len()).collect()
        };
        assert_eq!(sizes(vec![1; 21]), [10, 10, 1]);
        assert_eq!(sizes(vec![1, BATCH_BYTES - 1, 1, BATCH_BYTES + 1, 1]), [2, 1, 1, 1]);
    }
}
