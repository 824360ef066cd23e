//! Takes a message out of the envelopes that SNS and EventBridge put around it.

use serde_json::value::RawValue;

use super::Rejection;
use super::RejectionCode::{InvalidJson, MissingField};
use super::fields::{Object, describe};
use crate::basics::text::{clip, quote};

const MAX_ENVELOPES: usize = 8;

/// Calls `read` on the innermost object of `body`.
pub(super) fn open<T>(body: &str, read: fn(&Object) -> Result<T, Rejection>) -> Result<T, Rejection> {
    let (mut content, mut what) = (None::<String>, "the message");
    for _ in 0..=MAX_ENVELOPES {
        let object = object(content.as_deref().unwrap_or(body), what)?;
        let (key, inside) = if object.get("detail-type").is_some() {
            ("detail", "the \"detail\" of the EventBridge event")
        } else if is_sns(&object)? {
            ("Message", "the \"Message\" of the SNS notification")
        } else {
            return read(&object);
        };
        let field = object.get(key).ok_or_else(|| Rejection::new(MissingField, format!("{inside} is missing")))?;
        (content, what) = (Some(field.string("a string").unwrap_or_else(|_| field.json.to_owned())), inside);
    }
    Err(Rejection::new(InvalidJson, format!("the message is inside more than {MAX_ENVELOPES} envelopes")))
}

fn is_sns(object: &Object) -> Result<bool, Rejection> {
    let kind = object.get("Type").and_then(|field| field.string("a string").ok());
    match (kind.as_deref(), object.get("TopicArn")) {
        (Some("Notification"), _) | (None, Some(_)) => Ok(true),
        (Some(kind), Some(_)) => {
            let reason =
                format!("this is an SNS message of type {}, and only a notification holds a trial", quote(kind));
            Err(Rejection::new(InvalidJson, reason))
        }
        _ => Ok(false),
    }
}

fn object<'a>(text: &'a str, what: &str) -> Result<Object<'a>, Rejection> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let not_json = |error| Rejection::new(InvalidJson, format!("{what} is not JSON: {error}{}", hint(text, &error)));
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(not_json);
    }
    let json = serde_json::from_str::<&RawValue>(text).map_err(not_json)?.get();
    let advice = match json.as_bytes() {
        [b'"', b'{', ..] => "; it seems to have been encoded twice",
        [b'[', ..] => "; send one message for each trial",
        _ => "",
    };
    Err(Rejection::new(InvalidJson, format!("{what} must be a JSON object, not {}{advice}", describe(json))))
}

/// The sender may have only this sentence to go by, so it shows the text at which reading stopped.
fn hint(text: &str, error: &serde_json::Error) -> String {
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
    match rest {
        _ if error.is_eof() || rest.is_empty() => String::new(),
        _ if rest.starts_with("NaN") || rest.starts_with("Infinity") => "; JSON has no NaN or Infinity".into(),
        _ if rest.starts_with('\'') => "; JSON takes double quotes".into(),
        _ => format!(", at {}", quote(clip(rest, 24))),
    }
}
