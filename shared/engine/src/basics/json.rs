//! JSON that belongs to the user, carried byte for byte.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Python's `json` stops at 1,000 levels less its caller's, and serde_json at 128, which the event around it uses too.
pub const MAX_DEPTH: usize = 100;
/// Python refuses to read a whole number of more than 4,300.
pub const MAX_NUMBER_DIGITS: usize = 1000;

/// Raw values do not survive serde's buffering, so nothing that holds one may be untagged, internally tagged or
/// flattened.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, with = "serde_json::Value", description = "")]
pub struct Json(Box<RawValue>);

impl Json {
    pub fn parse(text: &str) -> serde_json::Result<Json> {
        serde_json::from_str(text)
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// Whether common JSON libraries can read it.
    pub fn check_limits(&self) -> Result<(), String> {
        let (mut depth, mut digits, mut in_string, mut escaped) = (0, 0, false, false);
        for byte in self.text().bytes() {
            digits = if byte.is_ascii_digit() && !in_string { digits + 1 } else { 0 };
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = true,
                b'"' => in_string = !in_string,
                b'[' | b'{' if !in_string => depth += 1,
                b']' | b'}' if !in_string => depth -= 1,
                _ => {}
            }
            if depth > MAX_DEPTH {
                return Err(format!("its lists and objects nest more than {MAX_DEPTH} deep"));
            }
            if digits > MAX_NUMBER_DIGITS {
                return Err(format!("it has a number of more than {MAX_NUMBER_DIGITS} digits; write it as a string"));
            }
        }
        Ok(())
    }
}

impl Default for Json {
    fn default() -> Json {
        Json(RawValue::NULL.to_owned())
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Json) -> bool {
        self.text() == other.text()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_and_digits_are_limited_outside_strings() {
        let passes = |text: String| Json::parse(&text).unwrap().check_limits().is_ok();
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert!(passes(nested(MAX_DEPTH)) && !passes(nested(MAX_DEPTH + 1)));
        assert!(passes("9".repeat(MAX_NUMBER_DIGITS)) && !passes("9".repeat(MAX_NUMBER_DIGITS + 1)));
        assert!(passes(format!(r#"["\"{}{}", {}]"#, nested(500), "9".repeat(5000), ["[]"; 500].join(","))));
    }
}
