//! A query string, read strictly. A `tenant` that is misspelt, empty or given twice must not show everybody's trials.

use std::collections::BTreeMap;

use spillway_engine::basics::text::{closest, quote};

use crate::Answer;

/// DynamoDB's limit for a sort key, which is the longest thing that a parameter becomes.
pub(crate) const MAX_VALUE_BYTES: usize = 1024;
/// These hold JSON, and may be as long as a message on the queue.
const DOCUMENTS: [&str; 2] = ["ids", "message"];
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

pub(crate) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn parse(query: &str, known: &[&str]) -> Result<Parameters, Answer> {
        let mut parameters = BTreeMap::new();
        // A presigned URL carries its signature in the query.
        for (name, value) in form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| !name.starts_with("X-Amz-")) {
            let most = if DOCUMENTS.contains(&&*name) { MAX_DOCUMENT_BYTES } else { MAX_VALUE_BYTES };
            let problem = if !known.contains(&&*name) {
                match closest(&name, known.iter().copied()) {
                    Some(near) => format!("is unknown; did you mean {near}?"),
                    None => format!("is unknown; this path takes [{}]", known.join(", ")),
                }
            } else if value.is_empty() || value.len() > most {
                format!("must have 1 to {most} bytes")
            } else if parameters.insert(name.to_string(), value.into_owned()).is_some() {
                "is given twice".to_owned()
            } else {
                continue;
            };
            return Err(Answer::error(400, format!("the parameter {} {problem}", quote(&name))));
        }
        Ok(Parameters(parameters))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn owned(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    pub fn required(&self, name: &str) -> Result<&str, Answer> {
        self.get(name).ok_or_else(|| Answer::error(400, format!("the parameter {name} is required")))
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).into_iter().flat_map(|list| list.split(','))
    }

    pub fn read<T>(&self, name: &str, what: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Answer> {
        let refuse = |text| Answer::error(400, format!("the parameter {name} must be {what}, not {}", quote(text)));
        self.get(name).map(|text| read(text).ok_or_else(|| refuse(text))).transpose()
    }

    pub fn number(&self, name: &str, most: u32) -> Result<Option<u32>, Answer> {
        let in_range = |text: &str| text.parse().ok().filter(|number| (1..=most).contains(number));
        self.read(name, &format!("a whole number from 1 to {most}"), in_range)
    }
}
