//! What a cell of a CSV file, or a value of `--grid`, stands for.

use serde_json::value::{RawValue, to_raw_value};

/// Past this, a reader that takes numbers as doubles confuses neighbours.
const LARGEST_EXACT: u64 = 1 << 53;
const DIGITS_OF_A_DOUBLE: usize = 17;

pub fn text(word: &str) -> Box<RawValue> {
    to_raw_value(word).expect("any string is JSON")
}

/// A number or a truth value where that loses nothing, and else text.
pub fn typed(word: &str) -> Box<RawValue> {
    let json = match word.trim() {
        "true" | "True" | "TRUE" => Some("true".to_owned()),
        "false" | "False" | "FALSE" => Some("false".to_owned()),
        trimmed => number(trimmed),
    };
    json.and_then(|json| RawValue::from_string(json).ok()).unwrap_or_else(|| text(word))
}

/// As JSON, with the digits that were given. JSON's own grammar leaves out `007`, `+49` and `0x1f`.
pub fn number(word: &str) -> Option<String> {
    let (sign, unsigned) = word.split_at(usize::from(word.starts_with('-')));
    let json = format!("{sign}{}{unsigned}", if unsigned.starts_with('.') { "0" } else { "" });
    serde_json::from_str::<serde_json::Number>(&json).ok()?;
    if unsigned.bytes().all(|byte| byte.is_ascii_digit()) {
        return unsigned.parse().is_ok_and(|whole: u64| whole <= LARGEST_EXACT).then_some(json);
    }
    let given = significant(&json);
    let kept = format!("{:.*e}", given.len().clamp(1, DIGITS_OF_A_DOUBLE) - 1, json.parse::<f64>().ok()?);
    (significant(&kept) == given).then_some(json)
}

fn significant(number: &str) -> String {
    let digits: String = number.chars().take_while(|c| !"eE".contains(*c)).filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_loses_nothing_becomes_a_number() {
        for same in ["0", "-3", "0.10", "1e-4", "2.5E+03", "0.0", "9007199254740992", "0.30000000000000004"] {
            assert_eq!(typed(same).get(), same);
        }
        assert_eq!([" 7 ", ".5", "-.5", "TRUE"].map(|word| typed(word).to_string()), ["7", "0.5", "-0.5", "true"]);
        let long = ["9007199254740993", "0.1234567890123456789", "1e999", "1e-999"];
        for word in
            ["007", "+49", "1.", "0x1f", "1,5", "1_000", "nan", "inf", "null", "-", " a", ""].iter().chain(&long)
        {
            assert_eq!(typed(word).get(), format!("\"{word}\""));
        }
    }
}
