use std::error::Error;
use std::{iter, mem};

use crate::api::Resource;

/// Why a call to the API server failed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the API server is away: {0}")]
    Away(String),
    #[error("RBAC does not let the service account {verb} {objects}")]
    Forbidden { verb: &'static str, objects: String },
    #[error("the cluster has no {}.{} at {}; is its CRD installed?", .0.plural, .0.group, .0.version)]
    Absent(Resource),
    #[error("someone else changed the object first")]
    Conflict,
    #[error("the API server cannot continue from the last version seen")]
    Expired,
    #[error("{0}")]
    Other(String),
}

impl From<kube::core::request::Error> for Failure {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Other(with_causes(&error))
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::Other(format!("malformed JSON: {error}"))
    }
}

/// The failures since the last success, so that each is logged once.
#[derive(Default)]
pub(crate) struct Trouble(Vec<Failure>);

impl Trouble {
    /// Notes `failure`, and says whether it is the first of its kind.
    pub(crate) fn is_news(&mut self, failure: &Failure) -> bool {
        let is_alike = |known: &Failure| match (known, failure) {
            (Failure::Forbidden { verb, .. }, Failure::Forbidden { verb: new, .. }) => verb == new,
            _ => mem::discriminant(known) == mem::discriminant(failure),
        };
        let is_news = !self.0.iter().any(is_alike);
        if is_news {
            self.0.push(failure.clone());
        }
        is_news
    }

    /// Notes a success, and says whether it ends any trouble.
    pub(crate) fn ends(&mut self) -> bool {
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
    fn each_kind_of_failure_is_news_once_until_a_success() {
        let away = |cause: &str| Failure::Away(cause.into());
        let forbidden = |verb| Failure::Forbidden { verb, objects: String::new() };
        let mut trouble = Trouble::default();
        let failures = [
            away("reset"),
            forbidden("list"),
            away("refused"),
            forbidden("watch"),
            forbidden("list"),
        ];
        assert_eq!(failures.map(|it| trouble.is_news(&it)), [true, true, false, true, false]);
        assert_eq!([trouble.ends(), trouble.ends()], [true, false]);
        assert!(trouble.is_news(&away("reset")));
    }
}
