//! Errors that come in the body of a response with status 200.

use crate::json::Reader;

/// The HTTP status that the JSON object `error` stands for, if it says.
pub(super) fn status_of(error: &[u8]) -> Option<u16> {
    let (mut code, mut kind) = (None, None);
    let read = Reader::new(error).object(|reader, key| match key {
        b"code" => reader.raw().map(|json| code = status_of_code(json)),
        b"type" => reader.raw().map(|json| kind = status_of_code(json)),
        _ => reader.skip(),
    });
    read.ok().and(code.or(kind))
}

/// The HTTP status that an error's code or type stands for. `json` is a number or a name.
pub(super) fn status_of_code(json: &[u8]) -> Option<u16> {
    match str::from_utf8(json).ok()?.trim_matches('"') {
        "BadRequestError"
        | "invalid_request_error"
        | "invalid_prompt"
        | "context_length_exceeded"
        | "exceed_context_size_error" => Some(400),
        "NotFoundError" | "not_found_error" => Some(404),
        "rate_limit_error" | "rate_limit_exceeded" => Some(429),
        number => number.parse().ok().filter(|status| (400..600).contains(status)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_comes_before_a_type() {
        for (error, status) in [
            (r#"{"type":"BadRequestError","code":503}"#, Some(503)),
            (r#"{"code":"429"}"#, Some(429)),
            (r#"{"type":"invalid_request_error","code":null}"#, Some(400)),
            (r#"{"code":7}"#, None),
            (r#""it broke""#, None),
        ] {
            assert_eq!(status_of(error.as_bytes()), status, "{error}");
        }
    }
}
