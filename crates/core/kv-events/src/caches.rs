//! The engines' caches, as their events tell of them.

#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use warmlane_prefix_cache::{BlockId, Mirror, Parent, Seed};
use warmlane_types::{BYTES_PER_TOKEN, EndpointKey};

use crate::batch::{Fields, Kind};
use crate::source::{Link, Order, Source};
use crate::{Batch, Knowledge, Tiers};

/// How many adapters are told from the base model.
const MAX_ADAPTERS: usize = 1 << 16;

/// The engines' caches, as their events tell of them.
#[derive(Debug)]
pub struct Caches {
    mirror: Mirror,
    sources: HashMap<EndpointKey, Source>,
    tiers: Tiers,
    /// The adapters that events have named.
    adapters: HashSet<Seed>,
    budget_bytes: usize,
}

/// What came of a batch. The counts are of blocks, except for `unreadable`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Blocks that were added, or copied to another tier.
    pub stored: usize,
    /// Blocks that were taken out of a tier.
    pub removed: usize,
    /// Stored blocks that follow or copy an unknown one.
    pub unknown_stores: usize,
    /// Removed blocks that were unknown.
    pub unknown_removals: usize,
    /// Stored blocks of layers that keep only a window.
    pub windowed_stores: usize,
    /// Events that made no sense.
    pub unreadable: usize,
    /// Whether the batch had been applied before.
    pub is_repeat: bool,
    /// Why the endpoint's blocks were forgotten, if they were.
    pub reset: Option<Reset>,
}

/// Why an endpoint's blocks were forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// The engine emptied its cache.
    Cleared,
    /// The engine started anew.
    Restart,
    /// Batches were lost, and may have removed any block.
    Gap,
    /// They outgrew the endpoint's share of the memory budget.
    Memory,
}

impl Reset {
    /// Its name in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cleared => "cleared",
            Self::Restart => "restart",
            Self::Gap => "gap",
            Self::Memory => "memory",
        }
    }
}

impl Caches {
    /// Caches of no endpoints, which get equal shares of `budget_bytes`.
    pub fn new(tiers: Tiers, budget_bytes: usize) -> Self {
        let (sources, adapters) = (HashMap::default(), HashSet::default());
        Self { mirror: Mirror::new(tiers.weights()), sources, tiers, adapters, budget_bytes }
    }

    /// The blocks, to look prompts up in.
    pub fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    /// Whether an event has named `model` as an adapter.
    pub fn is_adapter(&self, model: &str) -> bool {
        self.adapters.contains(&Seed::new(&[model.as_bytes()]))
    }

    /// What the chain of a request to `model` with this `salt` starts from.
    pub fn seed(&self, model: &str, salt: &str) -> Seed {
        let adapter = if self.is_adapter(model) { model } else { "" };
        Seed::new(&[adapter.as_bytes(), salt.as_bytes()])
    }

    /// Adds `endpoint`, unless it is known.
    pub fn add(&mut self, endpoint: EndpointKey) {
        self.sources.entry(endpoint).or_default();
    }

    /// Forgets `endpoint`. Later batches of its are ignored.
    pub fn remove(&mut self, endpoint: EndpointKey) {
        self.sources.remove(&endpoint);
        self.mirror.remove(endpoint);
    }

    /// How far the mirror can be trusted for `endpoint`.
    pub fn knowledge(&self, endpoint: EndpointKey, now: Instant) -> Knowledge {
        self.sources.get(&endpoint).map_or(Knowledge::Unheard, |source| source.knowledge(now))
    }

    /// The tokens in one of `endpoint`'s blocks, once it has stored any.
    pub fn block_tokens(&self, endpoint: EndpointKey) -> Option<NonZeroUsize> {
        self.sources.get(&endpoint)?.block_tokens
    }

    /// The number that the next batch of `endpoint` should have.
    pub fn next_sequence(&self, endpoint: EndpointKey) -> u64 {
        self.sources.get(&endpoint).map_or(0, |source| source.next)
    }

    /// Where a replay should start, if batches are missing before this one.
    pub fn gap_before(
        &self,
        endpoint: EndpointKey,
        sequence: u64,
        batch: &Batch<'_>,
    ) -> Option<u64> {
        match self.sources.get(&endpoint)?.order(sequence, batch.time) {
            Order::AfterGap => Some(self.replay_start(endpoint)),
            Order::AfterRestart if sequence > 0 => Some(0),
            Order::AfterRestart | Order::Next | Order::Repeat => None,
        }
    }

    /// The last batch that was applied. Seeing it again shows that the engine has not restarted since.
    pub fn replay_start(&self, endpoint: EndpointKey) -> u64 {
        self.next_sequence(endpoint).saturating_sub(1)
    }

    /// Notes that the connection to `endpoint` has broken. Its blocks are kept, in case nothing is missed.
    pub fn disconnect(&mut self, endpoint: EndpointKey) {
        let source = self.sources.entry(endpoint);
        source.and_modify(|source| (source.link, source.is_replaying) = (Link::New, false));
    }

    /// Says whether the batches of `endpoint` are old ones for now.
    pub fn set_replaying(&mut self, endpoint: EndpointKey, is_replaying: bool) {
        self.sources.entry(endpoint).and_modify(|source| source.is_replaying = is_replaying);
    }

