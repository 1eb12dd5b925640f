use warmlane_plugin::{Api, Error, Parser, Plugin, Setup, config, register};

register!("sglanghttp-parser", SglangParser: Parser);

/// Reads SGLang's own API, at exactly `/generate`.
///
/// The prompt is `input_ids` or `text`, and matches only those with the same `extra_key`, `lora_path`
/// and media. Of a response, only the usage and the finish reason are read. This is the one API whose
/// prompt is not read unless its parser is listed.
#[config]
struct SglangParser {}

impl Plugin for SglangParser {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Parser for SglangParser {
    fn api_of(&self, path: &str) -> Option<Api> {
        (path == "/generate").then_some(Api::SglangGenerate)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    use super::*;

    #[test]
    fn claims_its_paths() {
        let parser = Harness::new("sglanghttp-parser", "").role::<dyn Parser>();
        for (path, api) in
            [("/generate", Some(Api::SglangGenerate)), ("/inference/v1/generate", None)]
        {
            assert_eq!(parser.api_of(path), api, "{path}");
        }
    }
}
