//! Rides out throttling. AWS's rate limits are the whole account's, so anybody's script can use them up for minutes.

use std::time::Duration;

use anyhow::Result;
use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;

use crate::support::output;

/// With the SDK's back-off, a throttled call goes on for about half a minute.
const ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const RUNS: u32 = 12;
/// The services' codes, which also reach us inside the words of a failed stack or of cargo-lambda.
const THROTTLED: [&str; 8] = [
    "throttling",
    "throttledexception",
    "rate exceeded",
    "toomanyrequests",
    "requestlimitexceeded",
    "throughputexceeded",
    "slowdown",
    "resourcecontention",
];

/// For every call of every service.
pub fn with_more_attempts(aws: &SdkConfig) -> SdkConfig {
    let retries = aws.retry_config().cloned().unwrap_or_else(RetryConfig::standard);
    let attempts = retries.max_attempts().max(ATTEMPTS);
    aws.to_builder().retry_config(retries.with_max_attempts(attempts)).build()
}

/// Starts the work again when throttling outlasts a call's attempts, or fails a stack. It must be safe to repeat.
pub async fn patiently<T>(work: impl AsyncFn() -> Result<T>) -> Result<T> {
    run_again(FIRST_PAUSE, work).await
}

async fn run_again<T>(mut pause: Duration, work: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 1..RUNS {
        match work().await {
            Err(error) if is_throttling(&error) => {
                let said = format!("{error:#}");
                let cause = said.lines().next().unwrap_or_default();
                output::note(format!("AWS is limiting this account's calls ({cause}); going on shortly"));
            }
            result => return result,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    work().await
}

fn is_throttling(error: &anyhow::Error) -> bool {
    let said = format!("{error:#}").to_lowercase();
    THROTTLED.iter().any(|code| said.contains(code))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use anyhow::ensure;

    use super::*;

    /// Whether work that fails so many times in these words gets done, and how often it is run.
    async fn outcome(failures: u32, words: &str) -> (bool, u32) {
        let runs = Cell::new(0);
        let result = run_again(Duration::ZERO, async || {
            runs.set(runs.get() + 1);
            ensure!(runs.get() > failures, "{words}");
            Ok(())
        });
        (result.await.is_ok(), runs.get())
    }

    #[tokio::test]
    async fn throttled_work_is_run_again_but_not_for_ever() {
        for words in [
            "cannot read the stack s: Throttling: Rate exceeded",
            "cannot invoke f: TooManyRequestsException: Rate Exceeded.",
            "cannot upload k to b: SlowDown: Please reduce your request rate.",
            "the stack s failed: WorkerRole: Rate exceeded (Service: Iam, Status Code: 400)",
        ] {
            assert_eq!(outcome(RUNS - 1, words).await, (true, RUNS));
            assert_eq!(outcome(RUNS, words).await, (false, RUNS));
        }
    }

    #[tokio::test]
    async fn any_other_failure_ends_the_work_at_once() {
        assert_eq!(outcome(1, "cannot create the stack s: AccessDenied: not authorized").await, (false, 1));
        assert_eq!(outcome(1, "the stack s failed: ThrottledFunctions: Invalid period").await, (false, 1));
    }
}
