//! Text to values, in one pass of `serde_yaml`.
//!
//! `serde_yaml` gives a position only with an error. So the visitor keeps each scalar aside and fails,
//! and its caller takes the position from that error and goes on. The position also leads to the
//! spelling of a number, which `serde_yaml` does not pass on.

use std::fmt;
use std::sync::Arc;

use serde::Deserializer;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use crate::error::Error;
use crate::hints::hint_near;
use crate::node::{Entry, Meaning, Node, Value};
use crate::positions::Positions;
use crate::source::{Position, Source};

const MAX_DEPTH: usize = 64;
/// Far above `MAX_DEPTH`, since brackets in text outside any list are counted too.
const MAX_OPEN_BRACKETS: usize = 1_000;
/// The most memory that a text's values may take once its aliases are expanded.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// Each scalar's error spells out its path. Bytes past these count towards `MAX_EXPANDED_BYTES`, or a huge
/// key with many values would take minutes.
const FREE_PATH_BYTES: usize = 1_024;

const TOO_LARGE: &str = "the document is too large once its aliases are expanded";
const SCALAR: &str = "scalar";

/// Parses each document of `text`. The nodes have no paths yet.
pub(crate) fn documents(text: &str) -> Result<Vec<Node>, Error> {
    check_brackets(text)?;
    let source = &Source::new(text);
    let mut builder =
        Builder { source, bytes_left: MAX_EXPANDED_BYTES, depth: 0, scalar: None, starts: vec![] };
    let mut documents: Vec<Node> = serde_yaml::Deserializer::from_str(text)
        .map(|document| builder.deserialize(document))
        .collect::<Result<_, _>>()
        .map_err(|error| explain(&error, text))?;
    let mut positions = Positions::new(source, builder.starts);
    for document in &mut documents {
        positions.assign(document, None);
    }
    Ok(documents)
}

/// `serde_yaml` scans a whole document before any of it is visited, in a time that grows with the square
/// of the number of open brackets.
fn check_brackets(text: &str) -> Result<(), Error> {
    let (mut open, mut last) = (0_usize, b' ');
    let mut bytes = text.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'[' | b'{' if open == MAX_OPEN_BRACKETS => {
                return Err(Error::at(Position::after(&text[..index]), too_deep()));
            }
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            // A bracket in a quoted value or a comment closes nothing.
            b'"' | b'\'' if open > 0 && b"[{,: \t\n\'".contains(&last) => {
                while let Some((_, inner)) = bytes.next().filter(|&(_, inner)| inner != byte) {
                    if byte == b'"' && inner == b'\\' {
                        bytes.next();
                    }
                }
            }
            b'#' if open > 0 && last.is_ascii_whitespace() => {
                _ = bytes.find(|&(_, it)| it == b'\n');
            }
            _ => {}
        }
        last = if byte == b'#' { b' ' } else { byte };
    }
    Ok(())
}

fn too_deep() -> String {
    format!("values are nested more than {MAX_DEPTH} levels deep")
}

/// Rewords the parser's error to say what to change.
fn explain(error: &serde_yaml::Error, text: &str) -> Error {
    let message = error.to_string();
    let index = error.location().map_or(0, |location| location.index());
    let (before, rest) = text.split_at_checked(index).unwrap_or((text, ""));
    let position = Position::after(before);
    let cause = if rest.starts_with('\t') {
        "YAML does not allow a tab here; indent with spaces".to_owned()
    } else if message.contains(TOO_LARGE) || message.contains("repetition limit") {
        TOO_LARGE.to_owned()
    } else if message.contains(&too_deep()) {
        too_deep()
    } else {
        let Position { line, column } = position;
        let message = message.replace(&format!(" at line {line} column {column}"), "");
        let hint = hint_near(text, position).map(|hint| format!("; {hint}")).unwrap_or_default();
        format!("invalid YAML: {message}{hint}")
    };
    Error::at(position, cause)
}

