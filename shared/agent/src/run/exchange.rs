//! The files through which a trial gets its input and gives its output and progress.
//!
//! The trial owns what it writes, and the agent may be root, so it reads only plain files that belong to the trial.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use spillway_engine::agent::MAX_PROGRESS_MESSAGE;
use spillway_engine::basics::json::Json;
use spillway_engine::basics::text::clip;
use spillway_engine::message::MAX_OUTPUT_BYTES;
use spillway_engine::model::mailbox::{AttemptSpec, Progress};

use super::{Folder, output};
use crate::base::Settings;
use crate::base::disk::open_plain;
use crate::files::{CHECKPOINT_DIR, INPUT_DIR, OUTPUT_DIR};

pub const INPUT: &str = "input.json";
pub const SCRATCH: &str = "scratch";
/// A folder, so that a trial can write its output under another name and then rename it.
const OUT: &str = "out";
pub const OUTPUT: &str = "out/output.json";
pub const PROGRESS: &str = "out/progress";

pub fn lay_out(settings: &Settings, spec: &AttemptSpec, folder: &Folder) -> io::Result<()> {
    let user = settings.user.as_ref();
    if !spec.task.resident {
        folder.add_file(INPUT, spec.input.text(), user)?;
        folder.add_folder(OUT, user)?;
    }
    [SCRATCH, INPUT_DIR, OUTPUT_DIR, CHECKPOINT_DIR].iter().try_for_each(|name| folder.add_folder(name, user))
}

fn open(folder: &Folder, name: &str) -> io::Result<File> {
    let file = open_plain(&folder.path.join(name))?;
    let is_own = file.metadata()?.uid() == folder.path.join(OUT).metadata()?.uid();
    if is_own { Ok(file) } else { Err(io::Error::other("it is not a plain file of the trial's own")) }
}

pub fn read_output(folder: &Folder) -> Result<Option<Json>, String> {
    let mut bytes = Vec::new();
    // Room for a byte order mark and a line ending around the largest output, and for one byte more.
    match open(folder, OUTPUT).and_then(|file| file.take(MAX_OUTPUT_BYTES as u64 + 6).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("the output cannot be read: {error}")),
        Ok(length) if length > MAX_OUTPUT_BYTES + 5 => Err(output::too_large()),
        Ok(_) => output::parse(&bytes),
    }
}

/// The last line counts, so a trial may overwrite the file or append to it.
pub fn read_progress(folder: &Folder) -> Option<Progress> {
    const WINDOW: u64 = 4096;
    let (mut file, mut bytes) = (open(folder, PROGRESS).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(WINDOW))).ok()?;
    file.take(WINDOW).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    text.trim_start_matches('\u{feff}').lines().map(str::trim).rfind(|line| !line.is_empty()).map(parse_progress)
}

/// `0.4`, `40%` or `2/5`, then any words; or words alone.
fn parse_progress(line: &str) -> Progress {
    let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let number = |text: &str| text.parse::<f64>().ok();
    let (part, whole) =
        first.strip_suffix('%').map(|part| (part, "100")).or(first.split_once('/')).unwrap_or((first, "1"));
    match progress(number(part).zip(number(whole)).map(|(part, whole)| part / whole), Some(rest)) {
        Progress { fraction: None, .. } => progress(None, Some(line)),
        progress => progress,
    }
}

pub fn progress(fraction: Option<f64>, message: Option<&str>) -> Progress {
    let message = message.map(|message| clip(message.trim(), MAX_PROGRESS_MESSAGE));
    Progress {
        fraction: fraction.filter(|fraction| (0.0..=1.0).contains(fraction)),
        message: message.filter(|message| !message.is_empty()).map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_read_as_people_write_it() {
        for (line, fraction, message) in [
            ("0.4", Some(0.4), None),
            ("40% epoch 2", Some(0.4), Some("epoch 2")),
            ("2/5\tframes", Some(0.4), Some("frames")),
            ("loading the model", None, Some("loading the model")),
            ("17 files left", None, Some("17 files left")),
            ("0/0", None, Some("0/0")),
            ("NaN", None, Some("NaN")),
        ] {
            assert_eq!(parse_progress(line), Progress { fraction, message: message.map(str::to_owned) }, "{line}");
        }
    }
}
