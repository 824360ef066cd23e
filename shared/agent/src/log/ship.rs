//! Sending spooled lines to CloudWatch Logs, for as long as that takes within reason.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_config::SdkConfig;
use aws_sdk_cloudwatchlogs::Client;
use aws_sdk_cloudwatchlogs::types::InputLogEvent;
use spillway_aws::explain;
use spillway_aws::logs::Stream;
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::spool::Spool;
use crate::base::Clock;

/// Lines gather for this long, so that a chatty trial costs two calls a second.
const GATHER: Duration = Duration::from_millis(500);
/// This many bytes wait for no more.
const WORTH_A_CALL: u64 = 16 * 1024;
/// How long a finished log waits out failures before it is dropped to spare the disk.
const PATIENCE: Duration = HOUR.saturating_mul(2);
/// Bounds the memory that batches take, however many slots there are.
const CALLS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct Courier {
    client: Client,
    deployment: String,
    clock: Clock,
    calls: Arc<Semaphore>,
    /// Each log that is being followed holds a receiver.
    following: watch::Sender<()>,
}

impl Courier {
    pub fn new(aws: &SdkConfig, deployment: &str, clock: Clock) -> Courier {
        let client = Client::new(&spillway_aws::with_attempt_timeout(aws, SECOND * 10));
        let calls = Arc::new(Semaphore::new(CALLS_AT_ONCE));
        Courier { client, deployment: deployment.to_owned(), clock, calls, following: watch::Sender::new(()) }
    }

    pub fn follow(&self, spool: Arc<Spool>, stream: Stream) {
        let (courier, token) = (self.clone(), self.following.subscribe());
        tokio::spawn(async move {
            courier.deliver(&spool, &stream).await;
            spool.discard();
            drop(token);
        });
    }

    pub async fn idle(&self) {
        self.following.closed().await;
    }

    async fn deliver(&self, spool: &Spool, stream: &Stream) {
        let (mut exists, mut failing_since) = (false, None);
        loop {
            if spool.unsent() == 0 {
                if spool.is_closed() {
                    return;
                }
                spool.grown.notified().await;
                gather(spool).await;
                continue;
            }
            let Err(cause) = self.send(spool, stream, &mut exists).await else {
                failing_since = None;
                if (1..WORTH_A_CALL).contains(&spool.unsent()) {
                    gather(spool).await;
                }
                continue;
            };
            let failing_for = failing_since.get_or_insert_with(|| {
                tracing::warn!(stream = stream.name, "cannot send a log yet: {cause}");
                Instant::now()
            });
            let failing_for = failing_for.elapsed();
            if spool.is_closed() && failing_for > PATIENCE {
                return tracing::error!(stream = stream.name, "dropped {} bytes of log: {cause}", spool.unsent());
            }
            sleep(failing_for.clamp(SECOND, MINUTE)).await;
        }
    }

    async fn send(&self, spool: &Spool, stream: &Stream, exists: &mut bool) -> Result<(), String> {
        let _turn = self.calls.acquire().await;
        let group = stream.group(&self.deployment);
        if !*exists {
            match self.client.create_log_stream().log_group_name(&group).log_stream_name(&stream.name).send().await {
                Err(error) if !error.as_service_error().is_some_and(|e| e.is_resource_already_exists_exception()) => {
                    return Err(explain(&error));
                }
                _ => *exists = true,
            }
        }

        let batch = spool.next_batch().map_err(|error| error.to_string())?;
        // Lines that were stamped before a fast clock was noticed would be refused.
        let now = self.clock.now();
        let event = |(at, text): &(_, String)| {
            // An event may not be empty.
            let text = if text.is_empty() { " " } else { text };
            InputLogEvent::builder().timestamp(now.min(*at).0.cast_signed()).message(text).build().ok()
        };
        if !batch.lines.is_empty() {
            let call = self.client.put_log_events().log_group_name(group).log_stream_name(&stream.name);
            call.set_log_events(batch.lines.iter().map(event).collect()).send().await.map_err(|error| {
                *exists = false;
                explain(&error)
            })?;
        }
        spool.note_sent(&batch);
        Ok(())
    }
}

async fn gather(spool: &Spool) {
    let closed = async {
        while !spool.is_closed() {
            spool.grown.notified().await;
        }
    };
    let _ = timeout(GATHER, closed).await;
}
