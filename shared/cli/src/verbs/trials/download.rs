//! `spillway download`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use serde_json::json;
use spillway_control::files::{standing_for, standing_for_each};
use spillway_control::store::{Store, read};
use spillway_control::view;
use spillway_engine::basics::source::{Address, MAX_PART_BYTES};
use spillway_engine::basics::text::{argument, clip, count, digest, quote};
use spillway_engine::model::array::member_id;
use spillway_engine::model::files::OutputFiles;
use spillway_engine::model::files::access::Origin;
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::table::key::Key;
use spillway_files::{Fault, Meter, S3, show_bytes};

use crate::support::deployment::{Common, Deployment};
use crate::support::exit::{bad_input, not_found};
use crate::support::output::{self, clean, transfer};

const TRIALS_AT_ONCE: usize = 8;
const IDS_AT_ONCE: usize = 1000;
const MOST_NAMED: usize = 10;

/// Put the output files of a trial, an array or a batch in a folder
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "spillway download [OPTIONS] <ID> <DIR>\n       spillway download [OPTIONS] --batch <NAME> <DIR>"
)]
#[command(after_help = "Examples:
  spillway download t-42 out
  spillway download --batch class-7 out

An array gives a folder for each index, and a batch one for each id. There a retry stands for its original.
Files of the same names are replaced.")]
pub struct Args {
    /// The trial or the array, and the folder
    #[arg(value_names = ["ID", "DIR"], num_args = 1..=2, required = true, allow_negative_numbers = true)]
    words: Vec<String>,
    /// Every trial of this batch that has ended
    #[arg(long, short, value_name = "NAME", value_parser = super::id)]
    batch: Option<Option<String>>,
    #[command(flatten)]
    common: Common,
}

