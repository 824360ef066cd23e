//! The list of what a stored folder holds. It is stored, so no field is renamed, and readers ignore new ones.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spillway_engine::basics::text::quote;

use crate::names::{self, check_path};
use crate::{Address, Error, Fault, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// By path within the folder.
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    File(StoredFile),
    Folder,
    /// To this path within the folder, which is empty for the folder itself.
    Link(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    pub size: u64,
    /// An attachment has `sha256` in its place, as its manifest is made before anything is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crc32: Option<u32>,
    /// Kept because programs pick their latest checkpoint by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_executable: bool,
    /// Its key after the folder's prefix, if that is not its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
}

/// One version of an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub address: Address,
    pub file: StoredFile,
}

impl StoredFile {
    pub fn under(&self, prefix: &Address, path: &str) -> Object {
        Object { address: prefix.join(self.object.as_deref().unwrap_or(path)), file: self.clone() }
    }
}

impl Manifest {
    pub fn files(&self) -> impl Iterator<Item = (&str, &StoredFile)> + Send {
        self.entries.iter().filter_map(|(path, entry)| match entry {
            Entry::File(file) => Some((path.as_str(), file)),
            Entry::Folder | Entry::Link(_) => None,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.files().fold(0, |sum, (_, file)| sum.saturating_add(file.size))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// Whether it can be laid out in a folder, and leads nowhere else. Whoever wrote it is not trusted.
    pub fn check(&self) -> Result<()> {
        names::check_count(self.entries.len())?;
        names::check_size(self.bytes())?;
        for (path, entry) in &self.entries {
            check_path(path)?;
            match entry {
                Entry::Link(to) if !to.is_empty() => check_path(to)?,
                Entry::File(StoredFile { object: Some(object), .. }) if !object.is_empty() => check_path(object)?,
                _ => {}
            }
            let mut parents = path.match_indices('/').map(|(at, _)| &path[..at]);
            if let Some(parent) = parents.find(|at| self.entries.get(*at).is_some_and(|is| *is != Entry::Folder)) {
                return Err(Error::new(Fault::Refused, format!("{} is both a file and a folder", quote(parent))));
            }
        }
        Ok(())
    }
}
