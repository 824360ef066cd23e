//! How the tenants' turns are stored. A few tenants share one record, which counts from the one that has had least.
//! Many are spread over buckets that count from a floor, so that a start rewrites one bucket and the floor.

use std::collections::BTreeMap;

use crate::model::scaler::Shares;
use crate::table::Write;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;

/// More waiting tenants than this get buckets, and keep them until half as many wait.
const MANY: usize = 32;
/// No tenant has this name. Without it the buckets do not count, as after a release that has none.
const FLOOR: &str = "";

/// FNV-1a, folded. It is part of a stored key, so it never changes.
fn bucket_of(tenant: &str) -> u8 {
    let hash = tenant.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    hash.to_le_bytes().into_iter().fold(0, |folded, byte| folded ^ byte)
}

impl Key {
    pub fn shares_of(tenant: &str) -> Key {
        Key::share_bucket(bucket_of(tenant))
    }
}

impl Snapshot {
    /// Trials started per unit of weight. Only the differences between tenants mean anything.
    pub fn served(&self, tenant: &str) -> f64 {
        let of = |shares: &Shares| shares.0.get(tenant).copied();
        match self.shares.0.get(FLOOR) {
            Some(floor) => self.share_buckets.get(&bucket_of(tenant)).and_then(of).unwrap_or(0.0).max(*floor),
            None => of(&self.shares).unwrap_or(0.0),
        }
    }

    /// What must be written for the tenants that wait to have been served this much. A newcomer starts level with the
    /// least served of them, and so does one that has stopped waiting.
    pub fn shares_after(&self, waiting: &[(&str, f64)]) -> Vec<Write> {
        let least = waiting.iter().map(|(_, served)| *served).fold(f64::INFINITY, f64::min);
        let ahead = waiting.iter().filter(|(_, served)| *served > least);
        let is_spread = waiting.len() > if self.shares.0.contains_key(FLOOR) { MANY / 2 } else { MANY };
        let mut writes = Vec::new();
        let shares = if is_spread {
            let mut buckets: BTreeMap<u8, BTreeMap<&str, f64>> =
                self.share_buckets.keys().map(|bucket| (*bucket, BTreeMap::new())).collect();
            ahead.for_each(|(name, served)| buckets.entry(bucket_of(name)).or_default().extend([(*name, *served)]));
            for (bucket, wanted) in buckets {
                let stored = self.share_buckets.get(&bucket).into_iter().flat_map(|shares| &shares.0);
                let counts =
                    stored.filter(|(_, served)| **served > least).map(|(name, served)| (name.as_str(), served));
                if !counts.eq(wanted.iter().map(|(name, served)| (*name, served))) {
                    let shares = Shares(wanted.into_iter().map(|(name, served)| (name.to_owned(), served)).collect());
                    writes.push(Write::put(Key::share_bucket(bucket), Record::Shares(shares)));
                }
            }
            Shares(BTreeMap::from([(FLOOR.to_owned(), least)]))
        } else {
            writes.extend(self.share_buckets.keys().map(|bucket| Write::delete(Key::share_bucket(*bucket))));
            Shares(ahead.map(|(name, served)| ((*name).to_owned(), served - least)).collect())
        };
        writes.extend((shares != self.shares).then(|| Write::put(Key::shares(), Record::Shares(shares))));
        writes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::basics::time::Time;
    use crate::config::{Config, PushedConfig};

    /// Starts a trial of the least served of the first `count` tenants. Returns it, and how many records were written.
    fn take_turn(snapshot: &mut Snapshot, names: &[String], weight: impl Fn(usize) -> f64) -> (usize, usize) {
        let mut waiting: Vec<(&str, f64)> = names.iter().map(|name| (name.as_str(), snapshot.served(name))).collect();
        let next = (0..names.len()).min_by(|a, b| waiting[*a].1.total_cmp(&waiting[*b].1)).unwrap();
        waiting[next].1 += 1.0 / weight(next);
        let writes = snapshot.shares_after(&waiting);
        let written = writes.len();
        snapshot.apply(writes);
        (next, written)
    }

    #[test]
    fn many_tenants_take_turns_by_weight_and_a_start_writes_one_bucket() {
        let config = Config::parse("name = 'x'").unwrap();
        let mut snapshot = Snapshot::new(PushedConfig { config, pushed_at: Time(0) });
        let (names, weight) = (Vec::from_iter((0..100).map(|n| format!("t{n}"))), |n: usize| f64::from(1 << (n % 3)));
        let mut starts = [0.0; 100];
        for _ in 0..(0..100).map(weight).sum::<f64>() as usize * 2 {
            let (tenant, written) = take_turn(&mut snapshot, &names, weight);
            starts[tenant] += 1.0;
            assert!(written <= 2, "{written}");
        }
        assert!((0..100).all(|n| starts[n] == 2.0 * weight(n)), "{starts:?}");
        assert_eq!(snapshot.served("newcomer"), snapshot.served("t0"));

        take_turn(&mut snapshot, &names[..MANY / 2 + 1], weight);
        assert!(!snapshot.share_buckets.is_empty());
        take_turn(&mut snapshot, &names[..MANY / 2], weight);
        assert!(snapshot.share_buckets.is_empty());
        assert_eq!(snapshot.shares, Shares(BTreeMap::from([("t0".into(), 1.0), ("t1".into(), 0.5)])));
    }
}
