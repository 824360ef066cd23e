//! What a JSON text means, apart from how it is laid out. Numbers never pass through a float, and nothing recurses.

use serde::{Deserializer, de};

use crate::basics::text::digest;

/// A JSON number as `digits` times ten to the `exponent`, with no zero at either end of the digits.
pub(super) struct Number {
    negative: bool,
    digits: String,
    exponent: i128,
}

impl Number {
    /// `json` must be valid. `None` if it is no number, or its exponent is beyond reason.
    pub fn parse(json: &str) -> Option<Number> {
        let unsigned = json.strip_prefix('-').unwrap_or(json);
        if !unsigned.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = format!("{whole}{fraction}");
        let trimmed = all.trim_end_matches('0');
        let shift = (all.len() - trimmed.len()) as i128 - fraction.len() as i128;
        Some(match trimmed.trim_start_matches('0') {
            "" => Number { negative: false, digits: "0".into(), exponent: 0 },
            digits => Number {
                negative: json.starts_with('-'),
                digits: digits.into(),
                exponent: i128::from(exponent.parse::<i64>().ok()?) + shift,
            },
        })
    }

    /// Written out in full, if it is whole and has at most `max_digits`.
    pub fn whole(&self, max_digits: usize) -> Option<String> {
        let zeros = usize::try_from(self.exponent).ok().filter(|zeros| *zeros <= max_digits)?;
        (self.digits.len() + zeros <= max_digits)
            .then(|| format!("{}{}{}", self.sign(), self.digits, "0".repeat(zeros)))
    }

    fn sign(&self) -> &'static str {
        if self.negative { "-" } else { "" }
    }
}

/// The digest of valid JSON. Key order, white space, escapes and the spelling of numbers make no difference.
pub(super) fn digest_of(json: &str) -> String {
    // The members of each open container, each in its canonical form. An object's alternate between key and value.
    let mut open: Vec<Vec<Vec<u8>>> = vec![Vec::new()];
    let mut rest = json;
    while let Some(first) = rest.bytes().next() {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after;
        let value = match first {
            b'[' | b'{' => {
                open.push(Vec::new());
                continue;
            }
            b']' => close(b'[', open.pop().unwrap_or_default().iter()),
            b'}' => {
                let members = open.pop().unwrap_or_default();
                let mut pairs: Vec<&[Vec<u8>]> = members.chunks(2).collect();
                // The sort is stable, because the order of a repeated key decides which of its values counts.
                pairs.sort_by(|a, b| a[0].cmp(&b[0]));
                close(b'{', pairs.into_iter().flatten())
            }
            b'"' => [&b"\""[..], &unescape(token)].concat(),
            b',' | b':' | b' ' | b'\t' | b'\n' | b'\r' => continue,
            _ => match Number::parse(token) {
                Some(number) => format!("{}{}e{}", number.sign(), number.digits, number.exponent).into_bytes(),
                None => token.into(),
            },
        };
        if let Some(members) = open.last_mut() {
            members.push(value);
        }
    }
    digest(open.concat().concat())
}

fn token_length(json: &str) -> usize {
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let bytes = json.as_bytes();
    if bytes[0] != b'"' {
        return bytes.iter().take_while(|byte| is_bare(byte)).count().max(1);
    }
    let mut end = 1;
    while bytes[end] != b'"' {
        end += if bytes[end] == b'\\' { 2 } else { 1 };
    }
    end + 1
}

/// A container stands for a digest of its members, so that deep nesting copies nothing twice.
fn close<'a>(bracket: u8, members: impl Iterator<Item = &'a Vec<u8>>) -> Vec<u8> {
    let mut all = Vec::new();
    for member in members {
        all.extend((member.len() as u64).to_be_bytes());
        all.extend(member);
    }
    [&[bracket], digest(all).as_bytes()].concat()
}

/// As bytes, because JSON may hold half a surrogate pair and a `String` may not.
fn unescape(string: &str) -> Vec<u8> {
    struct Bytes;
    impl de::Visitor<'_> for Bytes {
        type Value = Vec<u8>;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string")
        }
        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }
    serde_json::Deserializer::from_str(string).deserialize_bytes(Bytes).unwrap_or_else(|_| string.into())
}
