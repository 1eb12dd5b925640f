use warmlane_plugin::{
    Error, HeaderEdits, Identifier, InferenceRequest, InvalidParameter, Plugin, Setup, config,
    register,
};

register!("agent-identity", AgentIdentity: Identifier);

const SESSION_HEADERS: [&str; 4] =
    ["x-claude-code-session-id", "x-session-affinity", "session-id", "session_id"];

/// Gives each session of a coding agent its own fairness id, if the request has no fairness header.
///
/// The id is the first that is not empty of `x-claude-code-session-id`, `x-session-affinity`,
/// `session-id` and `session_id`. It shows in metrics, as any fairness id does.
#[config]
struct AgentIdentity {
    /// Headers to try before those.
    #[default]
    additional_session_headers: Vec<String>,
}

impl Plugin for AgentIdentity {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        for name in &config.additional_session_headers {
            let rule = format!("{name:?} is not a header's name");
            let is_valid = HeaderEdits::is_valid_name(name);
            InvalidParameter::check("additionalSessionHeaders", is_valid, &rule)?;
        }
        Ok(config)
    }
}

impl Identifier for AgentIdentity {
    fn fairness_id(&self, request: &InferenceRequest) -> Option<String> {
        let names = self.additional_session_headers.iter().map(String::as_str);
        let mut ids = names.chain(SESSION_HEADERS).filter_map(|name| request.headers.get(name));
        ids.find(|id| !id.is_empty()).map(str::to_owned)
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
    fn a_header_that_cannot_exist_is_refused() {
        let refusal = Harness::refusal(TYPE, "additionalSessionHeaders: [my run]");
        assert_eq!(refusal, r#"additionalSessionHeaders: "my run" is not a header's name"#);
    }
}
