//! A CSV file as people save it. Where it could mean two things it is refused, with the line and the fix.

use std::collections::BTreeSet;

use serde_json::value::RawValue;
use spillway_engine::basics::text::{count, quote};

use super::super::object::Object;
use super::rows::Rows;
use super::value;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows show which separator a file has.
const SAMPLE: usize = 50;
const MOST_TITLES: usize = 10;

struct Record<'a> {
    line: usize,
    fields: csv::StringRecord,
    raw: &'a str,
    /// An empty line comes next.
    is_set_apart: bool,
}

struct Header {
    line: usize,
    names: Vec<String>,
    /// The file has spaces around its separators, which are no part of the values.
    is_padded: bool,
    separator: u8,
}

/// `as_text` names the columns whose cells are never numbers. An empty cell is null, unless `defaults` has its key.
pub fn read(bytes: &[u8], as_text: &[String], defaults: &Object) -> Rows {
    let text = match text_of(bytes) {
        Ok(text) => text,
        Err((line, problem)) => return Rows::refused(line, problem),
    };
    let separator = separator(text);
    let mut records = from_header(text, separator);
    let Some(header) = records.next() else { return Rows::default() };
    let header = match Header::new(&header, separator) {
        Ok(header) => header,
        Err(problem) => return Rows::refused(header.line, problem),
    };
    let mut rows = Rows::default();
    let mut records = records.filter(|record| !header.is_repeated_in(record));
    records.all(|record| rows.add(record.line, header.row(&record, as_text, defaults)));
    if header.line > 1 {
        rows.notes.push(format!("line {} is taken as the header", header.line));
    }
    rows.notes.extend(sum_at_the_end(&rows));
    rows.notes.extend(header.names.iter().filter_map(|name| mixture(&rows, name)).collect::<Vec<_>>());
    rows
}

fn text_of(bytes: &[u8]) -> Result<&str, (usize, &'static str)> {
    let line_at = |end: usize| 1 + bytes[..end].iter().filter(|byte| **byte == b'\n').count();
    match bytes {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => Err((1, "this is a workbook; save it as CSV")),
        [0x1f, 0x8b, ..] => Err((1, "the file is compressed; pipe it through `gunzip` first")),
        _ => match std::str::from_utf8(bytes).map(|text| text.trim_end_matches(['\0', '\u{1a}'])) {
            Ok(text) if text.contains('\0') => Err((1, "this is not text in UTF-8; save the file as CSV in UTF-8")),
            Ok(text) => Ok(text),
            Err(error) => Err((line_at(error.valid_up_to()), "this is not UTF-8; save the file as CSV in UTF-8")),
        },
    }
}

/// The one that splits the header, and gives most rows the header's width. For a single column it is the comma.
fn separator(text: &str) -> u8 {
    let fit = |separator: &u8| {
        let mut records = from_header(text, *separator);
        let width = records.next().map_or(0, |header| header.fields.len());
        (width > 1).then(|| (records.take(SAMPLE).filter(|record| record.fields.len() == width).count(), width))
    };
    SEPARATORS.into_iter().rev().max_by_key(fit).unwrap_or(b',')
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = Record<'_>> {
    let mut reader = csv::ReaderBuilder::new();
    let mut reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let is_break = |c: char| c == '\r' || c == '\n';
    let breaks = |text: &str| text.matches(if text.contains('\n') { '\n' } else { '\r' }).count();
    let (mut end, mut line) = (0, 1);
    std::iter::from_fn(move || {
        let mut fields = csv::StringRecord::new();
        // Text in memory gives no errors when rows may differ in length.
        reader.read_record(&mut fields).ok().filter(|found| *found)?;
        let read = text.get(end..reader.position().byte() as usize)?.trim_end_matches(is_break);
        let raw = read.trim_start_matches(is_break);
        let first = line + breaks(&read[..read.len() - raw.len()]);
        (end, line) = (end + read.len(), first + breaks(raw));
        let gap = &text[end..text.len() - text[end..].trim_start_matches(is_break).len()];
        Some(Record { line: first, fields, raw, is_set_apart: breaks(gap) > 1 })
    })
}

