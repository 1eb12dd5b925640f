//! Which of an engine's paths a key opens. The others put it to sleep, load adapters, or show its metrics.

use warmlane_plugin::InferenceRequest;

/// Each stands for the paths below it too.
pub(crate) const INFERENCE: [&str; 22] = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/embeddings",
    "/v1/models",
    "/v1/audio",
    "/v1/images",
    "/v1/realtime",
    "/v1/rerank",
    "/v2/rerank",
    "/rerank",
    "/v1/score",
    "/score",
    "/v1/classify",
    "/classify",
    "/pooling",
    "/tokenize",
    "/v1/tokenize",
    "/detokenize",
    "/generate",
    "/inference/v1/generate",
];

/// Whether `request` needs no key: a browser's preflight and a balancer's health check carry none.
pub(crate) fn is_open(request: &InferenceRequest) -> bool {
    let method = request.headers.get(":method");
    method == Some("OPTIONS") || (method == Some("GET") && request.path == "/health")
}

/// Whether `path` is one of the `allowed`, or is below one.
pub(crate) fn is_among(path: &str, allowed: &[String]) -> bool {
    let path = path.split('?').next().unwrap_or_default();
    // A hop on the way may decode the path, and resolve its dots.
    let climbs = path.to_ascii_lowercase().replace("%2e", ".").contains("..");
    let is_below = |prefix: &String| {
        let rest = path.strip_prefix(prefix.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    !climbs && allowed.iter().any(is_below)
}
