use std::fmt;

use serde::de;

use crate::source::Position;
use crate::suggestion::unknown_name;

/// What is wrong with a document, and where.
///
/// It displays as `line 7, column 24: plugins[2].parameters.blockSizeTokens: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    /// Serde makes errors without a position, and the innermost value being read supplies it.
    position: Option<Position>,
    path: String,
    cause: String,
}

impl Error {
    /// Where the fault is.
    pub fn position(&self) -> Position {
        self.position.unwrap_or_default()
    }

    /// The line, from 1.
    pub fn line(&self) -> usize {
        self.position().line
    }

    /// The column in characters, from 1.
    pub fn column(&self) -> usize {
        self.position().column
    }

    /// The path of the value, as in `plugins[2].type`. It is empty for the document as a whole.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What is wrong, without the position.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub(crate) fn new(cause: impl Into<String>) -> Self {
        // A cause may repeat the input, and must still be one printable line.
        let mut printable = String::new();
        for character in cause.into().chars() {
            if character.is_control() {
                printable.extend(character.escape_debug());
            } else {
                printable.push(character);
            }
        }
        Self { position: None, path: String::new(), cause: printable }
    }

    pub(crate) fn at(position: Position, cause: impl Into<String>) -> Self {
        Self { position: Some(position), ..Self::new(cause) }
    }

    /// Gives the error this position and path, unless it has a position.
    pub(crate) fn or_at(self, position: Position, path: &impl fmt::Display) -> Self {
        match self.position {
            Some(_) => self,
            None => Self { position: Some(position), path: path.to_string(), ..self },
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: ", self.line(), self.column())?;
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.cause)
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::new(unknown_name("key", key, known))
    }

    fn unknown_variant(value: &str, known: &'static [&'static str]) -> Self {
        Self::new(unknown_name("value", value, known))
    }
}
