//! `spillway redrive`. Each message is deleted only after it has been sent again, and intake knows a repeat, so this
//! may be interrupted at any point.

use anyhow::{Result, anyhow, ensure};
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, Message, QueueAttributeName};
use serde_json::json;
use spillway_aws::explain;
use spillway_engine::basics::names;
use spillway_engine::basics::text::count;

use crate::support::deployment::{Common, Deployment};
use crate::support::output;

/// A receive that does not wait asks only some of SQS's servers, and may find nothing in a queue that is not empty.
const WAIT_SECONDS: i32 = 2;

/// Send the messages in the dead-letter queue to the trial queue again
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  spillway redrive --dry-run
  spillway redrive

A message is a dead letter when intake could not record it for 12 hours. Mend the cause first.")]
pub struct Args {
    /// Count them, and move nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let queue = names::dead_letter_queue(&deployment.name);
    let (moved, left) =
        if args.dry_run { (0, depth(&deployment, &queue).await?) } else { (move_all(&deployment, &queue).await?, 0) };
    match (args.common.json, args.dry_run) {
        (true, true) => output::json(&json!({"moved": moved, "would_move": left})),
        (true, false) => output::json(&json!({"moved": moved})),
        (false, true) => output::print(format!("about {} would be sent again", count(left, "dead letter"))),
        (false, false) => output::print(format!("sent {} again", count(moved, "dead letter"))),
    }
}

/// SQS's estimate of the messages in a queue, those that somebody has received included.
pub async fn depth(deployment: &Deployment, queue: &str) -> Result<usize> {
    let counts =
        [QueueAttributeName::ApproximateNumberOfMessages, QueueAttributeName::ApproximateNumberOfMessagesNotVisible];
    let call = deployment.sqs().get_queue_attributes().queue_url(deployment.queue_url(queue).await?);
    let answer = call.set_attribute_names(Some(counts.to_vec())).send().await;
    let attributes = answer.map_err(|error| anyhow!("SQS: {}", explain(&error)))?.attributes.unwrap_or_default();
    Ok(counts.iter().filter_map(|name| attributes.get(name)?.parse::<usize>().ok()).sum())
}

async fn move_all(deployment: &Deployment, queue: &str) -> Result<usize> {
    let (sqs, url) = (deployment.sqs(), deployment.queue_url(queue).await?);
    let mut moved = 0;
    loop {
        let receive = sqs.receive_message().queue_url(&url).max_number_of_messages(10).wait_time_seconds(WAIT_SECONDS);
        let received =
            receive.send().await.map_err(|error| anyhow!("SQS, after {moved} were moved: {}", explain(&error)))?;
        let messages = received.messages.unwrap_or_default();
        if messages.is_empty() {
            return Ok(moved);
        }
        deployment.send_bodies(messages.iter().filter_map(|message| message.body.clone()).collect()).await?;
        let entry = |(n, message): (usize, &Message)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(n.to_string())
                .set_receipt_handle(message.receipt_handle.clone())
                .build()
        };
        let entries = messages.iter().enumerate().map(entry).collect::<Result<_, _>>()?;
        let deleted = sqs.delete_message_batch().queue_url(&url).set_entries(Some(entries)).send().await;
        let failed = deleted.map_err(|error| anyhow!("SQS, after {moved} were moved: {}", explain(&error)))?.failed;
        ensure!(
            failed.is_empty(),
            "{} were sent again but stay in {queue}; run this again",
            count(failed.len(), "message")
        );
        moved += messages.len();
    }
}
