use crate::Candidate;

/// What a scorer's costs are made of, in seconds, for the candidates that matter most.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::Pod;
/// let mut terms = Breakdown::new(&["network", "queue"]);
/// terms.push(&Pod::new("a").candidate(3), &[0.002, 0.5]);
/// assert_eq!((terms.of(3), terms.of(0)), (Some(&[0.002, 0.5][..]), None));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Breakdown {
    names: &'static [&'static str],
    indexes: Vec<usize>,
    seconds: Vec<f64>,
}

impl Breakdown {
    /// How many candidates are kept, since every pick's breakdown stays in memory for a while.
    pub const MAX_CANDIDATES: usize = 10;

    /// A breakdown into the terms of these `names`, with no candidate yet.
    pub fn new(names: &'static [&'static str]) -> Self {
        Self {
            names,
            indexes: Vec::with_capacity(Self::MAX_CANDIDATES),
            seconds: Vec::with_capacity(Self::MAX_CANDIDATES * names.len()),
        }
    }

    /// Adds the `seconds` of each term on `candidate`, unless it is full. A missing term is 0.
    pub fn push(&mut self, candidate: &Candidate<'_>, seconds: &[f64]) {
        if self.indexes.len() < Self::MAX_CANDIDATES {
            self.indexes.push(candidate.index());
            self.seconds.extend_from_slice(seconds);
            self.seconds.resize(self.indexes.len() * self.names.len(), 0.0);
        }
    }

    /// The names of the terms.
    pub fn names(&self) -> &'static [&'static str] {
        self.names
    }

    /// The terms of the candidate with this [index](Candidate::index).
    pub fn of(&self, index: usize) -> Option<&[f64]> {
        let row = self.indexes.iter().position(|&it| it == index)?;
        self.seconds.get(row * self.names.len()..(row + 1) * self.names.len())
    }

    #[doc(hidden)]
    pub fn heap_bytes(&self) -> usize {
        self.indexes.capacity() * size_of::<usize>() + self.seconds.capacity() * size_of::<f64>()
    }
}
