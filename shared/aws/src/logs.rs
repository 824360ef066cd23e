//! Where trials and agents log in CloudWatch Logs, and how to read it back. It needs only `logs:GetLogEvents`.
//!
//! A line is what a trial wrote. Escape it before it reaches a terminal or a page.

use aws_config::SdkConfig;
use aws_sdk_cloudwatchlogs::Client;
use spillway_engine::basics::names;
use spillway_engine::basics::time::Time;
use spillway_engine::model::mailbox::AttemptId;

/// Begins a line that the agent adds to an attempt's log.
pub const NOTE: &str = "[spillway] ";
/// Begins the note that ends an attempt's log.
pub const LAST_LINE: &str = "the attempt ";

#[derive(Clone, Debug, PartialEq)]
pub struct Stream {
    pub name: String,
    is_agents: bool,
}

impl Stream {
    /// The worker comes first, so that IAM can confine each to its own streams.
    pub fn attempt(worker: &str, attempt: &AttemptId) -> Stream {
        Stream { name: format!("{worker}/{attempt}"), is_agents: false }
    }

    pub fn agent(worker: &str) -> Stream {
        Stream { name: worker.to_owned(), is_agents: true }
    }

    pub fn group(&self, deployment: &str) -> String {
        if self.is_agents { names::agent_log_group(deployment) } else { names::trial_log_group(deployment) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub at: Time,
    pub text: String,
}

impl Line {
    pub fn is_note(&self) -> bool {
        self.text.starts_with(NOTE)
    }

    pub fn is_last(&self) -> bool {
        self.text.strip_prefix(NOTE).is_some_and(|note| note.starts_with(LAST_LINE))
    }
}

/// A page may be empty and still have more behind it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    pub lines: Vec<Line>,
    /// What to pass as `after` to go on, now or when more has been written. `None` if the stream does not exist yet.
    pub next: Option<String>,
    /// Nothing more has been written so far.
    pub at_end: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("CloudWatch Logs: {0}")]
pub struct LogsError(String);

#[derive(Clone, Debug)]
pub struct Logs {
    client: Client,
    deployment: String,
}

impl Logs {
    pub fn new(config: &SdkConfig, deployment: &str) -> Logs {
        let config = crate::with_attempt_timeout(config, std::time::Duration::from_secs(8));
        Logs { client: Client::new(&config), deployment: deployment.to_owned() }
    }

    /// Up to 1 MB, from the start or from where the last page ended.
    pub async fn read(&self, stream: &Stream, after: Option<String>) -> Result<Page, LogsError> {
        Ok(self.get(stream, after, None).await?.0)
    }

    /// The last `count` lines, 10,000 at most.
    pub async fn tail(&self, stream: &Stream, count: u16) -> Result<Page, LogsError> {
        let count = count.clamp(1, 10_000);
        let (mut page, mut earlier) = self.get(stream, None, Some(count)).await?;
        // Pages may be short or empty. The start is reached when a token leads to itself.
        while let Some(token) = earlier.filter(|_| page.lines.len() < count.into()) {
            let wanted = count - u16::try_from(page.lines.len()).unwrap_or(0);
            let (before, next) = self.get(stream, Some(token.clone()), Some(wanted)).await?;
            earlier = next.filter(|next| *next != token);
            if earlier.is_some() {
                page.lines.splice(..0, before.lines);
            }
        }
        Ok(Page { at_end: true, ..page })
    }

    /// Reads backwards if given a count. Also returns the token for the page before.
    async fn get(
        &self,
        stream: &Stream,
        token: Option<String>,
        last: Option<u16>,
    ) -> Result<(Page, Option<String>), LogsError> {
        let call = self.client.get_log_events().log_group_name(stream.group(&self.deployment));
        let call = call.log_stream_name(&stream.name).start_from_head(last.is_none()).set_limit(last.map(i32::from));
        let answer = match call.set_next_token(token.clone()).send().await {
            Ok(answer) => answer,
            Err(error) if error.as_service_error().is_some_and(|error| error.is_resource_not_found_exception()) => {
                return Ok((Page { at_end: true, ..Page::default() }, None));
            }
            Err(error) => return Err(LogsError(crate::explain(&error))),
        };
        let lines = answer.events.unwrap_or_default().into_iter().map(|event| Line {
            at: Time(event.timestamp.unwrap_or(0).unsigned_abs()),
            // An event cannot be empty, so an empty line is sent as a space.
            text: event.message.filter(|text| text != " ").unwrap_or_default(),
        });
        let at_end = answer.next_forward_token.is_none() || answer.next_forward_token == token;
        Ok((
            Page { lines: lines.collect(), next: answer.next_forward_token.or(token), at_end },
            answer.next_backward_token,
        ))
    }
}
