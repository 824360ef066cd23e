//! What `spillway doctor` asks of EC2, through `lifecycle`, and the answer. They are facts only; the doctor judges.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// What EC2 said, or why it did not say.
pub type Answer<T> = Result<T, String>;

/// The function's payload is this, under the key `survey`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Questions {
    pub instance_types: BTreeSet<String>,
    pub subnets: BTreeSet<String>,
    /// By group: its launch template's id and version.
    pub templates: BTreeMap<String, (String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// By instance type. One that the region lacks is left out.
    pub zones: Answer<BTreeMap<String, BTreeSet<String>>>,
    /// By id. One that does not exist is left out.
    pub subnets: Answer<BTreeMap<String, Subnet>>,
    /// By group.
    pub templates: BTreeMap<String, Answer<Template>>,
    /// `None` if it is AWS's own.
    pub default_disk_key: Answer<Option<String>>,
    pub encrypts_by_default: Answer<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subnet {
    pub zone: String,
    pub free_addresses: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    /// `None` where the template leaves the image to something else.
    pub image_id: Option<String>,
    /// `None` if EC2 does not show it to this account.
    pub image: Option<Image>,
    pub disks: Vec<Disk>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Image {
    pub state: String,
    pub architecture: Option<String>,
    pub root: Disk,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Disk {
    pub device: String,
    pub gib: Option<u64>,
    pub encrypted: bool,
    pub key: Option<String>,
}

/// Whether a KMS key is the one that AWS keeps for EBS, which Auto Scaling may always use.
pub fn is_aws_own_key(key: &str) -> bool {
    key.ends_with("alias/aws/ebs")
}
