//! A task's `reads`: the patterns of the addresses that a submit's `files` may name.

use std::collections::BTreeSet;

use super::{Settings, Task};
use crate::basics::names::DEFAULT_TENANT;
use crate::basics::source::{Address, is_bucket_name};
use crate::basics::text::quote;
use crate::basics::time::DAY;

const ARN: &str = "arn:*:s3:::";
const TENANT: &str = "{tenant}";

impl Task {
    pub fn reads(&self) -> &[String] {
        self.reads.as_deref().unwrap_or_default()
    }

    pub fn own_files(&self) -> impl Iterator<Item = (&String, &Address)> {
        self.files.iter().flatten()
    }

    pub fn may_read(&self, tenant: &str, address: &Address) -> bool {
        self.reads().iter().any(|pattern| allows(pattern, tenant, address))
    }

    /// The ARNs that the files role needs for it.
    pub fn read_resources(&self) -> impl Iterator<Item = String> {
        self.read_patterns().filter_map(|pattern| resources(&pattern)).flatten().map(|end| format!("{ARN}{end}"))
    }

    /// The first of its patterns and addresses that a role with these ARNs may not read all of.
    pub fn ungranted(&self, granted: &BTreeSet<String>) -> Option<String> {
        let is_granted = |end: &String| granted.iter().any(|arn| matches(arn, "", &format!("{ARN}{end}")));
        self.read_patterns().find(|pattern| !resources(pattern).iter().flatten().all(is_granted))
    }

    fn read_patterns(&self) -> impl Iterator<Item = String> {
        self.reads().iter().cloned().chain(self.own_files().map(|(_, address)| address.to_string()))
    }
}

impl Settings {
    pub fn read_resources(&self) -> BTreeSet<String> {
        self.tasks.values().flat_map(Task::read_resources).collect()
    }

    /// The buckets that the tasks name in full, with each tenant of the file for `{tenant}`.
    pub fn named_buckets(&self) -> BTreeSet<String> {
        let tenants = || self.tenants.keys().map(String::as_str).chain([DEFAULT_TENANT]);
        let patterns = self.tasks.values().flat_map(Task::read_patterns);
        let buckets = patterns.filter_map(|pattern| Some(parts(&pattern)?.0.to_owned()));
        let named = buckets.flat_map(|bucket| tenants().map(move |tenant| bucket.replace(TENANT, tenant)));
        named.filter(|bucket| is_bucket_name(bucket)).collect()
    }

    /// S3 expires objects by whole days.
    pub fn files_retention_days(&self) -> u64 {
        self.files_retention.unwrap_or(self.retention).0.as_secs().div_ceil(DAY.as_secs())
    }
}

/// The bucket's pattern and the key's. One that names a bucket or a folder stands for all that is in it.
fn parts(pattern: &str) -> Option<(&str, String)> {
    let rest = pattern.strip_prefix("s3://")?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((bucket, if key.is_empty() || key.ends_with('/') { format!("{key}*") } else { key.to_owned() }))
}

pub(super) fn check(pattern: &str) -> Result<(), String> {
    let shown = quote(pattern);
    let plain = pattern.replace(TENANT, "xxx");
    if !parts(&plain).is_some_and(|(bucket, _)| is_bucket_name(&bucket.replace('*', "xxx"))) {
        Err(format!("{shown} is not a pattern, such as \"s3://lab-data/*\" or \"s3://lab-data/{TENANT}/*\""))
    } else if plain.contains(['{', '}']) || pattern.contains("${") {
        Err(format!("{shown} has a placeholder other than {TENANT}"))
    } else if pattern.contains("{tenant}*") || pattern.contains("*{tenant}") {
        Err(format!("{shown} would let one tenant read the files of another whose name holds its own; add a /"))
    } else {
        Ok(())
    }
}

/// A folder is allowed only if all that could be in it is.
fn allows(pattern: &str, tenant: &str, address: &Address) -> bool {
    let Some((bucket, key)) = parts(pattern) else { return false };
    // The tenant `a/b` must not get at a part of what `a` has.
    let is_sound = !(pattern.contains(TENANT) && tenant.contains('/'));
    is_sound
        && (!address.is_folder() || key.ends_with('*'))
        && matches(bucket, tenant, &address.bucket)
        && matches(&key, tenant, &address.key)
}

/// The pattern is cut at its stars before the tenant is put in, so a star in a tenant's name is only a star.
fn matches(pattern: &str, tenant: &str, text: &str) -> bool {
    let pieces: Vec<String> = pattern.split('*').map(|piece| piece.replace(TENANT, tenant)).collect();
    let [first, middle @ .., last] = &pieces[..] else { return pieces[0] == text };
    let rest = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    rest.and_then(|rest| middle.iter().try_fold(rest, |rest, piece| Some(rest.split_once(piece.as_str())?.1))).is_some()
}

/// The bucket and the objects that the files role needs for a pattern, as the ends of ARNs. Each attempt's own policy
/// is the exact bound, so a key is cut short at whatever a stack's parameter or a policy would not take as text.
fn resources(pattern: &str) -> Option<[String; 2]> {
    let (bucket, key) = parts(pattern)?;
    let bucket = bucket.replace(TENANT, "*");
    let end = key.find(|c: char| !c.is_ascii_alphanumeric() && !"/-_.=".contains(c));
    let key = end.map_or(key.clone(), |end| format!("{}*", &key[..end]));
    Some([format!("{bucket}/{key}"), bucket])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_what_it_names_and_no_more() {
        for (pattern, tenant, address, is_allowed) in [
            ("s3://lab/*", "a", "s3://lab/x/y.mp4", true),
            ("s3://lab", "a", "s3://lab/", true),
            ("s3://lab/*", "a", "s3://lab-2/x", false),
            ("s3://lab*/open/", "a", "s3://lab-2/closed/open/x", false),
            ("s3://lab/open/", "a", "s3://lab/", false),
            ("s3://lab/*.mp4", "a", "s3://lab/x/y.mp4", true),
            ("s3://lab/*.mp4", "a", "s3://lab/x.mp4/", false),
            ("s3://lab/x?", "a", "s3://lab/xy", false),
            ("s3://lab/{tenant}/*", "ada", "s3://lab/ada/", true),
            ("s3://lab/{tenant}/*", "ada", "s3://lab/adam/x", false),
            ("s3://lab/{tenant}/*", "*", "s3://lab/ada/x", false),
            ("s3://lab/{tenant}/*", "*", "s3://lab/*/x", true),
            ("s3://lab/{tenant}/*", "ada/x", "s3://lab/ada/x/y", false),
            ("s3://lab-{tenant}/*", "ada", "s3://lab-ada/x", true),
        ] {
            assert_eq!(check(pattern), Ok(()));
            assert_eq!(allows(pattern, tenant, &address.parse().unwrap()), is_allowed, "{pattern} {tenant} {address}");
        }
    }

    #[test]
    fn a_pattern_that_cannot_be_meant_is_refused() {
        for pattern in ["*", "lab/*", "s3://Lab/*", "s3://lab/{user}/*", "s3://lab/${tenant}/", "s3://lab/{tenant}*"] {
            assert!(check(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn the_role_gets_plain_resources() {
        let of = |pattern| resources(pattern).unwrap().join(" ");
        assert_eq!(of("s3://lab/users/{tenant}/*"), "lab/users/* lab");
        assert_eq!(of("s3://lab-{tenant}/a,b$/歩く"), "lab-*/a* lab-*");
        assert_eq!(of("s3://lab/weights.pt"), "lab/weights.pt lab");
    }
}
