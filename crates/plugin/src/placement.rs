use std::iter;

use warmlane_types::{HeaderEdits, Rejection, TokenCost};

use crate::Candidate;

/// Runs scheduling profiles for a [`ProfileHandler`](crate::ProfileHandler).
pub trait Profiles<'a> {
    /// Filters, scores and picks by the profile `name`.
    fn run(&mut self, name: &str) -> Result<Pick<'a>, Rejection>;
}

/// What one scheduling profile chose.
#[derive(Clone, Debug)]
pub struct Pick<'a> {
    profile: &'a str,
    first: Candidate<'a>,
    fallbacks: Vec<Candidate<'a>>,
    cost: TokenCost,
}

impl<'a> Pick<'a> {
    #[doc(hidden)]
    pub fn new(
        profile: &'a str,
        first: Candidate<'a>,
        fallbacks: Vec<Candidate<'a>>,
        cost: TokenCost,
    ) -> Self {
        Self { profile, first, fallbacks, cost }
    }

    /// The profile's name.
    pub fn profile(&self) -> &'a str {
        self.profile
    }

    /// The best candidate, on which the request's load is booked.
    pub fn first(&self) -> &Candidate<'a> {
        &self.first
    }

    /// The candidates that the proxy may try next, best first.
    pub fn fallbacks(&self) -> &[Candidate<'a>] {
        &self.fallbacks
    }

    /// The tokens booked. Until a hook knows better, it is the whole prompt until the first chunk.
    pub fn cost(&self) -> TokenCost {
        self.cost
    }

    /// Replaces the tokens booked.
    pub fn set_cost(&mut self, cost: TokenCost) {
        self.cost = cost;
    }
}

/// Where a request goes, and the headers that it takes along.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    primary: Pick<'a>,
    stages: Vec<Pick<'a>>,
    headers: HeaderEdits,
}

impl<'a> Placement<'a> {
    /// Sends the request to `primary`.
    pub fn new(primary: Pick<'a>) -> Self {
        Self { primary, stages: Vec::new(), headers: HeaderEdits::default() }
    }

    /// Adds an endpoint that works on the request before the primary answers, as a prefill pod does.
    /// Its load is released by the first chunk of the response.
    pub fn add_stage(&mut self, stage: Pick<'a>) {
        self.stages.push(stage);
    }

    /// The pick that the request is sent to.
    pub fn primary(&self) -> &Pick<'a> {
        &self.primary
    }

    /// The primary pick, then the stages.
    pub fn picks(&self) -> impl Iterator<Item = &Pick<'a>> {
        iter::once(&self.primary).chain(&self.stages)
    }

    /// The primary pick, then the stages, to change what is booked.
    pub fn picks_mut(&mut self) -> impl Iterator<Item = &mut Pick<'a>> {
        iter::once(&mut self.primary).chain(&mut self.stages)
    }

    /// The changes to the request's headers.
    pub fn headers_mut(&mut self) -> &mut HeaderEdits {
        &mut self.headers
    }
}
