//! The list of a stored folder. It is written last, so a folder that has one is whole.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// Sorted by path, so that equal folders have equal manifests.
    pub files: Vec<ManifestEntry>,
    /// Those with nothing in them, which S3 cannot hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub empty_folders: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ManifestEntry {
    /// Whoever wrote the manifest is not trusted, so a reader holds this to `check_path`.
    pub path: String,
    pub bytes: u64,
    pub sha256: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
}
