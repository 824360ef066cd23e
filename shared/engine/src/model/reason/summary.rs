//! A reason in one line, for tables. Of a command's stderr it keeps the line that says what went wrong.

use super::cause::Cause;
use super::words::Reader;

impl Cause {
    pub fn summary(&self, reader: Reader) -> String {
        self.abridged().sentence(reader).lines().next().unwrap_or_default().to_owned()
    }

    fn abridged(&self) -> Cause {
        let short = |stderr: Option<String>| stderr.as_deref().and_then(gist).map(str::to_owned);
        match self.clone() {
            Cause::Exited { exit_code, stderr } => Cause::Exited { exit_code, stderr: short(stderr) },
            Cause::Signalled { signal, stderr } => Cause::Signalled { signal, stderr: short(stderr) },
            Cause::GaveUp { attempts, of, last } => Cause::GaveUp { attempts, of, last: Box::new(last.abridged()) },
            Cause::Untyped { sentence } => {
                let parts = sentence.split_once(": ").filter(|(lead, _)| lead.contains("the command"));
                let short = parts.and_then(|(lead, stderr)| Some(format!("{lead}: {}", gist(stderr)?)));
                Cause::Untyped { sentence: short.unwrap_or(sentence) }
            }
            other => other,
        }
    }
}

/// The exception of the last Python traceback, or else the last line. Hints and warnings often follow an exception.
pub fn gist(stderr: &str) -> Option<&str> {
    // PyTorch puts its rank before each line of a traceback.
    let bare = |line| str::strip_prefix(line, "[rank").and_then(|rest| rest.split_once("]: ")).map_or(line, |it| it.1);
    let lines: Vec<&str> = stderr.lines().map(bare).filter(|line| !line.trim().is_empty()).collect();
    let last_frame = lines.iter().rposition(|line| line.trim_start().starts_with("File \""));
    let exception = last_frame.and_then(|frame| lines[frame + 1..].iter().find(|line| !line.starts_with([' ', '\t'])));
    exception.or(lines.last()).map(|line| line.trim())
}
