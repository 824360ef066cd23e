//! Judging a trial's output, and naming what is wrong with one that is not JSON.

use spillway_engine::basics::json::Json;
use spillway_engine::basics::text::{clip, quote, tail};
use spillway_engine::message::MAX_OUTPUT_BYTES;

pub fn too_large() -> String {
    format!("the output is larger than {} KiB; store large results elsewhere and name them", MAX_OUTPUT_BYTES / 1024)
}

pub fn parse(bytes: &[u8]) -> Result<Option<Json>, String> {
    let invalid = |cause: &str| format!("the output is not valid JSON: {cause}");
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..0x80, 0, ..] | [0, 1..0x80, ..] = bytes {
        return Err(invalid("it is in UTF-16; write it as UTF-8"));
    }
    let text = str::from_utf8(bytes).map_err(|error| invalid(&format!("it is not UTF-8 ({error})")))?;
    let json = match text.trim_start_matches('\u{feff}').trim_ascii() {
        "" => return Ok(None),
        text if text.len() > MAX_OUTPUT_BYTES => return Err(too_large()),
        text => Json::parse(text).map_err(|error| invalid(&explain(text, &error)))?,
    };
    json.check_limits().map_err(|cause| format!("the output is past a limit: {cause}"))?;
    Ok(Some(json))
}

/// The parser says what it expected. This adds what it found, and names the slips that programs make.
pub fn explain(text: &str, error: &serde_json::Error) -> String {
    if error.is_data() {
        return error.to_string();
    }
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let at = text.floor_char_boundary(line_start + error.column().saturating_sub(1));
    // The parser stops within a word that begins like `null` or a number.
    let is_in_word = |c: char| c.is_ascii_alphabetic() || "+-".contains(c);
    let (before, rest) = text.split_at(text[..at].trim_end_matches(is_in_word).len());
    let word = rest.split(|c| !is_in_word(c)).next().unwrap_or_default();
    let plain = word.trim_start_matches(['+', '-']).to_lowercase();

    let cause = if ["nan", "inf", "infinity", "na"].contains(&plain.as_str()) {
        format!("it holds {word}, which JSON has no number for; write null or a string")
    } else if Json::parse(before).is_ok() && rest.starts_with(|c: char| "{[\"-".contains(c) || c.is_ascii_digit()) {
        "it holds more than one value; write one, such as a list, and do not append".to_owned()
    } else if rest.starts_with('\'') {
        "it has single quotes, as Python prints; write it with json.dump".to_owned()
    } else if ["True", "False", "None"].contains(&word) {
        format!("it holds {word}, as Python prints; write it with json.dump")
    } else if rest.starts_with(['}', ']']) && before.trim_end().ends_with(',') {
        "it has a comma before a closing bracket".to_owned()
    } else if ["//", "/*", "#"].iter().any(|opening| rest.starts_with(opening)) {
        "it has a comment".to_owned()
    } else if error.is_eof() {
        "it is cut short; was the file closed?".to_owned()
    } else {
        return format!("{error}, near {}", near(before, rest));
    };
    format!("{cause} (line {}, near {})", error.line(), near(before, rest))
}

fn near(before: &str, rest: &str) -> String {
    quote(&format!("{}{}", tail(before, 30), clip(rest, 20)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_kept_as_written() {
        let text = |bytes: &[u8]| parse(bytes).map(|output| output.map(|json| json.text().to_owned()));
        assert_eq!(text(b"\xef\xbb\xbf{\"b\": 1.0, \"a\": 1e400}\r\n"), Ok(Some("{\"b\": 1.0, \"a\": 1e400}".into())));
        assert_eq!(text(br#"["NaN", "'"]"#), Ok(Some(r#"["NaN", "'"]"#.into())));
        assert_eq!((text(b" \n"), text(b"\xef\xbb\xbf")), (Ok(None), Ok(None)));
    }

    #[test]
    fn what_is_not_json_is_named() {
        for (bad, cause) in [
            (r#"{"é": "NaN", "score": NaN}"#.as_bytes(), "holds NaN"),
            (
                b"{\n  \"a\": [1,\n    -Infinity]\n}",
                "holds -Infinity, which JSON has no number for; write null or a string (line 3",
            ),
            (b"Infinity", "holds Infinity"),
            (b"[nan]", "holds nan"),
            (b"[-nan]", "holds -nan"),
            (b"[+Inf]", "holds +Inf"),
            (b"{'a': 1}", "single quotes"),
            (b"['a']", "single quotes"),
            (br#"{"a": None}"#, "holds None"),
            (b"{\"a\": 1}\n{\"a\": 2}\n", "more than one value"),
            (b"[1][2]", "more than one value"),
            (b"1 2", "more than one value"),
            (b"[1, 2, ]", "a comma before"),
            (br#"{"a": 1,}"#, "a comma before"),
            (b"[1 // one\n]", "a comment"),
            (br#"{"a": [1, "#, "cut short"),
            (br#"{"a": "caf"#, "cut short"),
            (b"\xff\xfe1\0", "UTF-16"),
            (b"[\x001\0]\0", "UTF-16"),
            (b"\0[\x001\0]", "UTF-16"),
            (b"\"caf\xe9\"", "not UTF-8"),
            (b"\x80\x04\x95", "not UTF-8"),
            (b"all done", r#"near "all done""#),
            (b"[\"a\nb\"]", "control character"),
            ("[1, “a”]".as_bytes(), "“a”"),
        ] {
            let said = parse(bad).unwrap_err();
            assert!(said.contains("not valid JSON") && said.contains(cause), "{said} lacks {cause}");
        }
    }
}
