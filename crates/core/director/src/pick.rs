//! Works out where a parsed request should go, and books nothing.

use std::sync::Arc;

use warmlane_plugin::runtime::catch_panic;
use warmlane_plugin::{Candidate, Placement, PrefixMatch, RequestState};
use warmlane_pool::{Member, Snapshot};
use warmlane_types::{EndpointKey, ErrorCode, InferenceRequest, Rejection};

use crate::context::{Context, Shared};
use crate::decision::{Considered, Forecast, Notes};
use crate::history::History;
use crate::plugin_failure::plugin_failed;
use crate::queue::{Endpoints, Limit, Offer};
use crate::route::{ActivePipeline, Route};
use crate::scheduler::{PassedOver, Reason, Scheduler};
use crate::subset::Subset;
use crate::usable::Usable;

/// What one pick goes by.
pub(crate) struct Picking<'a> {
    pub(crate) allowed: Allowed<'a>,
    /// The endpoints to pick only if no other is allowed, sorted.
    pub(crate) avoided: &'a [EndpointKey],
    pub(crate) wants_runners_up: bool,
}

/// What the queue adds to a pick, and asks of it.
#[derive(Default)]
pub(crate) struct QueueSide<'a> {
    /// Endpoints that are at this limit are picked only if no other is allowed.
    pub(crate) limit: Option<&'a Limit<'a>>,
    /// The endpoints that it has released the request to.
    pub(crate) offer: Option<&'a Offer>,
    /// Where to put each endpoint that a profile could pick if the others were full.
    pub(crate) usable: Option<&'a mut Usable>,
}

/// Which endpoints may take a request at all.
pub(crate) struct Allowed<'a> {
    shared: &'a Shared,
    route: &'a Arc<Route>,
    request: &'a InferenceRequest,
    subset: Option<&'a Subset>,
    history: &'a History,
}

pub(crate) struct Picked<'a> {
    pub(crate) placement: Placement<'a>,
    /// The best candidates of the primary profile that it did not pick, if they were asked for.
    pub(crate) runners_up: Option<Vec<Candidate<'a>>>,
    /// The position in the snapshot of each candidate, by its index.
    pub(crate) positions: Vec<usize>,
    pub(crate) forecast: Forecast,
    /// Whether the pick was made only for want of a candidate that is not passed over.
    pub(crate) is_last_resort: bool,
    /// The candidates that a hold may choose from to compute the prompt.
    pub(crate) kept: Vec<Candidate<'a>>,
}

