//! The trials that a cancel by filter hits.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use spillway_control::view::{self, TrialFilter};
use spillway_engine::basics::text::count;
use spillway_engine::model::array::split_member_id;

use super::members::read_pages;
use crate::support::deployment::Deployment;
use crate::support::exit::bad_input;
use crate::support::output::Table;

const LIVE: [&str; 2] = ["waiting", "running"];

#[derive(Default)]
pub struct Selection {
    /// Of trials, and of arrays that are hit whole.
    pub ids: Vec<String>,
    /// How many trials there are of each tenant, task, batch and state.
    kinds: BTreeMap<[String; 4], usize>,
}

impl Selection {
    pub async fn read(deployment: &Deployment, mut filter: TrialFilter) -> Result<Selection> {
        if let Some(ended) = filter.states.iter().find(|state| !LIVE.contains(&state.as_str())) {
            return Err(bad_input(format!("--state {ended} has trials that have ended; name waiting or running")));
        } else if filter.states.is_empty() {
            filter.states = LIVE.map(str::to_owned).into();
        }
        let (takes_running, mut selection) =
            (filter.states.iter().any(|state| state == "running"), Selection::default());
        // The arrays first, as they make members all the while.
        let unmade = view::unmade(&deployment.store, &filter).await?;
        let (trials, _) = read_pages(deployment, filter).await?;
        let whole = BTreeSet::from_iter(unmade.iter().filter(|_| takes_running).map(|it| it.array.clone()));
        let listed = BTreeSet::from_iter(trials.iter().map(|trial| &trial.id));
        selection.ids.extend(whole.iter().cloned());
        for array in &unmade {
            let ids = array.ids().filter(|id| !listed.contains(id));
            let kind = [&array.tenant, &array.task, &array.batch, "waiting"].map(str::to_owned);
            *selection.kinds.entry(kind).or_default() += ids.clone().count();
            selection.ids.extend(ids.filter(|_| !takes_running));
        }
        for trial in &trials {
            let kind = [&trial.tenant, &trial.task, &trial.batch, &Some(trial.state.into())];
            *selection.kinds.entry(kind.map(|name| name.clone().unwrap_or_default())).or_default() += 1;
            if !split_member_id(&trial.id).is_some_and(|(array, _)| whole.contains(array)) {
                selection.ids.push(trial.id.clone());
            }
        }
        Ok(selection)
    }

    pub fn trials(&self) -> usize {
        self.kinds.values().sum()
    }

    pub fn describe(&self) -> String {
        let row = |([tenant, task, batch, state], trials): ([String; 4], usize)| {
            [trials.to_string(), state, tenant, task, batch]
        };
        // Not headed STATE, which is coloured for standard output.
        let table = Table::new(["TRIALS", "NOW", "TENANT", "TASK", "BATCH"], self.kinds.clone().into_iter().map(row));
        format!("{}this cancels {}", table.render(), count(self.trials(), "trial"))
    }
}
