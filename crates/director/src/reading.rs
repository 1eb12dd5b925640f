//! What a whole request asks for: its API, prompt, priority and model.

use warmlane_metrics::clip;
use warmlane_parser::ModelPlace;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::Pipeline;
use warmlane_types::{Api, ErrorCode, Headers, Rejection};

use crate::intake::Arrival;

/// Each header under its current name, and then its old one.
const OBJECTIVE_HEADERS: [&str; 2] =
    ["x-llm-d-inference-objective", "x-gateway-inference-objective"];
const REWRITE_HEADERS: [&str; 2] = ["x-llm-d-model-name-rewrite", "x-gateway-model-name-rewrite"];
const FAIRNESS_HEADERS: [&str; 2] =
    ["x-llm-d-inference-fairness-id", "x-gateway-inference-fairness-id"];

/// The first of `names` that has a value.
fn header<'a>(headers: &'a Headers, names: [&str; 2]) -> Option<&'a str> {
    names.into_iter().find_map(|name| headers.get(name).filter(|value| !value.is_empty()))
}

pub(crate) fn api_of(host: &Host, pipeline: &Pipeline, path: &str) -> Api {
    if pipeline.parsers.is_empty() {
        return warmlane_parser::api_of(path);
    }
    let (path, mut parsers) = (warmlane_parser::bare_path(path), pipeline.parsers.iter());
    parsers
        .find_map(|it| it.call(host, "api_of", |parser| parser.api_of(path))?)
        .unwrap_or_default()
}

/// Fills in the request's priority and fairness id, from its headers.
pub(crate) fn identify(Arrival { shared, plan, request, .. }: &mut Arrival) {
    if let Some(objective) = header(&request.headers, OBJECTIVE_HEADERS) {
        let priority = shared.policies.load().priority(&plan.pipeline.policies, objective);
        request.priority = priority.unwrap_or(0);
    }
    let identified = || {
        let mut identifiers = plan.pipeline.identifiers.iter();
        identifiers
            .find_map(|it| it.call(&shared.host, "fairness_id", |it| it.fairness_id(request))?)
    };
    request.fairness_id = match header(&request.headers, FAIRNESS_HEADERS) {
        Some(id) => clip(id).to_owned(),
        None => clip(identified().as_deref().unwrap_or("default-flow")).to_owned(),
    };
}

/// Fills in the request from its body, and rewrites its model.
pub(crate) fn read(arrival: &mut Arrival) -> Result<(), Rejection> {
    let request = &mut arrival.request;
    let model_place = warmlane_parser::read_request(request).map_err(|error| {
        let message = format!("the request body is not valid JSON: {error}");
        Rejection::new(ErrorCode::BadRequest, message)
    })?;
    if let Some(place) = model_place {
        rewrite_model(arrival, &place);
    }
    Ok(())
}

/// A rule for the client's model comes before the header.
fn rewrite_model(Arrival { shared, plan, request, .. }: &mut Arrival, place: &ModelPlace) {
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
        request.rewritten_from = Some(std::mem::replace(&mut request.model, target));
    }
}
