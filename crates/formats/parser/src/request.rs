//! Reads the fields of a request that routing needs.

mod api;
mod batch;
mod claims;
mod conversation;
mod encoding;
mod form;
mod json_body;
mod media;
mod pieces;
mod render;
mod scan;

use bytes::Bytes;
use warmlane_types::{Api, InferenceRequest, Prompt};

pub use self::api::{api_of, bare_path, path_for_body};
use self::scan::Places;
pub use self::scan::Scan;
use crate::ModelPlace;
use crate::json::JsonError;

/// SGLang inflates a body that has this header.
const SGLANG_COMPRESSION_HEADER: &str = "x-body-compressed";

/// As [`scan_request`] with the request's own API, and returns where its body names a model.
pub fn read_request(request: &mut InferenceRequest) -> Result<Option<ModelPlace>, JsonError> {
    let Scan { body, places, .. } = scan_request(request, request.api)?;
    Ok(places.model.filter(|_| body.as_ptr() == request.body.as_ptr()))
}

/// Fills in `request` from its path, headers and body, whose prompt is taken to be that of `api`.
///
/// Only broken JSON on a known API is an error. Any other body that cannot be read leaves the prompt
/// without sequences, so that the request is routed on load alone.
pub fn scan_request(request: &mut InferenceRequest, api: Api) -> Result<Scan, JsonError> {
    request.choices = 1;
    request.prompt = Prompt::unreadable(request.body.len());
    let scan = if request.body.is_empty() { Scan::default() } else { scan_body(request, api)? };
    if request.model.is_empty()
        && !scan.has_model()
        && let Some((_, query)) = request.path.split_once('?')
        && let Some((_, model)) =
            form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "model")
    {
        request.model = model.into_owned();
    }
    Ok(scan)
}

/// Tries JSON whatever the headers say, as the engines do.
fn scan_body(request: &mut InferenceRequest, api: Api) -> Result<Scan, JsonError> {
    let narrowed = encoding::to_utf8(&request.body);
    let is_wide = narrowed.is_some() || request.body.iter().take(4).any(|&byte| byte == 0);
    let body = narrowed.map_or_else(|| request.body.clone(), Bytes::from);
    let error = match json_body::read(request, api, &body) {
        Ok(places) => return Ok(Scan { body, places, ..Scan::default() }),
        Err(error) => error,
    };
    let headers = &request.headers;
    let is_compressed = headers.get(SGLANG_COMPRESSION_HEADER).is_some();
    let is_form = crate::has_content_type(headers, "multipart/");
    let should_be_json = !(is_wide || is_compressed || is_form || crate::is_encoded(headers));
    if should_be_json && request.api != Api::Other {
        return Err(error);
    }
    let obstacle = if is_compressed {
        Some(format!("it is compressed ({SGLANG_COMPRESSION_HEADER})"))
    } else {
        // Python follows deeper nesting than we do.
        error.is_too_deep().then(|| error.to_string())
    };
    let places = if is_form { form::read(request, &body) } else { Places::default() };
    Ok(Scan { body, places, obstacle, ..Scan::default() })
}
