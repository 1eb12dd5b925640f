//! What a whole request asks for: its API, prompt and model.

use warmlane_parser::ModelPlace;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::Pipeline;
use warmlane_types::{Api, ErrorCode, InferenceRequest, Rejection};

use crate::intake::Arrival;
use crate::trust::{REWRITE_HEADERS, header};

/// The longest of the body's fields that a request keeps for as long as it is in flight.
const MAX_NAME_BYTES: usize = 4096;

pub(crate) fn api_of(host: &Host, pipeline: &Pipeline, path: &str) -> Api {
    if pipeline.parsers.is_empty() {
        return warmlane_parser::api_of(path);
    }
    let (path, mut parsers) = (warmlane_parser::bare_path(path), pipeline.parsers.iter());
    parsers
        .find_map(|it| it.call(host, "api_of", |parser| parser.api_of(path))?)
        .unwrap_or_default()
}

/// Fills in the request from its body, and rewrites its model.
pub(crate) fn read(arrival: &mut Arrival) -> Result<(), Rejection> {
    let request = &mut arrival.request;
    let read = warmlane_parser::read_request(request);
    check_names(request)?;
    let model_place = read.map_err(|error| {
        let message = format!("the request body is not valid JSON: {error}");
        Rejection::new(ErrorCode::BadRequest, message)
    })?;
    // Token ids and media can take more room in the prompt than in the body.
    let prompt_bytes: usize = request.prompt.sequences().map(<[u8]>::len).sum();
    if !arrival.memory.cover(request.body.len() + prompt_bytes) {
        return Err(arrival.shared.settings.limits.out_of_memory());
    }
    if let Some(place) = model_place {
        rewrite_model(arrival, &place);
    }
    Ok(())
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

/// A rule for the client's model comes before the header.
fn rewrite_model(arrival: &mut Arrival, place: &ModelPlace) {
    let Arrival { shared, plan, request, is_body_edited, .. } = arrival;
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
    if let Some(target) = target.filter(|&target| target != request.model).map(str::to_owned) {
        request.body = place.splice(&request.body, &target);
        *is_body_edited = true;
        request.rewritten_from = Some(std::mem::replace(&mut request.model, target));
    }
}
