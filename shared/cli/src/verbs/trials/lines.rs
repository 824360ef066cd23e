//! A message as a person gives it, completed from the flags.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use spillway_engine::message::{Message, RejectionCode};

/// The fields that a submit gets where it gives none of its own.
pub type Defaults = BTreeMap<&'static str, Box<RawValue>>;

/// One message. A submit without an id gets one.
pub fn message(text: &str, defaults: &Defaults) -> Result<Message, String> {
    let as_written = Message::parse(text);
    let may_gain = match &as_written {
        Ok(message) => matches!(message, Message::Submit(_)),
        Err(rejection) => rejection.code == RejectionCode::MissingField,
    };
    let completed = may_gain.then(|| complete(text, defaults)).flatten();
    completed.map_or(as_written, |text| Message::parse(&text)).map_err(|rejection| rejection.reason)
}

/// `None` for what is not a bare submit.
fn complete(text: &str, defaults: &Defaults) -> Option<String> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    fields.retain(|_, value| value.get() != "null");
    let is_envelope = ["detail-type", "Type", "TopicArn"].iter().any(|key| fields.contains_key(*key));
    if is_envelope || fields.get("action").is_some_and(|action| action.get() != "\"submit\"") {
        return None;
    }
    let id = to_raw_value(&new_id("t")).ok()?;
    for (key, value) in defaults.iter().chain([(&"id", &id)]) {
        fields.entry((*key).to_owned()).or_insert(value);
    }
    serde_json::to_string(&fields).ok()
}

pub fn new_id(prefix: &str) -> String {
    format!("{prefix}-{}", std::iter::repeat_with(|| fastrand::digit(36)).take(14).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_fill_only_what_a_submit_leaves_out() {
        let defaults =
            Defaults::from([("task", "t"), ("batch", "b")].map(|(key, text)| (key, to_raw_value(text).unwrap())));
        let body = |text| message(text, &defaults).map(|message| message.to_json());
        let completed = body(r#"{"id":1,"batch":null,"input":{"z": 1.10}}"#).unwrap();
        assert_eq!(completed, r#"{"id":"1","task":"t","input":{"z": 1.10},"batch":"b"}"#);
        assert_eq!(body(r#"{"id":2,"batch":"own"}"#).unwrap(), r#"{"id":"2","task":"t","batch":"own"}"#);
        assert_eq!(body(r#"{"action":"cancel","id":3}"#).unwrap(), r#"{"action":"cancel","id":"3"}"#);
        assert_ne!(body("{}").unwrap(), body("{}").unwrap());
        assert!(body(r#"{"id":4,"id":5}"#).unwrap_err().contains("appears twice"));
    }
}
