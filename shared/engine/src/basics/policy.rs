//! The session policy that narrows the files role to one attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::{Value, json};

use crate::basics::source::Address;

/// STS's limit for the text.
pub const MAX_POLICY_CHARS: usize = 2048;
const LONGEST_PARTITION: &str = "aws-us-gov";
const WRITING: [&str; 5] =
    ["s3:PutObject", "s3:GetObject", "s3:DeleteObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    /// One object, or with a folder's address all under it.
    Read(Address),
    /// The same, and a folder may be listed.
    Browse(Address),
    Write(Address),
}

pub type Rights = BTreeSet<Right>;

/// In any partition.
pub fn fits(rights: &Rights) -> bool {
    text(rights, LONGEST_PARTITION).len() <= MAX_POLICY_CHARS
}

/// Whether one policy can hold the right to read it.
pub fn check_length(address: &Address) -> Result<(), String> {
    let over = text(&[Right::Browse(address.clone())].into(), LONGEST_PARTITION).len().saturating_sub(MAX_POLICY_CHARS);
    if over == 0 {
        return Ok(());
    }
    Err(format!(
        "the address is {over} characters too long for AWS to grant; there a letter beyond ASCII counts six times, and \
         a folder's name twice"
    ))
}

/// All ASCII, since STS takes little else.
pub fn text(rights: &Rights, partition: &str) -> String {
    let arn = |end: &str| format!("arn:{partition}:s3:::{end}");
    let (mut reads, mut writes, mut lists) = (Vec::new(), Vec::new(), BTreeMap::<&str, Vec<String>>::new());
    for right in rights {
        let (Right::Read(address) | Right::Browse(address) | Right::Write(address)) = right;
        let keys = literal(&address.key) + if address.is_folder() { "*" } else { "" };
        let objects = arn(&format!("{}/{keys}", address.bucket));
        if matches!(right, Right::Write(_)) { &mut writes } else { &mut reads }.push(objects);
        if matches!(right, Right::Browse(_)) && address.is_folder() {
            lists.entry(&address.bucket).or_default().push(keys);
        }
    }
    let allow = |action: Value, resource: Value| json!({"Effect": "Allow", "Action": action, "Resource": resource});
    let only_if = |mut statement: Value, key: &str, like: Value| {
        statement["Condition"] = json!({"StringLike": {key: like}});
        statement
    };
    // A source may be under a KMS key. S3 decrypts only what the rest allows.
    let mut statements = vec![only_if(allow(json!("kms:Decrypt"), json!("*")), "kms:ViaService", json!("s3.*"))];
    statements.extend((!reads.is_empty()).then(|| allow(json!("s3:GetObject"), json!(reads))));
    statements.extend((!writes.is_empty()).then(|| allow(json!(WRITING), json!(writes))));
    statements.extend(lists.into_iter().map(|(bucket, prefixes)| {
        let listing = allow(json!("s3:ListBucket"), json!(arn(bucket)));
        // A listing of a whole bucket may name no prefix, and then meets no condition on one.
        if prefixes.iter().any(|prefix| prefix == "*") {
            listing
        } else {
            only_if(listing, "s3:prefix", json!(prefixes))
        }
    }));
    ascii(&json!({"Version": "2012-10-17", "Statement": statements}).to_string())
}

/// IAM's own way to write its wildcards, and what begins a variable, as text.
fn literal(key: &str) -> String {
    key.chars().map(|c| if "*?$".contains(c) { format!("${{{c}}}") } else { c.to_string() }).collect()
}

fn ascii(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => escaped.push(byte.into()),
            _ => write!(escaped, "\\u{unit:04x}").expect("a string takes any write"),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_name_stays_text() {
        let right = Right::Browse("s3://lab/*?${aws:userid}\"歩😀/".parse().unwrap());
        let policy = text(&[right].into(), "aws");
        let statements = &serde_json::from_str::<Value>(&policy).unwrap()["Statement"];
        let keys = "${*}${?}${$}{aws:userid}\"歩😀/*";
        assert!(policy.is_ascii());
        assert_eq!(statements[1]["Resource"], json!([format!("arn:aws:s3:::lab/{keys}")]));
        assert_eq!(statements[2]["Condition"], json!({"StringLike": {"s3:prefix": [keys]}}));
    }

    #[test]
    fn an_address_that_no_policy_holds_is_known_beforehand() {
        let check = |key: String| check_length(&Address::new("lab", key)).is_ok();
        assert!(check("a".repeat(1024)) && check("歩".repeat(280)) && check("歩".repeat(130) + "/"));
        assert!(!check("歩".repeat(341)) && !check("a".repeat(1023) + "/"));
    }
}
