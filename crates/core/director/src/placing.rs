//! Works out where a whole request should go, and changes nothing.

use warmlane_plugin::runtime::catch_panic;
use warmlane_plugin::{Candidate, Placement, PrefixMatch, RequestState};
use warmlane_pool::{Member, Snapshot};
use warmlane_types::{ErrorCode, Rejection};

use crate::decision::Notes;
use crate::director::Plan;
use crate::intake::Arrival;
use crate::scheduler::Scheduler;
use crate::{Considered, Forecast, Subset};

pub(crate) struct Placed<'a> {
    pub(crate) placement: Placement<'a>,
    /// The best candidates of the primary profile that it did not pick, if they were asked for.
    pub(crate) spares: Vec<Candidate<'a>>,
    /// The position in the snapshot of each candidate, by its index.
    pub(crate) members: Vec<usize>,
    pub(crate) state: RequestState,
    pub(crate) forecast: Forecast,
}

/// Runs `plan`'s producers, admitters and profiles on the part of `snapshot` in `subset`.
pub(crate) async fn place<'a>(
    arrival: &Arrival,
    plan: &'a Plan,
    snapshot: &'a Snapshot,
    subset: Option<Subset>,
    mut notes: Option<&mut Notes>,
) -> Result<Placed<'a>, Rejection> {
    let mut members = allowed(snapshot, subset.as_ref())?;
    if let Some(home) = arrival.shared.stored.home_of(&arrival.request)
        && let Some(&home) =
            members.iter().find(|&&member| snapshot[member].endpoint().key() == home)
    {
        members = vec![home];
    }
    let observe =
        || members.iter().enumerate().map(|(index, &member)| snapshot[member].candidate(index));
    let mut candidates: Vec<Candidate<'_>> = observe().collect();
    let mut state = RequestState::default();
    produce(arrival, &mut state, &candidates).await;
    admit(arrival, &state, &candidates).await?;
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
    let (now, mut spares) = (shared.host.now(), Vec::new());
    // A request without a prompt is not judged, and so is of no use as a probe.
    let is_passed_over = |member: &Member| {
        member.is_demoted() && (request.prompt.tokens() == 0 || member.is_resting(now))
    };
    let resting =
        (0..members.len()).filter(|&index| is_passed_over(&snapshot[members[index]])).collect();
    let scheduler = Scheduler {
        shared,
        plan,
        request,
        state: &state,
        candidates: &candidates,
        resting,
        runs,
        spares: arrival.wants_spares.then_some(&mut spares),
    };
    let placement = scheduler.place()?;
    let spares = spares.into_iter().find(|(profile, _)| *profile == placement.primary().profile());
    let forecast = Forecast {
        prompt: request.prompt.tokens(),
        best: prefix.most_tokens(),
        predicted: prefix.tokens(placement.primary().first()),
    };
    Ok(Placed {
        placement,
        spares: spares.map(|(_, spares)| spares).unwrap_or_default(),
        members,
        state,
        forecast,
    })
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

async fn admit(
    arrival: &Arrival,
    state: &RequestState,
    candidates: &[Candidate<'_>],
) -> Result<(), Rejection> {
    let host = &arrival.shared.host;
    for admitter in &arrival.plan.pipeline.admitters {
        let plugin = &admitter.plugin;
        let run = async {
            Ok(host
                .timeout(plugin.deadline(), plugin.admit(&arrival.request, state, candidates))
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
