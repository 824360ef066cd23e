//! Asks the functions what they can take. `cargo lambda deploy` replaces one at a time, so only they can say.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use spillway_engine::model::release::{Abilities, QUESTION};

use crate::support::deployment::Deployment;
use crate::support::exit::bad_input;
use crate::support::programs::FUNCTIONS;

/// The functions that cannot take all that this release has.
pub async fn behind(deployment: &Deployment) -> Result<Vec<&'static str>> {
    let own = Abilities::own();
    lacking(deployment, &own.takes.iter().map(String::as_str).collect::<Vec<_>>()).await
}

/// Refuses what is new until every function can take it. With nothing new, it asks nobody.
pub async fn require(deployment: &Deployment, novelties: &[&str]) -> Result<()> {
    if novelties.is_empty() {
        return Ok(());
    }
    let new = novelties.join(" and ");
    let older = lacking(deployment, novelties).await.with_context(|| format!("every function must know {new}"))?;
    if older.is_empty() {
        return Ok(());
    }
    Err(bad_input(format!(
        "nothing was changed: these functions are of an older release, which does not know {new}: {}. \
         Run `spillway deploy`, or `cargo lambda deploy` for each",
        older.join(", ")
    )))
}

async fn lacking(deployment: &Deployment, novelties: &[&str]) -> Result<Vec<&'static str>> {
    let answers = try_join_all(FUNCTIONS.map(|function| deployment.ask(function, QUESTION))).await?;
    let lacks = |answer: &[u8]| {
        let abilities: Abilities = serde_json::from_slice(answer).unwrap_or_default();
        !novelties.iter().all(|novelty| abilities.takes(novelty))
    };
    Ok(FUNCTIONS.into_iter().zip(answers).filter(|(_, answer)| lacks(answer)).map(|(name, _)| name).collect())
}
