//! The ids of a sweep's trials: `NAME-0`, `NAME-1` and on. An input that the batch already has keeps its id, wherever
//! it now stands in the file or the grid. So a sweep that is sent again, sorted or extended runs only what is new.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Result;
use spillway_control::store::Store;
use spillway_engine::message::Submit;
use spillway_engine::model::trial::{Payload, Trial};
use spillway_engine::table::key::Key;

use super::super::poll::{self, WINDOW};
use crate::support::deployment::Deployment;

#[derive(Default)]
pub struct Numbering {
    prefix: String,
    /// The numbers that each piece of work has had. A row may be in a file twice.
    known: BTreeMap<String, VecDeque<usize>>,
    taken: BTreeSet<usize>,
    next: usize,
}

/// Any other field may not change between two sends, and intake's own rule says so.
fn work(submit: &Submit) -> String {
    let Submit { task, tenant, input, args, .. } = submit.clone();
    Submit { task, tenant, input, args, ..Submit::default() }.content_digest()
}

impl Numbering {
    /// Reads on until a whole window of ids is free.
    pub async fn read(deployment: &Deployment, prefix: &str, batch: &str) -> Result<Numbering> {
        let mut numbering = Numbering { prefix: prefix.to_owned(), ..Numbering::default() };
        for first in (0..).step_by(WINDOW * 4) {
            let ids = Vec::from_iter((first..first + WINDOW * 4).map(|number| (number, numbering.id(number))));
            let mut stored = poll::stored(deployment, ids.iter().map(|(_, id)| id.as_str())).await?;
            let trial = |(number, id): (usize, String)| {
                Some((number, stored.remove(&Key::trial(&id))?.record.try_into().ok()?))
            };
            let trials: Vec<(usize, Trial)> = ids.into_iter().filter_map(trial).collect();
            if trials.is_empty() {
                break;
            }
            let keys = Vec::from_iter(trials.iter().map(|(_, trial)| trial.payload_key()));
            let payloads = deployment.store.get_many(&keys).await?.into_iter();
            let mut payloads = BTreeMap::from_iter(payloads.map(|item| (item.key, item.record)));
            for (number, trial) in trials {
                let payload = payloads.remove(&trial.payload_key()).and_then(|record| record.try_into().ok());
                numbering.taken.insert(number);
                if let Some(Payload { input, args, .. }) = payload.filter(|_| trial.batch.as_deref() == Some(batch)) {
                    let submit = Submit { task: trial.task, tenant: trial.tenant, input, args, ..Submit::default() };
                    numbering.known.entry(work(&submit)).or_default().push_back(number);
                }
            }
        }
        Ok(numbering)
    }

    fn id(&self, number: usize) -> String {
        format!("{}-{number}", self.prefix)
    }

    pub fn name(&mut self, submit: &mut Submit) {
        let number = self.known.get_mut(&work(submit)).and_then(VecDeque::pop_front).unwrap_or_else(|| {
            let free = (self.next..).find(|number| !self.taken.contains(number)).unwrap_or_default();
            self.next = free + 1;
            free
        });
        submit.id = self.id(number);
        submit.digest = submit.content_digest();
    }
}
