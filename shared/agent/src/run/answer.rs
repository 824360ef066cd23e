//! Reading a resident command's answers out of all that it writes.

use serde::Deserialize;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::text::quote;
use spillway_engine::message::MAX_OUTPUT_BYTES;
use spillway_engine::model::mailbox::Progress;

use super::{exchange, output};
use crate::base::Pipe;
use crate::log::Transcript;

/// Room for the largest output, with an id whose every byte is escaped.
const LONGEST_ANSWER: usize = MAX_OUTPUT_BYTES + 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    id: String,
    pub output: Option<Json>,
    pub error: Option<String>,
    progress: Option<f64>,
    message: Option<String>,
}

/// Picks the answers out of stdout. A line that opens as a JSON object is one, and all else goes to the log.
pub struct Listener<'a> {
    trial: &'a str,
    pub line: Vec<u8>,
    /// The current line is known to be no answer.
    is_text: bool,
    pub progress: Option<Progress>,
    pub answer: Option<Result<Answer, String>>,
}

impl Listener<'_> {
    pub fn new(trial: &str) -> Listener<'_> {
        Listener { trial, line: Vec::new(), is_text: false, progress: None, answer: None }
    }

    pub fn hear(&mut self, log: &mut Transcript, pipe: Pipe, bytes: &[u8]) {
        if pipe == Pipe::Err {
            return log.write(pipe, bytes);
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            let mut opening = self.line.iter().take(64).filter(|byte| !byte.is_ascii_whitespace());
            let complete = piece.ends_with(b"\n");
            self.is_text |= self.answer.is_some()
                || match (opening.next(), opening.next()) {
                    (Some(b'{'), Some(b'"')) => false,
                    (Some(b'{') | None, None) => complete || self.line.len() > 64,
                    _ => true,
                };
            if !self.is_text && self.line.len() > LONGEST_ANSWER {
                self.answer = Some(Err(output::too_large()));
            } else if !self.is_text && !complete {
                continue;
            } else if self.is_text || !self.understand() {
                log.write(pipe, &self.line);
            }
            self.line.clear();
            self.is_text &= !complete;
        }
    }

    /// False if the line belongs in the log.
    fn understand(&mut self) -> bool {
        match serde_json::from_slice::<Answer>(&self.line) {
            Ok(answer) if answer.id != self.trial => return false,
            Ok(Answer { output: None, error: None, progress, message, .. })
                if progress.is_some() || message.is_some() =>
            {
                self.progress = Some(exchange::progress(progress, message.as_deref()));
            }
            Ok(answer) => self.answer = Some(Ok(answer)),
            Err(error) => {
                let line = String::from_utf8_lossy(&self.line);
                let advice = if error.is_data() { "; send JSON logs to stderr" } else { "" };
                let cause = output::explain(&line, &error);
                self.answer = Some(Err(format!("the answer {} cannot be read: {cause}{advice}", quote(line.trim()))));
            }
        }
        true
    }
}
