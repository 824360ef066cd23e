//! The configs that were in force, so that a bad push can be undone.

use spillway_engine::config::{PastConfig, PushedConfig};
use spillway_engine::table::key::{self, Key};
use spillway_engine::table::record::Record;
use spillway_engine::table::{Expected, Write};

use crate::store::{Query, Store, StoreError, read};

pub const KEPT: u64 = 50;

/// From the one in force, back. An older CLI's push leaves no entry, so that one may be known only as the config.
pub async fn history(store: &impl Store) -> Result<Vec<PastConfig>, StoreError> {
    let mut history = newest(store, KEPT as usize).await?;
    history.splice(..0, unrecorded(store, history.first()).await?);
    Ok(history)
}

/// What goes into one transaction with a push. Of two pushes at once, one finds its number taken.
pub(crate) async fn record(store: &impl Store, pushed: &PushedConfig) -> Result<Vec<Write>, StoreError> {
    let recorded = newest(store, 1).await?.pop();
    let mut entries = Vec::from_iter(unrecorded(store, recorded.as_ref()).await?);
    entries.extend(following(entries.last().or(recorded.as_ref()), pushed));
    let writes = entries.into_iter().flat_map(|entry| {
        let oldest = entry.number.checked_sub(KEPT).map(|number| Write::delete(Key::past_config(number)));
        let put = Write::put(Key::past_config(entry.number), Record::PastConfig(entry));
        oldest.into_iter().chain([put.expecting(Expected::Absent)])
    });
    Ok(writes.collect())
}

/// `None` if it changes nothing.
fn following(last: Option<&PastConfig>, pushed: &PushedConfig) -> Option<PastConfig> {
    let (number, source) = (last.map_or(1, |last| last.number + 1), pushed.config.source());
    let is_new = last.is_none_or(|last| last.source != source);
    is_new.then(|| PastConfig { number, source: source.to_owned(), pushed_at: pushed.pushed_at })
}

async fn unrecorded(store: &impl Store, recorded: Option<&PastConfig>) -> Result<Option<PastConfig>, StoreError> {
    match read::<PushedConfig>(store, &Key::config()).await {
        Ok(in_force) => Ok(in_force.and_then(|in_force| following(recorded, &in_force.value))),
        // It is a later release's, whose push has recorded it. That must not stand in the way of replacing it.
        Err(StoreError::Unreadable { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn newest(store: &impl Store, most: usize) -> Result<Vec<PastConfig>, StoreError> {
    let mut query = Query { backwards: true, limit: Some(most as u32), ..Query::of(key::CONFIGS) };
    let mut found = Vec::new();
    loop {
        let page = store.query(&query).await?;
        found.extend(page.items.into_iter().filter_map(|item| PastConfig::try_from(item.record).ok()));
        query.after = page.next;
        if query.after.is_none() || found.len() >= most {
            found.truncate(most);
            return Ok(found);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use spillway_engine::basics::time::Time;
    use spillway_engine::config::Config;

    use super::*;
    use crate::memory::MemoryStore;
    use crate::settings::push_config;

    fn config(name: &str) -> Config {
        Config::parse(&format!("name = '{name}'")).unwrap()
    }

    fn names(store: &MemoryStore) -> Vec<String> {
        let history = block_on(history(store)).unwrap();
        history.iter().map(|past| Config::parse(&past.source).unwrap().name.clone()).collect()
    }

    #[test]
    fn what_an_older_cli_pushed_is_kept_and_a_repeat_is_not() {
        let store = MemoryStore::new();
        let push_as_before = |name| {
            let pushed = Record::Config(PushedConfig { config: config(name), pushed_at: Time(1) });
            store.commit_now(&[Write::put(Key::config(), pushed)]).unwrap();
        };
        push_as_before("a");
        assert_eq!(names(&store), ["a"]);
        for name in ["b", "b"] {
            block_on(push_config(&store, &config(name), Time(2))).unwrap();
        }
        push_as_before("c");
        block_on(push_config(&store, &config("a"), Time(3))).unwrap();
        assert_eq!(names(&store), ["a", "c", "b", "a"]);
    }

    #[test]
    fn only_the_latest_are_kept() {
        let store = MemoryStore::new();
        (1..=KEPT + 3).for_each(|n| block_on(push_config(&store, &config(&format!("n{n}")), Time(n))).unwrap());
        let mut stored = 0;
        store.visit(key::CONFIGS, |_| stored += 1);
        assert_eq!((stored, names(&store).last().unwrap().as_str()), (KEPT, "n4"));
    }
}
