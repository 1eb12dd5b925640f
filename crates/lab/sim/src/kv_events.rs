//! An engine's cache events, as vLLM and SGLang put them on the wire.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use rmp::encode::{self, ByteBuf};

use crate::engine::CacheEvent;

/// The labels that tell a router on which ports a pod publishes and replays.
pub const PORT_LABELS: [&str; 2] = ["warmlane/kv-events-port", "warmlane/kv-replay-port"];

/// The wire encoding of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    /// With named fields, as by vLLM 0.32.
    #[default]
    Maps,
    /// With fields in order, as by older vLLM.
    Arrays,
    /// With named fields, as by SGLang from 0.5.20.
    SglangMaps,
    /// With fields in order, as by SGLang up to 0.5.19.
    SglangArrays,
}

/// Numbers and encodes the batches of one engine.
#[derive(Debug)]
pub struct Batcher {
    topic: Bytes,
    encoding: Encoding,
    sent: u64,
}

enum Field<'a> {
    Nil,
    Number(u64),
    Text(&'a str),
    Hashes(&'a [u64]),
    Tokens(&'a [u32]),
    /// The extra keys of so many blocks, of which the first has this salt.
    Salt(usize, &'a str),
    /// A map that holds only this salt.
    Metadata(&'a str),
}

impl Batcher {
    /// That of the engine at `address`, which serves `model`.
    pub fn new(address: SocketAddr, model: &str, encoding: Encoding) -> Self {
        Self { topic: format!("kv@{address}@{model}").into(), encoding, sent: 0 }
    }

    /// The frames of the next message: topic, sequence number and batch.
    pub fn message(&mut self, time: Duration, events: &[CacheEvent]) -> Vec<Bytes> {
        let mut out = ByteBuf::new();
        write_length(encode::write_array_len, 3, &mut out);
        _ = encode::write_f64(&mut out, time.as_secs_f64());
        write_length(encode::write_array_len, events.len(), &mut out);
        for event in events {
            self.write_event(event, &mut out);
        }
        Field::Number(0).write(&mut out);
        let sequence = self.sent.to_be_bytes().to_vec();
        self.sent += 1;
        vec![self.topic.clone(), sequence.into(), out.into_vec().into()]
    }

    fn write_event(&self, event: &CacheEvent, out: &mut ByteBuf) {
        let mut fields = Vec::with_capacity(9);
        match event {
            CacheEvent::Stored { hashes, parent, token_ids, salt } => {
                fields.extend([
                    ("type", Field::Text("BlockStored")),
                    ("block_hashes", Field::Hashes(hashes)),
                    ("parent_block_hash", parent.map_or(Field::Nil, Field::Number)),
                    ("token_ids", Field::Tokens(token_ids)),
                    ("block_size", Field::Number((token_ids.len() / hashes.len().max(1)) as u64)),
                    ("lora_id", Field::Nil),
                    ("medium", Field::Text("GPU")),
                ]);
                match self.encoding {
                    Encoding::Maps | Encoding::Arrays => fields.extend([
                        ("lora_name", Field::Nil),
                        ("extra_keys", Field::Salt(hashes.len(), salt)),
                    ]),
                    _ if salt.is_empty() => {}
                    Encoding::SglangMaps => fields.push(("cache_salt", Field::Text(salt))),
                    Encoding::SglangArrays => fields.push(("metadata", Field::Metadata(salt))),
                }
            }
            CacheEvent::Removed { hashes } => fields.extend([
                ("type", Field::Text("BlockRemoved")),
                ("block_hashes", Field::Hashes(hashes)),
                ("medium", Field::Text("GPU")),
            ]),
        }
        let has_names = matches!(self.encoding, Encoding::Maps | Encoding::SglangMaps);
        if has_names {
            write_length(encode::write_map_len, fields.len(), out);
        } else {
            write_length(encode::write_array_len, fields.len(), out);
        }
        for (name, field) in fields {
            if has_names {
                Field::Text(name).write(out);
            }
            field.write(out);
        }
    }
}

impl Field<'_> {
    /// Writing to memory cannot fail.
    fn write(&self, out: &mut ByteBuf) {
        match *self {
            Self::Nil => _ = encode::write_nil(out),
            Self::Number(number) => _ = encode::write_uint(out, number),
            Self::Text(text) => _ = encode::write_str(out, text),
            Self::Hashes(hashes) => write_list(hashes.iter().map(|&it| Self::Number(it)), out),
            Self::Tokens(ids) => write_list(ids.iter().map(|&it| Self::Number(it.into())), out),
            Self::Metadata(salt) => {
                write_length(encode::write_map_len, 1, out);
                Self::Text("cache_salt").write(out);
                Self::Text(salt).write(out);
            }
            Self::Salt(blocks, "") => write_list((0..blocks).map(|_| Self::Nil), out),
            Self::Salt(blocks, salt) => {
                write_length(encode::write_array_len, blocks, out);
                write_list([Self::Text(salt)].into_iter(), out);
                (1..blocks).for_each(|_| Self::Nil.write(out));
            }
        }
    }
}

fn write_list<'a>(items: impl ExactSizeIterator<Item = Field<'a>>, out: &mut ByteBuf) {
    write_length(encode::write_array_len, items.len(), out);
    items.for_each(|item| item.write(out));
}

fn write_length<T>(write: fn(&mut ByteBuf, u32) -> T, length: usize, out: &mut ByteBuf) {
    write(out, length.try_into().unwrap_or(u32::MAX));
}
