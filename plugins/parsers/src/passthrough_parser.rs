use warmlane_plugin::{Api, Error, Parser, Plugin, Setup, config, register};

register!("passthrough-parser", PassthroughParser: Parser);

/// Accepts every path, and parses no prompt and no response. Its requests are routed by load alone.
///
/// Parsers that are listed after it never run. Without it, a chat body and any usage are still
/// parsed on a path that no parser accepts.
#[config]
struct PassthroughParser {}

impl Plugin for PassthroughParser {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Parser for PassthroughParser {
    fn api_of(&self, _: &str) -> Option<Api> {
        Some(Api::Other)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    use super::*;

    #[test]
    fn claims_its_paths() {
        let parser = Harness::new("passthrough-parser", "").role::<dyn Parser>();
        for (path, api) in [("/v1/completions", Some(Api::Other)), ("/anything", Some(Api::Other))]
        {
            assert_eq!(parser.api_of(path), api, "{path}");
        }
    }
}
