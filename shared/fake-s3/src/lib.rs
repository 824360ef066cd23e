//! A stand-in for S3 on loopback, for tests and benchmarks. It holds calls to S3's documented rules, records them, and
//! fails on request, also in the middle of a body. It checks no signature.

mod calls;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::response::Response;
use axum::routing::any;
use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::sync::watch;

use self::calls::{Call, refusal};
pub use self::calls::{Fault, Store};

#[derive(Clone, Default)]
pub struct FakeS3 {
    store: Arc<Mutex<Store>>,
    released: watch::Sender<()>,
}

impl FakeS3 {
    /// Serves until the runtime ends, and returns its URL.
    pub async fn serve(&self) -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, self.routes()).into_future());
        url
    }

    /// All paths but `/`, where other services are called.
    pub fn routes(&self) -> Router {
        Router::new().route("/{*path}", any(answer)).with_state(self.clone())
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    pub fn put(&self, path: &str, bytes: impl Into<Bytes>) {
        self.store().write(path, &bytes.into());
    }

    pub fn get(&self, path: &str) -> Option<Bytes> {
        self.store().objects.get(path)?.bytes.clone()
    }

    pub fn remove(&self, path: &str) {
        self.store().objects.remove(path).unwrap();
    }

    /// What follows the prefix in each path that has it.
    pub fn list(&self, prefix: &str) -> Vec<String> {
        self.store().objects.keys().filter_map(|path| path.strip_prefix(prefix)).map(str::to_owned).collect()
    }

    pub fn unfinished_uploads(&self) -> usize {
        self.store().uploads.len()
    }

    /// How many calls so far had all these words.
    pub fn count(&self, words: &str) -> usize {
        self.store().calls.iter().filter(|call| has_all(call, words)).count()
    }

    pub fn fail(&self, words: &str, fault: Fault) {
        self.store().faults.push((words.to_owned(), fault));
    }

    /// Lets the calls that are held go on.
    pub fn release(&self) {
        self.released.send_replace(());
    }
}

fn has_all(call: &str, words: &str) -> bool {
    words.split(' ').all(|word| call.contains(word))
}

async fn answer(State(s3): State<FakeS3>, Query(query): Query<BTreeMap<String, String>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return refusal(400, "IncompleteBody") };
    let mut call = Call::new(head, query, body);
    let mut released = s3.released.subscribe();
    let fault = {
        let (mut store, described) = (s3.store(), call.describe());
        let at = store.faults.iter().position(|(words, _)| has_all(&described, words));
        store.calls.push(described);
        store.keys.push(call.scope(0));
        at.map(|at| store.faults.remove(at).1).or(store.is_down.then_some(Fault::Refuse(503, "SlowDown")))
    };
    let damage = |bytes: Bytes| {
        let mut bytes = bytes.to_vec();
        bytes.last_mut().into_iter().for_each(|last| *last ^= 1);
        Bytes::from(bytes)
    };
    match fault {
        Some(Fault::Refuse(status, code)) => return refusal(status, code),
        Some(Fault::Hold) => drop(released.changed().await),
        Some(Fault::Damage) if !call.body.is_empty() => {
            call.body = damage(call.body);
            return s3.store().answer(&call);
        }
        _ => {}
    }
    let answer = s3.store().answer(&call);
    let Some(fault @ (Fault::LoseAnswer | Fault::Cut | Fault::Damage)) = fault else { return answer };
    let (head, body) = answer.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    match fault {
        Fault::Damage => Response::from_parts(head, damage(bytes).into()),
        Fault::Cut => {
            let end = stream::once(async {
                tokio::task::yield_now().await;
                Err(std::io::Error::other("cut"))
            });
            Response::from_parts(head, Body::from_stream(stream::iter([Ok(bytes.slice(..bytes.len() / 2))]).chain(end)))
        }
        _ => refusal(500, "InternalError"),
    }
}
