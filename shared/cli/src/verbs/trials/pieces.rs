//! Cuts a JSON Lines file into its messages, or what people take for one: a JSON list, or objects over several lines.
//! It holds two messages' worth of the file, however long that is.

use std::io::{self, Read};

use serde::de::IgnoredAny;
use spillway_engine::message::MAX_BODY_BYTES;

/// Something, and the line that it starts on.
pub type OnLine<T> = (usize, T);
/// A message's text, or why there is none. What is not JSON is passed on as its line, for the parser to explain.
pub type Piece = OnLine<Result<String, String>>;

pub struct Pieces<R> {
    source: R,
    buffer: Vec<u8>,
    /// How much of the buffer is spent.
    at: usize,
    has_all: bool,
    line: usize,
    after_return: bool,
    /// The line on which the open list began.
    list: Option<usize>,
}

impl<R: Read> Pieces<R> {
    pub fn new(source: R) -> Pieces<R> {
        Pieces { source, buffer: Vec::new(), at: 0, has_all: false, line: 1, after_return: false, list: None }
    }

    /// What is unread: more than the longest message, unless the file ends sooner.
    fn ahead(&mut self) -> io::Result<&[u8]> {
        if !self.has_all && self.buffer.len() - self.at <= MAX_BODY_BYTES {
            self.buffer.drain(..std::mem::take(&mut self.at));
            let wanted = MAX_BODY_BYTES + 1;
            self.has_all = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        }
        Ok(&self.buffer[self.at..])
    }

    /// A line ends with a line feed, a carriage return, or both.
    fn advance(&mut self, bytes: usize) {
        for &byte in &self.buffer[self.at..self.at + bytes] {
            self.line += usize::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
            self.after_return = byte == b'\r';
        }
        self.at += bytes;
    }

    /// For a problem after which the start of the next message cannot be told.
    fn give_up(&mut self, line: usize, problem: &str) -> Piece {
        (self.at, self.has_all, self.list) = (self.buffer.len(), true, None);
        (line, Err(problem.to_owned()))
    }

    fn piece(&mut self) -> io::Result<Option<Piece>> {
        loop {
            let (line, in_list) = (self.line, self.list.is_some());
            let ahead = self.ahead()?;
            let skipped = match (ahead, blank_length(ahead)) {
                ([], _) => return Ok(self.list.map(|line| self.give_up(line, "this list is never closed"))),
                ([0x1f, 0x8b, ..], _) => {
                    return Ok(Some(self.give_up(line, "the file is compressed; pipe it through `gunzip` first")));
                }
                ([b',', ..], _) if in_list => 1,
                ([bracket @ (b'[' | b']'), ..], _) if in_list == (*bracket == b']') => {
                    self.list = (!in_list).then_some(line);
                    1
                }
                (_, 0) => return self.message().map(Some),
                (_, blanks) => blanks,
            };
            self.advance(skipped);
        }
    }

    fn message(&mut self) -> io::Result<Piece> {
        let (line, in_list) = (self.line, self.list.is_some());
        let ahead = self.ahead()?;
        let mut values = serde_json::Deserializer::from_slice(ahead).into_iter::<IgnoredAny>();
        let length = match values.next() {
            Some(Ok(_)) if in_list || ahead[0] == b'{' => values.byte_offset(),
            Some(Err(error)) if error.is_eof() && ahead.len() > MAX_BODY_BYTES => ahead.len(),
            _ => ahead.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(ahead.len()),
        };
        if length > MAX_BODY_BYTES {
            return Ok(self.give_up(line, &format!("the message goes on past the limit of {MAX_BODY_BYTES} bytes")));
        }
        let text = String::from_utf8(ahead[..length].to_vec());
        self.advance(length);
        Ok((line, text.map_err(|_| "this is not UTF-8; save the file as UTF-8".to_owned())))
    }
}

impl<R: Read> Iterator for Pieces<R> {
    type Item = io::Result<Piece>;
    fn next(&mut self) -> Option<io::Result<Piece>> {
        self.piece().transpose()
    }
}

/// Files that were joined have a byte order mark at each seam.
fn blank_length(bytes: &[u8]) -> usize {
    let first = || bytes[..bytes.len().min(4)].utf8_chunks().next()?.valid().chars().next();
    match bytes.len() - bytes.trim_ascii_start().len() {
        0 => first().filter(|c| c.is_whitespace() || *c == '\u{feff}').map_or(0, char::len_utf8),
        ascii => ascii,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(source: impl Read) -> Vec<Piece> {
        Pieces::new(source).map(Result::unwrap).collect()
    }

    fn text(line: usize, text: &str) -> Piece {
        (line, Ok(text.to_owned()))
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let (a, b) = (r#"{"id":"é]","task":"t"}"#, r#"{"id":"b","args":["t"]}"#);
        for file in [
            format!("{a}\n{b}"),
            format!("{a}\u{a0}\r\n\u{feff}{b}\r\n\r\n"),
            format!("{a}\r{b}\r"),
            format!("[{a},\n {b}]"),
            format!("[{a}]\n[{b}] []"),
        ] {
            assert_eq!(pieces(file.as_bytes()), [text(1, a), text(2, b)], "{file}");
        }
        let pretty = "{\n  \"id\": 1\n}";
        assert_eq!(pieces(format!("\n{pretty}\n{b} {b}").as_bytes()), [text(2, pretty), text(5, b), text(5, b)]);
    }

    #[test]
    fn what_is_not_json_costs_only_its_line() {
        let found = pieces(&b"{\"id\":2,\n\n{}\nid,task\n{\"id\":\"\xe9\"}\n[{},\n{}"[..]);
        assert_eq!(found[..3], [text(1, "{\"id\":2,"), text(3, "{}"), text(4, "id,task")]);
        assert!(matches!(&found[3], (5, Err(problem)) if problem.contains("not UTF-8")));
        assert_eq!(found[4..], [text(6, "{}"), text(7, "{}"), (6, Err("this list is never closed".into()))]);
    }

    #[test]
    fn messages_of_any_size_are_whole_across_the_buffers_edges() {
        let sizes = [MAX_BODY_BYTES, 9, MAX_BODY_BYTES / 2, MAX_BODY_BYTES - 1, 70, MAX_BODY_BYTES];
        let messages = sizes.map(|bytes| format!("{{\"a\":\"{}\"}}", "x".repeat(bytes - 8)));
        let expected = Vec::from_iter(messages.iter().zip(1..).map(|(message, line)| text(line, message)));
        assert!(pieces(messages.join("\r\n").as_bytes()) == expected);
    }

    #[test]
    fn a_message_without_end_is_refused_at_the_limit() {
        for (start, byte) in [("{}\n", 0), ("{}\n{\"input\":\"", b'x'), ("{}\n{\"input\":", b'['), ("{}\n{", b'\n')] {
            let found = pieces(start.as_bytes().chain(io::repeat(byte)));
            assert!(matches!(&found[..], [(1, Ok(_)), (2, Err(problem))] if problem.contains("limit")), "{start}");
        }
    }
}
