//! What a whole request asks for: its API, prompt and model.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::{Pipeline, Policies};
use warmlane_types::{Api, ErrorCode, InferenceRequest, Rejection};

use crate::budget::Lease;
use crate::context::Context;
use crate::route::Route;
use crate::trust::{self, REWRITE_HEADERS, Trust, header};

/// The longest of the body's fields that a request keeps for as long as it is in flight.
const MAX_NAME_BYTES: usize = 4096;

/// What a request's body is held to.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) trust: Trust,
    pub(crate) needs_usage: bool,
}

/// What [`parse`] has changed.
pub(crate) struct Edits {
    /// The name of the model rewrite that applied.
    pub(crate) rewrite: Option<Arc<str>>,
    pub(crate) has_changed_body: bool,
    pub(crate) asks_for_usage: bool,
}

/// Fills in `request` from its body, rewrites its model, and removes the claims that are not believed.
pub(crate) fn parse(
    context: &Context,
    request: &mut InferenceRequest,
    Terms { trust, needs_usage }: Terms,
    memory: &mut Lease,
) -> Result<Edits, Rejection> {
    let api = api_of_prompt(context, request);
    // An unknown path may answer in a format of its own, so only a missing one takes the body's API.
    if request.path.is_empty() {
        request.api = api;
    }
    let scan = warmlane_parser::scan_request(request, api);
    check_names(request)?;
    let mut scan = scan.map_err(|error| {
        let message = format!("the request body is not valid JSON: {error}");
        Rejection::new(ErrorCode::BadRequest, message)
    })?;
    if trust == Trust::Trusted {
        scan.keep_claims();
    } else if let Some(obstacle) = scan.obstacle() {
        let message = format!("the request body cannot be checked for a priority: {obstacle}");
        return Err(Rejection::new(ErrorCode::BadRequest, message));
    } else if scan.has_claims() {
        trust::warn_of_body_claims();
    }
    cover(context, memory, request.body.len() + prompt_bytes(request))?;

    let (rewrite, target) = if scan.has_model() { rewrite(context, request) } else { (None, None) };
    let target = target.filter(|target| *target != request.model);
    let asks_for_usage = needs_usage && scan.ask_for_usage(request);
    let body = scan.edit(target.as_deref());
    let has_changed_body = body.map(|body| request.body = body).is_some();
    request.rewritten_from = target.map(|target| std::mem::replace(&mut request.model, target));
    Ok(Edits { rewrite, has_changed_body, asks_for_usage })
}

/// Gives a request that was dispatched its `body` and its prompt's text again, if there is room.
///
/// It has held both before, so it may overdraw the budget rather than fail while healthy pods remain.
pub(crate) fn restore(
    context: &Context,
    request: &mut InferenceRequest,
    body: Bytes,
    memory: &mut Lease,
) -> bool {
    request.body = body;
    let mut parsed = request.clone();
    if warmlane_parser::scan_request(&mut parsed, api_of_prompt(context, request)).is_ok() {
        request.prompt = parsed.prompt;
    }
    memory.overdraw(prompt_bytes(request))
}

pub(crate) fn api_of(host: &Host, pipeline: &Pipeline, path: &str) -> Api {
    claimed_api(host, pipeline, path).unwrap_or_default()
}

/// A call without a body, such as for a stored response, would only repeat another's usage.
pub(crate) fn is_response_read(context: &Context, request: &InferenceRequest) -> bool {
    request.api != Api::Other
        || (request.prompt.tokens() > 0 && !is_passed_through(context, request))
}

/// The API that a parser claims `path` for. That is [`Api::Other`] for a path to be left unread.
fn claimed_api(host: &Host, pipeline: &Pipeline, path: &str) -> Option<Api> {
    if pipeline.parsers.is_empty() {
        return Some(warmlane_parser::api_of(path)).filter(|&api| api != Api::Other);
    }
    let (path, mut parsers) = (warmlane_parser::bare_path(path), pipeline.parsers.iter());
    parsers.find_map(|it| it.call(host, "api_of", |parser| parser.api_of(path))?)
}

/// Whether a parser has asked for the request's path to be left unread.
fn is_passed_through(context: &Context, request: &InferenceRequest) -> bool {
    claimed_api(&context.shared.host, &context.pipeline, &request.path).is_some()
}

/// The API whose prompt the body holds. Where the path does not tell, the parsers are asked about the
/// usual path for such a body.
fn api_of_prompt(context: &Context, request: &InferenceRequest) -> Api {
    let is_told = || request.api != Api::Other || is_passed_through(context, request);
    if !request.path.is_empty() && is_told() {
        return request.api;
    }
    warmlane_parser::path_for_body(request)
        .map_or(Api::Other, |path| api_of(&context.shared.host, &context.pipeline, path))
}

/// Token ids and media can take more room in the prompt than in the body.
fn prompt_bytes(request: &InferenceRequest) -> usize {
    request.prompt.sequences().map(<[u8]>::len).sum()
}

fn cover(context: &Context, memory: &mut Lease, bytes: usize) -> Result<(), Rejection> {
    let limits = &context.shared.settings.limits;
    if bytes > limits.max_buffered_bytes {
        let message = format!(
            "the request body and its prompt take {bytes} bytes, which is more than the limit of {} \
             bytes (--max-buffered-size)",
            limits.max_buffered_bytes
        );
        return Err(Rejection::new(ErrorCode::PayloadTooLarge, message));
    }
    if memory.cover(bytes) { Ok(()) } else { Err(limits.out_of_memory()) }
}

/// Refuses names that are too long, and drops them so that no record of the refusal holds them.
fn check_names(request: &mut InferenceRequest) -> Result<(), Rejection> {
    let mut result = Ok(());
    for (field, name) in [
        ("model", &mut request.model),
        ("cache_salt", &mut request.cache_salt),
        ("previous_response_id", &mut request.previous_response_id),
    ] {
        if name.len() > MAX_NAME_BYTES {
            *name = String::new();
            let message = format!("{field} is longer than the limit of {MAX_NAME_BYTES} bytes");
            result = Err(Rejection::new(ErrorCode::BadRequest, message));
        }
    }
    result
}

/// The name of the rewrite that applies, and the model to serve the request with. A rule comes before
/// the header.
fn rewrite(context: &Context, request: &InferenceRequest) -> (Option<Arc<str>>, Option<String>) {
    let Context { shared, pipeline, .. } = context;
    let (cluster, profile) = (shared.policies.load(), &pipeline.policies);
    match rules_for(context, &cluster, &request.model)
        .unwrap_or(profile)
        .rewriting(profile, &request.model)
    {
        Some(it) => (
            Some(it.name.clone()),
            Some(it.rule.draw(warmlane_parser::conversation_lot(request, &it.name)).to_owned()),
        ),
        None => (None, header(&request.headers, REWRITE_HEADERS).map(str::to_owned)),
    }
}

/// The `cluster`'s rules for `model`: those of the pool that serves it, or else of one that names it, or else the main one's.
fn rules_for<'a>(
    context: &Context,
    cluster: &'a BTreeMap<String, Policies>,
    model: &str,
) -> Option<&'a Policies> {
    let of = |route: &Route| cluster.get(&route.pool.settings().name);
    match context.shared.table.load().served(model).and_then(|it| it.targets.first()) {
        Some(target) => of(&target.route),
        None => cluster.values().find(|it| it.names(model)).or_else(|| of(&context.route)),
    }
}
