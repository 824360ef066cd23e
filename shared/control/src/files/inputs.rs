//! Resolves an attempt's sources, as many at a time as one policy and one answer hold.

use spillway_engine::basics::policy::{self, Right, Rights};
use spillway_engine::basics::text::quote;
use spillway_engine::model::array::member_id;
use spillway_engine::model::files::access::{Cursor, Input, Origin, Refusal};
use spillway_engine::model::files::{Address, Reader, Source, layout};
use spillway_engine::model::mailbox::AttemptSpec;
use spillway_engine::model::trial::{Trial, TrialState};

use super::counted::{standing_for, standing_for_each};
use crate::settings::read_config;
use crate::store::{Store, StoreError};

/// Of one page. Each trial is a read, and the function has 128 MB.
const MAX_SOURCES: usize = 50;
const MAX_INPUTS: usize = 1000;

#[derive(Default)]
pub(super) struct Page {
    pub rights: Rights,
    pub inputs: Vec<Input>,
    pub next: Option<Cursor>,
}

enum Stop {
    /// The page is full, and the next begins here.
    At(Cursor),
    Refused(String),
    Store(StoreError),
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Stop {
        Stop::Store(error)
    }
}

pub(super) async fn page(
    store: &impl Store,
    bucket: &str,
    spec: &AttemptSpec,
    from: Cursor,
    most_rights: usize,
) -> Result<Result<Page, Refusal>, StoreError> {
    let mut filling = Filling { store, bucket, spec, most_rights, page: Page::default() };
    match filling.fill(from).await {
        Ok(()) => Ok(Ok(filling.page)),
        Err(Stop::At(next)) => Ok(Ok(Page { next: Some(next), ..filling.page })),
        Err(Stop::Refused(cause)) => Ok(Err(Refusal::BadInput(cause))),
        Err(Stop::Store(error)) => Err(error),
    }
}

struct Filling<'a, S> {
    store: &'a S,
    bucket: &'a str,
    spec: &'a AttemptSpec,
    most_rights: usize,
    page: Page,
}

impl<S: Store> Filling<'_, S> {
    /// The task's own files come first.
    async fn fill(&mut self, from: Cursor) -> Result<(), Stop> {
        let (spec, own) = (self.spec, self.spec.task.files.len());
        for (source, (name, address)) in spec.task.files.iter().enumerate().skip(from.source) {
            let input = Input { path: name.clone(), origin: Origin::plain(address), of_task: true };
            self.add(Cursor { source, index: 0 }, input, None)?;
        }
        let submitted = (own..).zip(spec.files.iter().flat_map(|files| &files.inputs));
        let mut pushed = None;
        for (count, (source, (name, named))) in submitted.skip(from.source.saturating_sub(own)).enumerate() {
            let at = Cursor { source, index: if source == from.source { from.index } else { 0 } };
            match named {
                _ if count == MAX_SOURCES => return Err(Stop::At(at)),
                Source::Trial { trial } => self.add_trial(at, name, trial).await?,
                Source::S3(address) => {
                    if pushed.is_none() {
                        pushed = read_config(self.store).await?;
                    }
                    let task = pushed.as_ref().and_then(|pushed| pushed.config.task(&spec.task_name));
                    let task = task.ok_or_else(|| Stop::Refused("its task has left the config".into()))?;
                    let (task_name, tenant) = (&spec.task_name, &spec.tenant);
                    let reader = Reader { task_name, task, tenant, bucket: Some(self.bucket) };
                    let origin = reader.origin(address).map_err(Stop::Refused)?;
                    self.add(at, Input { path: name.clone(), origin, of_task: false }, None)?;
                }
            }
        }
        Ok(())
    }

    async fn add_trial(&mut self, at: Cursor, name: &str, id: &str) -> Result<(), Stop> {
        let trial = self.ours(id, standing_for(self.store, id).await?)?;
        let Some(array) = &trial.array else {
            return self.add(
                at,
                Input { path: name.to_owned(), origin: self.output_of(&trial)?, of_task: false },
                None,
            );
        };
        let room = (MAX_INPUTS - self.page.inputs.len()) as u32;
        let indexes = at.index..array.size.min(at.index.saturating_add(room));
        let ids: Vec<String> = indexes.clone().map(|index| member_id(&trial.id, index)).collect();
        let all = Address::new(self.bucket, layout::outputs(&trial.tenant, &trial.id));
        for (index, (id, member)) in indexes.clone().zip(ids.iter().zip(standing_for_each(self.store, &ids).await?)) {
            let origin = self.output_of(&self.ours(id, member)?)?;
            let input = Input { path: format!("{name}/{index}"), origin, of_task: false };
            self.add(Cursor { index, ..at }, input, Some(&all))?;
        }
        if indexes.end < array.size { Err(Stop::At(Cursor { index: indexes.end, ..at })) } else { Ok(()) }
    }

    /// Another tenant's trial is not told apart from one that is not there.
    fn ours(&self, id: &str, found: Option<Trial>) -> Result<Trial, Stop> {
        let gone = || Stop::Refused(format!("its tenant has no trial {}, or none within `retention`", quote(id)));
        found.filter(|trial| trial.tenant == self.spec.tenant).ok_or_else(gone)
    }

    fn output_of(&self, trial: &Trial) -> Result<Origin, Stop> {
        match (&trial.state, &trial.files) {
            (TrialState::Succeeded(_), None) => Ok(Origin::Empty),
            (TrialState::Succeeded(_), Some(files)) => {
                let root = Address::new(self.bucket, &files.root);
                Ok(Origin::Stored { root, manifest: files.stored.manifest.clone() })
            }
            _ => {
                Err(Stop::Refused(format!("trial {} has not succeeded, so it has no files to give", quote(&trial.id))))
            }
        }
    }

    /// What lies under `shared` takes one right for all.
    fn add(&mut self, at: Cursor, input: Input, shared: Option<&Address>) -> Result<(), Stop> {
        let right = match &input.origin {
            Origin::Object { address, .. } => Some(Right::Read(address.clone())),
            Origin::Folder(address) => Some(Right::Browse(address.clone())),
            Origin::Stored { root, .. } => {
                Some(Right::Read(shared.filter(|shared| root.key.starts_with(&shared.key)).unwrap_or(root).clone()))
            }
            Origin::Empty => None,
        };
        let Page { rights, inputs, .. } = &mut self.page;
        if inputs.len() == MAX_INPUTS {
            return Err(Stop::At(at));
        }
        if let Some(right) = right.filter(|right| !rights.contains(right)) {
            rights.insert(right.clone());
            if rights.len() > 1 && (rights.len() > self.most_rights || !policy::fits(rights)) {
                rights.remove(&right);
                return Err(Stop::At(at));
            }
        }
        inputs.push(input);
        Ok(())
    }
}
