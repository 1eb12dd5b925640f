use warmlane_prefix_cache::{TIERS, Tier};

/// The kinds of storage that engines name, and what a block in each is worth.
#[derive(Clone, Debug, PartialEq)]
pub struct Tiers(Vec<(Option<String>, f64, Tier)>);

impl Tiers {
    /// How many may be named. One more stands for all other names.
    pub const MAX_NAMED: usize = TIERS - 1;

    /// The tiers with these names and weights, unless they are too many. Any other weighs 1.
    pub fn new(named: impl IntoIterator<Item = (String, f64)>) -> Option<Self> {
        let named = named.into_iter().map(|(name, weight)| (Some(name), weight));
        let mut tiers: Vec<_> = named.chain([(None, 1.0)]).collect();
        tiers.sort_by(|a, b| b.1.total_cmp(&a.1));
        let ranked = |(rank, (name, weight))| Some((name, weight, Tier::new(rank)?));
        tiers.into_iter().enumerate().map(ranked).collect::<Option<_>>().map(Self)
    }

    pub(crate) fn weights(&self) -> [f64; TIERS] {
        std::array::from_fn(|rank| self.0.get(rank).map_or(0.0, |&(_, weight, _)| weight))
    }

    /// The tier of an event's `medium`. One that names none means the GPU.
    pub(crate) fn of(&self, medium: &[u8]) -> Tier {
        let medium = if medium.is_empty() { b"gpu" } else { medium };
        let is_it = |name: &String| name.as_bytes().eq_ignore_ascii_case(medium);
        let named = self.0.iter().find(|(name, ..)| name.as_ref().is_some_and(is_it));
        let tier = named.or_else(|| self.0.iter().find(|(name, ..)| name.is_none()));
        tier.map_or_else(Tier::default, |&(.., tier)| tier)
    }
}
