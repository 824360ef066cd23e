//! A JSON object of the user's, taken apart without changing its keys' order or its values' digits.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default)]
pub struct Object(pub Vec<(String, Box<RawValue>)>);

impl Object {
    pub fn parse(text: &str) -> serde_json::Result<Object> {
        serde_json::from_str(text)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(own, _)| own == key)
    }

    /// A key that it has keeps its place.
    pub fn set(&mut self, key: &str, value: &RawValue) {
        self.0.iter_mut().filter(|(own, _)| own == key).for_each(|(_, old)| *old = value.to_owned());
        if !self.has(key) {
            self.0.push((key.to_owned(), value.to_owned()));
        }
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("its keys are strings")
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
        deserializer.deserialize_map(Object::default())
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Object;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object such as {\"lr\": 0.1}")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Object, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
