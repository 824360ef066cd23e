//! The draws that scenarios are made of.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use spillway_engine::basics::time::SECOND;

use crate::world::computer::TYPES;

pub(super) fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(super) fn within(rng: &mut Rng, span: Duration) -> Duration {
    span.mul_f64(rng.f64())
}

/// Half the time it is close enough to race.
pub(super) fn soon_or_within(rng: &mut Rng, secs: u32) -> Duration {
    let span = SECOND * pick(rng, &[2, secs]);
    within(rng, span)
}

pub(super) fn needs(rng: &mut Rng) -> Value {
    match rng.u8(..12) {
        0 => json!({ "gpus": pick(rng, &[0, 1, 2, 4]) }),
        1 => {
            json!({ "cpus": pick(rng, &[1, 4, 8, 48]), "memory": pick(rng, &["8GiB", "15000MiB", "15001MiB", "16GiB", "32GiB"]) })
        }
        2 => json!({ "vram": pick(rng, &["16GiB", "24GB"]) }),
        3 => json!({ "instance_type": pick(rng, &TYPES).0 }),
        4 => json!({ "gpu": "A10G" }),
        5 => json!({ "labels": { "site": "lab" } }),
        _ => Value::Null,
    }
}
