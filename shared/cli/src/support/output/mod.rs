//! What reaches the terminal: results on stdout, the rest on stderr. All text passes through here, so that nothing a
//! user or a trial wrote can move the cursor, and a reader that has gone away is no error.

mod progress;
mod table;
pub mod transfer;

use std::fmt::{Display, Write as _};
use std::io::{ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use spillway_control::cloud::{Clock, SystemClock};
use spillway_control::view::Stamp;
use spillway_engine::basics::time::{self, Time};

pub use self::progress::Progress;
pub use self::table::Table;

/// The status of a program that SIGPIPE ended, which is what a shell expects of `spillway list | head`.
const CLOSED_PIPE: i32 = 141;

/// A result, and a newline. Its own line breaks stay.
pub fn print(text: impl Display) -> Result<()> {
    write(&(clean_lines(&text.to_string()) + "\n"))
}

/// Progress, advice or an error.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", clean_lines(&text.to_string()));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    write(&disarm_json(&serde_json::to_string_pretty(value)?))
}

/// For a stream of values, one a line.
pub fn json_line(value: &impl Serialize) -> Result<()> {
    write(&disarm_json(&serde_json::to_string(value)?))
}

/// For text that is already clean, and may hold this program's own escape sequences.
pub fn write(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(CLOSED_PIPE),
        written => written.context("cannot write to standard output"),
    }
}

/// A file's text: as it is when it is redirected, and clean on a terminal.
pub fn write_document(text: &str) -> Result<()> {
    if std::io::stdout().is_terminal() { write(&clean_lines(&text.replace('\t', "    "))) } else { write(text) }
}

/// Control characters, and those that reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with unsafe characters written as escapes.
pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unsafe(c) { cleaned.extend(c.escape_default()) } else { cleaned.push(c) });
    cleaned
}

pub fn clean_lines(text: &str) -> String {
    text.split('\n').map(clean).collect::<Vec<_>>().join("\n")
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. A name that has one of its
/// own gets another, so that no two names come out alike.
pub fn inert(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@', '\'']) { "'" } else { "" };
    format!("{guard}{}", clean(text))
}

/// For data, which keeps its line breaks. Only what a spreadsheet would run changes, and what could pass for that.
pub fn unformula(text: &str) -> String {
    let is_formula = text.trim_start_matches('\'').trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

/// Labels, each with its value beside it. The values of `heading` are clean already, and may be coloured.
pub fn fields<'a>(heading: [(&str, String); 2], rest: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    const WIDTH: usize = 11;
    let line =
        |label: &str, value: &str| format!("{label:WIDTH$}{}\n", value.replace('\n', &format!("\n{:WIDTH$}", "")));
    let rest = rest.into_iter().filter_map(|(label, value)| Some(line(label, &clean_lines(&value?))));
    heading.iter().map(|(label, value)| line(label, value)).chain(rest).collect()
}

/// The same value. JSON lets the unsafe characters above ASCII stand bare, and only inside strings.
fn disarm_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if c > '~' && is_unsafe(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe + "\n"
}

/// A state, in colour if stdout is a terminal and `NO_COLOR` is not set.
pub fn paint(state: &str) -> String {
    let wanted = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let colour = match state {
        "succeeded" | "active" | "idle" | "ok" => 32,
        "failed" | "held" | "paused" | "silent" | "suspended" | "over_budget" | "not_deployed" | "problem" => 31,
        "waiting" | "expected" | "booting" | "draining" | "backing_off" | "warning" => 33,
        "running" | "busy" => 36,
        _ => return state.to_owned(),
    };
    if wanted { format!("\x1b[{colour}m{state}\x1b[0m") } else { state.to_owned() }
}

pub fn now() -> Time {
    SystemClock.now()
}

pub fn seconds(seconds: f64) -> String {
    time::show(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn ago(Stamp(at): Stamp) -> String {
    format!("{} ago", time::show(Duration::from_secs(now().since(at).as_secs())))
}

/// In UTC, to the second.
pub fn moment(Stamp(at): Stamp) -> String {
    format!("{:.0}", at.timestamp())
}

/// A table's cell for something that may be missing.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn pairs<K: Display, V: Display>(pairs: impl IntoIterator<Item = (K, V)>) -> String {
    pairs.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\u{9b}1m\r\n\u{202e}\0";

    #[test]
    fn text_cannot_drive_the_terminal() {
        assert_eq!(clean(HOSTILE), r"é\u{1b}[2J\u{9b}1m\r\n\u{202e}\u{0}");
        assert_eq!(clean_lines("a\x07\nb"), "a\\u{7}\nb");
    }

    #[test]
    fn json_keeps_its_value_and_holds_nothing_unsafe() {
        let json = disarm_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!json.trim_end().contains(is_unsafe), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
