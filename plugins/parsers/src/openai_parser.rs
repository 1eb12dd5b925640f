use warmlane_plugin::{Api, Error, Parser, Plugin, Setup, config, register};

register!("openai-parser", OpenAiParser: Parser);

/// Reads OpenAI's APIs: paths that end in `/chat/completions`, `/completions`, `/responses` or
/// `/embeddings`.
#[config]
struct OpenAiParser {}

impl Plugin for OpenAiParser {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Parser for OpenAiParser {
    fn api_of(&self, path: &str) -> Option<Api> {
        Some(warmlane_parser::api_of(path)).filter(|&api| is_openai(api))
    }
}

pub(crate) fn is_openai(api: Api) -> bool {
    matches!(api, Api::Chat | Api::Completions | Api::Responses | Api::Embeddings)
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    use super::*;

    #[test]
    fn claims_its_paths() {
        let parser = Harness::new("openai-parser", "").role::<dyn Parser>();
        for (path, api) in [
            ("/a/v1/chat/completions", Some(Api::Chat)),
            ("/v1/embeddings", Some(Api::Embeddings)),
            ("/v1/messages", None),
            ("/v1/models", None),
        ] {
            assert_eq!(parser.api_of(path), api, "{path}");
        }
    }
}
