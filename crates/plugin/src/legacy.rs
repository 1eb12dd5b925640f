/// A spelling in upstream's profiles that no plugin answers to, and what becomes of it.
///
/// This is for Warmlane's own crates, and may change in any release. A registered type always
/// comes before a rule of the same name.
#[derive(Clone, Copy, Debug)]
pub enum Legacy {
    /// A type that has another name now.
    Type {
        /// The name that loads with a warning.
        old: &'static str,
        /// The registered name.
        new: &'static str,
    },
    /// A parameter that has another name now.
    Parameter {
        /// The plugin's type.
        of: &'static str,
        /// The name that loads with a warning.
        old: &'static str,
        /// Today's name.
        new: &'static str,
        /// How many of the old unit make one of the new.
        divisor: u64,
    },
    /// Parameters that went to a producer when it was split from its reader.
    Split {
        /// The reader's type.
        of: &'static str,
        /// The producer's type.
        producer: &'static str,
        /// The reader's parameter that names its producer.
        reference: &'static str,
        /// The parameters that moved.
        parameters: &'static [&'static str],
        /// Defaults of the time, which the producer no longer has.
        defaults: &'static [(&'static str, &'static str)],
        /// Whether a reader that names no producer gets this one. If not, each is made to name it.
        is_default: bool,
    },
    /// Types that are refused.
    Absent {
        /// Their names.
        types: &'static [&'static str],
        /// The nearest alternative.
        advice: &'static str,
    },
}

/// Rules that apply in order.
#[derive(Debug)]
pub struct LegacyTable(pub &'static [Legacy]);

inventory::collect!(LegacyTable);

impl Legacy {
    /// The rules of every table that is linked.
    pub fn all() -> impl Iterator<Item = Self> {
        inventory::iter::<LegacyTable>.into_iter().flat_map(|table| table.0).copied()
    }
}

/// A plugin that declares this as its product may be listed in `dataLayer.sources`, though it has no
/// page to poll. It stands for the events that every endpoint watcher gets anyway.
#[derive(Debug)]
pub struct EndpointEvents;
