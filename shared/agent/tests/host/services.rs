//! A stand-in for the AWS services that a host calls. It holds CloudWatch Logs to its documented limits.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use aws_smithy_types::date_time::{DateTime, Format};
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use base64::Engine;
use serde_json::{Value, json};
use spillway_fake_s3::FakeS3;

use crate::grants::Grants;

pub type Shared = Arc<Mutex<Services>>;

#[derive(Default)]
pub struct Services {
    /// By `GROUP:STREAM`.
    pub streams: BTreeMap<String, Vec<String>>,
    /// Calls that AWS would have refused.
    pub violations: Vec<String>,
    pub is_down: bool,
    /// How far the services' clock is ahead of this machine's.
    pub ahead_secs: i64,
    pub assume_role_calls: Vec<String>,
    /// Each is given once.
    pub refusals: Vec<Refusal>,
    pub s3: FakeS3,
    pub grants: Grants,
}

pub struct Refusal {
    pub operation: &'static str,
    pub status: u16,
    pub code: &'static str,
    pub message: &'static str,
}

impl Refusal {
    fn body(&self) -> String {
        let Refusal { operation, code, message, .. } = self;
        match *operation {
            _ if code.is_empty() => format!("<html>{message}</html>"),
            "AssumeRole" => {
                format!("<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>")
            }
            _ => json!({"__type": code, "message": message}).to_string(),
        }
    }
}

pub async fn serve(services: Shared) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let s3 = services.lock().unwrap().s3.routes();
    let invoke = async |State(services): State<Shared>, body: String| services.lock().unwrap().grants.answer(&body);
    let routes = Router::new().route("/", post(answer));
    let routes = routes.route("/2015-03-31/functions/spillway-lab-grants/invocations", post(invoke));
    tokio::spawn(axum::serve(listener, routes.with_state(services).merge(s3)).into_future());
    url
}

async fn answer(State(services): State<Shared>, headers: HeaderMap, body: String) -> impl IntoResponse {
    let mut services = services.lock().unwrap();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().cast_signed() + services.ahead_secs;
    let operation = headers.get("x-amz-target").map_or("AssumeRole", |target| target.to_str().unwrap());
    let operation = operation.rsplit('.').next().unwrap();
    let refusal = services.refusals.iter().position(|refusal| refusal.operation == operation);
    let (status, body) = match services.call(operation, &body, now) {
        _ if let Some(refusal) = refusal.map(|at| services.refusals.remove(at)) => {
            (StatusCode::from_u16(refusal.status).unwrap(), refusal.body())
        }
        _ if services.is_down => (StatusCode::SERVICE_UNAVAILABLE, String::new()),
        Ok(body) => (StatusCode::OK, body),
        Err(code) => (StatusCode::BAD_REQUEST, json!({"__type": code, "message": "refused"}).to_string()),
    };
    (status, [("date", DateTime::from_secs(now).fmt(Format::HttpDate).unwrap())], body)
}

impl Services {
    fn call(&mut self, operation: &str, body: &str, now: i64) -> Result<String, &'static str> {
        let request: Value = serde_json::from_str(body).unwrap_or_default();
        let text = |field: &str| request[field].as_str().unwrap_or_default();
        let stream = format!("{}:{}", text("logGroupName"), text("logStreamName"));
        let answer = match operation {
            _ if self.is_down => json!({}),
            "CreateLogStream" if self.streams.contains_key(&stream) => return Err("ResourceAlreadyExistsException"),
            "CreateLogStream" => {
                self.streams.insert(stream, Vec::new());
                json!({})
            }
            "PutLogEvents" => {
                let events = request["logEvents"].as_array().unwrap();
                let lines: Vec<String> = events.iter().map(|event| event["message"].as_str().unwrap().into()).collect();
                let times: Vec<i64> = events.iter().map(|event| event["timestamp"].as_i64().unwrap()).collect();
                let rules = [
                    ("1 to 10,000 events", (1..=10_000).contains(&lines.len())),
                    ("1 MB", lines.iter().map(|line| line.len() + 26).sum::<usize>() <= 1_048_576),
                    ("no empty event", lines.iter().all(|line| !line.is_empty())),
                    ("in order", times.is_sorted()),
                    ("at most 2 h ahead", times.iter().all(|at| at / 1000 < now + 7200)),
                ];
                self.violations.extend(rules.iter().filter(|(_, held)| !held).map(|(rule, _)| (*rule).to_owned()));
                self.streams.get_mut(&stream).ok_or("ResourceNotFoundException")?.extend(lines);
                json!({})
            }
            "PutItem" => json!({}),
            "GetSecretValue" if text("SecretId") == "lab/token" => json!({"SecretString": "two\nlines"}),
            "GetSecretValue" => return Err("ResourceNotFoundException"),
            "DescribeSecret" => json!({"KmsKeyId": "arn:aws:kms:us-east-1:123456789012:key/lab"}),
            "GetAuthorizationToken" => {
                let token = base64::prelude::BASE64_STANDARD.encode("AWS:ecr-password");
                json!({"authorizationData": [{"authorizationToken": token}]})
            }
            "AssumeRole" => {
                self.assume_role_calls.push(body.to_owned());
                return Ok("<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLEKEY</AccessKeyId>\
                    <SecretAccessKey>role-secret</SecretAccessKey><SessionToken>role-token</SessionToken>\
                    <Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
                    .to_owned());
            }
            other => panic!("unexpected call: {other}"),
        };
        Ok(answer.to_string())
    }
}