struct Builder<'a> {
    source: &'a Source,
    bytes_left: usize,
    depth: usize,
    /// The scalar for which the visitor has just failed.
    scalar: Option<Value>,
    /// The index in `source` of each scalar so far. One that an alias repeats has its anchor's.
    starts: Vec<usize>,
}

impl Builder<'_> {
    fn charge<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(|| E::custom(TOO_LARGE))?;
        Ok(())
    }

    fn descend<E: de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(E::custom(too_deep())) } else { Ok(()) }
    }

    fn keep<E: de::Error>(&mut self, scalar: Value) -> Result<Value, E> {
        self.scalar = Some(scalar);
        Err(E::custom(SCALAR))
    }

    /// The spelling of the number or boolean at `start`.
    fn spelling<E: de::Error>(&mut self, start: usize) -> Result<Arc<str>, E> {
        let (source, mut first) = (self.source, start);
        // An anchor, a tag and comments may come first, and after a tag a quote or a block's header.
        loop {
            first = source.skip(first, |it| it.is_whitespace() || matches!(it, '"' | '\''));
            first = match source.at(first) {
                '&' | '!' | '|' | '>' => source.skip(first, |it| !it.is_whitespace()),
                '#' => source.skip(first, |it| it != '\n'),
                _ => break,
            };
        }
        let end = source.skip(first, |it| it.is_ascii_alphanumeric() || "+-.".contains(it));
        self.charge(end - start)?;
        Ok((first..end).map(|index| source.at(index)).collect::<String>().into())
    }
}

/// The position in the error for a scalar. `serde_yaml` leaves it out for the very start of the text.
fn position_in(message: &str) -> Option<Position> {
    let (line, column) =
        message.rsplit_once(SCALAR)?.1.strip_prefix(" at line ")?.split_once(" column ")?;
    Some(Position { line: line.parse().ok()?, column: column.parse().ok()? })
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.charge(size_of::<Node>())?;
        let error = match deserializer.deserialize_any(&mut *self) {
            Ok(collection) => return Ok(Node { value: collection, ..Node::default() }),
            Err(error) => error,
        };
        let Some(mut value) = self.scalar.take() else { return Err(error) };
        let message = error.to_string();
        self.charge(message.len().saturating_sub(FREE_PATH_BYTES))?;
        let start = self.source.index(position_in(&message).unwrap_or_default());
        self.starts.push(start);
        match &mut value {
            Value::Scalar(text, Meaning::Text) => self.charge(text.len())?,
            Value::Scalar(text, _) => *text = self.spelling(start)?,
            _ => {}
        }
        Ok(Node { value, ..Node::default() })
    }
}

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $meaning:expr),* $(,)?) => {$(
        fn $method<E: de::Error>(self, $value: $type) -> Result<Value, E> {
            self.keep(Value::Scalar(Arc::default(), $meaning))
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    scalars! {
        visit_bool(value: bool) => Meaning::Boolean(value),
        visit_i64(value: i64) => Meaning::Integer(value.into()),
        visit_u64(value: u64) => Meaning::Integer(value.into()),
        visit_i128(value: i128) => Meaning::Float(value as f64),
        visit_u128(value: u128) => Meaning::Float(value as f64),
        visit_f64(value: f64) => Meaning::Float(value),
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.keep(Value::Scalar(text.into(), Meaning::Text))
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        self.keep(Value::Null)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        self.keep(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(&mut *self)? {
            items.push(item);
        }
        self.depth -= 1;
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut entries = Vec::new();
        while let Some(key) = map.next_key_seed(&mut *self)? {
            entries.push(Entry { key, value: map.next_value_seed(&mut *self)? });
        }
        self.depth -= 1;
        Ok(Value::Map(entries))
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, _: A) -> Result<Value, A::Error> {
        Err(de::Error::custom("tags are not supported; quote a value that starts with `!`"))
    }
}
