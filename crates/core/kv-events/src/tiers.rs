use warmlane_prefix_cache::{TIERS, Tier};

const GPU: &str = "gpu";

/// SGLang's names for the tiers that vLLM and llm-d call otherwise.
const SYNONYMS: [(&str, &str); 3] =
    [("cpu_pinned", "cpu"), ("disk", "storage"), ("external", "shared_storage")];

/// The storage tiers by the names that events use, and the weight of a block in each.
#[derive(Clone, Debug, PartialEq)]
pub struct Tiers(Vec<(Option<String>, f64, Tier)>);

impl Tiers {
    /// How many tiers can be named, including the GPU. The last tier is for all other names.
    pub const MAX_NAMED: usize = TIERS - 1;

    /// The tiers with these names and weights, unless they are too many. The GPU weighs 1 unless it is
    /// named, and any other half as much as the lightest.
    pub fn new(named: impl IntoIterator<Item = (String, f64)>) -> Option<Self> {
        let mut tiers: Vec<_> =
            named.into_iter().map(|(name, weight)| (Some(name), weight)).collect();
        if !tiers.iter().any(|(name, _)| is_called(name.as_deref(), GPU.as_bytes())) {
            tiers.push((Some(GPU.to_owned()), 1.0));
        }
        tiers.sort_by(|a, b| b.1.total_cmp(&a.1));
        tiers.push((None, tiers.last()?.1 / 2.0));
        let ranked = |(rank, (name, weight))| Some((name, weight, Tier::new(rank)?));
        tiers.into_iter().enumerate().map(ranked).collect::<Option<_>>().map(Self)
    }

    pub(crate) fn weights(&self) -> [f64; TIERS] {
        std::array::from_fn(|rank| self.0.get(rank).map_or(0.0, |&(_, weight, _)| weight))
    }

    /// The tier of an event's `medium`. One that names none means the GPU.
    pub(crate) fn of(&self, medium: &[u8]) -> Tier {
        let named = |medium| self.0.iter().find(|(name, ..)| is_called(name.as_deref(), medium));
        let by_synonym = || {
            let (_, usual) = SYNONYMS.iter().find(|(name, _)| is_called(Some(name), medium))?;
            named(usual.as_bytes())
        };
        let tier = named(if medium.is_empty() { GPU.as_bytes() } else { medium });
        tier.or_else(by_synonym).or(self.0.last()).map_or_else(Tier::default, |&(.., tier)| tier)
    }
}

fn is_called(name: Option<&str>, medium: &[u8]) -> bool {
    name.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(medium))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tier_goes_by_its_own_name_or_else_a_synonym_and_an_unknown_one_weighs_least() {
        let named = [("cpu", 0.5), ("storage", 0.4), ("DISK", 0.25)];
        let tiers = Tiers::new(named.map(|(name, weight)| (name.to_owned(), weight))).unwrap();
        let ranks = ["", "GPU", "CPU_PINNED", "STORAGE", "DISK", "EXTERNAL", "tape"];
        let expected = [0, 0, 1, 2, 3, 4, 4].map(|rank| Tier::new(rank).unwrap());
        assert_eq!(ranks.map(|medium| tiers.of(medium.as_bytes())), expected);
        assert_eq!(format!("{:?}", &tiers.weights()[..5]), "[1.0, 0.5, 0.4, 0.25, 0.125]");
    }
}
