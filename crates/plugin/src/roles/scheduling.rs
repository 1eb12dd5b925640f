//! Roles that choose an endpoint. They are synchronous and see one snapshot of the pool.

use warmlane_types::{InferenceRequest, Rejection};

use crate::{Candidate, Placement, Profiles, RequestState};

/// Removes endpoints that must not, or should not, take a request.
pub trait Filter: Send + Sync {
    /// Keeps some of `candidates`, as with [`Vec::retain`]. If none is left the profile fails.
    fn filter(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    );
}

/// Says how well each endpoint suits a request.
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
}

/// Turns scores into a choice.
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
}

/// Decides which scheduling profiles run for a request, and what their picks mean.
pub trait ProfileHandler: Send + Sync {
    /// Runs some of `profiles` and says where the request goes.
    fn place<'a>(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection>;
}
