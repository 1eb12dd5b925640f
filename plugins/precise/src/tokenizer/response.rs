//! Parses a tokenizer's response.

use serde::Deserialize;
use warmlane_plugin::{Error, PodResponse};

/// The token ids of one sequence, as 4 little-endian bytes each.
pub(crate) type Tokens = Vec<u8>;

#[derive(Deserialize)]
struct Rendered<T> {
    #[serde(alias = "tokens")]
    token_ids: T,
}

#[derive(Deserialize)]
struct Models {
    data: Vec<Model>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
    max_model_len: Option<u64>,
}

/// Whether the server does not serve the path. vLLM answers 403 without `--enable-scale-out`, 401
/// if it wants a key, and 501 if the model has no such API. Only its 404 for an unknown model has
/// an `error`.
pub(super) fn lacks_path(response: &PodResponse) -> bool {
    let has_error = || response.body.windows(7).take(64).any(|key| key == b"\"error\"");
    matches!(response.status, 401 | 403 | 405 | 501) || (response.status == 404 && !has_error())
}

/// For several prompts vLLM has a list of objects, and SGLang one object with a list of lists.
pub(super) fn sequences(body: &[u8]) -> Result<Vec<Tokens>, Error> {
    let sequences: Result<Vec<Vec<u32>>, _> = match body.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(body)
            .map(|all: Vec<Rendered<_>>| all.into_iter().map(|one| one.token_ids).collect()),
        _ => serde_json::from_slice(body)
            .map(|one: Rendered<_>| vec![one.token_ids])
            .or_else(|_| serde_json::from_slice(body).map(|all: Rendered<_>| all.token_ids)),
    };
    // The parser's own message may quote the body.
    let sequences = sequences.map_err(|_| "the response has no token ids")?;
    let bytes = |ids: Vec<u32>| ids.into_iter().flat_map(u32::to_le_bytes).collect();
    Ok(sequences.into_iter().map(bytes).collect())
}

/// The context length that a `body` from `/v1/models` gives for `model`, or else for any.
pub(super) fn context_length(body: &[u8], model: Option<&str>) -> Option<u64> {
    let Models { data } = serde_json::from_slice(body).ok()?;
    data.iter().filter(|it| model.is_none_or(|name| name == it.id)).find_map(|it| it.max_model_len)
}
