//! From bytes to text with plain line ends.

use super::TraceError;

/// UTF-8, or what a byte order mark announces. Also tells whether bytes had to be replaced, each by U+FFFD.
pub fn decode(bytes: &[u8]) -> Result<(String, bool), TraceError> {
    let refuse = |what: &str| Err(TraceError(format!("this is {what}")));
    match bytes {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return refuse("a workbook or an archive; save it as CSV");
        }
        [0x1f, 0x8b, ..] => return refuse("compressed; unpack it with gunzip"),
        _ => {}
    }
    let (text, _, has_replacements) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_end_matches(['\0', '\u{1a}']).replace(['\u{feff}', '\u{200b}'], "");
    if text.contains('\0') {
        return refuse("UTF-16 with no byte order mark, or is not text; save the trace in UTF-8");
    }
    // A page or a chat that the text was copied from leaves its own spaces.
    let text = text.replace('\u{a0}', " ");
    Ok((text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"), has_replacements))
}

/// Markdown's code fences become empty lines, so that the others keep their numbers.
pub fn without_fences(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(|line| if line.trim_start().starts_with("```") { "" } else { line })).join("\n")
}
