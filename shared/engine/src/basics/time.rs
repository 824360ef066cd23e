//! Instants as plain numbers, and durations as people write them. The engine never reads a clock.

use std::fmt;
use std::ops::{Add, AddAssign, RangeInclusive, Sub};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// Longer than any setting needs, and short enough that sums of durations cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Milliseconds since the Unix epoch. It displays as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub u64);

impl Time {
    /// Zero if `earlier` is later, as it may be when two clocks disagree.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        let millis = i64::try_from(self.0).unwrap_or(i64::MAX);
        jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX)
    }

    /// Reads RFC 3339.
    pub fn parse(text: &str) -> Option<Time> {
        u64::try_from(text.parse::<jiff::Timestamp>().ok()?.as_millisecond()).ok().map(Time)
    }

    /// The UTC day, as `2026-12-25`.
    pub fn day(self) -> String {
        self.timestamp().to_zoned(jiff::tz::TimeZone::UTC).date().to_string()
    }

    /// The UTC month, as `2026-12`.
    pub fn month(self) -> String {
        self.day()[..7].to_owned()
    }

    pub fn last_midnight(self) -> Time {
        Time(self.0 - self.0 % millis(DAY))
    }

    pub fn next_midnight(self) -> Time {
        self.last_midnight() + DAY
    }

    /// The midnight that ends its UTC month.
    pub fn next_month(self) -> Time {
        let mut day = self.next_midnight();
        while day.month() == self.month() && day < self + DAY * 31 {
            day = day + DAY;
        }
        day
    }

    /// Digits that sort as the times do.
    pub fn sortable(self) -> String {
        format!("{:014}", self.0)
    }
}

impl Add<Duration> for Time {
    type Output = Time;
    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;
    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// A duration for a sentence, in its two largest units: `4m 10s`.
pub fn show(duration: Duration) -> String {
    let secs = duration.as_secs();
    let ((large, large_unit), (small, small_unit)) = match secs {
        0 if !duration.is_zero() => return format!("{}ms", duration.as_millis()),
        0..60 => return format!("{secs}s"),
        60..3600 => ((secs / 60, "m"), (secs % 60, "s")),
        3600..86_400 => ((secs / 3600, "h"), (secs % 3600 / 60, "m")),
        _ => ((secs / 86_400, "d"), (secs % 86_400 / 3600, "h")),
    };
    if small == 0 { format!("{large}{large_unit}") } else { format!("{large}{large_unit} {small}{small_unit}") }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let quoted = crate::basics::text::quote(text);
    // The library panics when it adds terms up to the largest duration, so it is given one at a time.
    let add = |sum: Duration, term| humantime::parse_duration(term).map(|term| sum.saturating_add(term));
    match terms(text.trim()).try_fold(Duration::ZERO, add) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(format!("{quoted} is longer than 100 years")),
        Err(_) => Err(format!("{quoted} is not a duration; write it with a unit, such as \"90s\", \"5m\" or \"2h\"")),
    }
}

/// The first and the last instant of what a person names: a UTC month or day, an instant, or how long before `now`.
pub fn parse_period(text: &str, now: Time) -> Result<RangeInclusive<Time>, String> {
    let midnight = |rest: &str| Time::parse(&format!("{}{rest}T00:00:00Z", text.trim()));
    let up_to = |first: Time, next: Time| first..=next - Duration::from_millis(1);
    let instant = Time::parse(text.trim()).or_else(|| parse_duration(text).ok().map(|back| now - back));
    (instant.map(|at| at..=at))
        .or_else(|| midnight("").map(|day| up_to(day, day.next_midnight())))
        .or_else(|| midnight("-01").map(|month| up_to(month, month.next_month())))
        .ok_or_else(|| {
            let forms = "how far back, such as 7d, or a UTC date, such as 2026-12, 2026-12-25 or 2026-12-25T09:00:00Z";
            format!("{} is not a time; write {forms}", crate::basics::text::quote(text))
        })
}

