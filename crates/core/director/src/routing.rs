//! From a whole request to the route of its model.

use std::mem;
use std::sync::Arc;

use warmlane_metrics::clip;
use warmlane_plugin::RequestState;
use warmlane_pool::Member;
use warmlane_types::{ErrorCode, Rejection};

use crate::observer::Event;
use crate::parsing;
use crate::request::Inner;

/// A model may have this many times as many requests open as the router has room left for. So a flood on one
/// leaves the others a fifth of `--max-streams`.
const OPEN_PER_FREE: usize = 4;

impl Inner {
    /// Reads the body with the main pipeline, and moves the request to its model's route, if its client may go there.
    pub(crate) fn parse_and_route(&mut self) -> Result<(), Rejection> {
        self.request.body = mem::take(&mut self.upload).into_body();
        let terms = parsing::Terms { trust: self.trust, needs_usage: self.needs_usage };
        let edits = parsing::parse(&self.context, &mut self.request, terms, &mut self.memory);
        let rewrite = edits.as_ref().ok().and_then(|edits| edits.rewrite.as_deref());
        self.tell(Event::Parsed { rewrite });
        let edits = edits?;
        (self.is_body_edited, self.hides_usage) = (edits.has_changed_body, edits.asks_for_usage);

        self.check_model()?;
        self.route()?;
        if !self.prioritise() && !self.request.is_dry_run {
            let unknown = &self.context.shared.unknown_objectives;
            self.objective.iter().for_each(|name| unknown.report(name));
        }
        self.check_allowance()?;
        if self.grant.is_some() {
            self.context.route.tenants.note(&self.request, self.now());
        }
        Ok(())
    }

    /// Gives the request the route that serves its model now.
    pub(crate) fn route(&mut self) -> Result<(), Rejection> {
        let shared = &self.context.shared;
        let table = shared.table.load();
        let home = (table.routes.len() > 1).then(|| shared.stored.home_of(&self.request)).flatten();
        let suits = |member: &Member| {
            let endpoint = member.endpoint();
            !member.is_draining()
                && home.is_none_or(|it| it == endpoint.key())
                && self.subset.as_ref().is_none_or(|it| it.contains(endpoint.address()))
        };
        let route = table.choose(&shared.host, &self.request, suits)?;

        let free = shared.settings.limits.max_streams.saturating_sub(shared.streams.used());
        if table.is_mixed && route.open.used() > free.saturating_mul(OPEN_PER_FREE) {
            let model = clip(&self.request.model);
            let message =
                format!("the model `{model}` has its share of the open requests (--max-streams)");
            let rejection = Rejection::new(ErrorCode::ResourceExhausted, message);
            return Err(rejection.with_dropped_reason("rejected-saturated"));
        }
        self.route_stream = table.is_mixed.then(|| route.open.lease_of(1)).flatten();
        if !Arc::ptr_eq(route, &self.context.route) {
            (self.context.route, self.context.pipeline) = (route.clone(), route.pipeline());
            self.state = RequestState::default();
        }
        Ok(())
    }

    /// Whether its model has come to be served by another route, as when it waited for a first endpoint.
    pub(crate) fn is_misrouted(&self) -> bool {
        let table = self.context.shared.table.load();
        table.endpoints(&self.context.route, &self.request.model).is_none()
    }

    /// Gives the request its objective's priority, and returns whether that is known. The cluster's objectives come
    /// first, then those of its model's profile, and then the main profile's.
    pub(crate) fn prioritise(&mut self) -> bool {
        let Some(objective) = &self.objective else { return true };
        let (context, cluster) = (&self.context, self.context.shared.policies.load());
        let (own, main) = (&context.pipeline.policies, context.shared.main.pipeline());
        let pool = cluster.get(&context.route.pool.settings().name).unwrap_or(own);
        let priority =
            pool.priority(own, objective).or_else(|| main.policies.priority(own, objective));
        self.request.priority = priority.unwrap_or(0);
        priority.is_some()
    }
}
