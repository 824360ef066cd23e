//! Sizes, CPUs and money as whole numbers, so that sums are exact and equal needs compare equal.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::basics::text::quote;

const MIB: u64 = 1 << 20;
// What is written stops at these too, because a record that held more could not be read.
const MOST_MIB: u64 = u64::MAX / MIB;
const MOST_CPUS: f64 = 1e6;
const MOST_DOLLARS: f64 = 1e9;

/// Memory or disk, written with a unit: `32GiB`, `24 GB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(inline, with = "String", description = "")]
#[schemars(extend("pattern" = r"^\s*[0-9]+(\.[0-9]+)?\s*([kKmMgGtTpP][iI]?[bB]?|[bB])\s*$"))]
pub struct Size {
    pub mib: u64,
}

impl Size {
    pub const fn gib(gib: u64) -> Size {
        Size { mib: gib.saturating_mul(1024) }
    }

    pub fn parse(text: &str) -> Result<Size, String> {
        let has_unit = text.trim_end().ends_with(char::is_alphabetic);
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() == u64::MAX => {
                Err(format!("{} is too large; a size is under 16 EiB", quote(text)))
            }
            Ok(size) if has_unit => Ok(Size { mib: size.as_u64() / MIB }),
            _ => Err(format!("{} is not a size; write it with a unit, such as \"32GiB\"", quote(text))),
        }
    }

    /// The size that this much is sold as. Firmware and drivers keep up to 7%, so 22,888 MiB is a 24 GiB card.
    pub fn as_sold(self) -> Size {
        let round_up = |step: u64| self.mib.div_ceil(step).saturating_mul(step);
        let near = |sold: &u64| self.mib.saturating_mul(100) >= sold.saturating_mul(93);
        let quarter_octave = 1 << self.mib.max(4).ilog2() >> 2;
        Size { mib: [round_up(quarter_octave), round_up(1024)].into_iter().filter(near).max().unwrap_or(self.mib) }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mib.is_multiple_of(1024) { write!(f, "{}GiB", self.mib / 1024) } else { write!(f, "{}MiB", self.mib) }
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Size { mib: self.mib.min(MOST_MIB) })
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Size, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Size;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a size with its unit, such as \"32GiB\"")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Size, E> {
                Size::parse(text).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Text)
    }
}

/// Virtual CPUs, written as a number that may have a fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(inline, description = "", extend("minimum" = 0, "maximum" = MOST_CPUS as u64))]
pub struct Cpus {
    pub thousandths: u64,
}

impl Cpus {
    pub const fn whole(cpus: u64) -> Cpus {
        Cpus { thousandths: cpus.saturating_mul(1000) }
    }
}

impl TryFrom<f64> for Cpus {
    type Error = String;
    fn try_from(cpus: f64) -> Result<Cpus, String> {
        if !(0.0..=MOST_CPUS).contains(&cpus) {
            return Err(format!("{cpus} is not a number of CPUs; write 0 to 1000000"));
        }
        Ok(Cpus { thousandths: (cpus * 1e3).round() as u64 })
    }
}

impl From<Cpus> for f64 {
    fn from(cpus: Cpus) -> f64 {
        (cpus.thousandths as f64 / 1e3).min(MOST_CPUS)
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// Money in millionths of a dollar, written as a number of dollars. Up to the limit, that round trip is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(inline, description = "", extend("minimum" = 0))]
pub struct Dollars {
    pub micros: u64,
}

impl TryFrom<f64> for Dollars {
    type Error = String;
    fn try_from(dollars: f64) -> Result<Dollars, String> {
        if !(0.0..=MOST_DOLLARS).contains(&dollars) {
            return Err(format!("{dollars} is not an amount of dollars; write 0 to 1000000000"));
        }
        Ok(Dollars { micros: (dollars * 1e6).round() as u64 })
    }
}

impl From<Dollars> for f64 {
    fn from(dollars: Dollars) -> f64 {
        (dollars.micros as f64 / 1e6).min(MOST_DOLLARS)
    }
}

impl Add for Dollars {
    type Output = Dollars;
    fn add(self, other: Dollars) -> Dollars {
        Dollars { micros: self.micros.saturating_add(other.micros) }
    }
}

impl AddAssign for Dollars {
    fn add_assign(&mut self, other: Dollars) {
        *self = *self + other;
    }
}

impl Sum for Dollars {
    fn sum<I: Iterator<Item = Dollars>>(amounts: I) -> Dollars {
        amounts.fold(Dollars::default(), Add::add)
    }
}

impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = if (1..10_000).contains(&self.micros) { 4 } else { 2 };
        write!(f, "${:.decimals$}", f64::from(*self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_count_as_what_they_are_sold_as() {
        for (mib, gib) in [(22_888, 24), (15_360, 16), (16_384, 16), (31_700, 32), (45_776, 48), (143_771, 141)] {
            assert_eq!(Size { mib }.as_sold(), Size::gib(gib), "{mib} MiB");
        }
        assert_eq!(Size::gib(22).as_sold(), Size::gib(22));
        assert_eq!(Size::default().as_sold(), Size::default());
    }

    #[test]
    fn a_size_needs_a_unit() {
        assert_eq!(Size::parse("24 GB"), Ok(Size { mib: 22_888 }));
        assert_eq!(Size::parse("32gib"), Ok(Size::gib(32)));
        assert!(Size::parse("32").is_err() && Size::parse("-1GiB").is_err());
    }

    #[test]
    fn any_amount_that_is_stored_can_be_read() {
        let most = Dollars { micros: u64::MAX };
        let json = serde_json::to_string(&(most + most, Cpus::whole(u64::MAX), Size::gib(u64::MAX))).unwrap();
        let (dollars, cpus, size): (Dollars, Cpus, Size) = serde_json::from_str(&json).unwrap();
        assert_eq!((dollars.micros, cpus, size.mib), (10u64.pow(15), Cpus::whole(1_000_000), MOST_MIB));
        assert!(Size::parse("99999999999999999999999GiB").unwrap_err().contains("under 16 EiB"));
    }

    #[test]
    fn money_survives_json_exactly() {
        for micros in [0, 1, 1_212_000, 123_456_789_012_345] {
            let json = serde_json::to_string(&Dollars { micros }).unwrap();
            assert_eq!(serde_json::from_str::<Dollars>(&json).unwrap().micros, micros);
        }
    }
}
