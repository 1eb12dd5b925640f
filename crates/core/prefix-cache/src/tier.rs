/// How many storage tiers a [`PreciseIndex`](crate::PreciseIndex) tells apart.
pub const TIERS: usize = 8;

/// A kind of storage, such as GPU memory. A lower rank is a faster tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tier(pub(crate) u8);

impl Tier {
    pub(crate) const BEST: Self = Self(0);

    /// The tier of this `rank`, if it is below [`TIERS`].
    pub fn new(rank: usize) -> Option<Self> {
        u8::try_from(rank).ok().filter(|_| rank < TIERS).map(Self)
    }

    pub(crate) fn bit(self) -> u8 {
        1 << self.0
    }
}
