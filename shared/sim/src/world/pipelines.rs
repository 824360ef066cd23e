//! What the oracle remembers of dependencies, arrays, batches and files. What a trial comes after, and what it may
//! read, is taken from its message.

use std::collections::{BTreeMap, BTreeSet};

use spillway_engine::basics::time::Time;
use spillway_engine::message::{Message, Submit};
use spillway_engine::model::batch::Batch;
use spillway_engine::model::files::Source;
use spillway_engine::model::mailbox::AttemptId;
use spillway_engine::model::trial::Trial;

use super::bucket::{self, Policy};

#[derive(Default)]
pub struct Pipelines {
    /// The heads of arrays, each as last written. They are not among the trials.
    pub heads: BTreeMap<String, Trial>,
    /// By digest: the submits that name trials or files, or set limits. A member has its array's digest.
    pub(crate) sent: BTreeMap<String, Submit>,
    /// When each trial and array was first recorded, and how many were before it.
    pub(crate) came: BTreeMap<String, (Time, usize)>,
    /// By trial that still waits for others: since when they have all ended, or one has fallen for good.
    pub(crate) decided: BTreeMap<String, Time>,
    pub(crate) batches: BTreeMap<String, SeenBatch>,
    /// The trials that ops have sent a retry for.
    pub(crate) retried: BTreeSet<String>,
    /// The names and contents of the files that each attempt's command has left.
    pub(crate) outputs: BTreeMap<AttemptId, BTreeMap<String, String>>,
    /// All that were ever given out.
    pub(crate) keys: Vec<GivenKeys>,
}

#[derive(Default)]
pub(crate) struct SeenBatch {
    pub record: Batch,
    /// When anything but the scaler last changed it.
    pub steered_at: Time,
    /// Whether that was not its first time.
    pub was_changed: bool,
    /// The times of its members' own failures since then, and how many there were in all.
    pub failures: Vec<Time>,
    pub all_failures: u32,
}

pub(crate) struct GivenKeys {
    pub trial: String,
    pub attempt: AttemptId,
    pub policy: Policy,
}

impl Pipelines {
    pub(crate) fn note_sent(&mut self, body: &str) {
        if ["\"after", "\"max_", "\"files"].iter().any(|word| body.contains(word))
            && let Ok(Message::Submit(submit)) = Message::parse(body)
        {
            self.sent.insert(submit.digest.clone(), *submit);
        }
    }

    pub(crate) fn lacks_a_source(submit: &Submit) -> bool {
        submit.files.values().any(|source| *source == Source::S3(bucket::lacking(&submit.tenant)))
    }
}
