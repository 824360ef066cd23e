//! What is wrong with a config, shown on its line.

use std::fmt;
use std::ops::Range;

use crate::basics::text::clip;

const MAX_SHOWN: usize = 20;
const MAX_EXCERPT_CHARS: usize = 120;

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigError {
    /// In the order of the file. There is at least one.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Problem {
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub message: String,
    #[serde(skip)]
    excerpt: String,
    #[serde(skip)]
    marker: String,
}

impl ConfigError {
    pub(super) fn new(source: &str, mut problems: Vec<(Range<usize>, String)>) -> ConfigError {
        problems.sort_by_key(|(span, _)| span.start);
        let shown = problems.into_iter().take(MAX_SHOWN);
        ConfigError { problems: shown.map(|(span, message)| Problem::new(source, span, &message)).collect() }
    }
}

impl Problem {
    fn new(source: &str, span: Range<usize>, message: &str) -> Problem {
        let before = clip(source, span.start.min(source.trim_end().len()));
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line = source[line_start..].lines().next().unwrap_or_default();
        let column = before[line_start..].chars().count();
        let skipped = if column < MAX_EXCERPT_CHARS { 0 } else { column - MAX_EXCERPT_CHARS / 2 };
        let excerpt = printable(line.chars().skip(skipped).take(MAX_EXCERPT_CHARS));
        let room = excerpt.chars().count().saturating_sub(column - skipped);
        let width = source.get(span).map_or(0, |text| text.chars().take(room).count());
        Problem {
            line: before.matches('\n').count() + 1,
            column: column + 1,
            message: printable(clip(message, 1000).chars()),
            marker: format!("{}{}", " ".repeat(column - skipped), "^".repeat(width.max(1))),
            excerpt,
        }
    }
}

fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|c| if c.is_control() { ' ' } else { c }).collect()
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Problem { line, message, excerpt, marker, .. } = self;
        let gutter = " ".repeat(line.to_string().len());
        write!(f, "line {line}: {message}\n  {line} | {excerpt}\n  {gutter} | {marker}")
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for ConfigError {}