impl Picking<'_> {
    /// Runs `pipeline`'s producers, and its admitters unless the request `is_admitted`. Returns the positions of
    /// the `members` that may take it, out of any `shortlist`.
    pub(crate) async fn prepare(
        &self,
        pipeline: &ActivePipeline,
        (members, shortlist): (&Snapshot, Option<Vec<usize>>),
        state: &mut RequestState,
        is_admitted: bool,
    ) -> Result<Vec<usize>, Rejection> {
        let positions = self.allowed.among(members, shortlist)?;
        let candidates = observe(members, &positions);
        self.produce(pipeline, state, &candidates).await;
        if !is_admitted {
            self.admit(pipeline, state, &candidates).await?;
        }
        Ok(positions)
    }

    /// Runs `pipeline`'s profiles on the `members` at the `positions` that were prepared.
    pub(crate) fn schedule<'a>(
        &self,
        pipeline: &'a ActivePipeline,
        (members, positions): (&'a Snapshot, Vec<usize>),
        state: &RequestState,
        QueueSide { limit, offer, usable }: QueueSide<'_>,
        mut notes: Option<&mut Notes>,
    ) -> Result<Picked<'a>, Rejection> {
        // Producers take time, and this pick must see the picks that were made meanwhile.
        let (request, mut candidates) = (self.allowed.request, observe(members, &positions));
        let unknown = PrefixMatch::default();
        let prefix = pipeline.prefix_match.and_then(|key| state.get(key)).unwrap_or(&unknown);
        if let Some(notes) = &mut notes {
            let considered = |(&at, candidate)| Considered::new(at, candidate, prefix);
            notes.candidates = positions.iter().zip(&candidates).map(considered).collect();
        }
        let (mut runners_up, mut kept) = (Vec::new(), Vec::new());
        let is_full = |candidate: &Candidate<'_>| {
            limit.is_some_and(|it| it.is_reached(candidate))
                || offer.is_some_and(|it| it.is_shut(candidate))
        };
        let mut passed_over =
            self.passed_over(positions.iter().map(|&at| &*members[at]).zip(&candidates), is_full);
        let are_all_passed_over = passed_over.len() == positions.len();
        // One that has failed this request is still a better choice than one that fails all.
        passed_over.retain(|&(_, reason)| !are_all_passed_over || reason != Reason::Avoided);
        self.screen(pipeline, state, &mut candidates)?;
        let scheduler = Scheduler {
            host: &self.allowed.shared.host,
            pipeline,
            request,
            state,
            candidates: &candidates,
            is_screened: candidates.len() < positions.len(),
            primary: None,
            passed_over: &passed_over,
            offer,
            kept: &mut kept,
            usable,
            runs: notes.as_mut().map(|notes| &mut notes.runs),
            runners_up: self.wants_runners_up.then_some(&mut runners_up),
        };
        let placement = scheduler.place()?;
        if let Some(notes) = notes {
            let (host, first) = (&self.allowed.shared.host, placement.primary().first());
            (notes.miss, notes.engine_waiting) = (prefix.miss(), first.waiting().unwrap_or(0));
            let estimator = pipeline.estimator.as_ref().filter(|_| placement.stages().is_empty());
            notes.estimate = estimator.and_then(|it| {
                it.call(host, "estimate", |it| it.estimate(request, state, first))?
            });
        }
        let runners_up =
            runners_up.into_iter().find(|(profile, _)| *profile == placement.primary().profile());
        let kept =
            kept.into_iter().rfind(|(profile, _)| *profile == placement.prefiller().profile());
        let forecast = Forecast {
            prompt: request.prompt.tokens(),
            best: prefix.most_tokens(),
            predicted: prefix.tokens(placement.primary().first()),
        };
        let first = placement.primary().first().index();
        Ok(Picked {
            is_last_resort: are_all_passed_over || passed_over.iter().any(|it| it.0 == first),
            placement,
            runners_up: runners_up.map(|(_, runners_up)| runners_up),
            positions,
            forecast,
            kept: kept.map(|(_, kept)| kept).unwrap_or_default(),
        })
    }

    /// The indexes of the `candidates` that are picked only if the filters keep no other.
    fn passed_over<'m>(
        &self,
        candidates: impl Iterator<Item = (&'m Member, &'m Candidate<'m>)>,
        is_full: impl Fn(&Candidate<'_>) -> bool,
    ) -> PassedOver {
        let now = self.allowed.shared.host.now();
        // A request without a prompt shows nothing of health, and so is of no use as a probe.
        let is_retry = self.allowed.history.is_retry();
        let is_probe = self.allowed.request.prompt.tokens() > 0 && !is_retry;
        let mut passed_over = PassedOver::default();
        for (index, (member, candidate)) in candidates.enumerate() {
            if member.is_demoted() && (!is_probe || member.is_backing_off(now)) {
                passed_over.push((index, Reason::Demoted));
            } else if is_full(candidate) {
                passed_over.push((index, Reason::Full));
            } else if self.avoided.binary_search(&member.endpoint().key()).is_ok()
                || (is_retry && member.is_in_doubt(now))
            {
                passed_over.push((index, Reason::Avoided));
            }
        }
        passed_over
    }

    async fn produce(
        &self,
        pipeline: &ActivePipeline,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) {
        let host = &self.allowed.shared.host;
        for producer in &pipeline.producers {
            let plugin = &producer.plugin;
            let run = async {
                host.timeout(
                    plugin.deadline(),
                    plugin.produce(self.allowed.request, state, candidates),
                )
                .await?
            };
            if let Err(error) = catch_panic(run).await {
                producer.report(host, "produce", &error);
            }
        }
    }

    fn screen(
        &self,
        pipeline: &ActivePipeline,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) -> Result<(), Rejection> {
        let Allowed { shared, request, .. } = self.allowed;
        for producer in &pipeline.producers {
            producer
                .call(&shared.host, "screen", |it| it.screen(request, state, candidates))
                .ok_or_else(|| plugin_failed(ErrorCode::ServiceUnavailable, &producer.name))?;
            if candidates.is_empty() {
                return Err(no_endpoints(format!("{} left no endpoint", producer.name)));
            }
        }
        Ok(())
    }

    async fn admit(
        &self,
        pipeline: &ActivePipeline,
        state: &RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Rejection> {
        let host = &self.allowed.shared.host;
        for admitter in &pipeline.admitters {
            let plugin = &admitter.plugin;
            let run = async {
                Ok(host
                    .timeout(
                        plugin.deadline(),
                        plugin.admit(self.allowed.request, state, candidates),
                    )
                    .await?)
            };
            catch_panic(run).await.unwrap_or_else(|error| {
                admitter.report(host, "admit", &error);
                Err(plugin_failed(ErrorCode::ServiceUnavailable, &admitter.name))
            })?;
        }
        Ok(())
    }
}

fn observe<'a>(members: &'a Snapshot, positions: &[usize]) -> Vec<Candidate<'a>> {
    let members = positions.iter().map(|&at| &members[at]).enumerate();
    members
        .map(|(index, member)| {
            member.candidate(index).with_stale(member.is_stale()).with_demoted(member.is_demoted())
        })
        .collect()
}

