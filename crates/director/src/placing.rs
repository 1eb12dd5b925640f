//! Works out where a whole request should go, and changes nothing.

use warmlane_plugin::runtime::catch_panic;
use warmlane_plugin::{Candidate, Placement, PrefixMatch, RequestState};
use warmlane_pool::Snapshot;
use warmlane_types::{ErrorCode, Rejection};

use crate::decision::Notes;
use crate::director::Plan;
use crate::intake::Arrival;
use crate::scheduler::Scheduler;
use crate::{Considered, Forecast, Subset, reading};

pub(crate) struct Placed<'a> {
    pub(crate) placement: Placement<'a>,
    /// The position in the snapshot of each candidate, by its index.
    pub(crate) members: Vec<usize>,
    pub(crate) state: RequestState,
    pub(crate) forecast: Forecast,
}

/// Reads the request, and runs `plan`'s producers and profiles on the part of `snapshot` in `subset`.
pub(crate) async fn place<'a>(
    arrival: &mut Arrival,
    plan: &'a Plan,
    snapshot: &'a Snapshot,
    subset: Option<Subset>,
    mut notes: Option<&mut Notes>,
) -> Result<Placed<'a>, Rejection> {
    reading::read(arrival)?;
    let members = allowed(snapshot, subset.as_ref())?;
    let observe =
        || members.iter().enumerate().map(|(index, &member)| snapshot[member].candidate(index));
    let mut candidates: Vec<Candidate<'_>> = observe().collect();
    let mut state = RequestState::default();
    produce(arrival, &mut state, &candidates).await;
    // Producers take time, and this pick must see the picks that were made meanwhile.
    candidates.clear();
    candidates.extend(observe());

    let (pipeline, request, unknown) = (&*plan.pipeline, &arrival.request, PrefixMatch::default());
    let prefix = pipeline.prefix_match.and_then(|key| state.get(key)).unwrap_or(&unknown);
    if let Some(notes) = &mut notes {
        let considered = |(&member, candidate)| Considered::new(member, candidate, prefix);
        notes.candidates = members.iter().zip(&candidates).map(considered).collect();
    }
    let (shared, runs) = (&*arrival.shared, notes.map(|notes| &mut notes.runs));
    let placement =
        Scheduler { shared, plan, request, state: &state, candidates: &candidates, runs }
            .place()?;
    let forecast = Forecast {
        prompt: request.prompt.tokens(),
        best: prefix.most_tokens(),
        predicted: prefix.tokens(placement.primary().first()),
    };
    Ok(Placed { placement, members, state, forecast })
}

/// The positions of the members that `subset` allows: at least one.
fn allowed(snapshot: &Snapshot, subset: Option<&Subset>) -> Result<Vec<usize>, Rejection> {
    let mut members: Vec<usize> = (0..snapshot.len()).collect();
    if let Some(subset) = subset {
        members.retain(|&member| subset.contains(snapshot[member].endpoint().address()));
    }
    let message = match (members.is_empty(), snapshot.is_empty()) {
        (false, _) => return Ok(members),
        (true, true) => "the pool has no endpoints",
        (true, false) => "no endpoint of the pool is in the subset",
    };
    let rejection = Rejection::new(ErrorCode::ServiceUnavailable, message);
    Err(rejection.with_dropped_reason("rejected-no-endpoints"))
}

async fn produce(arrival: &Arrival, state: &mut RequestState, candidates: &[Candidate<'_>]) {
    let host = &arrival.shared.host;
    for producer in &arrival.plan.pipeline.producers {
        let plugin = &producer.plugin;
        let run = async {
            host.timeout(plugin.deadline(), plugin.produce(&arrival.request, state, candidates))
                .await?
        };
        if let Err(error) = catch_panic(run).await {
            producer.report(host, "produce", &error);
        }
    }
}
