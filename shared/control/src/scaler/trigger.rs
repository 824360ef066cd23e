//! What an event says has changed.

use serde::Deserialize;
use spillway_engine::basics::json::Json;
use spillway_engine::model::scaler::Changed;
use spillway_engine::table::key::Key;

#[derive(Deserialize)]
struct Batch {
    #[serde(rename = "Records")]
    records: Vec<StreamRecord>,
}

#[derive(Deserialize)]
struct StreamRecord {
    dynamodb: Modification,
}

#[derive(Deserialize)]
struct Modification {
    #[serde(rename = "Keys")]
    keys: Keys,
}

#[derive(Deserialize)]
struct Keys {
    pk: Text,
    sk: Text,
}

#[derive(Deserialize)]
struct Text {
    #[serde(rename = "S")]
    text: String,
}

/// The keys of the stream's records. Their images may be old by now, and are not looked at. Any other event is a tick.
pub fn changed_by(event: &Json) -> Changed {
    let Ok(batch) = serde_json::from_str::<Batch>(event.text()) else { return Changed::healing() };
    let keys = batch.records.into_iter().map(|record| record.dynamodb.keys);
    keys.map(|Keys { pk, sk }| Key { pk: pk.text, sk: sk.text }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_names_keys_and_anything_else_is_a_tick() {
        let of = |event: &str| changed_by(&Json::parse(event).unwrap());
        assert_eq!(of(include_str!("../../../../events/stream.json")), Changed::from_iter([Key::lease()]));
        for tick in [include_str!("../../../../events/schedule.json"), "{}", "null", r#"{"Records":[{}]}"#] {
            assert_eq!(of(tick), Changed::healing());
        }
    }
}
