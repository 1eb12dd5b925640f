//! A batch of events, in the array encoding of older vLLM and SGLang, or the map encoding of newer ones.

use warmlane_prefix_cache::BlockId;
use warmlane_types::BYTES_PER_TOKEN;

use crate::msgpack::{Item, Malformed, Reader, Result};

/// Bounds memory: a decoded event is far larger than its few bytes on the wire.
const MAX_EVENTS: usize = 1 << 18;

/// The fields of each kind of event, in the order of the array encoding.
const STORED_FIELDS: &[&[u8]] = &[
    b"block_hashes",
    b"parent_block_hash",
    b"token_ids",
    b"block_size",
    b"lora_id",
    b"medium",
    b"lora_name",
    b"extra_keys",
    b"group_idx",
    b"kv_cache_spec_kind",
];
const REMOVED_FIELDS: &[&[u8]] = &[b"block_hashes", b"medium", b"group_idx"];

/// The events of one engine step.
#[derive(Debug, Default, PartialEq)]
pub struct Batch<'a> {
    /// When the engine made it, by the engine's clock.
    pub(crate) time: f64,
    pub(crate) events: Vec<Event<'a>>,
    /// How many events could not be read.
    pub(crate) unreadable: usize,
    /// The error of the first of those.
    pub(crate) first_error: Option<Malformed>,
    rank: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Stored,
    Removed,
    Cleared,
}

/// An event. The fields that its kind lacks are empty.
#[derive(Debug, PartialEq)]
pub(crate) struct Event<'a> {
    pub(crate) kind: Kind,
    pub(crate) fields: Fields<'a>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Fields<'a> {
    pub(crate) ids: Vec<BlockId>,
    pub(crate) parent: Option<BlockId>,
    /// The token ids of all the blocks, 4 bytes each. An offload to another tier may have none.
    pub(crate) tokens: Vec<u8>,
    pub(crate) block_tokens: usize,
    pub(crate) medium: &'a [u8],
    pub(crate) adapter: &'a [u8],
    has_adapter_id: bool,
    /// The strings among the first block's extra keys: the adapter if there is one, then the salt.
    first_keys: Vec<&'a [u8]>,
    /// SGLang gives the salt a field of its own.
    cache_salt: &'a [u8],
    /// The storage service that holds the blocks, if the engine does not.
    pub(crate) owner: &'a [u8],
    /// The first block whose hash depends on more than its tokens, such as on an image.
    first_opaque: Option<usize>,
    pub(crate) group: Option<u64>,
    attention: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Decodes `payload`. A malformed event is counted and skipped.
    pub fn decode(payload: &'a [u8]) -> Result<Self> {
        let (mut reader, mut batch) = (Reader(payload), Self::default());
        let Item::Array(length @ 2..) = reader.item()? else {
            return Err(Malformed("an array of a time and events"));
        };
        batch.time = match reader.value()? {
            Item::Float(time) => time,
            Item::Integer(time) => time as f64,
            _ => return Err(Malformed("a time")),
        };
        let events = reader.array()?;
        if events > MAX_EVENTS {
            return Err(Malformed("at most 262144 events"));
        }
        for left in (1..=events).rev() {
            let start = reader;
            let Err(first_error) = read_event(&mut reader).map(|event| batch.events.push(event))
            else {
                continue;
            };
            batch.first_error.get_or_insert(first_error);
            reader = start;
            if reader.value().is_err() {
                // The start of the next event is unknown. Those decoded so far are kept.
                batch.unreadable += left;
                return Ok(batch);
            }
            batch.unreadable += 1;
        }
        batch.rank = reader.integer().ok().flatten().filter(|_| length > 2);
        Ok(batch)
    }

    /// The data-parallel rank of the engine, if it says.
    pub fn rank(&self) -> Option<u64> {
        self.rank
    }

    /// The error of the first malformed event.
    pub fn first_error(&self) -> Option<Malformed> {
        self.first_error
    }
}

