//! What a release has stored must open, whole, in every later one. The samples are never edited: a new format gets a
//! new file.

use serde_json::{Value, json};
use spillway_engine::key::Key;
use spillway_engine::record::Record;
use spillway_engine::trial::{Entry, Trial};

const FORMAT_1: &str = include_str!("format-1.jsonl");

/// A later release may add fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| keeps(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

/// A job of format 1 carries its whole task, keys at their defaults too.
fn without_what_no_agent_reads(mut record: Value) -> Value {
    let unread = ["retries", "lost_retries", "accepts_args", "needs", "allowed_images"];
    let defaults = [json!(null), json!(false), json!({})];
    let task = record["job"]["task"].as_object_mut().unwrap();
    task.retain(|key, value| !unread.contains(&key.as_str()) && !defaults.contains(value));
    record
}

#[test]
fn every_record_of_format_1_opens_and_loses_nothing() {
    for line in FORMAT_1.lines() {
        let record = Record::decode(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        let [new, old] = [record.encode().as_str(), line].map(|json| serde_json::from_str::<Value>(json).unwrap());
        let old = if old.get("job").is_some() { without_what_no_agent_reads(old) } else { old };
        assert!(keeps(&new, &old), "{line}\nbecomes\n{new}");
    }
}

/// A waiting trial's key is derived again whenever it starts or is cancelled.
#[test]
fn a_waiting_trial_of_format_1_is_still_found_in_its_queue() {
    let records = || FORMAT_1.lines().map(|line| Record::decode(line).unwrap());
    let trial: Trial = records().find_map(|record| record.try_into().ok()).unwrap();
    let entry: Entry = records().find_map(|record| record.try_into().ok()).unwrap();
    let (id, tenant) = (entry.id.clone(), entry.tenant.clone());
    let waiting = Trial { id, tenant, submitted_at: entry.submitted_at, attempts: Vec::new(), ..trial };
    assert_eq!(waiting.entry(), entry);
    let sk = "387e51d3db56fcddf125c13bf0cbb61e#2147483647#01798761010046#t0";
    assert_eq!(entry.key(), Key { pk: "waiting#6".into(), sk: sk.into() });
}
