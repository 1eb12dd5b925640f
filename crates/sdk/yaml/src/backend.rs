//! Text to values. No other module knows which crate does the parsing.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_yaml as parser;

use crate::encoding::position_after;
use crate::node::{Entry, Meaning, Value};
use crate::slips::slip_near;
use crate::{Error, MAX_DEPTH, Node, Position};

/// The most memory that a text's values may take once its aliases are expanded.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
const TOO_LARGE: &str = "the document is too large once its aliases are expanded";

/// Parses each document of `text`. The nodes have no positions or paths yet.
pub(crate) fn documents(text: &str) -> Result<Vec<Node>, Error> {
    let mut budget = Budget(MAX_EXPANDED_BYTES);
    // The parser gives a scalar's meaning or its spelling, never both, so it runs twice.
    parser::Deserializer::from_str(text)
        .zip(parser::Deserializer::from_str(text))
        .map(|(first_pass, second_pass)| {
            let mut node = Shape { budget: &mut budget, depth: 0 }.deserialize(first_pass)?;
            Spelling { node: &mut node, budget: &mut budget }.deserialize(second_pass)?;
            Ok(node)
        })
        .collect::<Result<_, _>>()
        .map_err(|error| explain(&error, text))
}

/// Puts the parser's complaint in terms of what to change.
fn explain(error: &parser::Error, text: &str) -> Error {
    let message = error.to_string();
    let position = error.location().map_or_else(Position::default, |location| {
        position_after(text.get(..location.index()).unwrap_or(text))
    });
    let line = text.lines().nth(position.line - 1).unwrap_or_default();
    let culprit = line.chars().nth(position.column - 1);
    let cause = if culprit == Some('\t') {
        "YAML does not allow a tab here; indent with spaces".to_owned()
    } else if message.contains(TOO_LARGE) || message.contains("repetition limit") {
        TOO_LARGE.to_owned()
    } else if message.contains(&crate::too_deep()) {
        crate::too_deep()
    } else {
        let Position { line, column } = position;
        let message = message.replace(&format!(" at line {line} column {column}"), "");
        let slip = slip_near(text, position).map(|slip| format!("; {slip}")).unwrap_or_default();
        format!("invalid YAML: {message}{slip}")
    };
    Error::at(position, cause)
}

/// The first pass, which builds the tree and learns what each scalar means.
struct Shape<'a> {
    budget: &'a mut Budget,
    depth: usize,
}

impl Shape<'_> {
    fn inner(&mut self) -> Shape<'_> {
        Shape { budget: self.budget, depth: self.depth + 1 }
    }
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(crate::too_deep()));
        }
        self.budget.spend(size_of::<Node>())?;
        Ok(Node { value: deserializer.deserialize_any(self)?, ..Node::default() })
    }
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(unspelt(Meaning::Boolean(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(unspelt(Meaning::Integer(value.into())))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(unspelt(Meaning::Integer(value.into())))
    }

    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok(unspelt(Meaning::Float(value as f64)))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok(unspelt(Meaning::Float(value as f64)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(unspelt(Meaning::Float(value)))
    }

    fn visit_str<E>(self, _: &str) -> Result<Value, E> {
        Ok(unspelt(Meaning::Text))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key_seed(self.inner())? {
            entries.push(Entry { key, value: map.next_value_seed(self.inner())? });
        }
        Ok(Value::Map(entries))
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, _: A) -> Result<Value, A::Error> {
        Err(de::Error::custom("tags are not supported; quote a value that starts with `!`"))
    }
}

fn unspelt(meaning: Meaning) -> Value {
    Value::Scalar(Arc::default(), meaning)
}

/// The second pass, which follows the tree and fills in each scalar's text.
struct Spelling<'a> {
    node: &'a mut Node,
    budget: &'a mut Budget,
}

impl<'de> DeserializeSeed<'de> for Spelling<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match &mut self.node.value {
            Value::Null => IgnoredAny::deserialize(deserializer).map(drop),
            Value::Scalar(text, _) => {
                *text = String::deserialize(deserializer)?.into();
                self.budget.spend(text.len())
            }
            Value::List(_) | Value::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Spelling<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let Value::List(items) = &mut self.node.value {
            for node in items {
                list.next_element_seed(Spelling { node, budget: self.budget })?;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let Value::Map(entries) = &mut self.node.value {
            for Entry { key, value } in entries {
                map.next_key_seed(Spelling { node: key, budget: self.budget })?;
                map.next_value_seed(Spelling { node: value, budget: self.budget })?;
            }
        }
        Ok(())
    }
}

/// The bytes that values may still take.
struct Budget(usize);

impl Budget {
    fn spend<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.0 = self.0.checked_sub(bytes).ok_or_else(|| E::custom(TOO_LARGE))?;
        Ok(())
    }
}
