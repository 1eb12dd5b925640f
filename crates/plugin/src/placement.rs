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
}

/// Where a request goes.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    primary: Pick<'a>,
    stages: Vec<Pick<'a>>,
}

impl<'a> Placement<'a> {
    /// Sends the request to `primary`.
    pub fn new(primary: Pick<'a>) -> Self {
        Self { primary, stages: Vec::new() }
    }

    /// The pick that the request is sent to.
    pub fn primary(&self) -> &Pick<'a> {
        &self.primary
    }

    /// Adds an endpoint that works on the request before the primary answers, as a prefill pod does.
    /// Its load is released by the first chunk of the response.
    pub fn add_stage(&mut self, stage: Pick<'a>) {
        self.stages.push(stage);
    }
}

/// A request about to be forwarded. Where it goes is settled; its headers and its cost are not.
#[derive(Debug)]
pub struct Departure<'a> {
    placement: Placement<'a>,
    headers: HeaderEdits,
}

impl<'a> Departure<'a> {
    #[doc(hidden)]
    pub fn new(placement: Placement<'a>) -> Self {
        Self { placement, headers: HeaderEdits::default() }
    }

    /// The pick that the request is sent to.
    pub fn primary(&self) -> &Pick<'a> {
        &self.placement.primary
    }

    /// The primary pick, then the stages.
    pub fn picks(&self) -> impl Iterator<Item = &Pick<'a>> {
        iter::once(&self.placement.primary).chain(&self.placement.stages)
    }

    /// Replaces the tokens booked for each pick with what `cost` says.
    pub fn set_costs(&mut self, mut cost: impl FnMut(&Pick<'a>) -> TokenCost) {
        for pick in iter::once(&mut self.placement.primary).chain(&mut self.placement.stages) {
            pick.cost = cost(pick);
        }
    }

    /// The changes to the request's headers.
    pub fn headers_mut(&mut self) -> &mut HeaderEdits {
        &mut self.headers
    }
}
