//! A date with its time of day. jiff reads each part, by the first of a list of formats that fits.

use jiff::civil;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::Offset;

/// A date's words are joined with hyphens first, whatever stood between them.
const DATES: [&str; 7] = ["%Y-%m-%d", "%Y-%b-%d", "%Y-%d-%b", "%b-%d-%Y", "%b-%d-%y", "%d-%b-%Y", "%d-%b-%y"];
const DAY_FIRST: [&str; 2] = ["%d-%m-%Y", "%d-%m-%y"];
const MONTH_FIRST: [&str; 2] = ["%m-%d-%Y", "%m-%d-%y"];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%H:%M:%S%.f%p", "%H:%M%p"];
const OFFSETS: [&str; 2] = ["%z", "%:::z"];

/// The two dates differ where it is written as `01/02/2026`, and one is missing where it is `13/01/2026`.
pub struct Written {
    pub if_day_first: Option<civil::Date>,
    pub if_month_first: Option<civil::Date>,
    time: civil::Time,
    offset: Offset,
}

impl Written {
    pub fn parse(text: &str) -> Option<Written> {
        let text = text.to_lowercase();
        let (date, rest) = text.split_at(text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let (clock, rest) = rest.split_at(rest.find(|c| !"0123456789:.,".contains(c)).unwrap_or(rest.len()));
        let mut words: Vec<&str> = date.split(|c: char| !c.is_alphanumeric()).filter_map(word_of_date).collect();
        let (mut clock, mut offset) = (clock.replace(',', "."), Offset::UTC);
        for word in rest.split_whitespace() {
            match word.trim_start_matches("utc").trim_start_matches("gmt") {
                "" | "z" => {}
                "am" | "a.m." | "pm" | "p.m." => clock += &word.replace('.', ""),
                zone if zone.starts_with(['+', '-']) => offset = offset_of(zone)?,
                // The output of `date` ends with the year.
                year => words.push(year),
            }
        }
        // `%Y` would take the 26 of `1/13/26` for a year.
        let (is_dotted, date) = (date.contains('.'), words.join("-"));
        let read = |formats: &[&str]| first(formats, &date, |read| read.to_date().ok().filter(|it| it.year() > 1970));
        let certain = read(&DATES).or_else(|| is_dotted.then(|| read(&DAY_FIRST))?);
        let [if_day_first, if_month_first] =
            [DAY_FIRST, MONTH_FIRST].map(|formats| certain.or_else(|| (!is_dotted).then(|| read(&formats))?));
        let time = first(&CLOCKS, &clock, |read| read.to_time().ok())?;
        if_day_first.or(if_month_first).map(|_| Written { if_day_first, if_month_first, time, offset })
    }

    pub fn millis(&self, day_first: bool) -> Option<f64> {
        let date = if day_first { self.if_day_first } else { self.if_month_first }?;
        Some(self.offset.to_timestamp(date.to_datetime(self.time)).ok()?.as_millisecond() as f64)
    }
}

fn first<T>(formats: &[&str], text: &str, take: impl Fn(BrokenDownTime) -> Option<T>) -> Option<T> {
    formats.iter().find_map(|format| take(strtime::parse(format, text).ok()?))
}

/// `13th` and the `13t` of ISO 8601 are `13`, and `september` is `sep`. A weekday and `at` say nothing.
fn word_of_date(word: &str) -> Option<&str> {
    if word.starts_with(|c: char| c.is_ascii_digit()) {
        return Some(word.trim_end_matches(['s', 't', 'n', 'd', 'r', 'h']));
    }
    let short = word.get(..3).unwrap_or(word);
    (!["", "at"].contains(&short) && strtime::parse("%a", short).is_err()).then_some(short)
}

/// `+01:00`, `-0500` or `+1`. jiff wants two digits of hours.
fn offset_of(zone: &str) -> Option<Offset> {
    let (sign, digits) = (&zone[..1], zone[1..].replace(':', ""));
    first(&OFFSETS, &format!("{sign}{}{digits}", "0".repeat(digits.len() % 2)), |read| read.offset())
}
