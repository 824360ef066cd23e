//! What the message of a failed launch means, and what a person can do about it. Auto Scaling gives no code, and wraps
//! EC2's sentence in several ways, so this goes by fragments.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Waiting will not mend it.
    Lasting,
    /// It is tried again now and then, which costs nothing.
    Passing,
    /// The group tries its other zones by itself. If they fail too, it may still pass.
    OfOneZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    DiskKey,
    FreePlan,
    SmallDisk,
    Zone,
    VcpuQuota,
    NotYet,
    Mistake,
}

/// In lower case. The first row that matches counts, since codes such as `InvalidFleetConfiguration` stand before
/// sentences that mean something else.
const FRAGMENTS: [(Kind, &[&str]); 7] = [
    (Kind::DiskKey, &["invalidkmskey", "kms key", "client error on launch"]),
    (Kind::FreePlan, &["not eligible for free tier"]),
    (Kind::SmallDisk, &["expect size"]),
    (
        Kind::Zone,
        &[
            "availability zone",
            "do not have sufficient",
            "insufficient capacity",
            "insufficientinstancecapacity",
            "unfulfillablecapacity",
            "unable to fulfill capacity",
            "no spot capacity",
            "not enough free addresses",
            "spot request fulfillment price",
            "configuration is currently not supported",
        ],
    ),
    (Kind::VcpuQuota, &["vcpu limit", "max spot instance count"]),
    (Kind::NotYet, &["limit exceeded", "limitexceeded", "being verified", "is pending"]),
    (
        Kind::Mistake,
        &[
            "does not exist",
            "not authorized",
            "invalid",
            "not valid",
            "not found",
            "deregistered",
            "not subscribed",
            "optinrequired",
            "does not match the architecture",
            "different networks",
            "may not be used",
            "not supported for",
        ],
    ),
];

fn kind(message: &str) -> Option<Kind> {
    let words = message.to_lowercase();
    let row = FRAGMENTS.iter().find(|(_, fragments)| fragments.iter().any(|fragment| words.contains(fragment)));
    row.map(|(kind, _)| *kind)
}

pub fn verdict(message: &str) -> Verdict {
    match kind(message) {
        Some(Kind::DiskKey | Kind::FreePlan | Kind::SmallDisk | Kind::Mistake) => Verdict::Lasting,
        Some(Kind::Zone) => Verdict::OfOneZone,
        Some(Kind::VcpuQuota | Kind::NotYet) | None => Verdict::Passing,
    }
}

pub fn blames_disk_key(message: &str) -> bool {
    kind(message) == Some(Kind::DiskKey)
}

/// The mend, where AWS's words do not give one. `disk_key` is the pool's.
pub fn advice(message: &str, disk_key: Option<&str>) -> Option<String> {
    let advice = match kind(message)? {
        Kind::DiskKey => &disk_key_advice(disk_key),
        Kind::FreePlan => "The account is on AWS's Free plan, which starts no such machine; upgrade it",
        Kind::SmallDisk => "Raise the pool's disk_size, and run `spillway deploy`",
        Kind::VcpuQuota => "`spillway doctor` names the quota, and gives the command that asks for more",
        Kind::Zone | Kind::NotYet | Kind::Mistake => return None,
    };
    Some(advice.to_owned())
}

/// For a machine that ended before it could have booted.
pub fn early_end_advice(disk_key: Option<&str>) -> String {
    format!("It ended at once, as one does that cannot decrypt its disk. {}", disk_key_advice(disk_key))
}

/// AWS never says which key it could not use.
fn disk_key_advice(disk_key: Option<&str>) -> String {
    let key = match disk_key {
        Some(key) => format!("the pool's disk_key, {key}"),
        None => "the KMS key of the disk, which is the image's or the account's default EBS key".to_owned(),
    };
    format!("Auto Scaling must be allowed to use {key}, and the key must be enabled; `spillway doctor` says how")
}