/// The header, and the rows that hold something. Lone cells above it are titles only if something sets them apart,
/// since one may as well head a single column whose values hold the separator.
fn from_header(text: &str, separator: u8) -> impl Iterator<Item = Record<'_>> {
    let is_remark = |record: &Record| record.raw.starts_with("# ") || record.raw.starts_with("sep=");
    let filled = || {
        let unfenced = records(text, separator).filter(|record| !record.is_fence());
        unfenced.skip_while(move |it| it.width() == 0 || is_remark(it))
    };
    let top = Vec::from_iter(filled().take(MOST_TITLES + 1));
    let titles = top.iter().position(|record| record.width() > 1).filter(|titles| {
        top[..*titles].last().is_some_and(|last| last.is_set_apart || last.width() < last.fields.len())
    });
    filled().skip(titles.unwrap_or(0)).filter(|record| record.width() > 0)
}

impl Record<'_> {
    /// Around a table that was copied from Markdown.
    fn is_fence(&self) -> bool {
        matches!(self.raw.trim(), "```" | "```csv" | "```tsv")
    }

    /// Up to its last cell that holds something.
    fn width(&self) -> usize {
        self.fields.len() - self.fields.iter().rev().take_while(|field| field.trim().is_empty()).count()
    }
}

impl Header {
    fn new(record: &Record, separator: u8) -> Result<Header, String> {
        let names = Vec::from_iter(record.fields.iter().take(record.width()).map(|name| bare(name).to_owned()));
        if let Some(name) = names.iter().find(|name| value::number(name).is_some()) {
            return Err(format!("{} is no name for a column; put a line that names the columns first", quote(name)));
        }
        let mut seen = BTreeSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Err(format!("two columns are named {}; rename or remove one", quote(name)));
        }
        let is_padded = record.fields.iter().skip(1).any(|name| name.starts_with(' '));
        Ok(Header { line: record.line, names, is_padded, separator })
    }

    /// As in files that were joined.
    fn is_repeated_in(&self, record: &Record) -> bool {
        self.names.len() > 1 && record.fields.iter().take(record.width()).map(bare).eq(&self.names)
    }

    fn row(&self, record: &Record, as_text: &[String], defaults: &Object) -> Result<Object, String> {
        if record.raw.contains(['\r', '\n']) && record.raw.matches('"').count() % 2 == 1 {
            return Err("it opens a quote and does not close it".into());
        }
        let (names, line) = (self.names.len(), self.line);
        let mismatch = |found, fix| {
            Err(format!("it has {}, but the header on line {line} has {names}; {fix}", count(found, "field")))
        };
        if record.width() > names {
            return mismatch(
                record.width(),
                "put quotes around a value that holds the separator, and no title above the header",
            );
        } else if record.fields.len() < names {
            return mismatch(record.fields.len(), "give it a field for each column, or remove it");
        }
        let mut row = Object::default();
        for (column, (name, cell)) in self.names.iter().zip(&record.fields).enumerate() {
            let cell = if self.is_padded { cell.trim() } else { cell };
            match name.as_str() {
                // pandas and R write their row numbers there.
                "" if cell.trim().is_empty() || (column == 0 && cell.trim().parse::<u64>().is_ok()) => {}
                "" => return Err(format!("{} is in column {}, which has no name", quote(cell), column + 1)),
                _ if cell.is_empty() && defaults.has(name) => {}
                _ if cell.is_empty() => row.0.push((name.clone(), RawValue::NULL.to_owned())),
                _ if as_text.contains(name) => row.0.push((name.clone(), value::text(cell))),
                _ => row.0.push((name.clone(), self.value(name, cell)?)),
            }
        }
        Ok(row)
    }

    /// A spreadsheet separates by semicolons where the comma is the decimal mark.
    fn value(&self, name: &str, cell: &str) -> Result<Box<RawValue>, String> {
        let parts = cell.trim().split_once(',').filter(|_| self.separator == b';');
        let decimal = parts.and_then(|(whole, fraction)| value::number(&format!("{whole}.{fraction}")));
        let (Some((whole, fraction)), Some(decimal)) = (parts, decimal) else { return Ok(value::typed(cell)) };
        let whole = whole.trim_start_matches('-');
        if fraction.len() == 3 && (1..=3).contains(&whole.len()) && whole != "0" && !fraction.contains(['e', 'E']) {
            let (cell, name, thousands) = (quote(cell), quote(name), decimal.replace('.', ""));
            return Err(format!("{cell} in column {name} may be {decimal} or {thousands}; write one of those"));
        }
        Ok(value::typed(&decimal))
    }
}

