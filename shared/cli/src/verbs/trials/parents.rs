//! A message names only trials and arrays. On the command line a batch stands for the trials that it has now.

use anyhow::Result;
use spillway_control::{arrays, view};
use spillway_engine::basics::source::{Source, Sources};
use spillway_engine::basics::text::{count, quote};

use crate::support::deployment::Deployment;
use crate::support::output;

pub async fn ids(deployment: &Deployment, names: &[String]) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for name in names {
        ids.extend(members(deployment, name).await?.unwrap_or_else(|| vec![name.clone()]));
    }
    Ok(ids)
}

/// As for an array, the folder holds a folder for each of the batch's trials, numbered in the order of their ids.
pub async fn sources(deployment: &Deployment, given: Sources) -> Result<Sources> {
    let mut files = Sources::new();
    for (name, source) in given {
        let members = match source.trial() {
            Some(id) => members(deployment, id).await?,
            None => None,
        };
        let folder = |(place, trial): (usize, String)| (format!("{name}/{place}"), Source::Trial { trial });
        match members {
            Some(ids) => files.extend(ids.into_iter().enumerate().map(folder)),
            None => files.extend([(name, source)]),
        }
    }
    Ok(files)
}

/// `None` unless it names a batch, and no trial.
async fn members(deployment: &Deployment, name: &str) -> Result<Option<Vec<String>>> {
    if arrays::find(&deployment.store, name).await?.is_some() {
        return Ok(None);
    }
    let origins = view::batch_origins(&deployment.store, name).await?;
    output::note(match origins.len() {
        0 => format!("there is no trial or batch {} yet; if no trial of that id comes, this one fails", quote(name)),
        trials => format!("batch {} stands for the {} that it has now", quote(name), count(trials, "trial")),
    });
    Ok((!origins.is_empty()).then(|| origins.into_iter().map(|origin| origin.id).collect()))
}
