use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const MICROSECOND: u128 = 1_000;
const MILLISECOND: u128 = 1_000 * MICROSECOND;
const SECOND: u128 = 1_000 * MILLISECOND;
const MINUTE: u128 = 60 * SECOND;
const HOUR: u128 = 60 * MINUTE;
/// Go's own limit, about 292 years. Adding as much to an instant cannot overflow.
const MAX_NANOSECONDS: u128 = i64::MAX as u128;
/// Later digits are worth less than a nanosecond in any unit.
const MAX_FRACTION_DIGITS: usize = 18;

/// A duration as Go writes it: `200ms`, `1.5s`, `1h30m`, `0s`. It is never negative.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_yaml::GoDuration;
/// let timeout: GoDuration = "1.5s".parse()?;
/// assert_eq!(timeout.0, Duration::from_millis(1500));
/// assert_eq!(GoDuration(Duration::from_secs(5400)).to_string(), "1h30m");
/// # Ok::<(), warmlane_yaml::InvalidDuration>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration(pub Duration);

/// Why a text is not a [`GoDuration`].
///
/// ```
/// # use warmlane_yaml::{GoDuration, InvalidDuration};
/// assert_eq!("-1s".parse::<GoDuration>(), Err(InvalidDuration::Negative));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidDuration {
    /// It is not numbers with units.
    #[error(
        "expected a duration such as `200ms`, `1.5s` or `1h30m` (units: ns, us, ms, s, m, h), found `{}`",
        .0.escape_debug()
    )]
    Malformed(String),
    /// It has a minus sign.
    #[error("a duration cannot be negative")]
    Negative,
    /// It is over Go's limit.
    #[error("a duration cannot be over 292 years")]
    TooLong,
}

impl FromStr for GoDuration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, InvalidDuration> {
        let mut rest = text.trim();
        if rest.starts_with('-') {
            return Err(InvalidDuration::Negative);
        }
        rest = rest.strip_prefix('+').unwrap_or(rest);
        if rest == "0" {
            return Ok(Self::default());
        }
        let mut total = 0_u128;
        loop {
            let nanoseconds =
                take_term(&mut rest).ok_or_else(|| InvalidDuration::Malformed(text.to_owned()))?;
            total = total.saturating_add(nanoseconds);
            if total > MAX_NANOSECONDS {
                return Err(InvalidDuration::TooLong);
            }
            if rest.is_empty() {
                return Ok(Self(Duration::from_nanos_u128(total)));
            }
        }
    }
}

/// Takes one number and its unit from the front of `text`, as nanoseconds.
fn take_term(text: &mut &str) -> Option<u128> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let (number, rest) = text.split_at(text.find(|character| !is_numeric(character))?);
    let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
    *text = rest;
    let unit = match unit {
        "ns" => 1,
        "us" | "\u{B5}s" | "\u{3BC}s" => MICROSECOND,
        "ms" => MILLISECOND,
        "s" => SECOND,
        "m" => MINUTE,
        "h" => HOUR,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let fraction = fraction.get(..MAX_FRACTION_DIGITS).unwrap_or(fraction);
    let scale: u128 = fraction.bytes().map(|_| 10).product();
    Some(decimal(whole).saturating_mul(unit).saturating_add(decimal(fraction) * unit / scale))
}

fn decimal(digits: &str) -> u128 {
    digits
        .bytes()
        .fold(0, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.0.as_nanos();
        match total {
            0 => f.write_str("0s"),
            1..MICROSECOND => write!(f, "{total}ns"),
            MICROSECOND..MILLISECOND => write_term(f, total, MICROSECOND, "us"),
            MILLISECOND..SECOND => write_term(f, total, MILLISECOND, "ms"),
            SECOND.. => {
                write_term(f, total - total % HOUR, HOUR, "h")?;
                write_term(f, total % HOUR - total % MINUTE, MINUTE, "m")?;
                write_term(f, total % MINUTE, SECOND, "s")
            }
        }
    }
}

/// Writes nothing for zero. Only a `unit` that is a power of ten may leave a fraction.
fn write_term(
    f: &mut fmt::Formatter<'_>,
    nanoseconds: u128,
    unit: u128,
    name: &str,
) -> fmt::Result {
    match (nanoseconds / unit, nanoseconds % unit) {
        (0, 0) => Ok(()),
        (whole, 0) => write!(f, "{whole}{name}"),
        (whole, fraction) => {
            let fraction = format!("{fraction:0width$}", width = unit.ilog10() as usize);
            write!(f, "{whole}.{}{name}", fraction.trim_end_matches('0'))
        }
    }
}

impl From<Duration> for GoDuration {
    fn from(duration: Duration) -> Self {
        Self(duration)
    }
}

impl From<GoDuration> for Duration {
    fn from(duration: GoDuration) -> Self {
        duration.0
    }
}

impl TryFrom<String> for GoDuration {
    type Error = InvalidDuration;

    fn try_from(text: String) -> Result<Self, InvalidDuration> {
        text.parse()
    }
}

impl From<GoDuration> for String {
    fn from(duration: GoDuration) -> Self {
        duration.to_string()
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "pattern": "^\\+?(0|(([0-9]+\\.?[0-9]*|\\.[0-9]+)(ns|us|\u{B5}s|\u{3BC}s|ms|s|m|h))+)$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_and_writes_go_syntax() {
        for (text, nanoseconds, written) in [
            ("0", 0, "0s"),
            ("0s", 0, "0s"),
            ("7ns", 7, "7ns"),
            ("1.5µs", 1_500, "1.5us"),
            ("200ms", 200_000_000, "200ms"),
            ("+.05s", 50_000_000, "50ms"),
            ("1.5s", 1_500_000_000, "1.5s"),
            ("1.0000000019999999999999999s", 1_000_000_001, "1.000000001s"),
            ("90s", 90_000_000_000, "1m30s"),
            ("1.5h", 5_400_000_000_000, "1h30m"),
            ("1h30m", 5_400_000_000_000, "1h30m"),
        ] {
            let duration: GoDuration = text.parse().unwrap();
            assert_eq!(duration.0, Duration::from_nanos(nanoseconds), "{text}");
            assert_eq!(duration.to_string(), written);
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in ["", "5", "s", ".s", "1.2.3s", "1d", "1 s", "1s5", "1S"] {
            assert_eq!(text.parse::<GoDuration>(), Err(InvalidDuration::Malformed(text.into())));
        }
        assert_eq!("-1s".parse::<GoDuration>(), Err(InvalidDuration::Negative));
        let endless = format!("{}h", "9".repeat(60));
        assert_eq!(endless.parse::<GoDuration>(), Err(InvalidDuration::TooLong));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn reads_back_what_it_writes(bits: u64, shift in 1..64) {
            let duration = GoDuration(Duration::from_nanos(bits >> shift));
            prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        }
    }
}