pub enum Subject<'a> {
    /// Of a trial or an array.
    Id(&'a str),
    Batch(&'a str),
}

/// What there is to fetch.
#[derive(Default)]
struct Found {
    /// Each with its trial, and its folder within DIR.
    outputs: Vec<(String, String, OutputFiles)>,
    not_ended: usize,
    unsuccessful: usize,
}

pub async fn run(args: Args) -> Result<()> {
    let (name, dir) = match (&args.batch, &args.words[..]) {
        (Some(Some(name)), [dir]) | (None | Some(None), [name, dir]) => (name, PathBuf::from(dir)),
        _ => return Err(bad_input("name a trial and a folder, or --batch NAME and a folder")),
    };
    super::id(name).map_err(|problem| bad_input(format!("{}: {problem}", quote(name))))?;
    let deployment = args.common.open().await?;
    let found = find(&deployment, if args.batch.is_some() { Subject::Batch(name) } else { Subject::Id(name) }).await?;
    std::fs::create_dir_all(&dir).map_err(|error| bad_input(format!("cannot make {}: {error}", dir.display())))?;
    let (files, bytes) = found.size();
    fetch(&deployment, &found, &dir, bytes).await?;

    let Found { outputs, not_ended, unsuccessful } = found;
    if args.common.json {
        let trials = Vec::from_iter(outputs.iter().map(|(id, folder, _)| json!({"id": id, "folder": folder})));
        return output::json(&json!({"files": files, "bytes": bytes, "trials": trials, "not_ended": not_ended}));
    }
    if not_ended > 0 {
        output::note(format!("left out: {} that had not ended", count(not_ended, "trial")));
    }
    if unsuccessful > 0 {
        output::note(format!("these include the files of {} that did not succeed", count(unsuccessful, "trial")));
    }
    output::print(match outputs.len() {
        0 => "no files: nothing was left in SPILLWAY_OUTPUT_DIR".to_owned(),
        _ => describe(files, bytes, &dir),
    })
}

/// The same without ado: if there are no files, it makes no folder and says nothing.
pub async fn bring_back(deployment: &Deployment, subject: Subject<'_>, dir: &Path) -> Result<()> {
    let found = find(deployment, subject).await?;
    let (files, bytes) = found.size();
    if !found.outputs.is_empty() {
        fetch(deployment, &found, dir, bytes).await?;
        output::note(describe(files, bytes, dir));
    }
    Ok(())
}

fn describe(files: u64, bytes: u64, dir: &Path) -> String {
    format!("{}, {}, in {}", count(files as usize, "file"), show_bytes(bytes), dir.display())
}

async fn find(deployment: &Deployment, subject: Subject<'_>) -> Result<Found> {
    match subject {
        Subject::Id(id) => of_id(deployment, id).await,
        Subject::Batch(name) => of_batch(deployment, name).await,
    }
}

async fn of_id(deployment: &Deployment, id: &str) -> Result<Found> {
    let (store, mut found) = (&deployment.store, Found::default());
    let Some(trial) = read::<Trial>(store, &Key::trial(id)).await?.map(|stored| stored.value) else {
        let advice = if view::is_batch(store, id).await? { "; it is a batch, so pass --batch" } else { "" };
        return Err(not_found(format!("there is no trial {} in deployment {}{advice}", quote(id), deployment.name)));
    };
    if let Some(array) = &trial.array {
        found.add_all(store, &members(store, id, array.size, |index| index.to_string()).await?).await?;
        return Ok(found);
    }
    ensure!(
        trial.state.outcome().is_some(),
        "{} has not ended; `spillway wait {}` waits for it",
        quote(id),
        argument(id)
    );
    if let Some(retry) = &trial.retried_as {
        output::note(format!("these are the files of {} itself; it was retried as {}", quote(id), quote(retry)));
    }
    found.add(Some(trial), "");
    Ok(found)
}

async fn of_batch(deployment: &Deployment, batch: &str) -> Result<Found> {
    let (store, mut found) = (&deployment.store, Found::default());
    let origins = view::batch_origins(store, batch).await?;
    if origins.is_empty() {
        return Err(not_found(format!("there is no batch {} in deployment {}", quote(batch), deployment.name)));
    }
    let mut named = Vec::new();
    for view::Origin { id, array } in origins {
        match array {
            Some(size) => named.extend(members(store, &id, size, |index| folder_of(&member_id(&id, index))).await?),
            None => named.push((id.clone(), folder_of(&id))),
        }
    }
    found.add_all(store, &named).await?;
    Ok(found)
}

/// Each member of the array, or of the retry that stands for all of it, with its folder.
async fn members(
    store: &impl Store,
    array: &str,
    size: u32,
    folder: impl Fn(u32) -> String,
) -> Result<Vec<(String, String)>> {
    let latest = standing_for(store, array).await?.map_or_else(|| array.to_owned(), |head| head.id);
    Ok((0..size).map(|index| (member_id(&latest, index), folder(index))).collect())
}

impl Found {
    /// In files, and in bytes.
    fn size(&self) -> (u64, u64) {
        let total = |of: fn(&OutputFiles) -> u64| self.outputs.iter().fold(0, |sum, it| of(&it.2).saturating_add(sum));
        (total(|output| output.stored.count), total(|output| output.stored.bytes))
    }

    /// Takes ids, each with its folder.
    async fn add_all(&mut self, store: &impl Store, named: &[(String, String)]) -> Result<()> {
        for named in named.chunks(IDS_AT_ONCE) {
            let trials = standing_for_each(store, &Vec::from_iter(named.iter().map(|(id, _)| id.clone()))).await?;
            trials.into_iter().zip(named).for_each(|(trial, (_, folder))| self.add(trial, folder));
        }
        Ok(())
    }

    fn add(&mut self, trial: Option<Trial>, folder: &str) {
        match trial.filter(|trial| trial.state.outcome().is_some()) {
            None => self.not_ended += 1,
            Some(Trial { id, state, files: Some(files), .. }) => {
                self.unsuccessful += usize::from(!matches!(state, TrialState::Succeeded(_)));
                self.outputs.push((id, folder.to_owned(), *files));
            }
            Some(_) => {}
        }
    }
}

/// One trial's failure does not stop the others.
async fn fetch(deployment: &Deployment, found: &Found, dir: &Path, bytes: u64) -> Result<()> {
    let (s3, meter) = (&S3::new(&deployment.aws), &Meter::default());
    let fetches = found.outputs.iter().map(|(id, folder, OutputFiles { root, stored })| async move {
        let origin = Origin::Stored { root: Address::new(&stored.bucket, root), manifest: stored.manifest.clone() };
        let error = s3.fetch(&origin, dir, folder, meter).await.err()?;
        let advice = if error.fault == Fault::Missing { "; files are kept for `files_retention`" } else { "" };
        Some(format!("{}: {}{advice}", quote(id), clean(&error.to_string())))
    });
    let failures = stream::iter(fetches).buffer_unordered(TRIALS_AT_ONCE).filter_map(std::future::ready);
    let failures: Vec<String> = transfer::shown("downloading", meter, bytes, failures.collect()).await;
    match &failures[..] {
        [] => Ok(()),
        [only] => bail!("cannot download {only}"),
        all => Err(anyhow::anyhow!(all[..all.len().min(MOST_NAMED)].join("\n  ")))
            .with_context(|| format!("cannot download {} trials, among them", all.len())),
    }
}

/// An id is any text. As a folder it stays one part of a path, and no two ids give the same.
fn folder_of(id: &str) -> String {
    let escape = |(at, c): (usize, char)| match "%/\\".contains(c) || c.is_ascii_control() || (at, c) == (0, '.') {
        true => format!("%{:02X}", u32::from(c)),
        false => c.to_string(),
    };
    let name: String = id.char_indices().map(escape).collect();
    if name.len() <= MAX_PART_BYTES { name } else { format!("{}%%{}", clip(&name, 200), digest(id)) }
}

#[cfg(test)]
mod tests {
    use spillway_engine::basics::source::check_path;

    use super::*;

    #[test]
    fn an_id_stays_one_folder() {
        let folders = ["fit[3]", "歩く 1", "../a", "..", "a%2Fb", "a/b", &"/".repeat(256)].map(folder_of);
        assert_eq!(folders[..6], ["fit[3]", "歩く 1", "%2E.%2Fa", "%2E.", "a%252Fb", "a%2Fb"]);
        assert!(folders.iter().all(|folder| check_path(folder).is_ok() && !folder.contains('/')));
    }
}
