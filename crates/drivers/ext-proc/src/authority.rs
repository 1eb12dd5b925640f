//! Blanks the `:authority` of each request before the HTTP/2 server reads it.
//!
//! Istio leaves the authority unset, so Envoy sends the name of the cluster, such as
//! `outbound|9002||epp.llm.svc.cluster.local`. The `h2` crate resets a stream whose authority has a
//! `|`, and has no setting for that. Nothing here uses the authority.

use std::mem;

const FRAME_HEADER_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

/// The place of `:authority` in HPACK's static table.
const AUTHORITY_INDEX: u8 = 1;

/// The top bit of a byte: "Huffman-coded" in a string's first, and "more follows" in an integer's later ones.
const TOP_BIT: u8 = 0x80;

/// Follows the frames that a client sends after the preface, however reads cut them.
///
/// An authority is overwritten in place, with as many letters as it has coded bytes. Coding shortens a
/// name, so the server's HPACK table holds at least the entries that the client's does.
#[derive(Debug, Default)]
pub(crate) struct AuthorityBlanker {
    header: [u8; FRAME_HEADER_BYTES],
    header_bytes: usize,
    /// What is left of the current frame, in this order.
    has_padding_length: bool,
    skipped_bytes: usize,
    block_bytes: usize,
    padding_bytes: usize,
    field: Field,
}

impl AuthorityBlanker {
    /// Edits the next `bytes` of the connection.
    pub(crate) fn blank(&mut self, mut bytes: &mut [u8]) {
        while let [first, ..] = *bytes {
            let used = if mem::take(&mut self.has_padding_length) {
                self.padding_bytes = take(&mut self.block_bytes, first.into());
                1
            } else if self.skipped_bytes > 0 {
                take(&mut self.skipped_bytes, bytes.len())
            } else if self.block_bytes > 0 {
                let used = take(&mut self.block_bytes, bytes.len());
                self.field = bytes[..used].iter_mut().fold(self.field, Field::after);
                used
            } else if self.padding_bytes > 0 {
                take(&mut self.padding_bytes, bytes.len())
            } else {
                self.read_header(bytes)
            };
            bytes = &mut bytes[used..];
        }
    }

    /// Returns how many of `bytes` belong to the frame's header.
    fn read_header(&mut self, bytes: &[u8]) -> usize {
        let used = bytes.len().min(FRAME_HEADER_BYTES - self.header_bytes);
        self.header[self.header_bytes..][..used].copy_from_slice(&bytes[..used]);
        self.header_bytes = (self.header_bytes + used) % FRAME_HEADER_BYTES;
        if self.header_bytes == 0 {
            let [high, middle, low, kind, flags, ..] = self.header;
            let mut length = u32::from_be_bytes([0, high, middle, low]) as usize;
            if kind == HEADERS {
                self.has_padding_length = flags & PADDED != 0 && take(&mut length, 1) == 1;
                if flags & PRIORITY != 0 {
                    self.skipped_bytes = take(&mut length, PRIORITY_BYTES);
                }
            }
            match kind {
                HEADERS | CONTINUATION => self.block_bytes = length,
                _ => self.skipped_bytes = length,
            }
        }
        used
    }
}

/// Takes up to `wanted` from `remaining`.
fn take(remaining: &mut usize, wanted: usize) -> usize {
    let taken = wanted.min(*remaining);
    *remaining -= taken;
    taken
}

