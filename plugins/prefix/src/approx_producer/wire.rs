//! Changes to the index, as replicas send them to each other. The tags are a stored format.
//!
//! Chains often share a long prefix, such as a system prompt. So a record has only what its chain
//! adds to the previous chain with the same first block. Each batch can be decoded on its own.

use foldhash::HashMap;
use prost::Message;
use warmlane_plugin::{EndpointKey, Error};
use warmlane_prefix_cache::{BlockHash, shared_length};

/// A longer chain is cut to this. It is 1,000,000 tokens in blocks of 64.
pub(super) const MAX_CHAIN_BLOCKS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Action {
    /// The endpoint holds the chain.
    Confirm = 0,
    /// The endpoint was picked for the chain, and has not answered yet.
    Speculate = 1,
    /// Undoes the speculative insertion with this pick id.
    Retract = 2,
    /// The endpoint holds nothing.
    Clear = 3,
}

/// A change, apart from its chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Change {
    pub(super) action: Action,
    pub(super) endpoint: EndpointKey,
    pub(super) pick_id: u64,
}

#[derive(Message)]
struct Record {
    #[prost(enumeration = "Action", tag = "1")]
    action: i32,
    #[prost(fixed64, tag = "2")]
    endpoint: u64,
    #[prost(fixed64, tag = "3")]
    pick_id: u64,
    /// The chain's first block, if it has one.
    #[prost(fixed64, optional, tag = "4")]
    first: Option<u64>,
    /// How many leading blocks it shares with the previous chain that has the same first block.
    #[prost(uint64, tag = "5")]
    kept: u64,
    /// The remaining blocks. If there are any, later records are relative to this chain.
    #[prost(fixed64, repeated, tag = "6")]
    added: Vec<u64>,
}

/// Writes one batch.
#[derive(Default)]
pub(super) struct Encoder {
    pub(super) bytes: Vec<u8>,
    latest: HashMap<BlockHash, Vec<BlockHash>>,
}

impl Encoder {
    pub(super) fn write(
        &mut self,
        Change { action, endpoint, pick_id }: Change,
        chain: &[BlockHash],
    ) {
        let mut record = Record {
            action: action.into(),
            endpoint: endpoint.to_bits(),
            pick_id,
            ..Record::default()
        };
        if let Some(&first) = chain.first() {
            let latest = self.latest.entry(first).or_default();
            let (kept, added) = chain.split_at(shared_length(latest, chain));
            if !added.is_empty() {
                latest.truncate(kept.len());
                latest.extend_from_slice(added);
            }
            (record.first, record.kept) = (Some(first.into()), kept.len() as u64);
            record.added = added.iter().map(|&hash| hash.into()).collect();
        }
        // Encoding into a vector cannot fail.
        _ = record.encode_length_delimited(&mut self.bytes);
    }
}

/// Gives `apply` each change of a batch, with its chain.
pub(super) fn decode(
    mut bytes: &[u8],
    mut apply: impl FnMut(Change, &[BlockHash]),
) -> Result<(), Error> {
    let mut latest = HashMap::<Option<u64>, Vec<BlockHash>>::default();
    while !bytes.is_empty() {
        let Record { action, endpoint, pick_id, first, kept, added } =
            Record::decode_length_delimited(&mut bytes)?;
        let chain = latest.entry(first).or_default();
        let kept = usize::try_from(kept).ok().filter(|&kept| kept <= chain.len());
        let kept = kept.ok_or("a chain goes on from blocks that were not sent")?;
        if !added.is_empty() {
            chain.truncate(kept);
            chain.extend(added.iter().copied().map(BlockHash::from));
        }
        // A later release may have more actions.
        if let Ok(action) = action.try_into() {
            let endpoint = EndpointKey::from_bits(endpoint);
            apply(Change { action, endpoint, pick_id }, &chain[..kept + added.len()]);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the first release writes. Every later one must read it.
    const BATCH: &[u8] = b"\
        \x37\x08\x01\x11\x07\0\0\0\0\0\0\0\x19\x09\0\0\0\0\0\0\0\x21\x01\0\0\0\0\0\0\0\x32\x18\x01\0\
        \0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\
        \x14\x11\x07\0\0\0\0\0\0\0\x21\x01\0\0\0\0\0\0\0\x28\x02\
        \x1e\x11\x07\0\0\0\0\0\0\0\x21\x01\0\0\0\0\0\0\0\x28\x03\x32\x08\x04\0\0\0\0\0\0\0\
        \x1e\x11\x07\0\0\0\0\0\0\0\x21\x01\0\0\0\0\0\0\0\x28\x01\x32\x08\x05\0\0\0\0\0\0\0\
        \x14\x08\x02\x11\x07\0\0\0\0\0\0\0\x19\x09\0\0\0\0\0\0\0\
        \x0b\x08\x03\x11\x07\0\0\0\0\0\0\0";

    #[test]
    fn a_batch_reads_back_and_repeats_no_prefix() {
        let change =
            |action, pick_id| Change { action, endpoint: EndpointKey::from_bits(7), pick_id };
        let changes = [
            (change(Action::Speculate, 9), vec![1, 2, 3]),
            (change(Action::Confirm, 0), vec![1, 2]),
            (change(Action::Confirm, 0), vec![1, 2, 3, 4]),
            (change(Action::Confirm, 0), vec![1, 5]),
            (change(Action::Retract, 9), vec![]),
            (change(Action::Clear, 0), vec![]),
        ]
        .map(|(change, chain): (_, Vec<u64>)| {
            (change, chain.into_iter().map(BlockHash::from).collect::<Vec<_>>())
        });
        let (mut encoder, mut read) = (Encoder::default(), Vec::new());
        for (change, chain) in &changes {
            encoder.write(*change, chain);
        }
        assert_eq!(encoder.bytes, BATCH);
        let after_an_unknown_action = [b"\x02\x08\x63", BATCH].concat();
        decode(&after_an_unknown_action, |change, chain| read.push((change, chain.to_vec())))
            .unwrap();
        assert_eq!(read, changes);

        let without_the_first = &BATCH[usize::from(BATCH[0]) + 1..];
        let error = decode(without_the_first, |_, _| {}).unwrap_err();
        assert_eq!(error.to_string(), "a chain goes on from blocks that were not sent");
    }
}
