use warmlane_plugin::{Api, Error, Parser, Plugin, Setup, config, register};

register!("anthropic-parser", AnthropicParser: Parser);

/// Reads Anthropic's API: paths that end in `/messages`.
#[config]
struct AnthropicParser {}

impl Plugin for AnthropicParser {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Parser for AnthropicParser {
    fn api_of(&self, path: &str) -> Option<Api> {
        Some(warmlane_parser::api_of(path)).filter(|&api| api == Api::Messages)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    use super::*;

    #[test]
    fn claims_its_paths() {
        let parser = Harness::new("anthropic-parser", "").role::<dyn Parser>();
        for (path, api) in [
            ("/v1/messages", Some(Api::Messages)),
            ("/v1/messages/count_tokens", None),
            ("/v1/completions", None),
        ] {
            assert_eq!(parser.api_of(path), api, "{path}");
        }
    }
}
