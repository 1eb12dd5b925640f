//! Applies batches of KV events to the precise index.

#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use warmlane_prefix_cache::{BlockId, Parent, PreciseIndex, Seed, Tier};
use warmlane_types::{BYTES_PER_TOKEN, EndpointKey};

use crate::batch::{Fields, Kind};
use crate::source::{Connection, Order, Source};
use crate::{Batch, Knowledge, Tiers};

/// The most adapter names that are remembered. Others are treated as the base model.
const MAX_ADAPTERS: usize = 1 << 16;

/// The precise index, and the state of each endpoint's stream of events.
#[derive(Debug)]
pub struct Caches {
    index: PreciseIndex,
    sources: HashMap<EndpointKey, Source>,
    tiers: Tiers,
    /// The adapters that events have named.
    adapters: HashSet<Seed>,
    budget_bytes: usize,
}

/// What applying a batch did. The counts are of blocks, except for `unreadable`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchStats {
    /// Blocks that were added, or copied to another tier.
    pub stored: usize,
    /// Blocks that were taken out of a tier.
    pub removed: usize,
    /// Stored blocks that were skipped, since their parent or their original is unknown.
    pub unknown_stores: usize,
    /// Removed blocks that were unknown.
    pub unknown_removals: usize,
    /// Stored blocks of sliding-window layers, which are not indexed.
    pub windowed_stores: usize,
    /// Malformed events.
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
    /// The engine restarted.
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
        Self { index: PreciseIndex::new(tiers.weights()), sources, tiers, adapters, budget_bytes }
    }

    /// The index, to look prompts up in.
    pub fn index(&self) -> &PreciseIndex {
        &self.index
    }

    /// The tier of CPU memory, if any endpoint has stored a block there.
    pub fn cpu_tier(&self) -> Option<Tier> {
        Some(self.tiers.of(b"cpu")).filter(|&tier| self.index.has_used(tier))
    }

    /// Whether an event has named `model` as an adapter.
    pub fn is_adapter(&self, model: &str) -> bool {
        self.adapters.contains(&Seed::new(&[model.as_bytes()]))
    }

    /// The seed of the chain of a request to `model` with this `salt`.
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
        self.index.remove(endpoint);
    }

    /// How complete the index is for `endpoint`.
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

    /// The last batch applied. A replay that repeats it proves that the engine has not restarted.
    pub fn replay_start(&self, endpoint: EndpointKey) -> u64 {
        self.next_sequence(endpoint).saturating_sub(1)
    }

    /// Notes a lost connection to `endpoint`. Its blocks are kept, in case no event is missed.
    pub fn disconnect(&mut self, endpoint: EndpointKey) {
        let source = self.sources.entry(endpoint);
        source.and_modify(|source| {
            (source.connection, source.is_replaying) = (Connection::New, false);
        });
    }

    /// Sets whether a replay of old batches is under way for `endpoint`.
    pub fn set_replaying(&mut self, endpoint: EndpointKey, is_replaying: bool) {
        self.sources.entry(endpoint).and_modify(|source| source.is_replaying = is_replaying);
    }

    /// Notes that `endpoint` served uncached text, so that batch `sequence` should follow. If not
    /// `is_certain`, the text may have been cached after all.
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
    pub fn apply(&mut self, endpoint: EndpointKey, sequence: u64, batch: &Batch<'_>) -> BatchStats {
        let share_bytes = self.budget_bytes / self.sources.len().max(1);
        let Self { index, sources, tiers, adapters, .. } = self;
        let Some(source) = sources.get_mut(&endpoint) else { return BatchStats::default() };
        let mut update = Update { endpoint, index, source, tiers, stats: BatchStats::default() };
        match update.source.order(sequence, batch.time) {
            Order::Next => {}
            Order::Repeat => update.stats.is_repeat = true,
            Order::AfterGap => update.reset(Reset::Gap, false),
            Order::AfterRestart => {
                (update.source.block_tokens, update.source.windowed_groups) = (None, 0);
                update.reset(Reset::Restart, sequence == 0);
            }
        }
        update.source.connection = Connection::Active;
        if update.stats.is_repeat {
            return update.stats;
        }
        update.source.advance(sequence, batch.time);
        update.stats.unreadable = batch.unreadable;
        // An external storage service's events have other semantics, so they are skipped.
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
            update.source.evicted_since_unknown = Some(0);
        }
        update.stats
    }
}

