//! Serves the read-only interface behind a function URL. IAM has let the caller in before this runs.

// The handler's future, with the SDK's inside it, nests deeper than the compiler looks by default.
#![recursion_limit = "256"]

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::{Value, json};
use spillway_api::{Answer, Api};
use spillway_aws::logs::Logs;
use spillway_control::cloud::{Clock, SystemClock};
use spillway_engine::basics::json::Json;
use spillway_engine::model::release::Abilities;
use spillway_store::DynamoStore;

/// Lambda's limit is 6 MB, for the body as a JSON string and the headers together.
const MAX_BODY_BYTES: usize = 6_000_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, deployment) = spillway_aws::start_function().await?;
    let api = &Api { store: DynamoStore::new(&config, &deployment), logs: Logs::new(&config, &deployment) };
    lambda_runtime::run(service_fn(|event: LambdaEvent<Json>| async move {
        if let Some(abilities) = Abilities::asked_by(&event.payload) {
            return Ok(serde_json::to_value(abilities)?);
        }
        let request: Value = serde_json::from_str(event.payload.text())?;
        let text = |pointer| request.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let answer = match text("/requestContext/http/method") {
            "GET" => api.get(text("/rawPath"), text("/rawQueryString"), SystemClock.now()).await,
            _ => Answer::error(405, "this interface only reads, with GET; send changes to the trial queue"),
        };
        if answer.status >= 500 {
            tracing::error!(path = text("/rawPath"), answer.body, "could not answer");
        }
        Ok::<_, Error>(response(answer))
    }))
    .await
}

fn response(answer: Answer) -> Value {
    if answer.body.len() + answer.body.matches(['"', '\\', '\n']).count() > MAX_BODY_BYTES {
        return response(Answer::error(400, "the answer would be over 6 MB; ask for less, with a filter or a limit"));
    }
    let headers = json!({"content-type": "application/json", "cache-control": "no-store", "allow": "GET"});
    json!({"statusCode": answer.status, "headers": headers, "body": answer.body})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_lambda_would_drop_says_so() {
        let status = |text: String| response(Answer::ok(&text))["statusCode"].clone();
        assert_eq!(status("x".repeat(5_000_000)), 200);
        assert_eq!(status("\"".repeat(2_000_000)), 400);
    }
}
