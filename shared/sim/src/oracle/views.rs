//! The promise that a tenant's view holds nothing of another: neither its name, nor the id of one of its trials.

use std::collections::BTreeSet;

use futures::executor::block_on;
use serde_json::{Value, json};
use spillway_control::view::{self, DecisionFilter, TrialFilter, UsageFilter, ViewError};
use spillway_engine::basics::text::clip;

use super::lineage;
use crate::coverage::Recovery;
use crate::world::World;
use crate::world::promise::Invariant;

/// Tenants take turns, one at each call.
pub(super) fn audit(world: &mut World, turn: usize) {
    let tenants = Vec::from_iter(BTreeSet::from_iter(world.seen.trials.values().map(|trial| &trial.tenant)));
    if tenants.len() < 2 {
        return;
    }
    let tenant = tenants[turn % tenants.len()];
    let all = world.seen.trials.values().chain(world.seen.pipelines.heads.values());
    let others = all.filter(|trial| trial.tenant != *tenant);
    let mut hidden: BTreeSet<&str> = others.flat_map(|trial| [trial.tenant.as_str(), trial.id.as_str()]).collect();
    // It may be told what its own messages say.
    let own = world.seen.pipelines.sent.values().filter(|submit| submit.tenant == *tenant);
    own.flat_map(lineage::names).flat_map(|name| words(name)).for_each(|word| _ = hidden.remove(word));
    let verdict = match block_on(all_views(world, tenant)) {
        Ok(views) => leak(&views, &hidden).map(|text| format!("tenant {tenant} is shown {:?}", clip(text, 300))),
        Err(error) => Some(format!("a view of tenant {tenant} fails: {error}")),
    };
    world.coverage.count(Recovery::ViewKeptApart);
    verdict.into_iter().for_each(|what| world.violate(Invariant::Isolation, what));
}

async fn all_views(world: &World, tenant: &str) -> Result<Value, ViewError> {
    let (table, now, own) = (&world.table, world.now(), Some(tenant));
    let (fleet, tenant) = (view::fleet(table).await?, own.map(str::to_owned));
    let mut stories = Vec::new();
    for id in world.seen.trials.keys().rev().take(3) {
        stories.push(view::story(table, id, own, now).await?.map(|story| (story.trial, story.attempts, story.queue)));
    }
    Ok(json!([
        view::status(table, own, 100, now).await?,
        view::workers(table, own, now).await?,
        view::tenants(&fleet, own, now),
        view::decisions(table, &DecisionFilter { tenant: tenant.clone(), limit: 1000, ..Default::default() })
            .await?
            .items,
        view::trials(table, &TrialFilter { tenant: tenant.clone(), limit: 100, ..Default::default() }, now)
            .await?
            .items,
        view::usage(table, &UsageFilter { tenant, ..Default::default() }, now).await?,
        stories,
    ]))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '-')
}

/// The first text that has a hidden name among its words.
fn leak<'a>(value: &'a Value, hidden: &BTreeSet<&str>) -> Option<&'a str> {
    let tells = |text: &str| words(text).any(|word| hidden.contains(word));
    match value {
        Value::String(text) => tells(text).then_some(text),
        Value::Array(items) => items.iter().find_map(|item| leak(item, hidden)),
        Value::Object(fields) => {
            fields.iter().find_map(|(key, field)| if tells(key) { Some(key.as_str()) } else { leak(field, hidden) })
        }
        _ => None,
    }
}
