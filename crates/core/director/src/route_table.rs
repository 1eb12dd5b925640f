//! Which route, and which of its endpoints, a request for each model may go to.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Map, Value};
use warmlane_metrics::clip;
use warmlane_plugin::Host;
use warmlane_pool::Member;
use warmlane_types::{EndpointKey, ErrorCode, InferenceRequest, Rejection};

use crate::queue::Endpoints;
use crate::route::Route;

/// The routes, by the names that their endpoints serve.
#[derive(Debug, Default)]
pub struct RouteTable {
    /// Every route, the main one first.
    pub routes: Vec<Arc<Route>>,
    /// Each name that an endpoint serves or has served: models, aliases and adapters.
    pub names: HashMap<String, Served>,
    /// Where a request goes that has any other name. If nowhere, it gets 404.
    pub other_names: Vec<Target>,
    /// Where a request goes that has none.
    pub no_name: Vec<Target>,
    /// The base model of each endpoint that has named one.
    pub base_models: HashMap<EndpointKey, Arc<String>>,
    /// Whether there are several models.
    pub is_mixed: bool,
    /// Whether it knows more than any one endpoint would answer to `GET /v1/models`, or as much.
    pub has_list: bool,
}

/// What is known of one name.
#[derive(Debug, Default)]
pub struct Served {
    /// Its entry in `GET /v1/models`, while an endpoint serves it.
    pub card: Option<Arc<Map<String, Value>>>,
    /// There are several if routes share the name.
    pub targets: Vec<Target>,
}

/// The endpoints of one route that a request may go to.
#[derive(Clone, Debug)]
pub struct Target {
    pub(crate) route: Arc<Route>,
    pub(crate) endpoints: Endpoints,
}

impl Target {
    /// All the endpoints of `route`.
    pub fn all(route: &Arc<Route>) -> Self {
        Self { route: route.clone(), endpoints: Endpoints::All }
    }

    /// Those that have these `keys`.
    pub fn only(route: &Arc<Route>, mut keys: Vec<EndpointKey>) -> Self {
        keys.sort_unstable();
        Self { route: route.clone(), endpoints: Endpoints::Several(keys.into()) }
    }

    fn count(&self, is_counted: impl Fn(&Member) -> bool) -> usize {
        let members = self.route.pool.snapshot();
        let own = members.iter().filter(|it| self.endpoints.contains(it.endpoint().key()));
        own.filter(|it| is_counted(it)).count()
    }
}

impl RouteTable {
    /// A table that sends everything to `route`.
    pub(crate) fn of(route: &Arc<Route>) -> Self {
        Self {
            routes: vec![route.clone()],
            other_names: vec![Target::all(route)],
            no_name: vec![Target::all(route)],
            ..Self::default()
        }
    }

    /// The names that `route` serves, sorted.
    pub fn names_of(&self, route: &Arc<Route>) -> BTreeSet<&str> {
        let has_route = |it: &Served| it.targets.iter().any(|it| Arc::ptr_eq(&it.route, route));
        self.names.iter().filter(|it| has_route(it.1)).map(|it| it.0.as_str()).collect()
    }

    /// Where `model` is served, if any endpoint has said that it is.
    pub(crate) fn served(&self, model: &str) -> Option<&Served> {
        // SGLang takes `BASE:ADAPTER`.
        let of_base = || self.names.get(model.split_once(':')?.0).filter(|_| self.is_mixed);
        self.names.get(model).or_else(of_base)
    }

    fn targets(&self, model: &str) -> &[Target] {
        let unlisted = if model.is_empty() { &self.no_name } else { &self.other_names };
        self.served(model).map_or(unlisted, |it| &it.targets)
    }

    /// The endpoints of `route` that serve `model`, or `None` if that is now served elsewhere.
    pub(crate) fn endpoints(&self, route: &Arc<Route>, model: &str) -> Option<&Endpoints> {
        let target = self.targets(model).iter().find(|it| Arc::ptr_eq(&it.route, route));
        target.map(|it| &it.endpoints)
    }

    /// The route for `request`. Where several could take it, each does by its count of the endpoints that suit it.
    pub(crate) fn choose(
        &self,
        host: &Host,
        request: &InferenceRequest,
        suits: impl Fn(&Member) -> bool,
    ) -> Result<&Arc<Route>, Rejection> {
        let (targets, has_prompt) = (self.targets(&request.model), request.prompt.tokens() > 0);
        let first = match targets {
            [] => return Err(unknown_model(request)),
            [only] if !request.model.is_empty() || !self.is_mixed => return Ok(&only.route),
            [first, ..] => first,
        };
        let counts = targets.iter().map(|it| (it, it.count(&suits)));
        let counts: Vec<(&Target, usize)> = counts.filter(|&(_, count)| count > 0).collect();
        let is_spread = counts.iter().any(|it| it.0.route.model() != counts[0].0.route.model());
        if request.model.is_empty() && has_prompt && is_spread {
            let message = "the request names no model, and there are several; see GET /v1/models";
            return Err(Rejection::new(ErrorCode::BadRequest, message));
        }
        let mut lot = host.rng().below(counts.iter().map(|it| it.1).sum());
        let drawn = counts.iter().find(|&&(_, count)| {
            let is_drawn = lot < count;
            lot = lot.saturating_sub(count);
            is_drawn
        });
        Ok(&drawn.map_or(first, |it| it.0).route)
    }

    /// The refusal of a `request` for which no endpoint is left.
    pub(crate) fn unavailable(&self, request: &InferenceRequest) -> String {
        let model = name_of(request);
        if self.served(&request.model).is_some() {
            format!("no endpoint that serves {model} is up")
        } else {
            format!(
                "no endpoint is known to serve {model}, and some have not yet said what they serve"
            )
        }
    }
}

fn unknown_model(request: &InferenceRequest) -> Rejection {
    let message = format!("{} does not exist; see GET /v1/models", name_of(request));
    Rejection::new(ErrorCode::NotFound, message)
}

fn name_of(request: &InferenceRequest) -> String {
    let model = clip(&request.model);
    match &request.rewritten_from {
        Some(asked) => format!("the model `{model}`, which `{}` stands for,", clip(asked)),
        None => format!("the model `{model}`"),
    }
}