/// Each file of several that were joined has its own byte order mark.
fn bare(name: &str) -> &str {
    name.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{200b}\"".contains(c))
}

/// A spreadsheet's last row may add up the others, or be a trial like them.
fn sum_at_the_end(rows: &Rows) -> Option<String> {
    let (line, row) = rows.rows.last()?;
    let label = serde_json::from_str::<String>(row.0.first()?.1.get()).ok()?;
    let is_sum = ["total", "totals", "grand total", "sum"].contains(&label.trim().to_lowercase().as_str());
    is_sum.then(|| format!("line {line} begins with {}, and is a trial too; remove it if it is a sum", quote(&label)))
}

/// A number that is spelt in some other way would else reach the command as text unnoticed.
fn mixture(rows: &Rows, name: &str) -> Option<String> {
    let cells = rows.rows.iter().filter_map(|(line, row)| Some((line, row.0.iter().find(|it| it.0 == name)?.1.get())));
    cells.clone().find(|(_, json)| !json.starts_with(['"', 'n']))?;
    let (line, text) = cells.clone().find(|(_, json)| json.starts_with('"'))?;
    let text = quote(&serde_json::from_str::<String>(text).ok()?);
    Some(format!(
        "column {} is text only in some rows, such as {text} on line {line}; --text makes all of it text",
        quote(name)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(file: &str) -> Rows {
        read(file.as_bytes(), &["version".into()], &Object::parse(r#"{"given":1}"#).unwrap())
    }

    fn inputs(file: &str) -> String {
        let Rows { rows, problems, .. } = rows(file);
        assert_eq!(problems, [], "{file}");
        rows.iter().map(|(_, row)| row.text()).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for file in [
            "lr,who\n0.5,007\n2,a b",
            "lr,who,,\r\n0.5,007,,\r\n,,,\r\n2,\"a b\",,\r\n\r\n",
            "lr,who\r0.5,007\r2,a b\r",
            "sep=;\nlr;who\n0,5;007\n2;a b\n",
            "My sweep\nof May\n\nlr\twho\n0.5\t007\n2\ta b\n",
            "My sweep,\nlr, who\n0.5, 007\n2, a b\n",
            "# made by hand, in May\nlr|who\n0.5|007\n\u{feff}lr|who\n2|a b\n",
            "```csv\nlr,who\n0.5,007\n2,a b\n```\n",
            ",lr,who\n0,0.5,007\n1,2,a b\n",
        ] {
            assert_eq!(inputs(file), r#"{"lr":0.5,"who":"007"}{"lr":2,"who":"a b"}"#, "{file}");
        }
    }

    #[test]
    fn text_stays_as_it_is_and_an_empty_cell_gives_way_to_a_default() {
        let file = "say,version,given,other\n\" =a,\"\"b\"\"\n\nc\",3.10,,\n";
        assert_eq!(inputs(file), r#"{"say":" =a,\"b\"\n\nc","version":"3.10","other":null}"#);
        assert_eq!(inputs("say\na;b\n\"c,d\"\n"), r#"{"say":"a;b"}{"say":"c,d"}"#);
        assert!(rows("n\n1\n\"1,234\"\n").notes[0].contains("\"1,234\" on line 3"));
        assert!(rows("who,n\na,1\nTotal,1\n").notes[0].contains("line 3 begins with \"Total\""));
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        for (file, line, cause) in [
            ("say\nhello, you\n", 2, "put quotes around"),
            ("a,b\r\n\r\n\"1\r\n2\",3\r\n4\r\n", 5, "it has 1 field,"),
            ("a,b\n1,\"x\n2,y\n", 2, "does not close"),
            ("0.1,a\n0.2,b\n", 1, "names the columns"),
            ("a,b,a\n1,2,3\n", 1, "two columns"),
            ("a,,b\n1,2,3\n", 2, "has no name"),
            ("a;b\n1,250;x\n", 2, "1.250 or 1250"),
            ("PK\x03\x04", 1, "workbook"),
        ] {
            let problems = rows(file).problems;
            assert!(matches!(&problems[..], [(at, why)] if *at == line && why.contains(cause)), "{file}: {problems:?}");
        }
    }
}