impl<'a> Allowed<'a> {
    pub(crate) fn of(
        Context { shared, route, .. }: &'a Context,
        request: &'a InferenceRequest,
        subset: Option<&'a Subset>,
        history: &'a History,
    ) -> Self {
        Self { shared, route, request, subset, history }
    }

    /// Whether nothing keeps the request to some of the route's endpoints.
    pub(crate) fn is_any(&self) -> bool {
        let table = self.shared.table.load();
        matches!(table.endpoints(self.route, &self.request.model), Some(Endpoints::All))
            && self.subset.is_none()
            && self.shared.stored.home_of(self.request).is_none()
    }

    /// The positions of the `members` that may take the request, out of any `shortlist`: at least one.
    pub(crate) fn among(
        &self,
        members: &Snapshot,
        shortlist: Option<Vec<usize>>,
    ) -> Result<Vec<usize>, Rejection> {
        let mut positions = shortlist.unwrap_or_else(|| (0..members.len()).collect());
        let table = self.shared.table.load();
        match table.endpoints(self.route, &self.request.model) {
            Some(Endpoints::All) => {}
            Some(serving) => positions.retain(|&at| serving.contains(members[at].endpoint().key())),
            None => positions.clear(),
        }
        if positions.is_empty() && (table.is_mixed || !members.is_empty()) {
            return Err(no_endpoints(table.unavailable(self.request)));
        }
        let mut message = "the pool has no endpoints";
        if let Some(subset) = self.subset.filter(|_| !positions.is_empty()) {
            positions.retain(|&at| subset.contains(members[at].endpoint().address()));
            message = "no endpoint of the pool is in the subset";
        }
        if !positions.is_empty() {
            positions.retain(|&at| !members[at].is_draining());
            message = "every endpoint that may take the request is being drained";
        }
        if let Some(home) = self.shared.stored.home_of(self.request)
            && let Some(&home) = positions.iter().find(|&&at| members[at].endpoint().key() == home)
        {
            positions = vec![home];
        }
        // A request without a prompt may be the call that wakes an engine.
        if self.request.prompt.tokens() > 0 && !positions.is_empty() {
            positions.retain(|&at| !members[at].is_asleep());
            message = "every endpoint that may take the request is asleep";
        }
        if self.history.is_retry() {
            positions.retain(|&at| !self.history.excludes(members[at].endpoint()));
        }
        if positions.is_empty() { Err(no_endpoints(message)) } else { Ok(positions) }
    }
}

fn no_endpoints(message: impl Into<String>) -> Rejection {
    Rejection::new(ErrorCode::ServiceUnavailable, message)
        .with_dropped_reason("rejected-no-endpoints")
}
