//! Finds where each value stands, which the parser that reads the values does not tell.

use std::vec;

use saphyr_parser::{Event, Parser};

use crate::node::{Entry, Value};
use crate::{Error, MAX_DEPTH, Node, Position};

/// The start of every key and value of a text, in the order written.
pub(crate) struct Positions(vec::IntoIter<Start>);

struct Start {
    position: Position,
    is_alias: bool,
}

impl Positions {
    /// Scans as far as it can, and leaves the verdict on the syntax to the parser of values.
    ///
    /// Depth is checked here, because that parser's time grows with its square.
    pub(crate) fn scan(text: &str) -> Result<Self, Error> {
        // This parser is the stricter about tabs, and a space has the same width.
        let text = text.replace('\t', " ");
        let mut starts = Vec::new();
        let mut depth = 0_usize;
        for (event, span) in Parser::new_from_str(&text).map_while(Result::ok) {
            let position = Position { line: span.start.line(), column: span.start.col() + 1 };
            match event {
                Event::Scalar(..) => starts.push(Start { position, is_alias: false }),
                Event::Alias(_) => starts.push(Start { position, is_alias: true }),
                Event::SequenceStart(..) | Event::MappingStart(..) => {
                    starts.push(Start { position, is_alias: false });
                    depth += 1;
                }
                Event::SequenceEnd | Event::MappingEnd => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > MAX_DEPTH {
                return Err(Error::at(position, crate::too_deep()));
            }
        }
        Ok(Self(starts.into_iter()))
    }

    /// Gives the next document, `node`, its positions.
    ///
    /// A value that the scan did not reach stands at its parent, and all of an alias at the alias.
    pub(crate) fn assign(&mut self, node: &mut Node, parent: Position) {
        let start = self.0.next().unwrap_or(Start { position: parent, is_alias: false });
        node.position = start.position;
        let mut empty = Self(Vec::new().into_iter());
        let inner = if start.is_alias { &mut empty } else { self };
        match &mut node.value {
            Value::Null | Value::Scalar(..) => {}
            Value::List(items) => {
                for item in items {
                    inner.assign(item, start.position);
                }
            }
            Value::Map(entries) => {
                for Entry { key, value } in entries {
                    inner.assign(key, start.position);
                    inner.assign(value, key.position);
                    if !matches!(value.value, Value::Scalar(..)) {
                        value.position = key.position;
                    }
                }
            }
        }
    }
}
