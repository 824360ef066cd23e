//! A record as the attributes of an item.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::AttributeValue;
use spillway_control::store::StoreError;
use spillway_engine::basics::time::Time;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{self, Item, Wake};

pub type Attributes = HashMap<String, AttributeValue>;

pub const PK: &str = "pk";
pub const SK: &str = "sk";
pub const LIST: &str = "list";
pub const LIST_ORDER: &str = "list_order";
pub const VERSION: &str = "version";
pub const WAKE: &str = "wake";
pub const EXPIRES: &str = "expires";
const BODY: &str = "body";
const FORMAT: &str = "format";

pub fn key(key: &Key) -> Attributes {
    Attributes::from([(PK.into(), AttributeValue::S(key.pk.clone())), (SK.into(), AttributeValue::S(key.sk.clone()))])
}

pub fn number(number: u64) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

/// Time to live counts in seconds. Rounding up keeps an item for at least as long as was asked.
pub fn expiry(at: Time) -> AttributeValue {
    number(at.0.div_ceil(1000))
}

pub fn encode(at: &Key, version: u64, record: &Record, wake: Option<Wake>, expires: Option<Time>) -> Attributes {
    let (list, list_order) = record.listing(at).unzip();
    let attributes = [
        (BODY, Some(AttributeValue::S(record.encode()))),
        (VERSION, Some(number(version))),
        (FORMAT, Some(number(table::FORMAT.into()))),
        (WAKE, wake.map(|wake| AttributeValue::S(wake.name().into()))),
        (EXPIRES, expires.map(expiry)),
        (LIST, list.map(AttributeValue::S)),
        (LIST_ORDER, list_order.map(AttributeValue::S)),
    ];
    attributes.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).chain(key(at)).collect()
}

/// `None` for the husk that setting the expiry of a missing item leaves behind.
pub fn decode(attributes: &Attributes) -> Result<Option<Item>, StoreError> {
    decode_with(attributes, |body| Record::decode(body).map_err(|error| error.to_string()))
}

fn decode_with(attributes: &Attributes, read: fn(&str) -> Result<Record, String>) -> Result<Option<Item>, StoreError> {
    if !attributes.contains_key(BODY) && !attributes.contains_key(VERSION) {
        return Ok(None);
    }
    let part = |name| text(attributes, name).unwrap_or_default().to_owned();
    let key = Key { pk: part(PK), sk: part(SK) };
    let cause = match (whole(attributes, FORMAT), version(attributes), text(attributes, BODY)) {
        (Some(format), ..) if format > table::FORMAT.into() => {
            format!("it has format {format} and this release reads up to {}; upgrade this program", table::FORMAT)
        }
        (Some(_), Some(version), Some(body)) => match std::panic::catch_unwind(|| read(body)) {
            Ok(Ok(record)) => return Ok(Some(Item { key, version, record })),
            Ok(Err(error)) => error,
            Err(_) => "reading it panicked, which is a bug in Spillway".to_owned(),
        },
        _ => "it lacks its format, version or body".to_owned(),
    };
    Err(StoreError::Unreadable { key, cause })
}

pub fn readable(items: impl IntoIterator<Item = Attributes>) -> impl Iterator<Item = Item> {
    let skip = |error: StoreError| {
        tracing::error!(%error, "skipped an item");
        None
    };
    items.into_iter().filter_map(move |attributes| decode(&attributes).unwrap_or_else(skip))
}

pub fn version(attributes: &Attributes) -> Option<u64> {
    whole(attributes, VERSION)
}

pub fn text<'a>(attributes: &'a Attributes, name: &str) -> Option<&'a str> {
    attributes.get(name)?.as_s().ok().map(String::as_str)
}

fn whole(attributes: &Attributes, name: &str) -> Option<u64> {
    attributes.get(name)?.as_n().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_that_panics_its_reader_is_only_unreadable() {
        let attributes = encode(&Key::nudge(), 1, &Record::Nudge(Time(1)), None, None);
        assert!(matches!(decode(&attributes), Ok(Some(_))));
        let error = decode_with(&attributes, |_| panic!("a bug")).unwrap_err();
        assert!(matches!(error, StoreError::Unreadable { key, .. } if key == Key::nudge()));
    }
}
