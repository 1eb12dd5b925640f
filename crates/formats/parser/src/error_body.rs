use serde_json::json;
use warmlane_types::{Api, ErrorCode, Rejection};

/// The JSON body that tells a client of `api` about `rejection`, in the format that its SDK reads.
pub fn error_body(api: Api, rejection: &Rejection) -> Vec<u8> {
    let kind = match (rejection.code, api) {
        (ErrorCode::Unauthorized, _) => "authentication_error",
        (ErrorCode::Forbidden, _) => "permission_error",
        (ErrorCode::NotFound, _) => "not_found_error",
        (ErrorCode::ResourceExhausted, _) => "rate_limit_error",
        (ErrorCode::PayloadTooLarge, Api::Messages) => "request_too_large",
        (code, _) if code.status() < 500 => "invalid_request_error",
        (_, Api::Messages) => "api_error",
        _ => "server_error",
    };
    let message = &rejection.message;
    let body = match api {
        Api::Messages => json!({"type": "error", "error": {"type": kind, "message": message}}),
        _ => {
            json!({"error": {"message": message, "type": kind, "param": null, "code": rejection.code.as_str()}})
        }
    };
    body.to_string().into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_gets_its_own_format() {
        let rejection = Rejection::new(ErrorCode::BadRequest, "a \"quoted\" cause");
        let body = |api| {
            serde_json::from_slice::<serde_json::Value>(&error_body(api, &rejection)).unwrap()
        };
        let (message, kind) = ("a \"quoted\" cause", "invalid_request_error");
        assert_eq!(
            body(Api::Chat),
            json!({"error": {"message": message, "type": kind, "param": null, "code": "BadRequest"}})
        );
        assert_eq!(
            body(Api::Messages),
            json!({"type": "error", "error": {"type": kind, "message": message}})
        );
    }
}
