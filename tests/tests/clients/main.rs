//! Spillway as programs in other languages see it. These tests need Node.js, Chromium and jq, so `make test` leaves
//! them out and `make test-clients` runs them.

mod api;
mod examples;
mod page;
mod results;
mod schemas;
mod validator;
