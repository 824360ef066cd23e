//! The ids that `spillway retry` gives: `t-42` runs again as `t-42-retry-1`, and that as `t-42-retry-2`.
//!
//! Two people who retry one trial thus send one message twice. The ids also find a retry that an earlier release
//! recorded, which did not tell the original.

use crate::basics::text::clip;
use crate::message::MAX_ID_BYTES;
use crate::model::trial::Trial;

const MARK: &str = "-retry-";

/// The ids that the trial's retry may have. It has the first that no unrelated trial had taken.
pub fn ids(trial: &Trial) -> impl Iterator<Item = String> + Send + use<> {
    let (first, number) = if trial.retry_of.is_some() { split(&trial.id) } else { (&*trial.id, 0) };
    let first = first.to_owned();
    (u64::from(number) + 1..).map(move |number| {
        let suffix = format!("{MARK}{number}");
        clip(&first, MAX_ID_BYTES - suffix.len()).to_owned() + &suffix
    })
}

/// Whether `found`, which has one of the trial's `ids`, goes on with its story. An earlier release let several
/// retries name one trial, and each of those counts as following the one before.
pub fn follows(found: &Trial, trial: &Trial) -> bool {
    let is_sibling = |named: &str| trial.retry_of.as_ref().is_some_and(|own| split(own).0 == split(named).0);
    found.tenant == trial.tenant && found.retry_of.as_ref().is_some_and(|named| *named == trial.id || is_sibling(named))
}

fn split(id: &str) -> (&str, u32) {
    id.rsplit_once(MARK).and_then(|(first, number)| Some((first, number.parse().ok()?))).unwrap_or((id, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(id: &str, retry_of: Option<&str>) -> Trial {
        Trial { id: id.into(), retry_of: retry_of.map(str::to_owned), ..Trial::default() }
    }

    #[test]
    fn retries_count_on_from_the_first_id() {
        let next = |id: &str, retry_of| ids(&trial(id, retry_of)).next().unwrap();
        assert_eq!(next("a", None), "a-retry-1");
        assert_eq!(next("a-retry-9", Some("a-retry-8")), "a-retry-10");
        assert_eq!(next("a-retry-9", None), "a-retry-9-retry-1");
        assert_eq!(next("a-retry-4294967295", Some("a")), "a-retry-4294967296");
        assert_eq!(next(&"é".repeat(128), None), "é".repeat(124) + "-retry-1");
    }

    #[test]
    fn only_a_retry_in_the_same_story_follows() {
        let (first, second) = (trial("a", None), trial("a-retry-1", Some("a")));
        assert!(follows(&second, &first) && follows(&trial("a-retry-2", Some("a")), &second));
        assert!(!follows(&trial("a-retry-1", None), &first) && !follows(&trial("a-retry-2", Some("b")), &second));
        assert!(!follows(&Trial { tenant: "other".into(), ..second }, &first));
    }
}
