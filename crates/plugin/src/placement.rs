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

    /// As [`Profiles::run`], for a [`Stage`]. The request can do without one, so an endpoint that has
    /// been failing requests is not picked even as a last resort.
    fn run_stage(&mut self, name: &str) -> Option<Pick<'a>> {
        self.run(name).ok()
    }
}

/// Work that another endpoint does on a request before the primary answers.
///
/// The sidecar in front of the primary makes the calls. Warmlane names the endpoints to it in a header.
///
/// ```
/// # use warmlane_plugin::*;
/// fn is_disaggregated(departure: &Departure<'_>) -> bool {
///     departure.prefiller().stage() == Some(Stage::Prefill)
/// }
/// # let pod = warmlane_testkit::Pod::new("a");
/// # let pick = Pick::new("decode", pod.candidate(0), vec![], TokenCost::default());
/// assert!(!is_disaggregated(&Departure::new(Placement::new(pick))));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Encodes images, sound and video. The header is `x-encoder-hosts-ports`.
    Encode,
    /// Computes the prompt's KV cache. The header is `x-prefiller-host-port`.
    Prefill,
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
    stage: Option<Stage>,
}

impl<'a> Pick<'a> {
    #[doc(hidden)]
    pub fn new(
        profile: &'a str,
        first: Candidate<'a>,
        fallbacks: Vec<Candidate<'a>>,
        cost: TokenCost,
    ) -> Self {
        Self { profile, first, fallbacks, cost, stage: None }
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

    /// The tokens booked. Unless a hook changes it, it is the whole prompt until the first chunk.
    pub fn cost(&self) -> TokenCost {
        self.cost
    }

    /// What it does for the request, or `None` if it is the primary.
    pub fn stage(&self) -> Option<Stage> {
        self.stage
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
/// placement.add_stage(Stage::Prefill, prefill);
/// assert_eq!(placement.primary().profile(), "decode");
/// ```
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    primary: Pick<'a>,
    stages: Vec<Pick<'a>>,
    entry_port: Option<u16>,
}

impl<'a> Placement<'a> {
    /// Sends the request to `primary`.
    pub fn new(primary: Pick<'a>) -> Self {
        Self { primary, stages: Vec::new(), entry_port: None }
    }

    /// The pick that the request is sent to.
    pub fn primary(&self) -> &Pick<'a> {
        &self.primary
    }

    /// The picks that work on the request before the primary answers.
    pub fn stages(&self) -> &[Pick<'a>] {
        &self.stages
    }

    /// Hands a `stage` of the work to `pick`, whose load is released by the first chunk of the response.
    ///
    /// Encoding is shared by `pick` and its fallbacks. There is one prefiller, the first to be added,
    /// and the prompt's tokens are no longer booked on the primary. Naming the primary's own endpoint
    /// adds nothing.
    pub fn add_stage(&mut self, stage: Stage, pick: Pick<'a>) {
        let Pick { profile, first, fallbacks, cost, .. } = pick;
        let sharers = match stage {
            Stage::Encode => fallbacks,
            Stage::Prefill if self.prefiller().stage.is_some() => return,
            Stage::Prefill => Vec::new(),
        };
        for first in iter::once(first).chain(sharers) {
            if first.index() != self.primary.first.index() {
                let fallbacks = Vec::new();
                self.stages.push(Pick { profile, first, fallbacks, cost, stage: Some(stage) });
            }
        }
        if self.prefiller().stage.is_some() {
            self.primary.cost.until_first_chunk = 0;
        }
    }

    /// Sends the request to this `port` of the primary's pod, where a sidecar passes it on to the
    /// data-parallel rank that `x-data-parallel-host-port` names. The primary's fallbacks are dropped,
    /// since that header has room for one.
    pub fn enter_at(&mut self, port: u16) {
        self.entry_port = Some(port);
        self.primary.fallbacks.clear();
    }

    #[doc(hidden)]
    pub fn entry_port(&self) -> Option<u16> {
        self.entry_port
    }

    /// The pick that computes the prompt: the prefill stage, or else the primary.
    pub fn prefiller(&self) -> &Pick<'a> {
        self.stages.iter().find(|it| it.stage == Some(Stage::Prefill)).unwrap_or(&self.primary)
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
/// # placement.add_stage(Stage::Prefill, pick("prefill", 0));
/// # let mut departure = Departure::new(placement);
/// // Tells the pod which zone prefills for it, and books the answer on it.
/// if let Some(zone) = departure.prefiller().first().endpoint().label("zone") {
///     departure.headers_mut().set("x-prefill-zone", zone);
/// }
/// departure.set_costs(|pick| match pick.stage() {
///     None => TokenCost::new(pick.cost().until_first_chunk, 256),
///     Some(_) => pick.cost(),
/// });
/// assert_eq!(departure.primary().cost().total(), 256);
/// ```
#[derive(Debug)]
pub struct Departure<'a> {
    placement: Placement<'a>,
    headers: HeaderEdits,
    is_retry: bool,
}

impl<'a> Departure<'a> {
    #[doc(hidden)]
    pub fn new(placement: Placement<'a>) -> Self {
        Self { placement, headers: HeaderEdits::default(), is_retry: false }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_retry(self, is_retry: bool) -> Self {
        Self { is_retry, ..self }
    }

    /// Whether an earlier attempt of this request has failed. A hook that counts requests skips it.
    pub fn is_retry(&self) -> bool {
        self.is_retry
    }

    /// The pick that the request is sent to.
    pub fn primary(&self) -> &Pick<'a> {
        &self.placement.primary
    }

    /// The pick that computes the prompt: the prefill stage, or else the primary.
    pub fn prefiller(&self) -> &Pick<'a> {
        self.placement.prefiller()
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