/// Where a header block has got to (RFC 7541, sections 5 and 6).
#[derive(Clone, Copy, Debug, Default)]
enum Field {
    #[default]
    Start,
    /// In an index or a table size that did not fit its first byte.
    LongIndex {
        has_value: bool,
    },
    Length(Text),
    LongLength {
        text: Text,
        length: usize,
        shift: u32,
    },
    Bytes {
        text: Text,
        remaining: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Text {
    Name,
    Value,
    Authority,
}

impl Field {
    fn after(self, byte: &mut u8) -> Self {
        let (has_top_bit, low_bits) = (*byte & TOP_BIT != 0, usize::from(*byte & !TOP_BIT));
        match self {
            Self::Start => Self::start(*byte),
            Self::LongIndex { .. } if has_top_bit => self,
            Self::LongIndex { has_value: true } => Self::Length(Text::Value),
            Self::LongIndex { has_value: false } => Self::Start,
            Self::Length(text) => {
                if text == Text::Authority {
                    *byte &= !TOP_BIT;
                }
                match low_bits {
                    0x7f => Self::LongLength { text, length: low_bits, shift: 0 },
                    length => Self::bytes(text, length),
                }
            }
            Self::LongLength { text, length, shift } => {
                let length = length.saturating_add(low_bits.unbounded_shl(shift));
                if has_top_bit {
                    Self::LongLength { text, length, shift: shift.saturating_add(7) }
                } else {
                    Self::bytes(text, length)
                }
            }
            Self::Bytes { text, remaining } => {
                if text == Text::Authority {
                    *byte = b'x';
                }
                Self::bytes(text, remaining - 1)
            }
        }
    }

    fn start(byte: u8) -> Self {
        let (index_mask, has_value) = match byte.leading_zeros() {
            0 => (0x7f, false), // A field of the table.
            1 => (0x3f, true),  // A field to add to the table.
            2 => (0x1f, false), // The table's new size.
            _ => (0x0f, true),  // A field to keep out of the table.
        };
        match byte & index_mask {
            index if index == index_mask => Self::LongIndex { has_value },
            _ if !has_value => Self::Start,
            0 => Self::Length(Text::Name),
            AUTHORITY_INDEX => Self::Length(Text::Authority),
            _ => Self::Length(Text::Value),
        }
    }

    fn bytes(text: Text, remaining: usize) -> Self {
        match (remaining, text) {
            (0, Text::Name) => Self::Length(Text::Value),
            (0, _) => Self::Start,
            _ => Self::Bytes { text, remaining },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
        [&length[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// Frames with `authority` as a value of each kind, among bytes that only look like one.
    fn frames(coding: u8, authority: [u8; 3]) -> Vec<u8> {
        let lookalike = [0x41, 3, b'a', b'|', b'b'];
        let value = [&[coding | 3][..], &authority].concat();
        let long_value = [&[0x44, 0x7f, 3][..], &lookalike.repeat(26)].concat();
        let others =
            [&[0x3f, 0xe1, 0x1f, 0x83, 0xff, 0x41, 0x0f, 0x10, 5][..], &lookalike].concat();
        let named = [&[0x40, 5][..], &lookalike, &[5], &lookalike].concat();
        let block = [&others[..], &named, &[0x41], &value, &long_value, &[0x11], &value].concat();
        let (start, rest) = block.split_at(block.len() - 2);
        [
            frame(0, 0, &lookalike),
            frame(4, 0, &[]),
            frame(HEADERS, PADDED | PRIORITY, &[&[5][..], &lookalike, start, &lookalike].concat()),
            frame(CONTINUATION, 0, rest),
            frame(HEADERS, 0, &[&[0x01][..], &value].concat()),
        ]
        .concat()
    }

    fn blanked(mut bytes: Vec<u8>, read_bytes: usize) -> Vec<u8> {
        let mut blanker = AuthorityBlanker::default();
        bytes.chunks_mut(read_bytes).for_each(|read| blanker.blank(read));
        bytes
    }

    #[test]
    fn only_authorities_change_wherever_reads_end() {
        for read_bytes in (1..40).chain([usize::MAX]) {
            for coding in [0, TOP_BIT] {
                assert_eq!(blanked(frames(coding, *b"a|b"), read_bytes), frames(0, *b"xxx"));
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_broken_block_leaves_the_data_after_it_alone(
            flags: u8,
            block in prop::collection::vec(any::<u8>(), 0..40),
        ) {
            let data = frame(0, 0, &[0x41, 3, b'a', b'|', b'b']);
            let wire = [frame(HEADERS, flags, &block), data.clone()].concat();
            prop_assert!(blanked(wire, 7).ends_with(&data));
        }
    }
}
