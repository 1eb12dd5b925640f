//! The numbers of a trace, each checked as it is read so that an error has its line.

use std::fmt;
use std::time::Duration;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use warmlane_trace::MAX_OUTPUT_TOKENS;

/// A length in tokens. It may be spelt as a fraction, as data frames do: `12.0`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tokens<const MAX: u32 = { u32::MAX }>(pub(super) u32);

pub(super) type OutputTokens = Tokens<MAX_OUTPUT_TOKENS>;

impl<'de, const MAX: u32> Deserialize<'de> for Tokens<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_any(NotNegative)?;
        if number.fract() != 0.0 {
            return Err(D::Error::custom(format!("{number} is not a whole number")));
        }
        if number > MAX.into() {
            return Err(D::Error::custom(format!("{number} is over the limit of {MAX} tokens")));
        }
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "just checked")]
        Ok(Self(number as u32))
    }
}

/// A time, of which `PER_SECOND` units make a second.
#[derive(Clone, Copy, Debug)]
pub(super) struct Time<const PER_SECOND: u32>(pub(super) Duration);

pub(super) type Seconds = Time<1>;
pub(super) type Milliseconds = Time<1000>;

impl<'de, const PER_SECOND: u32> Deserialize<'de> for Time<PER_SECOND> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_any(NotNegative)?;
        let time = Duration::try_from_secs_f64(number).map(|time| Self(time / PER_SECOND));
        time.map_err(|_| D::Error::custom(format!("{number:e} is too large for a time")))
    }
}

struct NotNegative;

impl Visitor<'_> for NotNegative {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<f64, E> {
        Ok(number as f64)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<f64, E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<f64, E> {
        if number < 0.0 { Err(E::custom(format!("{number} is negative"))) } else { Ok(number) }
    }
}

/// The name of a block: any integer of 64 bits, since some hash functions have a sign.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockId(pub(super) u64);

impl<'de> Deserialize<'de> for BlockId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Integer).map(Self)
    }
}

struct Integer;

impl Visitor<'_> for Integer {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an integer of 64 bits")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<u64, E> {
        Ok(number)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<u64, E> {
        Ok(number.cast_unsigned())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<u64, E> {
        // A larger one has been rounded, and might pass for another.
        if number.fract() != 0.0 || number.abs() >= (1_u64 << f64::MANTISSA_DIGITS) as f64 {
            return Err(E::invalid_value(Unexpected::Float(number), &self));
        }
        #[expect(clippy::cast_possible_truncation, reason = "just checked")]
        self.visit_i64(number as i64)
    }
}
