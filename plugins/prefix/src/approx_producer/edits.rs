//! Recognises a prompt that would have been cached but for a change near its start, such as a timestamp.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warmlane_prefix_cache::{Chain, Seed};

/// A change is near the start if no more than one part in so many of the prompt matches.
const NEAR_START: usize = 4;

/// The text is sampled this far past the end of the match, so that the change itself is left out.
const DISTANCE_BYTES: usize = 512;

/// A sample begins at the lowest-hashed of so many offsets, so that a change of length finds the same one.
const OFFSETS: usize = 256;

const SAMPLE_BYTES: usize = 256;
const SLOTS: usize = 2048;

/// Recent samples. Each has a hash of its text in the upper half, and of the prompt up to it in the lower.
#[derive(Debug)]
pub(super) struct Samples(Box<[AtomicU64]>);

/// A piece of one prompt, from beyond what is cached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample(u64);

impl Sample {
    /// Of a `text` with this `chain`, of which so many blocks are `matched`.
    pub(super) fn of(
        seed: Seed,
        (text, chain): (&[u8], &Chain),
        matched: usize,
        block_bytes: usize,
    ) -> Option<Self> {
        let from = (matched * NEAR_START <= chain.hashes().len())
            .then_some(matched * block_bytes + DISTANCE_BYTES)?;
        let window = text.get(from..from + OFFSETS + SAMPLE_BYTES)?;
        let rank = |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (offset, _) =
            window.array_windows().take(OFFSETS).map(rank).enumerate().min_by_key(|it| it.1)?;
        let before = u64::from(*chain.hashes().get((from + offset) / block_bytes)?);
        Some(Self(seed.hash(&window[offset..][..SAMPLE_BYTES]) << 32 | before >> 32))
    }

    fn text(self) -> u64 {
        self.0 >> 32
    }
}

impl Default for Samples {
    fn default() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }
}

impl Samples {
    pub(super) fn add(&self, sample: Sample) {
        self.slot(sample).store(sample.0, Relaxed);
    }

    /// Whether a recent prompt had the text of `sample` after a different start.
    pub(super) fn has_with_other_start(&self, sample: Sample) -> bool {
        let earlier = Sample(self.slot(sample).load(Relaxed));
        earlier.text() == sample.text() && earlier.0 != sample.0
    }

    fn slot(&self, sample: Sample) -> &AtomicU64 {
        &self.0[usize::try_from(sample.text()).unwrap_or(0) % SLOTS]
    }
}
