use warmlane_plugin::{
    Candidate, DataProducer, Error, Headers, InferenceRequest, Key, Plugin, RequestState, Setup,
    async_trait, config, register,
};
use xxhash_rust::xxh3::xxh3_128;

use crate::config::check_header;

register!("session-id-producer", SessionIdProducer: DataProducer, default for SessionId);

/// The hash of a session's id, so that a long id takes no more memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionId(u128);

impl SessionId {
    pub(crate) fn of(text: &str) -> Option<Self> {
        let text = text.trim();
        (!text.is_empty()).then(|| Self(xxh3_128(text.as_bytes())))
    }
}

struct SessionIdProducer {
    source: IdSource,
    session_id: Key<SessionId>,
}

enum IdSource {
    Header(String),
    Cookie(String),
}

/// Finds a request's session id in a header or a cookie.
///
/// The session-affinity plugins read it as the attribute `SessionIDDataKey`. Set exactly one of the
/// two parameters.
#[config]
struct Config {
    /// The header that has the id.
    header_name: Option<String>,
    /// The cookie that has the id.
    cookie_name: Option<String>,
}

impl Plugin for SessionIdProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let given = |name: Option<String>| name.filter(|name| !name.is_empty());
        let source = match (given(config.header_name), given(config.cookie_name)) {
            (Some(header), None) => IdSource::Header(check_header("headerName", header)?),
            (None, Some(cookie)) => IdSource::Cookie(cookie),
            _ => return Err("set exactly one of `headerName` and `cookieName`".into()),
        };
        Ok(Self { source, session_id: setup.produces() })
    }
}

#[async_trait]
impl DataProducer for SessionIdProducer {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let text = match &self.source {
            IdSource::Header(name) => request.headers.get(name),
            IdSource::Cookie(name) => cookie(&request.headers, name),
        };
        if let Some(id) = text.and_then(SessionId::of) {
            state.insert(self.session_id, id);
        }
        Ok(())
    }
}

/// HTTP/2 may spread the cookies over several headers.
fn cookie<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    let lists = headers.iter().filter(|&(header, _)| header == "cookie");
    let mut cookies = lists.flat_map(|(_, list)| list.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, RequestBuilder, request};

    use super::*;

    const TYPE: &str = "session-id-producer";

    #[test]
    fn reads_a_header_or_a_cookie() {
        let request = request()
            .with_header("x-chat", "one")
            .with_header("cookie", "chatty=no; chat=two")
            .with_header("cookie", "other=no");
        let id =
            |parameters| Harness::new(TYPE, parameters).produce(&request, &[]).produced().copied();
        assert_eq!(id("headerName: X-Chat"), SessionId::of("one"));
        assert_eq!(id("cookieName: chat"), SessionId::of("two"));
        assert_eq!(id("cookieName: absent"), None);
    }

    #[test]
    fn needs_exactly_one_place() {
        for parameters in ["", "{headerName: a, cookieName: b}"] {
            assert!(Harness::refusal(TYPE, parameters).starts_with("set exactly one"));
        }
    }
}
