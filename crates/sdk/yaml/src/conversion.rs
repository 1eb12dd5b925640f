//! What a value is worth as each type that may be wanted of it.

use crate::node::{Entry, Meaning, Value};
use crate::{Error, Node};

/// The most characters of a value that an error repeats.
const MAX_QUOTED_CHARACTERS: usize = 60;
/// Up to here a float holds every whole number exactly.
const MAX_EXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

impl Value {
    pub(crate) fn entries(&self) -> Result<&[Entry], Error> {
        match self {
            Self::Map(entries) => Ok(entries),
            Self::Null => Ok(&[]),
            _ => Err(self.is_not("a map")),
        }
    }

    pub(crate) fn items(&self) -> Result<&[Node], Error> {
        match self {
            Self::List(items) => Ok(items),
            Self::Null => Ok(&[]),
            _ => Err(self.is_not("a list")),
        }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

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

    /// The error for this value where `wanted` should be.
    pub(crate) fn is_not(&self, wanted: &str) -> Error {
        let found = match self {
            Self::Null => "nothing".to_owned(),
            Self::List(_) => "a list".to_owned(),
            Self::Map(_) => "a map".to_owned(),
            Self::Scalar(text, _) => {
                let start: String = text.chars().take(MAX_QUOTED_CHARACTERS).collect();
                let ellipsis = if start.len() < text.len() { "..." } else { "" };
                format!("`{}{ellipsis}`", start.escape_debug())
            }
        };
        Error::new(format!("expected {wanted}, found {found}"))
    }

    /// The text without the separators of `1_000`.
    fn digits(&self) -> Option<String> {
        Some(self.text()?.trim().replace('_', ""))
    }
}
