use warmlane_plugin::{
    Candidate, DataProducer, Error, HeaderEdits, Identifier, InferenceRequest, InvalidParameter,
    Key, Plugin, RequestState, Setup, async_trait, config, register,
};

use crate::session::AgentSession;

register!("agent-identity", AgentIdentity: Identifier + DataProducer, default for AgentSession);

const SESSION_HEADERS: [&str; 4] =
    ["x-claude-code-session-id", "x-session-affinity", "session-id", "session_id"];

/// Gives each session of a coding agent its own fairness id, if the request has no fairness header.
///
/// The id is the first that is not empty of `x-claude-code-session-id`, `x-session-affinity`,
/// `session-id` and `session_id`. It shows in metrics, as any fairness id does. `thunder-agent` knows
/// a session by it, whatever the fairness id is.
#[config]
struct Config {
    /// Headers to try before those.
    #[default]
    additional_session_headers: Vec<String>,
}

struct AgentIdentity {
    headers: Vec<String>,
    session: Key<AgentSession>,
}

impl Plugin for AgentIdentity {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        for name in &config.additional_session_headers {
            let rule = format!("{name:?} is not a header's name");
            let is_valid = HeaderEdits::is_valid_name(name);
            InvalidParameter::check("additionalSessionHeaders", is_valid, &rule)?;
        }
        let mut headers = config.additional_session_headers;
        headers.extend(SESSION_HEADERS.map(str::to_owned));
        Ok(Self { headers, session: setup.produces() })
    }
}

impl Identifier for AgentIdentity {
    fn fairness_id(&self, request: &InferenceRequest) -> Option<String> {
        self.id(request).map(str::to_owned)
    }
}

#[async_trait]
impl DataProducer for AgentIdentity {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        if let Some(id) = self.id(request) {
            state.insert(self.session, AgentSession::within(&request.fairness_id, id));
        }
        Ok(())
    }
}

impl AgentIdentity {
    fn id<'a>(&self, request: &'a InferenceRequest) -> Option<&'a str> {
        self.headers.iter().filter_map(|name| request.headers.get(name)).find(|id| !id.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, RequestBuilder, request};

    use super::*;

    const TYPE: &str = "agent-identity";

    #[test]
    fn the_first_header_with_a_value_decides() {
        let id = |parameters, request: &_| {
            Harness::new(TYPE, parameters).role::<dyn Identifier>().fairness_id(request)
        };
        let agent = request()
            .with_header("x-claude-code-session-id", "")
            .with_header("session_id", "one")
            .with_header("x-run", "two");
        assert_eq!(id("", &agent).unwrap(), "one");
        assert_eq!(id("additionalSessionHeaders: [X-Run]", &agent).unwrap(), "two");
        assert_eq!(id("", &request()), None);
    }

    #[test]
    fn the_session_is_not_the_tenant() {
        let mut agent = request().with_header("session-id", "one");
        agent.fairness_id = "blue".into();
        let mut identity = Harness::new(TYPE, "");
        assert_eq!(identity.produce(&request(), &[]).produced::<AgentSession>(), None);
        let session = AgentSession::within("blue", "one");
        assert_eq!(identity.produce(&agent, &[]).produced(), Some(&session));
        assert_ne!(session, AgentSession::within("red", "one"));
    }

    #[test]
    fn a_header_that_cannot_exist_is_refused() {
        let refusal = Harness::refusal(TYPE, "additionalSessionHeaders: [my run]");
        assert_eq!(refusal, r#"additionalSessionHeaders: "my run" is not a header's name"#);
    }
}
