//! Numbers and lengths of time. Whether a comma is a decimal mark is decided for a whole column, never cell by cell.

use super::TraceError;
use super::columns::Column;
use super::table::Cell;

/// Marks that only ever separate thousands. U+FFFD is what is left of Latin-1's no-break space.
const GROUPING: [char; 7] = [' ', '\u{a0}', '\u{fffd}', '\u{202f}', '\'', '’', '_'];

pub fn is_number(text: &str) -> bool {
    let digits: String = text.chars().filter(|c| !GROUPING.contains(c) && !".,".contains(*c)).collect();
    digits.replace('−', "-").parse::<f64>().is_ok_and(f64::is_finite)
}

/// The decimal mark that this number shows, if it does. `1,234` shows none.
fn decimal_mark_of(text: &str) -> Option<char> {
    let at = text.rfind(['.', ','])?;
    let (whole, mark, fraction) =
        (text[..at].trim_start_matches(['-', '+']), char::from(text.as_bytes()[at]), &text[at + 1..]);
    if whole.contains(mark) {
        return Some(if mark == '.' { ',' } else { '.' });
    }
    let could_group = fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    (!could_group).then_some(mark)
}

fn decimal_mark(column: &Column, cells: &[Cell]) -> Result<char, TraceError> {
    let marked = || cells.iter().filter(|cell| cell.text.contains(['.', ',']) && is_number(cell.text));
    let mut shown = marked().filter_map(|cell| Some((cell, decimal_mark_of(cell.text)?)));
    match (shown.next(), marked().next()) {
        (Some((first, mark)), _) => match shown.find(|(_, other)| *other != mark) {
            Some((cell, _)) => Err(cell.error(column, format!("has another decimal mark than line {}", first.line))),
            None => Ok(mark),
        },
        (None, Some(cell)) if !column.between_commas || cell.text.contains(',') && marked().count() == cells.len() => {
            let fix = "could have a decimal mark or a thousands separator; save it without thousands separators, with \
                       commas between the columns";
            Err(cell.error(column, fix))
        }
        _ => Ok('.'),
    }
}

/// For each cell, its number if it is one.
pub fn numbers(column: &Column, cells: &[Cell]) -> Result<Vec<Option<f64>>, TraceError> {
    let mark = decimal_mark(column, cells)?;
    let number = |cell: &Cell| {
        let (whole, fraction) = cell.text.split_once(mark).unwrap_or((cell.text, ""));
        let mut groups = whole.split(|c| GROUPING.contains(&c) || ".,".contains(c));
        let mut plain = groups.next()?.replace('−', "-");
        for group in groups {
            plain += Some(group).filter(|group| group.len() == 3)?;
        }
        let plain = if fraction.is_empty() { plain } else { format!("{plain}.{fraction}") };
        plain.parse::<f64>().ok().filter(|number| number.is_finite())
    };
    Ok(cells.iter().map(number).collect())
}

/// In milliseconds.
pub fn durations(column: &Column, cells: &[Cell]) -> Result<Vec<i64>, TraceError> {
    let read = |(cell, number): (&Cell, Option<f64>)| {
        let millis = number.map(|number| number * column.unit.unwrap_or(1e3)).or_else(|| spelt(cell.text, column));
        millis.map(|millis| millis.round() as i64).ok_or_else(|| match cell.text.matches(':').count() {
            1 => cell.error(column, "could be hours or minutes; write it as HH:MM:SS"),
            _ => cell.error(column, "is not a run time; write seconds, HH:MM:SS or a form such as 5m 30s"),
        })
    };
    cells.iter().zip(numbers(column, cells)?).map(read).collect()
}

/// The milliseconds of `1-02:03:04`, `1 days 02:03:04`, `5m 30s` or `PT5M30S`.
pub fn spelt(text: &str, column: &Column) -> Option<f64> {
    if !text.contains(':') {
        let span: jiff::Span = text.parse().ok()?;
        return span.total(jiff::SpanTotal::from(jiff::Unit::Millisecond).days_are_24_hours()).ok();
    }
    let (days, clock) = match text.rsplit_once(['-', ' ']) {
        Some((days, clock)) => (days.trim_end_matches(['d', 'a', 'y', 's', ',', ' ']).parse::<u32>().ok()?, clock),
        None => (0, text),
    };
    let whole = |part: &str| part.parse::<u32>().ok().map(f64::from);
    let (hours, minutes, seconds) = match clock.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes, seconds] => (whole(hours)?, whole(minutes)?, seconds),
        [minutes, seconds] if column.is_slurms() => (0.0, whole(minutes)?, seconds),
        _ => return None,
    };
    let seconds = seconds.replace(',', ".").parse::<f64>().ok().filter(|seconds| (0.0..60.0).contains(seconds))?;
    (minutes < 60.0).then(|| (((f64::from(days) * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds) * 1e3)
}
