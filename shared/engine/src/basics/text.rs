//! Small tools for putting users' text into keys and sentences.

use sha2::{Digest, Sha256};

/// At most `max` bytes from the start, cut between characters.
pub fn clip(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}

/// At most `max` bytes from the end, cut between characters.
pub fn tail(text: &str, max: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max))..]
}

/// Users' text for a sentence: quoted, short, and with control characters escaped.
pub fn quote(text: &str) -> String {
    let short = clip(text, 80);
    format!("{short:?}{}", if short.len() < text.len() { "…" } else { "" })
}

/// A name as the last argument of a command that advice gives, so that a shell and the CLI read it back as it is.
pub fn argument(name: &str) -> String {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.:/@+,".contains(c));
    let word = if is_plain { name.to_owned() } else { format!("'{}'", name.replace('\'', r"'\''")) };
    if name.starts_with('-') { format!("-- {word}") } else { word }
}

/// 128 bits of SHA-256, in hex.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    let hash = Sha256::digest(bytes);
    let first = hash.iter().take(16).fold(0u128, |number, byte| number << 8 | u128::from(*byte));
    format!("{first:032x}")
}

/// The known word that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 64).to_lowercase();
    let scored = known.into_iter().map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// `1 trial`, `2 trials`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!((clip("aé", 2), tail("éa", 2), clip("a", 9), tail("a", 9)), ("a", "a", "a", "a"));
    }

    #[test]
    fn quoting_disarms_terminal_escapes() {
        assert_eq!(quote("a\u{1b}[2J\n"), r#""a\u{1b}[2J\n""#);
    }

    #[test]
    fn a_name_in_advice_stays_one_argument() {
        let words = ["pose-2", "my task", "$HOME's", "-x", ""].map(argument);
        assert_eq!(words, ["pose-2", "'my task'", r"'$HOME'\''s'", "-- -x", "''"]);
    }

    #[test]
    fn only_a_near_word_is_suggested() {
        assert_eq!(closest("priorty", ["task", "priority"]), Some("priority"));
        assert_eq!(closest("colour", ["task", "priority"]), None);
    }
}
