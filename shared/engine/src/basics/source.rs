//! Where a trial's file comes from, and what it may be called.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::basics::text::quote;

/// S3's limit for a key, and so for a path in a stored folder.
pub const MAX_KEY_BYTES: usize = 1024;
/// Linux's limit for one part of a path.
pub const MAX_PART_BYTES: usize = 255;

/// By the name that each gets in `SPILLWAY_INPUT_DIR`.
pub type Sources = BTreeMap<String, Source>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Source {
    S3(Address),
    /// That trial's output folder, or for an array a folder for each index.
    Trial {
        trial: String,
    },
}

/// `s3://BUCKET/KEY`. With a key that is empty or ends in `/`, it is a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub bucket: String,
    pub key: String,
}

impl Address {
    pub fn new(bucket: &str, key: impl Into<String>) -> Address {
        Address { bucket: bucket.to_owned(), key: key.into() }
    }

    pub fn is_folder(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }

    pub fn join(&self, rest: &str) -> Address {
        Address::new(&self.bucket, format!("{}{rest}", self.key))
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Address, String> {
        let shown = quote(text);
        let rest = text.get(..5).filter(|scheme| scheme.eq_ignore_ascii_case("s3://")).map(|_| &text[5..]);
        let rest = rest.ok_or_else(|| format!("{shown} is no address of the form s3://BUCKET/KEY"))?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_bucket_name(bucket) {
            Err(format!("{shown} names no bucket; a bucket has 3 to 63 lower-case letters, digits, dots and hyphens"))
        } else if key.len() > MAX_KEY_BYTES {
            Err(format!("{shown} has a key of {} bytes and the limit is {MAX_KEY_BYTES}", key.len()))
        } else if key.contains(char::is_control) {
            Err(format!("{shown} has a control character"))
        } else if key.split('/').any(|part| part == ".." || part == ".") {
            // Some clients and proxies resolve these, and would leave the folder that `reads` allows.
            Err(format!("{shown} has `.` or `..` as a part of its key"))
        } else {
            Ok(Address::new(bucket, key))
        }
    }
}

pub fn is_bucket_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    (3..=63).contains(&name.len()) && name.bytes().all(is_plain) && !name.starts_with(['.', '-'])
}

/// A path that stays inside its folder, such as `walk.mp4` or `data/train`.
pub fn check_path(path: &str) -> Result<(), String> {
    let problem = if path.is_empty() {
        "it is empty".to_owned()
    } else if path.len() > MAX_KEY_BYTES {
        format!("it has {} bytes and the limit is {MAX_KEY_BYTES}", path.len())
    } else if path.starts_with('/') || path.split('/').any(|part| part == "..") {
        "it leads out of the folder".to_owned()
    } else if path.split('/').any(|part| part.is_empty() || part == ".") {
        "a part of it is empty or `.`".to_owned()
    } else if path.split('/').any(|part| part.len() > MAX_PART_BYTES) {
        format!("a part of it has more than {MAX_PART_BYTES} bytes")
    } else if path.contains('\0') {
        "it has a NUL".to_owned()
    } else {
        return Ok(());
    };
    Err(format!("{} cannot name a file: {problem}", quote(path)))
}

/// Two names that cannot both be in one folder, as one is the other or lies inside it.
pub fn clash<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<(&'a str, &'a str)> {
    let mut names: Vec<&str> = names.into_iter().map(String::as_str).collect();
    names.sort_by(|a, b| a.split('/').cmp(b.split('/')));
    let holds = |outer: &str, inner: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    names.windows(2).map(|pair| (pair[0], pair[1])).find(|(outer, inner)| holds(outer, inner))
}

impl Source {
    pub fn trial(&self) -> Option<&str> {
        match self {
            Source::Trial { trial } => Some(trial),
            Source::S3(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.key)
    }
}

/// As `--attach` takes it.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::S3(address) => address.fmt(f),
            Source::Trial { trial } => write!(f, "trial:{trial}"),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Address, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_an_object_or_a_folder() {
        let read = |text: &str| text.parse::<Address>().map(|address| (address.to_string(), address.is_folder()));
        assert_eq!(read("S3://lab/a b/歩く.mp4"), Ok(("s3://lab/a b/歩く.mp4".into(), false)));
        assert_eq!(read("s3://lab"), Ok(("s3://lab/".into(), true)));
        for bad in ["", "é", "lab/a", "https://lab/a", "s3://", "s3://Lab/a", "s3://l*b/a", "s3://lab/a/../b"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_name_stays_inside_its_folder() {
        for good in ["a", "a b/歩く", "..a", "-rf", &"é".repeat(127)] {
            assert_eq!(check_path(good), Ok(()));
        }
        for bad in ["", ".", "..", "/a", "a/", "a//b", "a/../../b", "a\0", &"é".repeat(128)] {
            assert!(check_path(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_name_inside_another_clashes() {
        let names = ["a", "a-b", "a/b", "ab"].map(str::to_owned);
        assert_eq!((clash(&names), clash(&names[1..])), (Some(("a", "a/b")), None));
    }
}