/// `1h 30m` as `1h` and ` 30m`. There is at least one.
fn terms(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let after = text.trim_start_matches(|c: char| !c.is_alphabetic()).trim_start_matches(char::is_alphabetic);
        rest = Some(after).filter(|after| !after.is_empty());
        Some(&text[..text.len() - after.len()])
    })
}

/// A duration that is written and stored as text, such as `5m`. Sums and what is stored stop at 100 years, so that
/// whatever is written can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(rename = "duration", with = "String", description = "", extend("examples" = ["90s", "5m", "2h"]))]
#[schemars(extend("pattern" = r"^\s*([0-9]+(\.[0-9]+)?\s*[a-zA-Zµ]+\s*)+$"))]
pub struct Span(pub Duration);

impl Add for Span {
    type Output = Span;
    fn add(self, other: Span) -> Span {
        Span(self.0.saturating_add(other.0).min(LONGEST))
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Span) {
        *self = *self + other;
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&show(self.0))
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0.min(LONGEST)))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Span;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration with its unit, such as \"90s\" or \"5m\"")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                parse_duration(text).map(Span).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_show_in_utc_and_read_back() {
        let time = Time::parse("2026-12-31T23:59:59.5Z").unwrap();
        assert_eq!(time.to_string(), "2026-12-31T23:59:59.500Z");
        assert_eq!((time.day().as_str(), time.next_midnight().month().as_str()), ("2026-12-31", "2027-01"));
    }

    #[test]
    fn a_period_is_a_month_a_day_an_instant_or_a_time_ago() {
        let now = Time::parse("2028-03-02T10:00:00Z").unwrap();
        let read = |text| parse_period(text, now).map(|period| format!("{} {}", period.start(), period.end()));
        assert_eq!(read("2028-02").unwrap(), "2028-02-01T00:00:00.000Z 2028-02-29T23:59:59.999Z");
        assert_eq!(read("2027-12-31").unwrap(), "2027-12-31T00:00:00.000Z 2027-12-31T23:59:59.999Z");
        assert_eq!(read("2028-02-24T11:00:00+01:00"), read("7d"));
        assert_eq!(read("7d").unwrap(), "2028-02-24T10:00:00.000Z 2028-02-24T10:00:00.000Z");
        assert!(["7", "2028-13", "2027-02-29", "yesterday", ""].iter().all(|text| read(text).is_err()));
        assert!(read("9999-12").is_ok());
    }

    #[test]
    fn durations_show_their_two_largest_units() {
        let shown = [0, 59, 60, 250, 3661, 90_000].map(|secs| show(Duration::from_secs(secs)));
        assert_eq!(shown, ["0s", "59s", "1m", "4m 10s", "1h 1m", "1d 1h"]);
    }

    #[test]
    fn a_duration_needs_a_unit_and_a_sane_length() {
        assert_eq!(parse_duration("1h 30m"), Ok(MINUTE * 90));
        assert!(parse_duration("300").unwrap_err().contains("with a unit"));
        assert!(parse_duration("101years").unwrap_err().contains("100 years"));
        assert!(parse_duration("18446744073709551615s 1000000000ns").unwrap_err().contains("100 years"));
        assert_eq!(parse_duration("1.5h30 m 5µs"), Ok(HOUR * 2 + Duration::from_micros(5)));
        assert!(["", " ", "h", "1h 30", "1h, 30m", "-1s"].iter().all(|text| parse_duration(text).is_err()));
    }

    #[test]
    fn any_span_that_is_stored_can_be_read() {
        for span in [Span(Duration::MAX), Span(Duration::MAX) + Span(Duration::MAX), Span(LONGEST) + Span(SECOND)] {
            assert_eq!(serde_json::from_str::<Span>(&serde_json::to_string(&span).unwrap()).unwrap(), Span(LONGEST));
        }
    }
}
