//! The rows of a file, and all that is wrong with it.

use spillway_engine::basics::text::quote;

use super::super::object::Object;
use super::super::outgoing::MAX_PROBLEMS;
use super::super::pieces::{OnLine, Pieces};

/// Of one sweep. Each is a message of its own, and about a thousand go in a second.
pub const MAX_ROWS: usize = 100_000;

#[derive(Debug, Default)]
pub struct Rows {
    pub rows: Vec<OnLine<Object>>,
    pub problems: Vec<OnLine<String>>,
    /// What was assumed or left out.
    pub notes: Vec<String>,
}

impl Rows {
    /// Says whether it is worth reading on.
    pub fn add(&mut self, line: usize, row: Result<Object, String>) -> bool {
        match row {
            _ if self.rows.len() == MAX_ROWS => {
                self.problems.push((line, format!("the limit is {MAX_ROWS} rows at a time; split the file")));
                return false;
            }
            Ok(row) => self.rows.push((line, row)),
            Err(problem) => self.problems.push((line, problem)),
        }
        self.problems.len() <= MAX_PROBLEMS
    }

    pub fn refused(line: usize, problem: impl Into<String>) -> Rows {
        Rows { problems: vec![(line, problem.into())], ..Rows::default() }
    }

    pub fn of_json(bytes: &[u8]) -> Rows {
        let object = |text: String| Object::parse(&text).map_err(|error| explain(&text, &error));
        let mut rows = Rows::default();
        // Bytes in memory give no error.
        Pieces::new(bytes).flatten().all(|(line, text)| rows.add(line, text.and_then(object)));
        rows
    }
}

/// The parser's "expected value" does not show that it met a comment, or Python's NaN.
fn explain(text: &str, error: &serde_json::Error) -> String {
    let cause = error.to_string().replace(" at line 1 column ", " at column ");
    let line = text.lines().nth(error.line().saturating_sub(1)).filter(|_| error.is_syntax());
    match line.and_then(|line| line.get(error.column().saturating_sub(1)..)) {
        Some(rest) => format!("it is not JSON from {} on: {cause}", quote(rest)),
        None => cause,
    }
}
