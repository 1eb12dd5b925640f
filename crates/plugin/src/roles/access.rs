//! Roles that say who a client is, and what it may do.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use warmlane_types::{InferenceRequest, InferenceResponse, Rejection};

use crate::Error;

/// Lets in the clients that it knows. The main profile may have one, and it sees the requests for every model.
///
/// With one, no request's own claim to a priority or a tenant is believed without `--trust-front-hop`. The headers
/// `authorization` and `x-api-key` are removed once it has seen them, so they reach no other plugin and no pod.
///
/// ```
/// use std::sync::Arc;
///
/// use warmlane_plugin::*;
/// use warmlane_testkit::{RequestBuilder, request};
///
/// /// Believes the team that a sign-on proxy names.
/// struct SignOn;
///
/// struct Team(String);
///
/// impl Authenticator for SignOn {
///     fn authenticate(&self, request: &InferenceRequest) -> Result<Option<Arc<dyn Grant>>, Rejection> {
///         match request.headers.get("x-team") {
///             Some(team) => Ok(Some(Arc::new(Team(team.to_owned())))),
///             None => Err(Rejection::new(ErrorCode::Unauthorized, "sign in first")),
///         }
///     }
/// }
///
/// impl Grant for Team {
///     fn tenant(&self) -> &str {
///         &self.0
///     }
/// }
///
/// assert!(SignOn.authenticate(&request()).is_err());
/// assert_eq!(SignOn.authenticate(&request().with_header("x-team", "blue"))?.unwrap().tenant(), "blue");
/// # Ok::<(), Error>(())
/// ```
#[async_trait]
pub trait Authenticator: Send + Sync {
    /// What the client of `request` may do. `None` lets the request pass as nobody's, without the pods' key.
    ///
    /// It runs before the body has come, so the request has only its id, path, API and headers.
    fn authenticate(&self, request: &InferenceRequest)
    -> Result<Option<Arc<dyn Grant>>, Rejection>;

    /// Reads what it goes by: before its first request, on SIGHUP, and when its [file](Self::file) has changed.
    ///
    /// An error stops start-up. Later it shows as a failed reload, so keep what was read before.
    async fn load(&self) -> Result<(), Error> {
        Ok(())
    }

    /// The file that [`Authenticator::load`] reads, if any.
    fn file(&self) -> Option<&Path> {
        None
    }
}

/// What one request's client may do, from an [`Authenticator`].
///
/// ```
/// use warmlane_plugin::Grant;
///
/// struct Guest;
///
/// impl Grant for Guest {
///     fn tenant(&self) -> &str {
///         "guests"
///     }
///
///     fn may_use(&self, model: &str) -> bool {
///         model == "small"
///     }
/// }
///
/// assert!(!Guest.may_use("large"));
/// ```
#[expect(unused_variables, reason = "the default methods name their parameters for the docs")]
pub trait Grant: Send + Sync {
    /// The request's [`InferenceRequest::fairness_id`], which shows in metrics.
    fn tenant(&self) -> &str;

    /// The name of the objective that gives the request its priority.
    fn objective(&self) -> Option<&str> {
        None
    }

    /// Whether it may ask for `model`, and see it in `/v1/models`. A prompt for no model is asked about as `""`.
    ///
    /// A request gets 403 unless it may use the model that it names, or the one that this is rewritten to.
    fn may_use(&self, model: &str) -> bool {
        true
    }

    /// Whether a stream must report its usage. If the client did not ask for that, the pod is asked, and
    /// the client is not shown the answer.
    fn needs_usage(&self) -> bool {
        false
    }

    /// May refuse the request, which is whole and is for a known model. It runs once, before any wait or pick.
    fn admit(&self, request: &InferenceRequest) -> Result<(), Rejection> {
        Ok(())
    }

    /// A chunk of the response has come. This runs only if [`Grant::needs_usage`].
    fn on_chunk(&self, response: &InferenceResponse<'_>) {}

    /// The request is over. This runs exactly once, with no `response` if it was given no endpoint.
    fn on_end(&self, request: &InferenceRequest, response: Option<&InferenceResponse<'_>>) {}
}
