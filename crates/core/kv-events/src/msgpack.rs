//! A MessagePack reader that borrows from its input.

use rmp::Marker;

/// Why a payload could not be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {0}")]
pub struct Malformed(pub(crate) &'static str);

pub(crate) type Result<T> = std::result::Result<T, Malformed>;

/// A scalar value, or the header of an array or a map.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Item<'a> {
    Nil,
    /// A negative one is in two's complement, as SGLang's hashes are.
    Integer(u64),
    Float(f64),
    Text(&'a [u8]),
    Binary(&'a [u8]),
    /// The number of elements that follow.
    Array(usize),
    /// The number of pairs that follow.
    Map(usize),
    Other,
}

/// The bytes that are left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn item(&mut self) -> Result<Item<'a>> {
        let [marker] = self.fixed()?;
        Ok(match Marker::from_u8(marker) {
            Marker::FixPos(value) => Item::Integer(value.into()),
            Marker::U8 => Item::Integer(u8::from_be_bytes(self.fixed()?).into()),
            Marker::U16 => Item::Integer(u16::from_be_bytes(self.fixed()?).into()),
            Marker::U32 => Item::Integer(u32::from_be_bytes(self.fixed()?).into()),
            Marker::U64 | Marker::I64 => Item::Integer(u64::from_be_bytes(self.fixed()?)),
            Marker::FixNeg(value) => signed(value),
            Marker::I8 => signed(i8::from_be_bytes(self.fixed()?)),
            Marker::I16 => signed(i16::from_be_bytes(self.fixed()?)),
            Marker::I32 => signed(i32::from_be_bytes(self.fixed()?)),
            Marker::F32 => Item::Float(f32::from_be_bytes(self.fixed()?).into()),
            Marker::F64 => Item::Float(f64::from_be_bytes(self.fixed()?)),
            Marker::Null => Item::Nil,
            Marker::True | Marker::False => Item::Other,
            Marker::FixStr(length) => Item::Text(self.take(length.into())?),
            Marker::Str8 => Item::Text(self.sized(1)?),
            Marker::Str16 => Item::Text(self.sized(2)?),
            Marker::Str32 => Item::Text(self.sized(4)?),
            Marker::Bin8 => Item::Binary(self.sized(1)?),
            Marker::Bin16 => Item::Binary(self.sized(2)?),
            Marker::Bin32 => Item::Binary(self.sized(4)?),
            Marker::FixArray(length) => Item::Array(length.into()),
            Marker::Array16 => Item::Array(self.length(2)?),
            Marker::Array32 => Item::Array(self.length(4)?),
            Marker::FixMap(length) => Item::Map(length.into()),
            Marker::Map16 => Item::Map(self.length(2)?),
            Marker::Map32 => Item::Map(self.length(4)?),
            Marker::FixExt1 => self.extension(1)?,
            Marker::FixExt2 => self.extension(2)?,
            Marker::FixExt4 => self.extension(4)?,
            Marker::FixExt8 => self.extension(8)?,
            Marker::FixExt16 => self.extension(16)?,
            Marker::Ext8 => self.length(1).and_then(|length| self.extension(length))?,
            Marker::Ext16 => self.length(2).and_then(|length| self.extension(length))?,
            Marker::Ext32 => self.length(4).and_then(|length| self.extension(length))?,
            Marker::Reserved => return Err(Malformed("MessagePack")),
        })
    }

    /// Skips one whole value, however deeply nested, and returns its first item.
    pub(crate) fn value(&mut self) -> Result<Item<'a>> {
        let children = |item| match item {
            Item::Array(length) => length,
            Item::Map(length) => 2 * length,
            _ => 0,
        };
        let head = self.item()?;
        let mut left = children(head);
        while left > 0 {
            left = (left - 1).saturating_add(children(self.item()?));
        }
        Ok(head)
    }

    /// The length of an array. Nil is an empty one.
    pub(crate) fn array(&mut self) -> Result<usize> {
        match self.item()? {
            Item::Array(length) => Ok(length),
            Item::Nil => Ok(0),
            _ => Err(Malformed("an array")),
        }
    }

    /// A string. Nil is an empty one.
    pub(crate) fn text(&mut self) -> Result<&'a [u8]> {
        match self.item()? {
            Item::Text(text) => Ok(text),
            Item::Nil => Ok(b""),
            _ => Err(Malformed("a string")),
        }
    }

    #[inline]
    pub(crate) fn integer(&mut self) -> Result<Option<u64>> {
        match self.item()? {
            Item::Integer(value) => Ok(Some(value)),
            Item::Nil => Ok(None),
            _ => Err(Malformed("an integer")),
        }
    }

    /// Reads a length of `width` bytes. It is checked against the input, so it is safe to allocate.
    fn length(&mut self, width: usize) -> Result<usize> {
        let length = self.take(width)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        (length <= self.0.len()).then_some(length).ok_or(Malformed("more bytes"))
    }

    fn sized(&mut self, width: usize) -> Result<&'a [u8]> {
        self.length(width).and_then(|length| self.take(length))
    }

    fn extension(&mut self, length: usize) -> Result<Item<'a>> {
        self.take(length + 1).map(|_| Item::Other)
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed("more bytes"))?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Malformed("more bytes"))
    }
}

fn signed(value: impl Into<i64>) -> Item<'static> {
    Item::Integer(value.into().cast_unsigned())
}
