//! Points in time: numbers on some clock, or dates. A date without a zone is taken as UTC.

use jiff::civil;
use jiff::tz::Offset;

use super::TraceError;
use super::columns::Column;
use super::numbers::{numbers, spelt};
use super::table::Cell;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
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
    let open = || cells.iter().zip(written).filter(|(_, date)| date.order_is_open);
    if let Some((_, date)) = open().find(|(_, date)| date.month > 12 || date.day > 12) {
        return Ok(date.month > 12);
    }
    let one_day = written.windows(2).all(|pair| (pair[0].month, pair[0].day) == (pair[1].month, pair[1].day));
    match open().find(|(_, date)| date.month != date.day) {
        Some((cell, _)) if !one_day => {
            Err(cell.error(column, "could have the day or the month first; write dates as 2026-01-31"))
        }
        _ => Ok(false),
    }
}

struct Written {
    year: i16,
    month: i8,
    day: i8,
    /// It is written as `01/02/2026`, so `month` and `day` may be the other way round.
    order_is_open: bool,
    time: civil::Time,
    offset: Offset,
}

impl Written {
    fn parse(text: &str) -> Option<Written> {
        let text = text.to_lowercase();
        let colon = text.find(':')?;
        let clock_at = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let after = &text[clock_at..];
        let (clock, rest) =
            after.split_at(after.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(after.len()));
        let mut date = text[..clock_at].trim_end_matches(" at ").to_owned();
        if date.strip_suffix('t').is_some_and(|date| date.ends_with(|c: char| c.is_ascii_digit())) {
            date.pop();
        }

        let (mut half_of_day, mut offset) = (None, Offset::UTC);
        for word in rest.split_whitespace() {
            match word.trim_start_matches("utc").trim_start_matches("gmt") {
                "" | "z" => {}
                "am" | "a.m." => half_of_day = Some(0),
                "pm" | "p.m." => half_of_day = Some(12),
                zone if zone.starts_with(['+', '-']) => offset = offset_of(zone)?,
                // The output of `date` ends with the year.
                year => date += &format!(" {}", year.parse::<u16>().ok()?),
            }
        }
        let (hour, rest) = clock.split_once(':')?;
        let hour: u8 = hour.parse().ok()?;
        let hour = half_of_day.map_or(hour, |half| hour % 12 + half);
        let time = format!("{hour:02}:{rest}").parse().ok()?;

        let (mut named_month, mut numbers) = (None, Vec::new());
        for word in date.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
            if let Some(month) = MONTHS.iter().position(|month| word.starts_with(month)) {
                named_month = Some(month as i16 + 1);
            } else if !WEEKDAYS.iter().any(|day| word.starts_with(day)) {
                numbers.push(word.trim_end_matches(['s', 't', 'n', 'd', 'r', 'h']).parse::<i16>().ok()?);
            }
        }
        let (year, month, day, order_is_open) = match (named_month, &numbers[..]) {
            (Some(month), &[year @ 1000..=9999, day] | &[day, year]) => (year, month, day, false),
            (None, &[year @ 1000..=9999, month, day]) => (year, month, day, false),
            (None, &[day, month, year]) if date.contains('.') => (year, month, day, false),
            (None, &[month, day, year]) => (year, month, day, true),
            _ => return None,
        };
        let year = if year < 100 { year + 2000 } else { year };
        Some(Written { year, month: month.try_into().ok()?, day: day.try_into().ok()?, order_is_open, time, offset })
    }

    fn millis(&self, day_first: bool) -> Option<f64> {
        let (month, day) =
            if day_first && self.order_is_open { (self.day, self.month) } else { (self.month, self.day) };
        let at = self.offset.to_timestamp(civil::Date::new(self.year, month, day).ok()?.to_datetime(self.time)).ok()?;
        (self.year > 1970).then(|| at.as_millisecond() as f64)
    }
}

/// `+01:00`, `-0500` or `+1`.
fn offset_of(zone: &str) -> Option<Offset> {
    let digits = zone[1..].replace(':', "");
    let number = i32::from(digits.parse::<u16>().ok()?);
    let minutes = if digits.len() > 2 { number / 100 * 60 + number % 100 } else { number * 60 };
    Offset::from_seconds(if zone.starts_with('-') { -minutes * 60 } else { minutes * 60 }).ok()
}
