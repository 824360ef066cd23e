//! Loopback is open to every site in the user's browser and to every user of the machine. This keeps both out.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use spillway_api::Answer;
use spillway_engine::basics::text::digest;

use crate::response::respond;

/// The page loads only its own files, cannot be framed, and cannot turn text into markup even by mistake.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

pub fn new_token() -> io::Result<String> {
    let mut random = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    Ok(digest(random))
}

fn header_of(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The token travels in a header and never in a cookie, so a browser does not add it to another site's requests.
pub async fn require_token(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let given = header_of(&request, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    // Comparing digests takes no longer for a guess that is nearly right.
    if given.map(digest) != Some(digest(&*token)) {
        return respond(Answer::error(401, "open the whole address that `spillway ui` printed, with its token"));
    }
    next.run(request).await
}

/// A site that points its own name at 127.0.0.1 still sends that name. Any port passes, for the sake of SSH tunnels.
pub async fn keep_to_own_site(request: Request, next: Next) -> Response {
    let host = header_of(&request, header::HOST).unwrap_or_default();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    let is_own_origin = header_of(&request, header::ORIGIN).is_none_or(|origin| origin == format!("http://{host}"));
    if !["127.0.0.1", "localhost", "[::1]"].contains(&name) || !is_own_origin {
        return respond(Answer::error(403, "this page answers only to itself, at 127.0.0.1 or localhost"));
    }
    let mut response = next.run(request).await;
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
