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
enum Cause {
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
const FRAGMENTS: [(Cause, &[&str]); 7] = [
    (Cause::DiskKey, &["invalidkmskey", "kms key", "client error on launch"]),
    (Cause::FreePlan, &["not eligible for free tier"]),
    (Cause::SmallDisk, &["expect size"]),
    (
        Cause::Zone,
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
    (Cause::VcpuQuota, &["vcpu limit", "max spot instance count"]),
    (Cause::NotYet, &["limit exceeded", "limitexceeded", "being verified", "is pending"]),
    (
        Cause::Mistake,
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

fn cause(message: &str) -> Option<Cause> {
    let words = message.to_lowercase();
    let row = FRAGMENTS.iter().find(|(_, fragments)| fragments.iter().any(|fragment| words.contains(fragment)));
    row.map(|(cause, _)| *cause)
}

pub fn verdict(message: &str) -> Verdict {
    match cause(message) {
        Some(Cause::DiskKey | Cause::FreePlan | Cause::SmallDisk | Cause::Mistake) => Verdict::Lasting,
        Some(Cause::Zone) => Verdict::OfOneZone,
        Some(Cause::VcpuQuota | Cause::NotYet) | None => Verdict::Passing,
    }
}

pub fn blames_disk_key(message: &str) -> bool {
    cause(message) == Some(Cause::DiskKey)
}

/// The message, and after it the mend, where AWS's words do not give one. `disk_key` is the pool's.
pub fn with_advice(message: &str, disk_key: Option<&str>) -> String {
    let advice = match cause(message) {
        Some(Cause::DiskKey) => &disk_key_advice(disk_key),
        Some(Cause::FreePlan) => "The account is on AWS's Free plan, which starts no such machine; upgrade it",
        Some(Cause::SmallDisk) => "Raise the pool's disk_size, and run `spillway deploy`",
        Some(Cause::VcpuQuota) => "`spillway doctor` names the quota, and gives the command that asks for more",
        _ => return message.to_owned(),
    };
    format!("{}. {advice}", message.trim_end_matches(['.', ' ']))
}

/// AWS never says which key it could not use.
pub fn disk_key_advice(disk_key: Option<&str>) -> String {
    let key = match disk_key {
        Some(key) => format!("the pool's disk_key, {key}"),
        None => "the KMS key of the disk, which is the image's or the account's default EBS key".to_owned(),
    };
    format!("Auto Scaling must be allowed to use {key}, and the key must be enabled; `spillway doctor` says how")
}

#[cfg(test)]
mod tests {
    use super::super::wordings::WORDINGS;
    use super::*;

    #[test]
    fn each_of_aws_own_wordings_gets_its_verdict_however_it_is_wrapped() {
        for wording in WORDINGS {
            let described = format!("Launching a new EC2 instance.  Status Reason: {}", wording.message);
            for message in [wording.message, &described, &wording.message.to_uppercase()] {
                assert_eq!(verdict(message), wording.verdict, "{message}\nfrom {}", wording.source);
            }
        }
    }

    #[test]
    fn an_unknown_wording_may_pass_and_is_left_as_it_is() {
        let message = "Server.InternalError: Internal error on launch";
        assert_eq!((verdict(message), with_advice(message, None).as_str()), (Verdict::Passing, message));
    }

    #[test]
    fn advice_follows_aws_words_and_changes_no_verdict() {
        for (fragment, advice) in [
            ("InvalidKMSKey", "disk_key, alias/disks"),
            ("Client error on launch", "disk_key, alias/disks"),
            ("Free Tier", "Free plan"),
            ("expect size", "disk_size"),
            ("vCPU limit", "names the quota"),
            ("Max spot instance count", "names the quota"),
        ] {
            let wording = WORDINGS.iter().find(|wording| wording.message.contains(fragment)).unwrap();
            let advised = with_advice(wording.message, Some("alias/disks"));
            assert!(advised.contains(fragment) && advised.contains(advice), "{advised}");
            assert_eq!(verdict(&advised), wording.verdict);
        }
    }
}
