use std::error::Error;
use std::time::Duration;
use std::{iter, mem};

/// Why a call to the API server failed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the API server is away: {0}")]
    Unavailable(String),
    #[error("RBAC does not let the service account {verb} {objects}")]
    Forbidden { verb: &'static str, objects: String },
    #[error("the cluster has no {0}; is its CRD installed?")]
    NotFound(String),
    #[error("someone else changed the object first")]
    Conflict,
    #[error("the API server cannot continue from the last version seen")]
    Expired,
    #[error("{0}")]
    Other(String),
}

impl Failure {
    pub(crate) fn timed_out(limit: Duration) -> Self {
        Self::Unavailable(format!("no answer in {limit:?}"))
    }
}

/// The failures since the last success, so that each is logged once.
#[derive(Default)]
pub(crate) struct RecentFailures(Vec<Failure>);

impl RecentFailures {
    /// Notes `failure`, and says whether it is the first of its kind.
    pub(crate) fn insert(&mut self, failure: &Failure) -> bool {
        let is_alike = |known: &Failure| match (known, failure) {
            (Failure::Forbidden { verb, .. }, Failure::Forbidden { verb: new, .. }) => verb == new,
            _ => mem::discriminant(known) == mem::discriminant(failure),
        };
        let is_new = !self.0.iter().any(is_alike);
        if is_new {
            self.0.push(failure.clone());
        }
        is_new
    }

    /// Notes a success, and says whether it follows any failure.
    pub(crate) fn clear(&mut self) -> bool {
        !mem::take(&mut self.0).is_empty()
    }
}

/// `error`, followed by what its causes add.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let causes = iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_failure_is_new_once_until_a_success() {
        let away = |cause: &str| Failure::Unavailable(cause.into());
        let forbidden = |verb| Failure::Forbidden { verb, objects: String::new() };
        let mut recent = RecentFailures::default();
        let failures = [
            away("reset"),
            forbidden("list"),
            away("refused"),
            forbidden("watch"),
            forbidden("list"),
        ];
        assert_eq!(failures.map(|it| recent.insert(&it)), [true, true, false, true, false]);
        assert_eq!([recent.clear(), recent.clear()], [true, false]);
        assert!(recent.insert(&away("reset")));
    }
}
