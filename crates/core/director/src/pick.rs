//! Works out where a parsed request should go, and books nothing.

use warmlane_plugin::runtime::catch_panic;
use warmlane_plugin::{Candidate, Placement, PrefixMatch, RequestState};
use warmlane_pool::{Member, Snapshot};
use warmlane_types::{EndpointKey, ErrorCode, InferenceRequest, Rejection};

use crate::context::Shared;
use crate::decision::{Considered, Forecast, Notes};
use crate::history::History;
use crate::route::ActivePipeline;
use crate::scheduler::{PassedOver, Scheduler};
use crate::subset::Subset;

/// What one pick goes by.
pub(crate) struct Picking<'a> {
    pub(crate) allowed: Allowed<'a>,
    /// The endpoints to pick only if no other is allowed, sorted.
    pub(crate) avoided: &'a [EndpointKey],
    pub(crate) wants_runners_up: bool,
}

/// Which endpoints may take a request at all.
pub(crate) struct Allowed<'a> {
    shared: &'a Shared,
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
}

impl Picking<'_> {
    /// Runs `pipeline`'s producers, admitters and profiles on those of `members` that may take the request.
    pub(crate) async fn run<'a>(
        &self,
        pipeline: &'a ActivePipeline,
        members: &'a Snapshot,
        state: &mut RequestState,
        mut notes: Option<&mut Notes>,
    ) -> Result<Picked<'a>, Rejection> {
        let (request, positions) = (self.allowed.request, self.allowed.among(members)?);
        let observe =
            || positions.iter().enumerate().map(|(index, &at)| members[at].candidate(index));
        let mut candidates: Vec<Candidate<'_>> = observe().collect();
        self.produce(pipeline, state, &candidates).await;
        // A request is admitted once, however many attempts it takes.
        if !self.allowed.history.is_retry() {
            self.admit(pipeline, state, &candidates).await?;
        }
        // Producers take time, and this pick must see the picks that were made meanwhile.
        candidates.clear();
        candidates.extend(observe());

        let unknown = PrefixMatch::default();
        let prefix = pipeline.prefix_match.and_then(|key| state.get(key)).unwrap_or(&unknown);
        if let Some(notes) = &mut notes {
            let considered = |(&at, candidate)| Considered::new(at, candidate, prefix);
            notes.candidates = positions.iter().zip(&candidates).map(considered).collect();
        }
        let mut runners_up = Vec::new();
        let scheduler = Scheduler {
            host: &self.allowed.shared.host,
            pipeline,
            request,
            state,
            candidates: &candidates,
            passed_over: self.passed_over(positions.iter().map(|&at| &*members[at])),
            runs: notes.map(|notes| &mut notes.runs),
            runners_up: self.wants_runners_up.then_some(&mut runners_up),
        };
        let placement = scheduler.place()?;
        let runners_up =
            runners_up.into_iter().find(|(profile, _)| *profile == placement.primary().profile());
        let forecast = Forecast {
            prompt: request.prompt.tokens(),
            best: prefix.most_tokens(),
            predicted: prefix.tokens(placement.primary().first()),
        };
        Ok(Picked {
            placement,
            runners_up: runners_up.map(|(_, runners_up)| runners_up),
            positions,
            forecast,
        })
    }

    /// The indexes of the `candidates` that are picked only if the filters keep no other.
    fn passed_over<'m>(&self, candidates: impl ExactSizeIterator<Item = &'m Member>) -> PassedOver {
        let (now, all) = (self.allowed.shared.host.now(), candidates.len());
        // A request without a prompt shows nothing of health, and so is of no use as a probe.
        let is_retry = self.allowed.history.is_retry();
        let is_probe = self.allowed.request.prompt.tokens() > 0 && !is_retry;
        let mut passed_over = PassedOver::default();
        for (index, member) in candidates.enumerate() {
            if member.is_demoted() && (!is_probe || member.is_backing_off(now)) {
                passed_over.demoted.push(index);
            } else if self.avoided.binary_search(&member.endpoint().key()).is_ok()
                || (is_retry && member.is_in_doubt(now))
            {
                passed_over.avoided.push(index);
            }
        }
        // One that has failed this request is still a better choice than one that fails all.
        if passed_over.demoted.len() + passed_over.avoided.len() == all {
            passed_over.avoided.clear();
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
                let message = format!("the plugin {} failed", admitter.name);
                Err(Rejection::new(ErrorCode::ServiceUnavailable, message))
            })?;
        }
        Ok(())
    }
}

impl<'a> Allowed<'a> {
    pub(crate) fn of(
        shared: &'a Shared,
        request: &'a InferenceRequest,
        subset: Option<&'a Subset>,
        history: &'a History,
    ) -> Self {
        Self { shared, request, subset, history }
    }

    /// The positions of the `members` that may take the request: at least one.
    pub(crate) fn among(&self, members: &Snapshot) -> Result<Vec<usize>, Rejection> {
        let mut positions: Vec<usize> = (0..members.len()).collect();
        let mut message = "the pool has no endpoints";
        if let Some(subset) = self.subset.filter(|_| !positions.is_empty()) {
            positions.retain(|&at| subset.contains(members[at].endpoint().address()));
            message = "no endpoint of the pool is in the subset";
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
        if positions.is_empty() {
            let rejection = Rejection::new(ErrorCode::ServiceUnavailable, message);
            return Err(rejection.with_dropped_reason("rejected-no-endpoints"));
        }
        Ok(positions)
    }
}
