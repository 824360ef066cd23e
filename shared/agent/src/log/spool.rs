//! A file of log lines, written at one end and sent from the other.
//!
//! It opens with the offset of the first unsent line, in eight bytes. Each line is `MILLISECONDS TEXT`.

use std::fmt::Write;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use spillway_aws::logs::NOTE;
use spillway_engine::basics::text::clip;
use spillway_engine::basics::time::Time;
use tokio::sync::Notify;

use crate::base::disk::open_plain;
use crate::base::{Clock, lock};

const HEADER: u64 = 8;
/// A longer line of output is logged in pieces.
pub const LONGEST_LINE: usize = 16 * 1024;
/// Well within CloudWatch's 1 MB and 10,000 events a call, because a batch is held in memory several times over.
const BATCH_BYTES: u64 = 192 * 1024;
const BATCH_LINES: usize = 4000;
/// CloudWatch refuses a batch that spans a day.
const BATCH_MILLIS: u64 = 3_600_000;

pub struct Spool {
    path: PathBuf,
    pub clock: Clock,
    marks: Mutex<Marks>,
    /// Rung when there is more to send, and when all has been sent.
    pub grown: Notify,
    pub shipped: Notify,
}

struct Marks {
    /// Open only while lines are written, so that logs that wait out an outage do not use up descriptors.
    writer: Option<File>,
    closed: bool,
    used: bool,
    sent: u64,
    written: u64,
    /// Bytes that there was no room for, and that the log does not mention yet.
    lost: u64,
}

pub struct Batch {
    pub lines: Vec<(Time, String)>,
    end: u64,
}

impl Spool {
    fn new(path: PathBuf, clock: Clock, marks: Marks) -> Spool {
        Spool { path, clock, marks: Mutex::new(marks), grown: Notify::new(), shipped: Notify::new() }
    }

    pub fn create(path: PathBuf, clock: Clock) -> Spool {
        Spool::new(
            path,
            clock,
            Marks { writer: None, closed: false, used: false, sent: HEADER, written: HEADER, lost: 0 },
        )
    }

    pub fn left_at(path: PathBuf, clock: Clock) -> Spool {
        let mut header = [0; HEADER as usize];
        let length = open_plain(&path).and_then(|file| file.read_exact_at(&mut header, 0).and(file.metadata()));
        let written = length.map_or(HEADER, |found| found.len());
        let sent = u64::from_le_bytes(header).clamp(HEADER, written);
        Spool::new(path, clock, Marks { writer: None, closed: true, used: true, sent, written, lost: 0 })
    }

    fn open(&self) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&self.path)
    }

    /// The lines must hold no line break.
    pub fn append<'a>(&self, lines: impl IntoIterator<Item = &'a str>) {
        let (now, mut text) = (self.clock.now().0, String::new());
        let marks = &mut *lock(&self.marks);
        if marks.lost > 0 {
            let _ = writeln!(text, "{now} {NOTE}dropped {} bytes of log for want of room", marks.lost);
        }
        let notice = text.len();
        for line in lines {
            // Each byte that is not UTF-8 has become three.
            let _ = writeln!(text, "{now} {}", clip(line, 3 * LONGEST_LINE));
        }
        if marks.closed || text.is_empty() {
            return;
        }
        marks.used = true;
        marks.writer = marks.writer.take().or_else(|| self.open().ok());
        if marks.writer.as_ref().is_some_and(|file| file.write_all_at(text.as_bytes(), marks.written).is_ok()) {
            (marks.written, marks.lost) = (marks.written + text.len() as u64, 0);
            self.grown.notify_one();
        } else {
            marks.lost += (text.len() - notice) as u64;
        }
    }

    pub fn count_lost(&self, bytes: usize) {
        lock(&self.marks).lost += bytes as u64;
    }

    pub fn close(&self) {
        let marks = &mut *lock(&self.marks);
        (marks.closed, marks.writer) = (true, None);
        self.grown.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.marks).closed
    }

    pub fn is_unused(&self) -> bool {
        !lock(&self.marks).used
    }

    pub fn unsent(&self) -> u64 {
        let marks = lock(&self.marks);
        marks.written - marks.sent
    }

    /// The next lines to send, in order of time even if the clock was set back.
    pub fn next_batch(&self) -> io::Result<Batch> {
        let start = lock(&self.marks).sent;
        let mut bytes = vec![0; self.unsent().min(BATCH_BYTES) as usize];
        open_plain(&self.path)?.read_exact_at(&mut bytes, start)?;
        let mut batch = Batch { lines: Vec::new(), end: start };
        for line in bytes.split_inclusive(|byte| *byte == b'\n').take(BATCH_LINES) {
            // A line without its end is cut by the batch's size, unless a crash left it so.
            if !line.ends_with(b"\n") && batch.end > start {
                break;
            }
            let text = String::from_utf8_lossy(line);
            if let Some((Ok(at), text)) = text.split_once(' ').map(|(at, text)| (at.parse().map(Time), text)) {
                if batch.lines.first().is_some_and(|(first, _)| at.0.abs_diff(first.0) > BATCH_MILLIS) {
                    break;
                }
                let at = batch.lines.last().map_or(at, |(last, _)| at.max(*last));
                batch.lines.push((at, text.trim_end_matches('\n').to_owned()));
            }
            batch.end += line.len() as u64;
        }
        Ok(batch)
    }

    /// A file that has all been sent starts again, so a log that never ends does not fill the disk.
    pub fn note_sent(&self, batch: &Batch) {
        let marks = &mut *lock(&self.marks);
        marks.sent = batch.end;
        let Ok(file) = self.open() else { return };
        if marks.sent == marks.written && file.set_len(HEADER).is_ok() {
            (marks.sent, marks.written) = (HEADER, HEADER);
        }
        let _ = file.write_all_at(&marks.sent.to_le_bytes(), 0);
    }

    pub fn discard(&self) {
        self.close();
        let _ = fs::remove_file(&self.path);
        self.shipped.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(spool: &Spool) -> Vec<String> {
        let batch = spool.next_batch().unwrap();
        spool.note_sent(&batch);
        batch.lines.into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn a_restart_sends_the_rest_and_only_the_rest() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let lines: Vec<String> = (0..BATCH_LINES + 2).map(|number| number.to_string()).collect();
        let spool = Spool::create(path.clone(), Clock::default());
        spool.append(lines.iter().map(String::as_str));
        assert_eq!(take(&spool), lines[..BATCH_LINES]);

        let spool = Spool::left_at(path, Clock::default());
        assert_eq!(take(&spool), lines[BATCH_LINES..]);
        assert_eq!(spool.unsent(), 0);
    }

    #[test]
    fn a_batch_is_in_order_and_spans_less_than_a_day() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        fs::write(&path, "\0".repeat(8) + "9 a\n5 b\ndamaged\n90000000 c\n90000001 cut sho").unwrap();
        let spool = Spool::left_at(path, Clock::default());
        assert_eq!(spool.next_batch().unwrap().lines, [(Time(9), "a".into()), (Time(9), "b".into())]);
        assert_eq!([take(&spool), take(&spool), take(&spool)], [&["a", "b"][..], &["c"], &["cut sho"]]);
    }
}
