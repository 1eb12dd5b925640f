//! Gives each node its position.
//!
//! The parser says where scalars start. A list, a map or an alias starts at its indicator, such as `[` or
//! `*`, which lies between two scalars.

use std::iter::Peekable;
use std::vec;

use crate::node::{Entry, Node, Value};
use crate::source::{Position, Source};

pub(crate) struct Positions<'a> {
    source: &'a Source,
    /// The starts of the scalars that have no position yet.
    starts: Peekable<vec::IntoIter<usize>>,
    /// The end of the last scalar. One that starts before this is repeated by an alias.
    scalar_end: usize,
    /// Where the search for indicators goes on. It never moves back.
    cursor: usize,
}

impl<'a> Positions<'a> {
    pub(crate) fn new(source: &'a Source, starts: Vec<usize>) -> Self {
        Self { source, starts: starts.into_iter().peekable(), scalar_end: 0, cursor: 0 }
    }

    /// Call it for each document in order. All values inside an `alias` get the alias's position.
    pub(crate) fn assign(&mut self, node: &mut Node, mut alias: Option<Position>) {
        let indicators = match node.value {
            Value::List(_) => "*[-",
            Value::Map(_) => "*{",
            Value::Null | Value::Scalar(..) => "*",
        };
        let found = if alias.is_none() { self.find(indicators) } else { None };
        let start = found.or(self.starts.peek().copied()).unwrap_or(self.cursor);
        node.position = alias.unwrap_or(self.source.position(start));
        let indicator = found.map(|index| self.source.at(index));
        if indicator == Some('*') {
            alias = Some(node.position);
        }
        match &mut node.value {
            Value::Null => self.pass_scalar(""),
            Value::Scalar(text, _) => self.pass_scalar(text),
            Value::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    if index > 0 && indicator == Some('-') {
                        self.find("-");
                    }
                    self.assign(item, alias);
                }
            }
            Value::Map(entries) => {
                for Entry { key, value } in entries {
                    self.assign(key, alias);
                    self.assign(value, alias);
                    if !matches!(value.value, Value::Scalar(..)) {
                        value.position = key.position;
                    }
                }
            }
        }
    }

    /// Moves past the first of `indicators` that comes before the next scalar, and returns its index.
    fn find(&mut self, indicators: &str) -> Option<usize> {
        let source = self.source;
        let next_scalar = self.starts.peek().copied().filter(|&start| start >= self.scalar_end);
        while self.cursor < next_scalar.unwrap_or(source.characters.len()) {
            let index = self.cursor;
            self.cursor += 1;
            let starts_word = source.at(index.wrapping_sub(1)).is_whitespace();
            match source.at(index) {
                '#' if starts_word => self.cursor = source.skip(index, |it| it != '\n'),
                '-' if !starts_word || !source.at(index + 1).is_whitespace() => {}
                '*' if next_scalar.is_some() => {}
                other if indicators.contains(other) => return Some(index),
                _ => {}
            }
        }
        None
    }

    /// Moves past the next scalar, whose value is `text`. After escapes it stops a little short.
    fn pass_scalar(&mut self, text: &str) {
        let Some(start) = self.starts.next().filter(|&it| it >= self.scalar_end) else { return };
        // Folding and indentation change only the white space.
        self.scalar_end = start + usize::from("\"'|>".contains(self.source.at(start)));
        for _ in text.chars().filter(|it| !it.is_whitespace()) {
            self.scalar_end = self.source.skip(self.scalar_end, char::is_whitespace) + 1;
        }
        self.cursor = self.cursor.max(self.scalar_end);
    }
}
