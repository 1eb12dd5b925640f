//! Reads a scalar as a boolean or a number.

use crate::node::{Meaning, Value};

/// Up to here a float holds every whole number exactly.
const MAX_EXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

impl Value {
    /// Takes the words of YAML 1.1 too, as Kubernetes does.
    pub(crate) fn boolean(&self) -> Option<bool> {
        match self.text()?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    /// Takes a whole float too, since tools that write JSON turn 1000000 into `1e+06`.
    #[expect(clippy::cast_possible_truncation, reason = "the float is whole and in range")]
    pub(crate) fn integer(&self) -> Option<i128> {
        if let Self::Scalar(_, Meaning::Integer(integer)) = self {
            return Some(*integer);
        }
        self.digits()?.parse().ok().or_else(|| {
            let float = self.float()?;
            (float.fract() == 0.0 && float.abs() <= MAX_EXACT_FLOAT).then_some(float as i128)
        })
    }

    pub(crate) fn float(&self) -> Option<f64> {
        match self {
            Self::Scalar(_, Meaning::Integer(integer)) => Some(*integer as f64),
            Self::Scalar(_, Meaning::Float(float)) => Some(*float),
            _ => self.digits()?.parse().ok().filter(|float: &f64| float.is_finite()),
        }
    }

    /// The text without the separators of `1_000`.
    fn digits(&self) -> Option<String> {
        Some(self.text()?.trim().replace('_', ""))
    }
}
