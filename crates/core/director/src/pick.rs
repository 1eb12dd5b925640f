//! Works out where a parsed request should go, and books nothing.

use warmlane_plugin::runtime::catch_panic;
use warmlane_plugin::{Candidate, Placement, PrefixMatch, RequestState};
use warmlane_pool::{Member, Snapshot};
use warmlane_types::{ErrorCode, InferenceRequest, Rejection};

use crate::context::Shared;
use crate::decision::{Considered, Forecast, Notes};
use crate::retry::Attempts;
use crate::route::ActivePipeline;
use crate::scheduler::Scheduler;
use crate::subset::Subset;

/// What one pick goes by.
pub(crate) struct Picking<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) request: &'a InferenceRequest,
    pub(crate) subset: Option<&'a Subset>,
    pub(crate) attempts: &'a Attempts,
    pub(crate) wants_spares: bool,
}

pub(crate) struct Picked<'a> {
    pub(crate) placement: Placement<'a>,
    /// The best candidates of the primary profile that it did not pick, if they were asked for.
    pub(crate) spares: Option<Vec<Candidate<'a>>>,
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
        let (request, positions) = (self.request, self.allowed(members)?);
        let observe =
            || positions.iter().enumerate().map(|(index, &at)| members[at].candidate(index));
        let mut candidates: Vec<Candidate<'_>> = observe().collect();
        self.produce(pipeline, state, &candidates).await;
        // A request is admitted once, however many attempts it takes.
        if !self.attempts.have_failed() {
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
        let (now, mut spares) = (self.shared.host.now(), Vec::new());
        // A request without a prompt is not judged, and so is of no use as a probe.
        let is_passed_over = |member: &Member| {
            member.is_demoted() && (request.prompt.tokens() == 0 || member.is_backing_off(now))
        };
        let demoted =
            (0..positions.len()).filter(|&index| is_passed_over(&members[positions[index]]));
        let scheduler = Scheduler {
            host: &self.shared.host,
            pipeline,
            request,
            state,
            candidates: &candidates,
            demoted: demoted.collect(),
            runs: notes.map(|notes| &mut notes.runs),
            spares: self.wants_spares.then_some(&mut spares),
        };
        let placement = scheduler.place()?;
        let spares =
            spares.into_iter().find(|(profile, _)| *profile == placement.primary().profile());
        let forecast = Forecast {
            prompt: request.prompt.tokens(),
            best: prefix.most_tokens(),
            predicted: prefix.tokens(placement.primary().first()),
        };
        Ok(Picked { placement, spares: spares.map(|(_, spares)| spares), positions, forecast })
    }

    /// The positions of the members that may take the request: at least one.
    fn allowed(&self, members: &Snapshot) -> Result<Vec<usize>, Rejection> {
        let mut positions: Vec<usize> = (0..members.len()).collect();
        if let Some(subset) = self.subset {
            positions.retain(|&at| subset.contains(members[at].endpoint().address()));
        }
        if let Some(home) = self.shared.stored.home_of(self.request)
            && let Some(&home) = positions.iter().find(|&&at| members[at].endpoint().key() == home)
        {
            positions = vec![home];
        }
        if self.attempts.have_failed() {
            positions.retain(|&at| !self.attempts.rule_out(members[at].endpoint()));
        }
        let message = match (positions.is_empty(), members.is_empty()) {
            (false, _) => return Ok(positions),
            (true, true) => "the pool has no endpoints",
            (true, false) => "no endpoint of the pool is in the subset",
        };
        let rejection = Rejection::new(ErrorCode::ServiceUnavailable, message);
        Err(rejection.with_dropped_reason("rejected-no-endpoints"))
    }

    async fn produce(
        &self,
        pipeline: &ActivePipeline,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) {
        let host = &self.shared.host;
        for producer in &pipeline.producers {
            let plugin = &producer.plugin;
            let run = async {
                host.timeout(plugin.deadline(), plugin.produce(self.request, state, candidates))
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
        let host = &self.shared.host;
        for admitter in &pipeline.admitters {
            let plugin = &admitter.plugin;
            let run = async {
                Ok(host
                    .timeout(plugin.deadline(), plugin.admit(self.request, state, candidates))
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
