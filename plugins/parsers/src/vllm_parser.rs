use warmlane_plugin::{Api, Error, Parser, Plugin, Setup, config, register};

use crate::openai_parser::is_openai;

register!("vllmhttp-parser", VllmParser: Parser);

/// Reads vLLM's API for token ids: paths that end in `/inference/v1/generate`.
///
/// It also reads all that `openai-parser` does, since older profiles can list only one parser. A request
/// matches only those with the same media.
#[config]
struct VllmParser {}

impl Plugin for VllmParser {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Parser for VllmParser {
    fn api_of(&self, path: &str) -> Option<Api> {
        Some(warmlane_parser::api_of(path))
            .filter(|&api| api == Api::VllmGenerate || is_openai(api))
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    use super::*;

    #[test]
    fn claims_its_paths() {
        let parser = Harness::new("vllmhttp-parser", "").role::<dyn Parser>();
        for (path, api) in [
            ("/inference/v1/generate", Some(Api::VllmGenerate)),
            ("/v1/completions", Some(Api::Completions)),
            ("/generate", None),
        ] {
            assert_eq!(parser.api_of(path), api, "{path}");
        }
    }
}
