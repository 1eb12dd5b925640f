use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::Client;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::api::Api;
use crate::failure::{Failure, RecentFailures};

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_CONCURRENT_REVIEWS: usize = 8;
const MAX_CACHED_VERDICTS: usize = 1024;
/// It includes the wait for a permit.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const ALLOWANCE_LIFETIME: Duration = Duration::from_mins(1);
const REFUSAL_LIFETIME: Duration = Duration::from_secs(10);

/// Asks the API server whose a bearer token is, and whether they may read a path.
#[derive(Clone)]
pub struct Reviewer(Arc<Shared>);

struct Shared {
    tokens: Api<TokenReview>,
    access: Api<SubjectAccessReview>,
    permits: Semaphore,
    cache: Mutex<Cache>,
    failures: Mutex<RecentFailures>,
}

/// What a [`Reviewer`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The token's owner may read the path.
    Allowed,
    /// The token is nobody's.
    Unauthenticated,
    /// The token's owner may not read the path.
    Forbidden,
    /// The API server gave no verdict, for this reason, which has been logged.
    Unavailable(String),
}

impl Reviewer {
    pub(crate) fn new(client: &Client) -> Self {
        Self(Arc::new(Shared {
            tokens: Api::new(kube::Api::all(client.clone()), &()),
            access: Api::new(kube::Api::all(client.clone()), &()),
            permits: Semaphore::new(MAX_CONCURRENT_REVIEWS),
            cache: Mutex::default(),
            failures: Mutex::default(),
        }))
    }

    /// Whether `bearer_token` may `get` the non-resource URL `path`. It takes at most 5 seconds.
    ///
    /// An allowance is remembered for a minute, and a refusal for 10 seconds.
    pub async fn review(&self, bearer_token: &str, path: &str) -> Verdict {
        if bearer_token.is_empty() || bearer_token.len() > MAX_TOKEN_BYTES {
            return Verdict::Unauthenticated;
        }
        let key = [bearer_token, path].map(|text| Sha256::digest(text).into());
        let cached = || self.0.cache.lock().get(&key, Instant::now());
        if let Some(verdict) = cached() {
            return verdict;
        }
        let review = async {
            let _permit = self.0.permits.acquire().await;
            if let Some(verdict) = cached() {
                return Ok(verdict);
            }
            let verdict = self.ask(bearer_token, path).await?;
            self.0.cache.lock().insert(key, verdict.clone(), Instant::now());
            Ok(verdict)
        };
        let late = |_| Err(Failure::Unavailable(format!("no verdict in {TIME_LIMIT:?}")));
        timeout(TIME_LIMIT, review).await.unwrap_or_else(late).unwrap_or_else(|failure| {
            if self.0.failures.lock().insert(&failure) {
                tracing::error!("cannot review a token: {failure}");
            }
            Verdict::Unavailable(failure.to_string())
        })
    }

    async fn ask(&self, token: &str, path: &str) -> Result<Verdict, Failure> {
        let mut review = TokenReview::default();
        review.spec.token = Some(token.to_owned());
        let status = self.0.tokens.create(&review).await?.status.unwrap_or_default();
        let (Some(true), Some(user)) = (status.authenticated, status.user) else {
            return Ok(Verdict::Unauthenticated);
        };
        let UserInfo { username, uid, groups, extra } = user;
        let url = NonResourceAttributes { path: Some(path.to_owned()), verb: Some("get".into()) };
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            non_resource_attributes: Some(url),
            resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let is_allowed = self.0.access.create(&review).await?.status.is_some_and(|it| it.allowed);
        self.0.failures.lock().clear();
        Ok(if is_allowed { Verdict::Allowed } else { Verdict::Forbidden })
    }
}

/// Verdicts, and when each expires.
#[derive(Default)]
struct Cache(BTreeMap<Key, (Verdict, Instant)>);

/// The hashes of a token and a path.
type Key = [[u8; 32]; 2];

impl Cache {
    fn get(&self, key: &Key, now: Instant) -> Option<Verdict> {
        self.0.get(key).filter(|(_, expiry)| now < *expiry).map(|(verdict, _)| verdict.clone())
    }

    fn insert(&mut self, key: Key, verdict: Verdict, now: Instant) {
        if self.0.len() >= MAX_CACHED_VERDICTS {
            // Refusals go first, so that a flood of made-up tokens does not displace a real one.
            self.0.retain(|_, (verdict, expiry)| *verdict == Verdict::Allowed && now < *expiry);
        }
        if self.0.len() >= MAX_CACHED_VERDICTS {
            self.0.pop_first();
        }
        let lifetime =
            if verdict == Verdict::Allowed { ALLOWANCE_LIFETIME } else { REFUSAL_LIFETIME };
        self.0.insert(key, (verdict, now + lifetime));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_bounded_and_keeps_an_allowance_through_a_flood() {
        let key = |number: usize| [Sha256::digest(number.to_le_bytes()).into(); 2];
        let (mut cache, now) = (Cache::default(), Instant::now());
        let flood = |cache: &mut Cache, verdict: Verdict| {
            for number in 1..3 * MAX_CACHED_VERDICTS {
                cache.insert(key(number), verdict.clone(), now);
                assert!(cache.0.len() <= MAX_CACHED_VERDICTS);
            }
        };
        cache.insert(key(0), Verdict::Allowed, now);
        flood(&mut cache, Verdict::Unauthenticated);
        assert_eq!(cache.get(&key(0), now + REFUSAL_LIFETIME), Some(Verdict::Allowed));
        assert_eq!(cache.get(&key(0), now + ALLOWANCE_LIFETIME), None);
        flood(&mut cache, Verdict::Allowed);
    }
}
