//! A pool's minimum at certain hours of certain days, by the wall clock of a time zone.

use jiff::civil;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::basics::text::quote;
use crate::basics::time::Time;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_IN_DAY: u32 = 24 * 60;

/// A minimum that holds at certain hours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "schedule")]
pub struct ScheduledMinimum {
    pub min_workers: u32,
    #[serde(default)]
    #[schemars(with = "Vec<String>", extend("type" = ["string", "array"], "examples" = ["mon-fri"]))]
    days: Days,
    #[serde(default)]
    #[schemars(with = "String", extend("examples" = ["08:30-17:00"]))]
    hours: Hours,
    #[serde(default)]
    #[schemars(with = "String", extend("examples" = ["Europe/Berlin"]))]
    time_zone: Zone,
}

impl ScheduledMinimum {
    /// Hours that run past midnight belong to the day on which they begin.
    pub fn holds_at(&self, now: Time) -> bool {
        let local: civil::DateTime = self.time_zone.zone.to_datetime(now.timestamp());
        let minute = local.hour() as u32 * 60 + local.minute() as u32;
        let on = |day: civil::Weekday| self.days.included[day.to_monday_zero_offset() as usize];
        let Hours { from, until } = self.hours;
        if from < until {
            on(local.weekday()) && (from..until).contains(&minute)
        } else {
            (on(local.weekday()) && minute >= from) || (on(local.weekday().previous()) && minute < until)
        }
    }
}

/// Written as `"mon-fri"`, `"sat,sun"` or `["mon", "wed-fri"]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WrittenDays", into = "WrittenDays")]
struct Days {
    included: [bool; 7],
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "days such as \"mon-fri\" or [\"sat\", \"sun\"]")]
enum WrittenDays {
    Text(String),
    List(Vec<String>),
}

impl Default for Days {
    fn default() -> Days {
        Days { included: [true; 7] }
    }
}

impl TryFrom<WrittenDays> for Days {
    type Error = String;
    fn try_from(written: WrittenDays) -> Result<Days, String> {
        let text = match written {
            WrittenDays::Text(text) => text,
            WrittenDays::List(list) => list.join(","),
        };
        let day = |word: &str| {
            let lower = word.trim().to_lowercase();
            let found = DAYS.iter().position(|day| lower.len() >= 3 && day.starts_with(&lower));
            found.ok_or_else(|| format!("{} is not a day; write days as \"mon-fri\" or \"sat,sun\"", quote(word)))
        };
        let mut included = [false; 7];
        for part in text.split(',') {
            let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
            let (first, last) = (day(first)?, day(last)?);
            (0..=(last + 7 - first) % 7).for_each(|offset| included[(first + offset) % 7] = true);
        }
        Ok(Days { included })
    }
}

impl From<Days> for WrittenDays {
    fn from(days: Days) -> WrittenDays {
        let included = DAYS.iter().zip(days.included).filter(|(_, included)| *included);
        WrittenDays::Text(included.map(|(day, _)| &day[..3]).collect::<Vec<_>>().join(","))
    }
}

/// Minutes from midnight. Written as `"9-17"` or `"08:30-17:00"`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Hours {
    from: u32,
    until: u32,
}

impl Default for Hours {
    fn default() -> Hours {
        Hours { from: 0, until: MINUTES_IN_DAY }
    }
}

impl TryFrom<String> for Hours {
    type Error = String;
    fn try_from(text: String) -> Result<Hours, String> {
        let minutes = |clock: &str| {
            let (hour, minute) = clock.trim().split_once(':').unwrap_or((clock.trim(), "0"));
            let (hour, minute) = (u32::from(hour.parse::<u8>().ok()?), u32::from(minute.parse::<u8>().ok()?));
            Some(hour * 60 + minute).filter(|total| minute < 60 && *total <= MINUTES_IN_DAY)
        };
        match text.split_once(['-', '–']).and_then(|(from, until)| minutes(from).zip(minutes(until))) {
            Some((from, until)) if from == until => {
                Err(format!("{} begins when it ends; for the whole day, leave hours out", quote(&text)))
            }
            Some((from, until)) if from < MINUTES_IN_DAY => Ok(Hours { from, until }),
            _ => Err(format!("{} is not a range of hours; write it as \"9-17\" or \"08:30-17:00\"", quote(&text))),
        }
    }
}

impl From<Hours> for String {
    fn from(Hours { from, until }: Hours) -> String {
        format!("{:02}:{:02}-{:02}:{:02}", from / 60, from % 60, until / 60, until % 60)
    }
}

/// The time zone database is compiled in, so every function and program agrees on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Zone {
    zone: TimeZone,
}

impl Default for Zone {
    fn default() -> Zone {
        Zone { zone: TimeZone::UTC }
    }
}

impl TryFrom<String> for Zone {
    type Error = String;
    fn try_from(name: String) -> Result<Zone, String> {
        let unknown =
            |_| format!("{} is not a time zone; write one such as \"Europe/Berlin\" or \"UTC\"", quote(&name));
        TimeZone::get(name.trim()).map(|zone| Zone { zone }).map_err(unknown)
    }
}

impl From<Zone> for String {
    fn from(Zone { zone }: Zone) -> String {
        zone.iana_name().unwrap_or("UTC").to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(lines: &str) -> Result<ScheduledMinimum, String> {
        toml::from_str(&format!("min_workers = 2\n{lines}")).map_err(|error| error.to_string())
    }

    fn holds<const N: usize>(lines: &str, times: [&str; N]) -> [bool; N] {
        let minimum = parse(lines).unwrap();
        assert_eq!(toml::from_str(&toml::to_string(&minimum).unwrap()), Ok(minimum.clone()));
        times.map(|time| minimum.holds_at(Time::parse(time).unwrap()))
    }

    #[test]
    fn office_hours_follow_the_wall_clock_through_daylight_saving() {
        let office = "days = 'Mon-Fri'\nhours = '8:30-17'\ntime_zone = 'Europe/Berlin'";
        let friday = ["2026-03-27T07:29:59Z", "2026-03-27T07:30:00Z", "2026-03-27T15:59:59Z", "2026-03-27T16:00:00Z"];
        assert_eq!(holds(office, friday), [false, true, true, false]);
        assert_eq!(holds(office, ["2026-03-28T12:00:00Z", "2026-03-30T06:30:00Z"]), [false, true]);
    }

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_begins() {
        let times = ["2026-03-27T01:00:00Z", "2026-03-27T23:00:00Z", "2026-03-28T05:59:00Z", "2026-03-28T23:00:00Z"];
        assert_eq!(holds("days = ['friday']\nhours = '22-6'", times), [false, true, true, false]);
    }

    #[test]
    fn a_range_of_days_may_cross_the_weekend() {
        let times = ["2026-03-27T12:00:00Z", "2026-03-29T23:59:59Z", "2026-03-30T00:00:00Z", "2026-03-31T00:00:00Z"];
        assert_eq!(holds("days = 'sat-mon'", times), [false, true, true, false]);
    }

    #[test]
    fn mistakes_say_what_to_write() {
        for (line, hint) in [
            ("days = 'weekdays'", "mon-fri"),
            ("days = []", "mon-fri"),
            ("days = 5", "mon-fri"),
            ("hours = '9am-5pm'", "08:30-17:00"),
            ("hours = '9-25'", "08:30-17:00"),
            ("hours = '9-9'", "leave hours out"),
            ("time_zone = 'Berlin'", "Europe/Berlin"),
        ] {
            assert!(parse(line).unwrap_err().contains(hint), "{line}");
        }
    }
}