    /// Notes that `endpoint` has served new text since its next batch was to be `sequence`. Unless that
    /// `is_certain`, the text only seemed new.
    pub fn expect_batch(
        &mut self,
        endpoint: EndpointKey,
        sequence: u64,
        is_certain: bool,
        now: Instant,
    ) {
        if let Some(source) = self.sources.get_mut(&endpoint).filter(|it| it.next == sequence) {
            source.expect_batch(is_certain, now);
        }
    }

    /// Applies the batch that has this `sequence` number.
    pub fn apply(&mut self, endpoint: EndpointKey, sequence: u64, batch: &Batch<'_>) -> Tally {
        let share_bytes = self.budget_bytes / self.sources.len().max(1);
        let Self { mirror, sources, tiers, adapters, .. } = self;
        let Some(source) = sources.get_mut(&endpoint) else { return Tally::default() };
        let mut update = Update { endpoint, mirror, source, tiers, tally: Tally::default() };
        match update.source.order(sequence, batch.time) {
            Order::Next => {}
            Order::Repeat => update.tally.is_repeat = true,
            Order::AfterGap => update.reset(Reset::Gap, false),
            Order::AfterRestart => {
                (update.source.block_tokens, update.source.windowed_groups) = (None, 0);
                update.reset(Reset::Restart, sequence == 0);
            }
        }
        update.source.link = Link::Heard;
        if update.tally.is_repeat {
            return update.tally;
        }
        update.source.advance(sequence, batch.time);
        update.tally.unreadable = batch.unreadable;
        // The engines ask that the events of a storage service be left to those who know its rules.
        for event in batch.events.iter().filter(|event| event.fields.owner.is_empty()) {
            let adapter = event.fields.adapter;
            if !adapter.is_empty() && adapters.len() < MAX_ADAPTERS {
                adapters.insert(Seed::new(&[adapter]));
            }
            match event.kind {
                Kind::Stored => update.store(&event.fields, share_bytes),
                Kind::Removed => update.evict(&event.fields),
                Kind::Cleared => update.reset(Reset::Cleared, true),
            }
        }
        if batch.unreadable > 0 {
            update.source.evicted_in_doubt = Some(0);
        }
        update.tally
    }
}

/// One batch, being applied.
struct Update<'a> {
    endpoint: EndpointKey,
    mirror: &'a mut Mirror,
    source: &'a mut Source,
    tiers: &'a Tiers,
    tally: Tally,
}

impl Update<'_> {
    fn store(&mut self, event: &Fields<'_>, share_bytes: usize) {
        if !event.has_whole_prefixes() {
            self.source.windowed_groups |= group_bit(event);
            self.tally.windowed_stores += event.ids.len();
            return;
        }
        let (endpoint, tier) = (self.endpoint, self.tiers.of(event.medium));
        let stored = if event.tokens.is_empty() {
            event.ids.iter().filter(|&&id| self.mirror.copy(endpoint, tier, id).is_ok()).count()
        } else {
            let root = || Parent::Root(Seed::new(&[event.adapter, event.salt()]));
            // The others are kept for their children's sake, under a content that no prompt has.
            let (known, opaque) = event.ids.split_at(event.recognisable().min(event.ids.len()));
            let marks: Vec<_> = opaque.iter().map(|&id| opaque_content(id)).collect();
            let tokens =
                event.tokens.chunks(event.block_tokens * BYTES_PER_TOKEN).take(known.len());
            let contents = tokens.chain(marks.iter().map(|mark| &mark[..]));
            let blocks = event.ids.iter().copied().zip(contents);
            let result = self.mirror.store(
                endpoint,
                tier,
                event.parent.map_or_else(root, Parent::Block),
                blocks,
            );
            if result.is_err() {
                self.source.evicted_in_doubt = Some(0);
            } else if event.is_on_gpu() {
                // An engine may also tell of a block that is not yet full.
                let size = NonZeroUsize::new(event.block_tokens);
                self.source.block_tokens = self.source.block_tokens.max(size);
            }
            result.map_or(0, |()| event.ids.len())
        };
        self.tally.stored += stored;
        self.tally.unknown_stores += event.ids.len() - stored;
        if self.mirror.bytes_on(endpoint) > share_bytes {
            self.reset(Reset::Memory, false);
        }
    }

    fn evict(&mut self, event: &Fields<'_>) {
        if self.source.windowed_groups & group_bit(event) != 0 {
            return;
        }
        let (endpoint, tier) = (self.endpoint, self.tiers.of(event.medium));
        let removed =
            event.ids.iter().filter(|&&id| self.mirror.evict(endpoint, tier, id).is_ok()).count();
        self.tally.removed += removed;
        self.tally.unknown_removals += event.ids.len() - removed;
        match &mut self.source.evicted_in_doubt {
            Some(evicted) if removed < event.ids.len() && event.is_on_gpu() => *evicted = 0,
            Some(_) => self.source.note_evictions(removed, self.mirror.blocks_on(endpoint)),
            None => {}
        }
    }

    /// Forgets the endpoint's blocks. `is_empty` says that the engine has none either.
    fn reset(&mut self, cause: Reset, is_empty: bool) {
        self.mirror.remove(self.endpoint);
        self.source.evicted_in_doubt = (!is_empty).then_some(0);
        self.tally.reset = Some(cause);
    }
}

fn group_bit(event: &Fields<'_>) -> u64 {
    event.group.filter(|&group| group < u64::BITS.into()).map_or(0, |group| 1 << group)
}

/// Its length is no multiple of a token's.
fn opaque_content(id: BlockId) -> [u8; 9] {
    let mut content = [0; 9];
    content[1..].copy_from_slice(&id.to_le_bytes());
    content
}