fn read_event<'a>(reader: &mut Reader<'a>) -> Result<Event<'a>> {
    let (mut tag, mut fields): (&[u8], _) = (b"", Fields::default());
    match reader.item()? {
        Item::Array(length @ 1..) => {
            tag = reader.text()?;
            let names = if tag == b"BlockStored" { STORED_FIELDS } else { REMOVED_FIELDS };
            for position in 0..length - 1 {
                fields.read(names.get(position).copied().unwrap_or_default(), reader)?;
            }
        }
        Item::Map(length) => {
            for _ in 0..length {
                match reader.text()? {
                    b"type" => tag = reader.text()?,
                    name => fields.read(name, reader)?,
                }
            }
        }
        _ => return Err(Malformed("an event as an array or a map")),
    }
    let kind = match tag {
        b"BlockStored" => Kind::Stored,
        b"BlockRemoved" => Kind::Removed,
        b"AllBlocksCleared" => Kind::Cleared,
        _ => return Err(Malformed("BlockStored, BlockRemoved or AllBlocksCleared")),
    };
    let Fields { ids, tokens, block_tokens, .. } = &fields;
    let fills_blocks = ids.len().checked_mul(*block_tokens) == Some(tokens.len() / BYTES_PER_TOKEN);
    if !tokens.is_empty() && !fills_blocks && fields.is_full_attention() {
        return Err(Malformed("block_size tokens for each block"));
    }
    Ok(Event { kind, fields })
}

impl<'a> Fields<'a> {
    /// The request's `cache_salt`, if these blocks start a chain.
    pub(crate) fn salt(&self) -> &'a [u8] {
        let names_adapter =
            !self.adapter.is_empty() && self.first_keys.first() == Some(&self.adapter);
        self.first_keys.get(usize::from(names_adapter)).copied().unwrap_or(self.cache_salt)
    }

    pub(crate) fn is_on_gpu(&self) -> bool {
        self.medium.is_empty() || self.medium.eq_ignore_ascii_case(b"gpu")
    }

    /// How many leading blocks can be matched from a prompt's tokens alone.
    pub(crate) fn matchable_blocks(&self) -> usize {
        let has_nameless_adapter = self.has_adapter_id && self.adapter.is_empty();
        if has_nameless_adapter { 0 } else { self.first_opaque.unwrap_or(self.ids.len()) }
    }

    /// Whether these blocks belong to full-attention layers, rather than sliding-window ones.
    pub(crate) fn is_full_attention(&self) -> bool {
        matches!(
            self.attention,
            b"" | b"full_attention" | b"mla_attention" | b"sink_full_attention"
        )
    }

    fn read(&mut self, name: &[u8], reader: &mut Reader<'a>) -> Result<()> {
        match name {
            b"block_hashes" => {
                let length = reader.array()?;
                self.ids = Vec::with_capacity(length);
                for _ in 0..length {
                    self.ids.push(block_id(reader)?.ok_or(Malformed("a block hash"))?);
                }
            }
            b"parent_block_hash" => self.parent = block_id(reader)?,
            b"token_ids" => {
                let length = reader.array()?;
                self.tokens = Vec::with_capacity(length * BYTES_PER_TOKEN);
                for _ in 0..length {
                    self.tokens.extend_from_slice(&token_id(reader)?.to_le_bytes());
                }
            }
            b"block_size" => {
                self.block_tokens =
                    reader.integer()?.and_then(|it| it.try_into().ok()).unwrap_or(0);
            }
            b"lora_id" => self.has_adapter_id = reader.integer()?.is_some(),
            b"medium" => self.medium = reader.text()?,
            b"lora_name" => self.read_adapter(reader)?,
            b"cache_salt" => self.cache_salt = reader.text()?,
            b"ownership" => self.owner = reader.text()?,
            b"extra_keys" => self.read_extra_keys(reader)?,
            b"group_idx" => self.group = reader.integer()?,
            b"kv_cache_spec_kind" => self.attention = reader.text()?,
            _ => drop(reader.value()?),
        }
        Ok(())
    }

    /// SGLang's array encoding has a map with the salt where vLLM's has the adapter.
    fn read_adapter(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        match reader.item()? {
            Item::Nil => {}
            Item::Text(name) => self.adapter = name,
            Item::Map(length) => {
                for _ in 0..length {
                    if let (b"cache_salt", Item::Text(salt)) = (reader.text()?, reader.value()?) {
                        self.cache_salt = salt;
                    }
                }
            }
            _ => return Err(Malformed("an adapter's name")),
        }
        Ok(())
    }

    fn read_extra_keys(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        for block in 0..reader.array()? {
            for _ in 0..reader.array()? {
                match reader.value()? {
                    Item::Text(key) if block == 0 && self.first_keys.len() < 2 => {
                        self.first_keys.push(key);
                    }
                    Item::Text(_) => {}
                    _ => _ = self.first_opaque.get_or_insert(block),
                }
            }
        }
        Ok(())
    }
}

/// An integer, or the last 8 bytes of a digest.
fn block_id(reader: &mut Reader<'_>) -> Result<Option<BlockId>> {
    match reader.item()? {
        Item::Nil => Ok(None),
        Item::Integer(id) => Ok(Some(id)),
        Item::Binary(bytes) | Item::Text(bytes) if !bytes.is_empty() => {
            Ok(Some(bytes.iter().fold(0, |id, &byte| id << 8 | BlockId::from(byte))))
        }
        _ => Err(Malformed("a block hash")),
    }
}

