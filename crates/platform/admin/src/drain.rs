//! Takes a pod out of service, and puts it back.

use axum::http::{Method, StatusCode};
use axum::response::Response;
use serde_json::json;
use warmlane_director::Director;
use warmlane_pool::Member;

use crate::response::{failure, ok};

/// PUT starts the drain of the pod with this `name`, DELETE ends it, and any `method` tells how far it is.
pub(crate) fn answer(director: &Director, method: &Method, name: Option<String>) -> Response {
    let Some(name) = name else {
        return failure(StatusCode::BAD_REQUEST, "the query needs an endpoint");
    };
    let members = director.members();
    let Some(member) = members.iter().find(|it| is_named(it, &name)) else {
        return failure(
            StatusCode::NOT_FOUND,
            format!("no endpoint has the name or the address {name:?}"),
        );
    };
    if !method.is_safe() {
        member.set_draining(method == Method::PUT);
    }
    ok(&json!({
        "endpoint": member.endpoint().id().to_string(),
        "is_draining": member.is_draining(),
        "in_flight": member.candidate(0).load().requests,
        "is_empty": member.is_idle(),
    }))
}

fn is_named(member: &Member, name: &str) -> bool {
    let endpoint = member.endpoint();
    endpoint.id().to_string() == name || name.parse() == Ok(endpoint.address())
}
