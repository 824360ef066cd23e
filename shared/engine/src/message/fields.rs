//! A JSON object, read one field at a time so that each error names its field.

use std::fmt;

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::RejectionCode::{InvalidField, MissingField, TooLarge, UnknownField};
use super::canonical::Number;
use super::{MAX_ID_BYTES, Rejection};
use crate::basics::text::{clip, closest, quote};

/// The members in their order, repeats included, with their values still as text.
pub(super) struct Object<'a> {
    /// What stands before a field's name in an error, such as `needs.`.
    prefix: String,
    members: Vec<(String, &'a RawValue)>,
}

pub(super) struct Field<'a> {
    pub name: String,
    pub json: &'a str,
}

impl<'a> Object<'a> {
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        let (_, value) = self.members.iter().find(|(name, value)| name == key && value.get() != "null")?;
        Some(Field { name: format!("{}{key}", self.prefix), json: value.get() })
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T, Rejection>,
    ) -> Result<Option<T>, Rejection> {
        self.get(key).map(read).transpose()
    }

    pub fn required(&self, key: &str, owner: &str) -> Result<Field<'a>, Rejection> {
        self.get(key).ok_or_else(|| Rejection::new(MissingField, format!("{owner} needs the field \"{key}\"")))
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.members.iter().map(|(key, _)| key.as_str())
    }

    /// Readers disagree on which of two values counts, so neither does.
    pub fn refuse_repeats(&self) -> Result<(), Rejection> {
        let mut keys: Vec<&str> = self.keys().collect();
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Rejection::new(InvalidField, format!("the field {} appears twice", self.path(pair[0])))),
            None => Ok(()),
        }
    }

    /// Refuses the first key that `is_allowed` does not pass, suggesting one of `known`.
    pub fn refuse_unknown(
        &self,
        known: &[&str],
        is_allowed: impl Fn(&str) -> bool,
        hint: impl FnOnce(&str) -> Option<String>,
    ) -> Result<(), Rejection> {
        let Some(key) = self.keys().find(|key| !known.contains(key) && !is_allowed(key)) else {
            return self.refuse_repeats();
        };
        let advice = hint(key)
            .or_else(|| closest(key, known.iter().copied()).map(|near| format!("did you mean \"{near}\"?")))
            .unwrap_or_else(|| format!("the fields are {}", known.join(", ")));
        Err(Rejection::new(UnknownField, format!("unknown field {}; {advice}", self.path(key))))
    }

    fn path(&self, key: &str) -> String {
        quote(&format!("{}{}", self.prefix, clip(key, 256)))
    }
}

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Object<'a>, D::Error> {
        struct Members;
        impl<'a> de::Visitor<'a> for Members {
            type Value = Object<'a>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }
            fn visit_map<A: de::MapAccess<'a>>(self, mut map: A) -> Result<Object<'a>, A::Error> {
                let members = std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>()?;
                Ok(Object { prefix: String::new(), members })
            }
        }
        deserializer.deserialize_map(Members)
    }
}

/// A JSON value for a sentence.
pub(super) fn describe(json: &str) -> String {
    match json.as_bytes().first() {
        Some(b'{') => "an object".into(),
        Some(b'[') => "a list".into(),
        Some(b'"') => serde_json::from_str::<String>(json)
            .map_or("a string with half a surrogate pair".into(), |text| format!("the string {}", quote(&text))),
        _ if json.len() > 40 => format!("{}…", clip(json, 40)),
        _ => json.into(),
    }
}

impl<'a> Field<'a> {
    pub fn invalid(&self, problem: impl fmt::Display) -> Rejection {
        Rejection::new(InvalidField, format!("{}: {problem}", quote(&self.name)))
    }

    pub fn expected(&self, what: &str) -> Rejection {
        Rejection::new(InvalidField, format!("{} must be {what}, not {}", quote(&self.name), describe(self.json)))
    }

    pub fn within(&self, bytes: usize, limit: usize) -> Result<(), Rejection> {
        if bytes <= limit {
            return Ok(());
        }
        Err(Rejection::new(TooLarge, format!("{} is {bytes} bytes; the limit is {limit}", quote(&self.name))))
    }

    pub fn string(&self, what: &str) -> Result<String, Rejection> {
        serde_json::from_str(self.json).map_err(|_| self.expected(what))
    }

    /// A string, or a whole number standing for its digits.
    pub fn text(&self) -> Result<String, Rejection> {
        let digits = Number::parse(self.json).and_then(|number| number.whole(self.json.len().max(MAX_ID_BYTES)));
        digits.map_or_else(|| self.string("a string or a whole number"), Ok)
    }

    /// Text that names something, so it is neither empty nor long.
    pub fn name(&self, limit: usize) -> Result<String, Rejection> {
        let text = self.text()?;
        self.within(text.len(), limit)?;
        if text.is_empty() { Err(self.invalid("it must not be empty")) } else { Ok(text) }
    }

    pub fn whole(&self, least: i64, most: i64) -> Result<i64, Rejection> {
        let number = Number::parse(self.json).and_then(|number| number.whole(18)?.parse().ok());
        (number.filter(|number| (least..=most).contains(number)))
            .ok_or_else(|| self.expected(&format!("a whole number from {least} to {most}")))
    }

    pub fn object(&self) -> Result<Object<'a>, Rejection> {
        let object: Object = serde_json::from_str(self.json).map_err(|_| self.expected("an object"))?;
        Ok(Object { prefix: format!("{}.", self.name), ..object })
    }
}
