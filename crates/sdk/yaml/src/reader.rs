//! Reads a node as whichever type asks.

use std::marker::PhantomData;
use std::slice;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};

use crate::error::Error;
use crate::node::{Entry, Meaning, Node, Value, best_match};

impl Node {
    /// Reads the value as a `T`, by the rules in the [crate's documentation](crate).
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Reader::read(self, UnknownKeys::Refuse, PhantomData)
    }

    /// As [`Node::deserialize`], but a key that a struct does not have is ignored.
    pub fn deserialize_leniently<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Reader::read(self, UnknownKeys::Ignore, PhantomData)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    value: &'a Value,
    unknown_keys: UnknownKeys,
}

/// What becomes of a key that a struct does not have.
#[derive(Clone, Copy)]
enum UnknownKeys {
    Refuse,
    Ignore,
}

impl<'a> Reader<'a> {
    /// Every node is read through here, so that each error gets the position of the innermost.
    fn read<S: DeserializeSeed<'a>>(
        node: &'a Node,
        unknown_keys: UnknownKeys,
        seed: S,
    ) -> Result<S::Value, Error> {
        seed.deserialize(Self { value: &node.value, unknown_keys })
            .map_err(|error| node.locate(error))
    }

    fn entries(self, fields: Option<&'static [&'static str]>) -> Result<Entries<'a>, Error> {
        let rest = self.value.entries()?.iter();
        Ok(Entries { rest, fields, value: None, unknown_keys: self.unknown_keys })
    }
}

macro_rules! integers {
    ($($method:ident: $integer:ty => $visit:ident),* $(,)?) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            let integer = self.value.integer().ok_or_else(|| self.value.is_not("a whole number"))?;
            visitor.$visit(integer.try_into().map_err(|_| {
                let (min, max) = (<$integer>::MIN, <$integer>::MAX);
                self.value.is_not(&format!("a whole number from {min} to {max}"))
            })?)
        }
    )*};
}

macro_rules! same_as {
    ($target:ident: $($method:ident($($ignored:ty),*)),* $(,)?) => {$(
        fn $method<V: Visitor<'a>>(self, $(_: $ignored,)* visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Scalar(_, Meaning::Boolean(boolean)) => visitor.visit_bool(*boolean),
            Value::Scalar(_, Meaning::Integer(..0)) => self.deserialize_i64(visitor),
            Value::Scalar(_, Meaning::Integer(_)) => self.deserialize_u64(visitor),
            Value::Scalar(_, Meaning::Float(float)) => visitor.visit_f64(*float),
            Value::Scalar(text, Meaning::Text) => visitor.visit_borrowed_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.value.boolean().ok_or_else(|| self.value.is_not("true or false"))?)
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.value.float().ok_or_else(|| self.value.is_not("a number"))?)
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.value.text().ok_or_else(|| self.value.is_not("text"))?)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut items = Items { rest: self.value.items()?.iter(), unknown_keys: self.unknown_keys };
        let list = visitor.visit_seq(&mut items)?;
        items.rest.next().map_or(Ok(list), |extra| Err(extra.error("the list has too many items")))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(None)?)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(Some(fields))?)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::Scalar(text, _) => visitor.visit_enum(StrDeserializer::new(text)),
            Value::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.entries(None)?))
            }
            other => Err(other.is_not("a name, or a map with one key")),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    integers! {
        deserialize_i8: i8 => visit_i8,
        deserialize_i16: i16 => visit_i16,
        deserialize_i32: i32 => visit_i32,
        deserialize_i64: i64 => visit_i64,
        deserialize_u8: u8 => visit_u8,
        deserialize_u16: u16 => visit_u16,
        deserialize_u32: u32 => visit_u32,
        deserialize_u64: u64 => visit_u64,
    }

    same_as!(deserialize_any: deserialize_unit(), deserialize_unit_struct(&'static str));
    same_as!(deserialize_f64: deserialize_f32());
    same_as!(deserialize_seq: deserialize_tuple(usize), deserialize_tuple_struct(&'static str, usize));
    same_as!(deserialize_str: deserialize_char(), deserialize_string(), deserialize_identifier());
    same_as!(deserialize_str: deserialize_bytes(), deserialize_byte_buf());
}

struct Items<'a> {
    rest: slice::Iter<'a, Node>,
    unknown_keys: UnknownKeys,
}

impl<'a> SeqAccess<'a> for Items<'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.rest.next().map(|item| Reader::read(item, self.unknown_keys, seed)).transpose()
    }
}

struct Entries<'a> {
    rest: slice::Iter<'a, Entry>,
    /// The keys of the struct being read. A map takes any key.
    fields: Option<&'static [&'static str]>,
    /// The value of the key last read.
    value: Option<&'a Node>,
    unknown_keys: UnknownKeys,
}

impl<'a> MapAccess<'a> for Entries<'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        for entry in self.rest.by_ref() {
            self.value = Some(&entry.value);
            let Some(fields) = self.fields else {
                return Reader::read(&entry.key, self.unknown_keys, seed).map(Some);
            };
            match (best_match(entry.name(), fields, |field| field), self.unknown_keys) {
                (Some(field), _) if !entry.value.is_null() => {
                    return seed.deserialize(StrDeserializer::new(field)).map(Some);
                }
                (None, UnknownKeys::Refuse) => {
                    let error: Error = de::Error::unknown_field(entry.name(), fields);
                    return Err(entry.key.locate(error));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let value =
            self.value.take().ok_or_else(|| Error::new("a value was read before its key"))?;
        Reader::read(value, self.unknown_keys, seed)
    }
}
