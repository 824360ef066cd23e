//! Workloads whose trials come after one another, are arrays, share limits, or pass on files.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Map, Value, json};
use spillway_engine::basics::time::SECOND;

use super::dice::{needs, one_in, pick, soon_or_within, within};
use crate::coverage::Fault;
use crate::world::bucket::{self, READS};
use crate::world::script::{Script, TENANTS};

/// A graph of steps, sent in any order, and what befalls it.
pub(super) struct Pipeline {
    /// For the task `work`.
    pub task_keys: String,
    pub messages: Vec<(Duration, String)>,
    pub incidents: Vec<(Duration, Fault)>,
    pub odds: Vec<(Fault, f64)>,
}

/// What all steps of one pipeline share. A rate is the `n` of one in `n`.
struct Shape {
    /// By step: its size, if it is an array.
    sizes: Vec<Option<u32>>,
    /// The rate of names that never come, close a cycle or are another tenant's.
    slips: u32,
    fails: u32,
    longest: u64,
    is_picky: bool,
    has_files: bool,
    /// `max_running` and `max_failures`.
    limits: [Option<u32>; 2],
}

const NEVER: u32 = 1000;
/// With more steps than this, or more members, they are short.
const FEW: usize = 10;

impl Pipeline {
    pub fn draw(rng: &mut Rng, storm: Duration) -> Pipeline {
        let (shape, at) = (Shape::draw(rng), within(rng, storm / 4));
        let (spread, cancels) = (SECOND * pick(rng, &[0, 2, 120]), pick(rng, &[5, 20, NEVER]));
        let mut messages = Vec::new();
        for step in 0..shape.sizes.len() {
            messages.push((at + within(rng, spread), shape.submit(rng, step).to_string()));
            if one_in(rng, cancels) {
                let cancel = json!({ "action": "cancel", "id": shape.name(rng, step) });
                messages.push(((at + soon_or_within(rng, 400)).saturating_sub(SECOND), cancel.to_string()));
            }
        }
        if one_in(rng, 10) {
            let cancel = json!({ "action": "cancel", "batch": pick(rng, &["sweep", "p-0", "p-1"]) });
            messages.push((at + soon_or_within(rng, 300), cancel.to_string()));
        }

        let mut kinds = vec![Fault::BatchSteered, Fault::PriorityChanged, Fault::RetriedByHand, Fault::RetriedByHand];
        let (mut task_keys, mut odds) = (String::new(), Vec::new());
        if shape.has_files {
            kinds.extend([Fault::BucketOutage, Fault::WorkerPries, Fault::AgentStopped]);
            task_keys = format!("reads = [\"{READS}\"]\ncheckpoint_every = \"{}s\"\n", pick(rng, &[5, 30]));
            odds.push((Fault::DiesInUpload, pick(rng, &[0.0, 0.02, 0.1])));
        }
        let incidents = 0..rng.usize(0..=8);
        let incidents = incidents.map(|_| (at + within(rng, storm - at - SECOND * 40), pick(rng, &kinds))).collect();
        Pipeline { task_keys, messages, incidents, odds }
    }
}

impl Shape {
    fn draw(rng: &mut Rng) -> Shape {
        let steps = if one_in(rng, 10) { rng.usize(26..=40) } else { rng.usize(2..=FEW) };
        let arrays = if steps > FEW { 20 } else { pick(rng, &[2, 4, NEVER]) };
        let size = |_| one_in(rng, arrays).then(|| if one_in(rng, 8) { rng.u32(20..=45) } else { rng.u32(1..=5) });
        Shape {
            sizes: (0..steps).map(size).collect(),
            slips: pick(rng, &[8, NEVER, NEVER]),
            fails: pick(rng, &[4, 12, NEVER]),
            longest: pick(rng, &[2, 20, 200]),
            is_picky: one_in(rng, 3),
            has_files: rng.bool(),
            limits: [(); 2].map(|()| rng.bool().then(|| rng.u32(1..=3))),
        }
    }

    /// Of the step, or of one of its members.
    fn name(&self, rng: &mut Rng, step: usize) -> String {
        match self.sizes[step] {
            Some(size) if one_in(rng, 3) => format!("p-{step}[{}]", rng.u32(..size)),
            _ => format!("p-{step}"),
        }
    }

    fn submit(&self, rng: &mut Rng, step: usize) -> Value {
        let (size, tenant) = (self.sizes[step], TENANTS[usize::from(one_in(rng, self.slips * 2))]);
        let mut names = Vec::from_iter(self.parents(rng, step).into_iter().map(|parent| self.name(rng, parent)));
        if one_in(rng, self.slips) {
            let any = rng.usize(..self.sizes.len());
            let slip = if one_in(rng, 3) { pick(rng, &["never", "t-0"]).to_owned() } else { self.name(rng, any) };
            names.insert(rng.usize(..=names.len()), slip);
        }
        let (mut after, mut after_any, mut files) = (Vec::new(), Vec::new(), Map::new());
        for name in names {
            match rng.u8(..8) {
                0 | 1 => after_any.push(name),
                2..=6 if self.has_files => _ = files.insert(format!("in-{}", files.len()), json!({ "trial": name })),
                _ => after.push(name),
            }
        }
        if self.has_files && one_in(rng, 4) {
            let owner = if one_in(rng, self.slips) { TENANTS[2] } else { tenant };
            let (is_lacking, which) = (one_in(rng, self.fails * 2), rng.usize(..3));
            let source = if is_lacking { bucket::lacking(owner) } else { bucket::sources(owner)[which].clone() };
            files.insert("data".into(), json!(source));
        }

        let is_many = size.is_some_and(|size| size as usize > FEW) || self.sizes.len() > FEW;
        let input = Script {
            secs: rng.u64(0..=if is_many { 3 } else { self.longest }),
            fails: if one_in(rng, self.fails) { pick(rng, &[1, 3]) } else { 0 },
            outputs: if self.has_files { rng.u32(0..=3) } else { 0 },
            saves: self.has_files && rng.bool(),
            ..Script::default()
        };
        let batch = pick(rng, &[None, None, Some("b-1"), Some("sweep"), Some("sweep")]);
        let is_limited = (batch == Some("sweep") || batch.is_none() && size.is_some()) && !one_in(rng, 5);
        let [max_running, max_failures] = self.limits.map(|limit| limit.filter(|_| is_limited));
        let needs = if self.is_picky { needs(rng) } else { Value::Null };
        json!({
            "id": format!("p-{step}"), "task": "work", "tenant": tenant, "needs": needs, "input": input,
            "after": after, "after_any": after_any, "files": files,
            "array": size, "batch": batch, "max_running": max_running, "max_failures": max_failures,
        })
    }

    /// Earlier steps, so that chains, diamonds and wide fans all come about.
    fn parents(&self, rng: &mut Rng, step: usize) -> Vec<usize> {
        match rng.u8(..8) {
            _ if step == 0 => Vec::new(),
            _ if step + 1 == self.sizes.len() && step >= FEW => (0..step).collect(),
            0 | 1 => Vec::new(),
            2..=4 => vec![step - 1],
            5 => vec![0],
            _ => (0..rng.usize(1..=3)).map(|_| rng.usize(..step)).collect(),
        }
    }
}
