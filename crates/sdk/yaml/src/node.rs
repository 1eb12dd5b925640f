use std::fmt;
use std::sync::Arc;

use crate::error::Error;
use crate::source::Position;
use crate::suggestion::unknown_name;

/// The most characters of a value that an error repeats.
const MAX_QUOTED_CHARACTERS: usize = 60;

/// A value in a document, with its position and path. The default is null.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub(crate) value: Value,
    pub(crate) position: Position,
    pub(crate) path: Path,
}

impl Node {
    /// The value of `key` in a map. As with a struct's fields, case matters only to break a tie.
    pub fn get(&self, key: &str) -> Option<&Self> {
        best_match(key, self.value.entries().ok()?, Entry::name).map(|entry| &entry.value)
    }

    /// The values of a map, in the order written. Any other value has none.
    pub fn values(&self) -> impl Iterator<Item = &Self> {
        self.value.entries().unwrap_or_default().iter().map(|entry| &entry.value)
    }

    /// Takes a map apart as a struct with these `keys` would, but goes on after a fault, so that a
    /// caller can report them all.
    pub fn fields<const N: usize>(
        &self,
        keys: [&str; N],
        errors: &mut Vec<Error>,
    ) -> [Option<&Self>; N] {
        let entries = self.value.entries().unwrap_or_else(|error| {
            errors.push(self.locate(error));
            &[]
        });
        let mut fields = keys.map(|key| (key, None));
        for entry in entries {
            let key = best_match(entry.name(), &keys, |key| key);
            match fields.iter_mut().find(|(other, _)| Some(other) == key) {
                None => errors.push(entry.key.error(unknown_name("key", entry.name(), &keys))),
                Some(_) if entry.value.is_null() => {}
                Some((key, Some(_))) => {
                    errors.push(entry.key.error(format!("duplicate field `{key}`")));
                }
                Some((_, value)) => *value = Some(&entry.value),
            }
        }
        fields.map(|(_, value)| value)
    }

    /// The items of a list. Any other value has none.
    pub fn items(&self) -> &[Self] {
        self.value.items().unwrap_or_default()
    }

    /// Whether the value is null or was left empty.
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// Where the value starts. A list, map or null under a key has that key's position.
    pub fn position(&self) -> Position {
        self.position
    }

    /// An error about this value, for a check that its type cannot make.
    pub fn error(&self, cause: impl Into<String>) -> Error {
        self.locate(Error::new(cause))
    }

    /// Points `error` at this value, unless it points at another.
    pub(crate) fn locate(&self, error: Error) -> Error {
        error.or_at(self.position, &self.path)
    }
}

/// The one of `candidates` that is called `name`, or else the first that is in another case.
pub(crate) fn best_match<'a, T>(
    name: &str,
    candidates: &'a [T],
    name_of: impl Fn(&T) -> &str,
) -> Option<&'a T> {
    let exact = candidates.iter().find(|candidate| name_of(candidate) == name);
    exact.or_else(|| candidates.iter().find(|other| name_of(other).eq_ignore_ascii_case(name)))
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Value {
    #[default]
    Null,
    /// The text as it was spelt, and what YAML takes it for.
    Scalar(Arc<str>, Meaning),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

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
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Meaning {
    Boolean(bool),
    Integer(i128),
    Float(f64),
    Text,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) key: Node,
    pub(crate) value: Node,
}

impl Entry {
    pub(crate) fn name(&self) -> &str {
        self.key.value.text().unwrap_or_default()
    }
}

/// The path from the root to a value. Siblings share all but its last step.
#[derive(Clone, Debug, Default)]
pub(crate) enum Path {
    #[default]
    Root,
    Key(Arc<Self>, Arc<str>),
    Index(Arc<Self>, usize),
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Key(parent, key) if matches!(**parent, Self::Root) => {
                write!(f, "{}", key.escape_debug())
            }
            Self::Key(parent, key) => write!(f, "{parent}.{}", key.escape_debug()),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