/// One batch, being applied.
struct Update<'a> {
    endpoint: EndpointKey,
    index: &'a mut PreciseIndex,
    source: &'a mut Source,
    tiers: &'a Tiers,
    stats: BatchStats,
}

impl Update<'_> {
    fn store(&mut self, event: &Fields<'_>, share_bytes: usize) {
        if !event.is_full_attention() {
            self.source.windowed_groups |= group_bit(event);
            self.stats.windowed_stores += event.ids.len();
            return;
        }
        let (endpoint, tier) = (self.endpoint, self.tiers.of(event.medium));
        let stored = if event.tokens.is_empty() {
            event.ids.iter().filter(|&&id| self.index.copy(endpoint, tier, id).is_ok()).count()
        } else {
            let root = || Parent::Root(Seed::new(&[event.adapter, event.salt()]));
            // Blocks that no prompt can match get placeholder content, so their children have a
            // parent.
            let (known, opaque) = event.ids.split_at(event.matchable_blocks().min(event.ids.len()));
            let marks: Vec<_> = opaque.iter().map(|&id| opaque_content(id)).collect();
            let tokens =
                event.tokens.chunks(event.block_tokens * BYTES_PER_TOKEN).take(known.len());
            let contents = tokens.chain(marks.iter().map(|mark| &mark[..]));
            let blocks = event.ids.iter().copied().zip(contents);
            let result = self.index.store(
                endpoint,
                tier,
                event.parent.map_or_else(root, Parent::Block),
                blocks,
            );
            if result.is_err() {
                self.source.evicted_since_unknown = Some(0);
            } else if event.is_on_gpu() {
                // The largest is the block size: an engine may also report a partly filled block.
                let size = NonZeroUsize::new(event.block_tokens);
                self.source.block_tokens = self.source.block_tokens.max(size);
            }
            result.map_or(0, |()| event.ids.len())
        };
        self.stats.stored += stored;
        self.stats.unknown_stores += event.ids.len() - stored;
        if self.index.bytes_on(endpoint) > share_bytes {
            self.reset(Reset::Memory, false);
        }
    }

    fn evict(&mut self, event: &Fields<'_>) {
        if self.source.windowed_groups & group_bit(event) != 0 {
            return;
        }
        let (endpoint, tier) = (self.endpoint, self.tiers.of(event.medium));
        let removed =
            event.ids.iter().filter(|&&id| self.index.evict(endpoint, tier, id).is_ok()).count();
        self.stats.removed += removed;
        self.stats.unknown_removals += event.ids.len() - removed;
        match &mut self.source.evicted_since_unknown {
            Some(evicted) if removed < event.ids.len() && event.is_on_gpu() => *evicted = 0,
            Some(_) => self.source.note_evictions(removed, self.index.blocks_on(endpoint)),
            None => {}
        }
    }

    /// Forgets the endpoint's blocks. `is_empty` says that the engine's cache is empty too.
    fn reset(&mut self, cause: Reset, is_empty: bool) {
        self.index.remove(self.endpoint);
        self.source.evicted_since_unknown = (!is_empty).then_some(0);
        self.stats.reset = Some(cause);
    }
}

fn group_bit(event: &Fields<'_>) -> u64 {
    event.group.filter(|&group| group < u64::BITS.into()).map_or(0, |group| 1 << group)
}

/// Placeholder content that no prompt matches: its length is not a whole number of tokens.
fn opaque_content(id: BlockId) -> [u8; 9] {
    let mut content = [0; 9];
    content[1..].copy_from_slice(&id.to_le_bytes());
    content
}