#[inline]
fn token_id(reader: &mut Reader<'_>) -> Result<u32> {
    let id = match reader.item()? {
        Item::Integer(id) => Some(id),
        // With EAGLE decoding, SGLang pairs each token with the next.
        Item::Array(2) => [reader.integer()?, reader.integer()?][0],
        _ => None,
    };
    id.and_then(|id| id.try_into().ok()).ok_or(Malformed("a token id"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::testing::{CAPTURED, pack};

    #[test]
    fn batches_of_a_real_vllm_are_read() {
        let [first, second] = CAPTURED.map(|payload| Batch::decode(payload).unwrap());
        let (root, child) = (&first.events[0].fields, &second.events[0].fields);
        assert_eq!((&root.ids[..], root.parent), (&[7_531_742_877_483_654_458][..], None));
        assert_eq!((child.ids[0], child.parent), (14_627_288_194_447_419_473, Some(root.ids[0])));
        assert_eq!((root.block_tokens, root.medium, root.matchable_blocks()), (32, &b"GPU"[..], 1));
        assert_eq!(root.tokens[4..8], 9690_u32.to_le_bytes());
        assert_eq!((first.rank(), first.unreadable), (Some(0), 0));
    }

    #[test]
    fn both_encodings_say_the_same() {
        let keys = json!([["sql", "salt"], ["sql", ["image", 3]]]);
        let arrays = pack(&json!([
            1.5,
            [
                [
                    "BlockStored",
                    [1, -2],
                    9,
                    [5, 6],
                    1,
                    3,
                    "CPU",
                    "sql",
                    keys,
                    0,
                    "mla_attention",
                    null,
                    "later"
                ],
                ["BlockRemoved", [1], "CPU", 0],
                ["AllBlocksCleared"],
            ]
        ]));
        let maps = pack(&json!([1.5, [
            {"type": "BlockStored", "block_hashes": [1, -2], "parent_block_hash": 9, "token_ids": [5, 6],
             "block_size": 1, "lora_id": 3, "medium": "CPU", "lora_name": "sql", "extra_keys": keys,
             "group_idx": 0, "kv_cache_spec_kind": "mla_attention", "later": {"a": [1]}},
            {"type": "BlockRemoved", "block_hashes": [1], "medium": "CPU", "group_idx": 0},
            {"type": "AllBlocksCleared"},
        ]]));
        let batch = Batch::decode(&arrays).unwrap();
        assert_eq!(batch, Batch::decode(&maps).unwrap());
        let stored = &batch.events[0].fields;
        assert_eq!((batch.events.len(), &stored.ids[..]), (3, &[1, u64::MAX - 1][..]));
        assert_eq!((stored.salt(), stored.matchable_blocks()), (&b"salt"[..], 1));
    }

    #[test]
    fn a_digest_is_known_by_its_last_eight_bytes() {
        let mut reader = Reader(b"\xc4\x0a\xff\xff\0\0\0\0\0\0\x01\x02");
        assert_eq!(block_id(&mut reader), Ok(Some(0x0102)));
    }

    #[test]
    fn bad_events_cost_the_batch_nothing_else() {
        let good = json!(["BlockRemoved", [1]]);
        let short = json!(["BlockStored", [1], null, [5], 2]);
        let payload =
            pack(&json!([0, [good, ["Other", [[{}]]], 7, short, ["BlockRemoved", "x"], good], 2]));
        let batch = Batch::decode(&payload).unwrap();
        assert_eq!((batch.events.len(), batch.unreadable, batch.rank()), (2, 4, Some(2)));

        let cut = Batch::decode(&payload[..payload.len() - 3]).unwrap();
        assert_eq!((cut.events.len(), cut.unreadable), (1, 5));
    }

    #[test]
    fn a_claimed_length_sets_nothing_aside() {
        let payload = b"\x92\0\x91\x92\xacBlockRemoved\xdd\xff\xff\xff\xff";
        assert_eq!(Batch::decode(payload).unwrap().first_error(), Some(Malformed("more bytes")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_event_is_read_or_counted(at in 11..268_usize, byte: u8) {
            let mut payload = CAPTURED[0].to_vec();
            payload[at] = byte;
            let batch = Batch::decode(&payload).unwrap();
            prop_assert_eq!(batch.events.len() + batch.unreadable, 1);
        }
    }
}
