//! The interface's answers as HTTP responses.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use spillway_api::Answer;

pub fn respond(answer: Answer) -> Response {
    let status = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(header::CONTENT_TYPE, "application/json")], answer.body).into_response()
}
