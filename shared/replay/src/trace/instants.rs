//! Points in time: numbers on some clock, or dates. A date without a zone is taken as UTC.

use super::TraceError;
use super::columns::Column;
use super::dates::Written;
use super::numbers::{numbers, spelt};
use super::table::Cell;

/// Unix seconds from 2001 to 2096. A number in this range, or a thousand times it, is taken as a Unix time.
const UNIX_SECONDS: std::ops::Range<f64> = 1e9..4e9;
/// Days since 1900, from 2000 to 2050.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 36_526.0..54_789.0;
const HOW_TO_WRITE: &str = "write seconds, or a date such as 2026-01-31T09:00:00Z";

pub struct Instants {
    pub millis: Vec<i64>,
    /// They count from the Unix epoch.
    pub dated: bool,
    /// The file gave them as numbers.
    pub numeric: bool,
}

/// The first cell decides between numbers and dates.
pub fn read(column: &Column, cells: &[Cell]) -> Result<Instants, TraceError> {
    let numbers = numbers(column, cells)?;
    let unreadable = |cell: &Cell| match cells.first().filter(|first| first.line != cell.line) {
        Some(first) => cell.error(column, format!("is not a time like that of line {}; {HOW_TO_WRITE}", first.line)),
        None => cell.error(column, format!("is not a time; {HOW_TO_WRITE}")),
    };
    let each = |read: &dyn Fn(usize, &Cell) -> Option<f64>| -> Result<Vec<f64>, TraceError> {
        cells.iter().enumerate().map(|(index, cell)| read(index, cell).ok_or_else(|| unreadable(cell))).collect()
    };
    let rounded = |values: Vec<f64>, unit: f64| values.iter().map(|value| (value * unit).round() as i64).collect();
    let Some(first) = cells.first() else { return Ok(Instants { millis: Vec::new(), dated: false, numeric: false }) };

    if let Some(number) = numbers[0] {
        let values = each(&|index, _| numbers[index].filter(|number| number.abs() < 4e18))?;
        let fractions = || values.iter().any(|value| value.fract() != 0.0);
        if column.unit.is_none() && values.iter().all(|value| SPREADSHEET_DAYS.contains(value)) && fractions() {
            let fix =
                "may be a spreadsheet's day number; format the column as a date, or end its name in _s for seconds";
            return Err(first.error(column, fix));
        }
        let is_unix = |unit: &f64| UNIX_SECONDS.contains(&(number * unit / 1e3));
        let unit = column.unit.or_else(|| [1e3, 1.0, 1e-3, 1e-6].into_iter().find(is_unix)).unwrap_or(1e3);
        let dated = values.iter().all(|value| UNIX_SECONDS.contains(&(value * unit / 1e3)));
        return Ok(Instants { millis: rounded(values, unit), dated, numeric: true });
    }
    if Written::parse(first.text).is_none() && spelt(first.text, column).is_some() {
        let values = each(&|_, cell| spelt(cell.text, column))?;
        return Ok(Instants { millis: rounded(values, 1.0), dated: false, numeric: false });
    }
    let written: Vec<Written> =
        cells.iter().map(|cell| Written::parse(cell.text).ok_or_else(|| unreadable(cell))).collect::<Result<_, _>>()?;
    let day_first = day_first(column, cells, &written)?;
    let values = each(&|index, _| written[index].millis(day_first))?;
    Ok(Instants { millis: rounded(values, 1.0), dated: true, numeric: false })
}

/// Some date of the column must show whether `01/02` is in January or February, unless it makes no difference.
fn day_first(column: &Column, cells: &[Cell], written: &[Written]) -> Result<bool, TraceError> {
    if let Some(date) = written.iter().find(|date| date.if_day_first.is_some() != date.if_month_first.is_some()) {
        return Ok(date.if_day_first.is_some());
    }
    let one_day = written.windows(2).all(|pair| pair[0].if_month_first == pair[1].if_month_first);
    match cells.iter().zip(written).find(|(_, date)| date.if_day_first != date.if_month_first) {
        Some((cell, _)) if !one_day => {
            Err(cell.error(column, "could have the day or the month first; write dates as 2026-01-31"))
        }
        _ => Ok(false),
    }
}
