//! Roles that choose an endpoint. They are synchronous and see one snapshot of the pool.

use warmlane_types::{InferenceRequest, Rejection};

use crate::{Breakdown, Candidate, Error, Placement, Profiles, RequestState};

/// Removes endpoints that must not, or should not, take a request.
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, Pod, RequestBuilder, request};
///
/// /// Keeps the shared endpoints, and those that are reserved for the request's tenant.
/// #[config]
/// struct TenantFilter {}
///
/// impl Plugin for TenantFilter {
///     type Config = Self;
///
///     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(config)
///     }
/// }
///
/// impl Filter for TenantFilter {
///     fn filter(
///         &self,
///         request: &InferenceRequest,
///         _: &RequestState,
///         pods: &mut Vec<Candidate<'_>>,
///     ) {
///         let tenant = request.headers.get("x-tenant");
///         pods.retain(|pod| pod.endpoint().label("tenant").is_none_or(|it| Some(it) == tenant));
///     }
/// }
///
/// register!("tenant-filter", TenantFilter: Filter);
///
/// let filter = Harness::new("tenant-filter", "");
/// let pods = [Pod::new("reserved").label("tenant", "blue"), Pod::new("shared")];
/// assert_eq!(filter.filter(&request().with_header("x-tenant", "blue"), &pods), [0, 1]);
/// assert_eq!(filter.filter(&request(), &pods), [1]);
/// ```
pub trait Filter: Send + Sync {
    /// Keeps some of `candidates`, as with [`Vec::retain`]. If none is left the profile fails.
    fn filter(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    );

    /// What a pick calls. Write this too if filtering can fail.
    fn try_filter(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) -> Result<(), Error> {
        self.filter(request, state, candidates);
        Ok(())
    }
}

/// Says how well each endpoint suits a request.
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, Pod, request};
///
/// /// Prefers the endpoints that have some of the prompt cached, and then the idle ones.
/// #[config]
/// struct Config {}
///
/// struct WarmScorer(Key<PrefixMatch>);
///
/// impl Plugin for WarmScorer {
///     type Config = Config;
///
///     fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(Self(setup.needs(None)))
///     }
/// }
///
/// impl Scorer for WarmScorer {
///     fn score(
///         &self,
///         _: &InferenceRequest,
///         state: &RequestState,
///         pods: &[Candidate<'_>],
///         scores: &mut [f64],
///     ) {
///         for (pod, score) in pods.iter().zip(scores) {
///             let is_warm = state.get(self.0).is_some_and(|prefix| prefix.tokens(pod) > 0);
///             *score = if is_warm { 1.0 } else { 0.5 / f64::from(pod.load().requests + 1) };
///         }
///     }
/// }
///
/// register!("warm-scorer", WarmScorer: Scorer);
///
/// let mut scorer = Harness::new("warm-scorer", "");
/// scorer.plant(PrefixMatch::new(64, 4, vec![3, 0, 0]));
/// let pods = [Pod::new("warm"), Pod::new("idle"), Pod::new("busy").load(1, 0)];
/// assert_eq!(scorer.score(&request(), &pods), [1.0, 0.5, 0.25]);
/// ```
pub trait Scorer: Send + Sync {
    /// Writes a score from 0 (worst) to 1 (best) for each candidate. `scores` starts as zeros.
    ///
    /// A score outside that range is clamped, and NaN counts as 0.
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    );

    /// What a pick calls. Write this too if scoring can fail, or to tell `explain` what the best scores are made of.
    fn try_score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) -> Result<Breakdown, Error> {
        self.score(request, state, candidates, scores);
        Ok(Breakdown::default())
    }

    /// Whether the best of a [shortlist](crate#large-pools) is about as good as the best of all, as it is by load or by cached prefix.
    fn takes_shortlist(&self) -> bool {
        false
    }
}

/// Turns scores into a choice.
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, request};
///
/// /// Picks the better of two random candidates, with the other as its fallback.
/// #[config]
/// struct Config {}
///
/// struct TwoChoicesPicker(Host);
///
/// impl Plugin for TwoChoicesPicker {
///     type Config = Config;
///
///     fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(Self(setup.host().clone()))
///     }
/// }
///
/// impl Picker for TwoChoicesPicker {
///     fn pick(&self, _: &InferenceRequest, _: &[Candidate<'_>], scores: &[f64]) -> Vec<usize> {
///         let (mut rng, count) = (self.0.rng(), scores.len());
///         let first = rng.below(count);
///         let mut picks = vec![first, (first + 1 + rng.below(count - 1)) % count];
///         picks.dedup();
///         picks.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
///         picks
///     }
/// }
///
/// register!("two-choices-picker", TwoChoicesPicker: Picker);
///
/// let picker = Harness::new("two-choices-picker", "");
/// assert_eq!(picker.pick(&request(), &[0.2, 0.9]), [1, 0]);
/// assert_eq!(picker.pick(&request(), &[0.2]), [0]);
/// ```
pub trait Picker: Send + Sync {
    /// Returns positions in `candidates`, best first. The others after the first are fallbacks.
    ///
    /// `scores` has each candidate's weighted sum, and there is at least one candidate.
    fn pick(
        &self,
        request: &InferenceRequest,
        candidates: &[Candidate<'_>],
        scores: &[f64],
    ) -> Vec<usize>;

    /// Whether it may be given a [shortlist](crate#large-pools), as one that goes only by the scores may.
    fn takes_shortlist(&self) -> bool {
        false
    }
}

/// Decides which scheduling profiles run for a request, and what their picks mean.
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::Harness;
///
/// /// Routes long prompts by the profile `long`, and the rest by `short`.
/// #[config]
/// struct LengthHandler {
///     /// The tokens from which a prompt is long.
///     #[default(8192)]
///     long_tokens: u64,
/// }
///
/// impl Plugin for LengthHandler {
///     type Config = Self;
///
///     fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         let is_missing = |name: &&str| !setup.profiles().iter().any(|it| it == name);
///         match ["long", "short"].into_iter().find(is_missing) {
///             Some(missing) => Err(format!("needs the scheduling profile `{missing}`").into()),
///             None => Ok(config),
///         }
///     }
/// }
///
/// impl ProfileHandler for LengthHandler {
///     fn place<'a>(
///         &self,
///         request: &InferenceRequest,
///         _: &RequestState,
///         profiles: &mut dyn Profiles<'a>,
///     ) -> Result<Placement<'a>, Rejection> {
///         let is_long = request.prompt.tokens() >= self.long_tokens;
///         profiles.run(if is_long { "long" } else { "short" }).map(Placement::new)
///     }
/// }
///
/// register!("length-handler", LengthHandler: ProfileHandler);
///
/// assert_eq!(Harness::refusal("length-handler", ""), "needs the scheduling profile `long`");
/// ```
pub trait ProfileHandler: Send + Sync {
    /// Runs some of `profiles` and says where the request goes.
    fn place<'a>(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection>;
}
