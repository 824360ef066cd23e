//! A plan that panics would stop every trial and leave every machine up. So the pass finds the record that it panics on,
//! and goes on without it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use spillway_engine::table::key::Key;
use spillway_engine::table::snapshot::Snapshot;

/// A panic that no such record explains goes on, and fails the function.
pub(super) fn decide_without_poison<T>(snapshot: &mut Snapshot, decide: impl Fn(&Snapshot) -> T) -> T {
    let attempt = |snapshot: &Snapshot| catch_unwind(AssertUnwindSafe(|| decide(snapshot)));
    loop {
        let panic = match attempt(snapshot) {
            Ok(decided) => return decided,
            Err(panic) => panic,
        };
        let suspects = suspects(snapshot);
        let panics_without = |first: &usize| {
            let mut rest = snapshot.clone();
            suspects[..*first].iter().for_each(|key| rest.remove(key));
            attempt(&rest).is_err()
        };
        let counts: Vec<usize> = (1..=suspects.len()).collect();
        let Some(poison) = suspects.get(counts.partition_point(panics_without)) else {
            std::panic::resume_unwind(panic);
        };
        tracing::error!(poison.pk, poison.sk, cause = crate::message_of(panic), "the plan goes on without this record");
        snapshot.remove(poison);
    }
}

/// The records that come from outside, or that a plan can do without. A worker whose status is left out seems silent.
fn suspects(snapshot: &Snapshot) -> Vec<Key> {
    let entries = snapshot.queues.values().flat_map(|queue| queue.entries.values()).map(|entry| entry.key());
    entries
        .chain(snapshot.expected_trials.keys().map(|id| Key::expected_trial(id)))
        .chain(snapshot.provider_news.keys().map(|name| Key::stored_provider_news(name)))
        .chain(snapshot.learnt.keys().map(|pool| Key::learnt(pool)))
        .chain(snapshot.types.keys().map(|name| Key::type_facts(name)))
        .chain(snapshot.statuses.keys().map(|mailbox| Key::status(mailbox)))
        .collect()
}

#[cfg(test)]
mod tests {
    use spillway_engine::basics::time::Time;
    use spillway_engine::config::Config;
    use spillway_engine::config::PushedConfig;
    use spillway_engine::model::trial::Trial;
    use spillway_engine::table::Write;
    use spillway_engine::table::record::Record;

    use super::*;

    fn snapshot() -> Snapshot {
        let config = Config::parse("name = 'x'").unwrap();
        let mut snapshot = Snapshot::new(PushedConfig { config, pushed_at: Time(0) });
        for name in ["a", "bad", "c", "d"] {
            let entry = Trial { id: name.into(), ..Trial::default() }.entry();
            let status = Write::put(Key::status(name), Record::Status(Default::default()));
            snapshot.apply([Write::put(entry.key(), Record::Entry(entry)), status]);
        }
        snapshot
    }

    #[test]
    fn only_the_records_that_cause_a_panic_are_left_out() {
        let names = decide_without_poison(&mut snapshot(), |snapshot| {
            let entries = snapshot.queues.values().flat_map(|queue| queue.entries.values());
            let names: Vec<String> = entries.map(|e| &e.id).chain(snapshot.statuses.keys()).cloned().collect();
            assert!(!names.contains(&"bad".to_owned()));
            names
        });
        assert_eq!(names, ["a", "c", "d", "a", "c", "d"]);
    }

    #[test]
    #[should_panic(expected = "of its own")]
    fn a_panic_that_no_record_explains_is_not_hidden() {
        decide_without_poison(&mut snapshot(), |_| panic!("of its own"));
    }
}
