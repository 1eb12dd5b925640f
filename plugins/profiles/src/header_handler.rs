use warmlane_plugin::{
    Error, ErrorCode, HeaderEdits, InferenceRequest, InvalidParameter, Placement, Plugin,
    ProfileHandler, Profiles, Rejection, RequestState, Setup, config, register,
};

register!("header-profile-handler", HeaderHandler: ProfileHandler);

struct HeaderHandler {
    header: String,
    default_profile: String,
    profiles: Vec<String>,
}

/// Sends each request to the pick of the scheduling profile that a header names.
///
/// The header counts only from a trusted hop. A name that no profile has gets 400. If there is only
/// one profile, it always runs.
#[config]
struct Config {
    /// The header.
    #[default("x-llm-d-epp-profile")]
    header_name: String,
    /// The profile of a request without the header.
    #[default("decode")]
    default_profile: String,
}

impl Plugin for HeaderHandler {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let or = |value: &str, default| filled(value).map_or(default, str::to_owned);
        let defaults = Config::default();
        let header = or(&config.header_name, defaults.header_name);
        let is_name = HeaderEdits::is_valid_name(&header);
        InvalidParameter::check("headerName", is_name, "must be the name of a header")?;
        let default_profile = or(&config.default_profile, defaults.default_profile);
        let profiles = setup.profiles().to_vec();
        if profiles.len() > 1 && !profiles.contains(&default_profile) {
            setup.warn(format!(
                "a request without {header} is refused, since there is no scheduling profile named {default_profile:?}"
            ));
        }
        Ok(Self { header, default_profile, profiles })
    }
}

impl ProfileHandler for HeaderHandler {
    fn place<'a>(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        let name = match &self.profiles[..] {
            [only] => only.as_str(),
            _ => request
                .trusted_header(&self.header)
                .and_then(filled)
                .unwrap_or(&self.default_profile),
        };
        if !self.profiles.iter().any(|profile| profile == name) {
            let message = format!("the header {} must name a scheduling profile", self.header);
            return Err(Rejection::new(ErrorCode::BadRequest, message));
        }
        profiles.run(name).map(Placement::new)
    }
}

/// `text` without the space around it, if that leaves any.
fn filled(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, RequestBuilder, TestWorld, request};

    use super::*;

    const TYPE: &str = "header-profile-handler";
    const BOTH: &[&str] = &["prefill", "decode"];

    fn build(parameters: &str, profiles: &[&str]) -> Harness {
        Harness::build(&TestWorld::new(), TYPE, parameters, profiles).unwrap()
    }

    /// The pod, which is 0 for `prefill` and 1 for `decode`, or else the status.
    fn pod(handler: &Harness, request: &InferenceRequest) -> Result<usize, u16> {
        let pods = Pod::many(2);
        let placement = handler.place(request, &pods, &[("prefill", &[0]), ("decode", &[1])]);
        placement.map(|it| it.primary().first().index()).map_err(|it| it.code.status())
    }

    fn naming(profile: &str) -> InferenceRequest {
        request().with_header("x-llm-d-epp-profile", profile)
    }

    #[test]
    fn the_header_names_the_profile() {
        let handler = build("headerName: ' '", BOTH);
        assert_eq!(pod(&handler, &naming(" prefill ")), Ok(0));
        assert_eq!(pod(&handler, &naming(" ")), Ok(1));
        assert_eq!(pod(&handler, &request()), Ok(1));
        assert_eq!(pod(&handler, &naming("Prefill")), Err(400));
    }

    #[test]
    fn a_clients_header_is_not_believed() {
        let handler = build("{headerName: X-Phase, defaultProfile: prefill}", BOTH);
        let mut request = request().with_header("x-phase", "decode");
        assert_eq!(pod(&handler, &request), Ok(1));
        request.is_untrusted = true;
        assert_eq!(pod(&handler, &request), Ok(0));
    }

    #[test]
    fn an_only_profile_always_runs() {
        assert_eq!(pod(&build("", &["prefill"]), &naming("decode")), Ok(0));
    }

    #[test]
    fn warns_of_a_default_that_does_not_exist() {
        let handler = build("defaultProfile: encode", BOTH);
        assert!(handler.warnings()[0].ends_with(r#"no scheduling profile named "encode""#));
        assert_eq!(pod(&handler, &request()), Err(400));
    }
}
