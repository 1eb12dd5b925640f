use std::iter;

use warmlane_types::{HeaderEdits, Rejection, TokenCost};

use crate::Candidate;

/// Runs scheduling profiles for a [`ProfileHandler`](crate::ProfileHandler).
///
/// ```
/// # use warmlane_plugin::*;
/// fn reserved_or_shared<'a>(profiles: &mut dyn Profiles<'a>) -> Result<Pick<'a>, Rejection> {
///     profiles.run("reserved").or_else(|_| profiles.run("shared"))
/// }
/// # struct OnlyShared<'a>(Candidate<'a>);
/// # impl<'a> Profiles<'a> for OnlyShared<'a> {
/// #     fn run(&mut self, name: &str) -> Result<Pick<'a>, Rejection> {
/// #         let pick = Pick::new("shared", self.0, Vec::new(), TokenCost::default());
/// #         let full = Rejection::new(ErrorCode::ResourceExhausted, "no pod is left");
/// #         (name == "shared").then_some(pick).ok_or(full)
/// #     }
/// # }
/// # let pod = warmlane_testkit::Pod::new("a");
/// # let mut profiles = OnlyShared(pod.candidate(0));
///
/// // The filters of `reserved` leave no endpoint.
/// assert_eq!(reserved_or_shared(&mut profiles)?.profile(), "shared");
/// # Ok::<(), Rejection>(())
/// ```
pub trait Profiles<'a> {
    /// Filters, scores and picks by the profile `name`.
    fn run(&mut self, name: &str) -> Result<Pick<'a>, Rejection>;
}

/// What one scheduling profile chose.
///
/// ```
/// # use warmlane_plugin::*;
/// fn describe(pick: &Pick<'_>) -> String {
///     let (id, tokens) = (pick.first().endpoint().id(), pick.cost().total());
///     format!("{}: {tokens} tokens on {id}, {} spare", pick.profile(), pick.fallbacks().len())
/// }
/// # let pods = warmlane_testkit::Pod::many(2);
/// # let fallbacks = vec![pods[1].candidate(1)];
/// # let pick = Pick::new("decode", pods[0].candidate(0), fallbacks, TokenCost::new(90, 0));
///
/// assert_eq!(describe(&pick), "decode: 90 tokens on default/pod-0, 1 spare");
/// ```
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
///
/// ```
/// # use warmlane_plugin::*;
/// # let pods = warmlane_testkit::Pod::many(2);
/// # let pick = |name, at: usize| Pick::new(name, pods[at].candidate(at), vec![], TokenCost::default());
/// # let (prefill, decode) = (pick("prefill", 0), pick("decode", 1));
/// let mut placement = Placement::new(decode);
/// placement.add_stage(prefill);
/// assert_eq!(placement.primary().profile(), "decode");
/// ```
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

    /// The picks that work on the request before the primary answers.
    pub fn stages(&self) -> &[Pick<'a>] {
        &self.stages
    }

    /// Adds an endpoint that works on the request before the primary answers, as a prefill pod does.
    /// Its load is released by the first chunk of the response.
    pub fn add_stage(&mut self, stage: Pick<'a>) {
        self.stages.push(stage);
    }
}

/// A request about to be forwarded. Where it goes is settled; its headers and its cost are not.
///
/// ```
/// # use warmlane_plugin::*;
/// # let pods = warmlane_testkit::Pod::many(2);
/// # let cost = TokenCost::new(900, 0);
/// # let pick = |name, at: usize| Pick::new(name, pods[at].candidate(at), Vec::new(), cost);
/// # let mut placement = Placement::new(pick("decode", 1));
/// # placement.add_stage(pick("prefill", 0));
/// # let mut departure = Departure::new(placement);
/// // Tells the decode pod where its prompt is prefilled, and books the answer there instead.
/// let prefill = departure.picks().find(|pick| pick.profile() == "prefill");
/// if let Some(address) = prefill.map(|pick| pick.first().endpoint().address()) {
///     departure.headers_mut().set("x-prefiller-host-port", address.to_string());
///     departure.set_costs(|pick| match pick.profile() {
///         "decode" => TokenCost::new(0, 256),
///         _ => pick.cost(),
///     });
/// }
/// assert_eq!(departure.primary().cost().total(), 256);
/// ```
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
