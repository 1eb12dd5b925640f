//! What a whole request asks for: its API, prompt and model.

use warmlane_plugin::Host;
use warmlane_plugin::runtime::Pipeline;
use warmlane_types::{Api, ErrorCode, InferenceRequest, Rejection};

use crate::intake::Arrival;
use crate::trust::{self, REWRITE_HEADERS, Trust, header};

/// The longest of the body's fields that a request keeps for as long as it is in flight.
const MAX_NAME_BYTES: usize = 4096;

pub(crate) fn api_of(host: &Host, pipeline: &Pipeline, path: &str) -> Api {
    claimed_api(host, pipeline, path).unwrap_or_default()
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
fn is_passed_through(Arrival { shared, plan, request, .. }: &Arrival) -> bool {
    claimed_api(&shared.host, &plan.pipeline, &request.path).is_some()
}

/// A call without a body, such as for a stored response, would only repeat another's usage.
pub(crate) fn is_response_read(arrival: &Arrival) -> bool {
    let request = &arrival.request;
    request.api != Api::Other || (request.prompt.tokens() > 0 && !is_passed_through(arrival))
}

/// The API whose prompt the body holds. Where the path does not tell, the parsers are asked about the
/// usual path for such a body.
fn api_of_prompt(arrival: &Arrival) -> Api {
    let Arrival { shared, plan, request, .. } = arrival;
    if !request.path.is_empty() && (request.api != Api::Other || is_passed_through(arrival)) {
        return request.api;
    }
    warmlane_parser::path_for_body(request)
        .map_or(Api::Other, |path| api_of(&shared.host, &plan.pipeline, path))
}

/// Fills in the request from its body, rewrites its model, and removes the claims that are not believed.
pub(crate) fn read(arrival: &mut Arrival) -> Result<(), Rejection> {
    let api = api_of_prompt(arrival);
    let request = &mut arrival.request;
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
    if arrival.trust == Trust::Trusted {
        scan.keep_claims();
    } else if let Some(obstacle) = scan.obstacle() {
        let message = format!("the request body cannot be checked for a priority: {obstacle}");
        return Err(Rejection::new(ErrorCode::BadRequest, message));
    } else if scan.has_claims() {
        trust::warn_of_body_claims();
    }
    cover_prompt(arrival)?;

    let target = scan.has_model().then(|| rewritten_model(arrival)).flatten();
    let request = &mut arrival.request;
    if let Some(body) = scan.edit(target.as_deref()) {
        request.body = body;
        arrival.is_body_edited = true;
    }
    request.rewritten_from = target.map(|target| std::mem::replace(&mut request.model, target));
    Ok(())
}

/// Token ids and media can take more room in the prompt than in the body.
fn cover_prompt(Arrival { shared, request, memory, .. }: &mut Arrival) -> Result<(), Rejection> {
    let bytes = request.body.len() + request.prompt.sequences().map(<[u8]>::len).sum::<usize>();
    let limits = &shared.settings.limits;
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

/// The model to serve the request with, if not its own. A rule comes before the header.
fn rewritten_model(Arrival { shared, plan, request, .. }: &Arrival) -> Option<String> {
    let policies = shared.policies.load();
    let target = match policies.rewriting(&plan.pipeline.policies, &request.model) {
        Some(rewriting) => {
            let target = rewriting.rule.draw(shared.host.rng().bits());
            if !request.is_dry_run {
                shared.metrics.rewrites.with([&rewriting.name, &request.model, target]).increment();
            }
            Some(target)
        }
        None => header(&request.headers, REWRITE_HEADERS),
    };
    target.filter(|&target| target != request.model).map(str::to_owned)
}
