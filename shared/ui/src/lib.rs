//! The server of `spillway ui`: the page, the read-only interface under `/api`, and cancel.
//!
//! It acts with its user's AWS credentials, so `guard` decides who else may use it.

// A view's future, with the SDK's inside it, nests deeper than the compiler looks by default.
#![recursion_limit = "256"]

mod guard;
mod response;

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, RawQuery, State};
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde::{Deserialize, Serialize};
use spillway_api::{Answer, Api};
use spillway_control::cloud::{Clock, SystemClock};
use spillway_control::store::Store;
use spillway_engine::basics::time::{MINUTE, Time};
use spillway_engine::message::{CancelRequest, Message, Target};
use tokio::net::TcpListener;

use self::response::respond;

macro_rules! page_files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = page_files! {
    "icon.svg" "style.css" "api.js" "app.js" "chart.js" "decisions.js" "dom.js" "format.js" "log.js"
    "overview.js" "spend.js" "trial.js" "trials.js" "workers.js"
};

/// What the page needs of AWS beside the table and the logs.
pub trait Backend: Send + Sync + 'static {
    /// Puts a message on the trial queue.
    fn send(&self, message: Message) -> impl Future<Output = Result<(), String>> + Send;

    /// The published metrics of the last `span`.
    fn history(&self, span: Duration) -> impl Future<Output = Result<History, String>> + Send;
}

/// Each series from its oldest point.
#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    pub waiting: Vec<(Time, f64)>,
    pub running: Vec<(Time, f64)>,
    pub desired: Vec<(Time, f64)>,
}

pub struct Server {
    listener: TcpListener,
    token: String,
}

struct Shared<S, B> {
    api: Api<S>,
    backend: B,
}

impl Server {
    /// Listens on loopback only. Port 0 takes any that is free.
    pub async fn bind(port: u16) -> io::Result<Server> {
        Ok(Server { listener: TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, token: guard::new_token()? })
    }

    /// A browser sends no fragment anywhere, so the token stays out of logs and referrers.
    pub fn url(&self) -> io::Result<String> {
        Ok(format!("http://{}/#token={}", self.listener.local_addr()?, self.token))
    }

    pub async fn serve<S: Store + Send + 'static, B: Backend>(
        self,
        deployment: &str,
        api: Api<S>,
        backend: B,
    ) -> io::Result<()> {
        let name = deployment.replace('&', "&amp;").replace('<', "&lt;");
        let index = Html(include_str!("../page/index.html").replace("DEPLOYMENT", &name));
        let router = Router::new()
            .route("/api/history", get(history::<S, B>))
            .route("/api/cancel", post(cancel::<S, B>))
            .route("/api/{path}", get(read::<S, B>))
            .route_layer(middleware::from_fn_with_state(Arc::from(self.token), guard::require_token))
            .route("/", get(index))
            .route("/{name}", get(file))
            .layer(middleware::from_fn(guard::keep_to_own_site))
            .with_state(Arc::new(Shared { api, backend }));
        axum::serve(self.listener, router).await
    }
}

async fn file(Path(name): Path<String>) -> Response {
    let Some((_, content)) = FILES.iter().find(|(known, _)| *known == name) else {
        return respond(Answer::error(404, "there is no such file"));
    };
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], *content).into_response()
}

async fn read<S: Store, B>(
    State(shared): State<Arc<Shared<S, B>>>,
    Path(path): Path<String>,
    RawQuery(query): RawQuery,
) -> Response {
    respond(shared.api.get(&format!("/{path}"), &query.unwrap_or_default(), SystemClock.now()).await)
}

#[derive(Deserialize)]
struct Span {
    minutes: u16,
}

async fn history<S, B: Backend>(State(shared): State<Arc<Shared<S, B>>>, Query(span): Query<Span>) -> Response {
    let history = shared.backend.history(MINUTE * span.minutes.into()).await;
    respond(history.map_or_else(|error| Answer::error(503, error), |history| Answer::ok(&history)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cancel {
    id: String,
    reason: Option<String>,
}

async fn cancel<S, B: Backend>(State(shared): State<Arc<Shared<S, B>>>, Json(asked): Json<Cancel>) -> Response {
    let request =
        CancelRequest { target: Target::Trial(asked.id), by: Some("spillway ui".into()), reason: asked.reason };
    respond(match Message::parse(&Message::Cancel(request).to_json()) {
        Ok(message) => {
            shared.backend.send(message).await.map_or_else(|error| Answer::error(503, error), |()| Answer::ok(&()))
        }
        Err(rejection) => Answer::error(400, rejection),
    })
}
