//! From a whole request to its dispatch.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use warmlane_plugin::runtime::catch_panic;
use warmlane_plugin::{Candidate, Departure, Pick, RequestState};
use warmlane_pool::{Booking, Member};
use warmlane_types::{ErrorCode, HeaderEdits, Rejection};

use crate::intake::Arrival;
use crate::{Flight, Refusal, Subset, scheduler};

/// The header, and the metadata key, that tells the proxy where to send a request.
pub const DESTINATION_HEADER: &str = "x-gateway-destination-endpoint";

/// Headers that steer a request inside the cluster. A client must never set them.
const ROUTING_HEADERS: [&str; 6] = [
    "x-gateway-destination-endpoint-subset",
    "x-gateway-destination-endpoint-served",
    "x-prefiller-host-port",
    "x-encoder-hosts-ports",
    "x-data-parallel-host-port",
    "x-kv-cache-source-host-port",
];

/// A request that is ready to be forwarded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dispatch {
    /// Where to send it.
    pub address: SocketAddr,
    /// That address and its fallbacks, best first, with commas between.
    pub destinations: String,
    /// The changes to its headers, [`DESTINATION_HEADER`] among them.
    pub headers: HeaderEdits,
    /// Its body, byte for byte as it came.
    pub body: Bytes,
    /// To be shown the response.
    pub flight: Flight,
}

pub(crate) async fn route(
    mut arrival: Arrival,
    subset: Option<Subset>,
) -> Result<Dispatch, Refusal> {
    if let Err(error) = warmlane_parser::read_request(&mut arrival.request) {
        let message = format!("the request body is not valid JSON: {error}");
        return Err(arrival.refuse(&Rejection::new(ErrorCode::BadRequest, message)));
    }
    let shared = arrival.shared.clone();
    let snapshot = shared.pool.snapshot();
    let is_allowed = |member: &&Arc<Member>| {
        subset.as_ref().is_none_or(|subset| subset.contains(member.endpoint().address()))
    };
    let members: Vec<&Arc<Member>> = snapshot.iter().filter(is_allowed).collect();
    if members.is_empty() {
        let message = if snapshot.is_empty() {
            "the pool has no endpoints"
        } else {
            "no endpoint of the pool is in the subset"
        };
        let rejection = Rejection::new(ErrorCode::ServiceUnavailable, message);
        return Err(arrival.refuse(&rejection.with_dropped_reason("rejected-no-endpoints")));
    }

    let observe = || members.iter().enumerate().map(|(index, member)| member.candidate(index));
    let mut candidates: Vec<Candidate<'_>> = observe().collect();
    let mut state = RequestState::default();
    produce(&arrival, &mut state, &candidates).await;
    // Producers take time, and this pick must see the picks that were made meanwhile.
    candidates.clear();
    candidates.extend(observe());

    let placement = scheduler::place(&shared, &arrival.request, &state, &candidates)
        .map_err(|rejection| arrival.refuse(&rejection))?;
    let departure = Departure::new(placement);
    let book = |pick: &Pick<'_>| Booking::new(members[pick.first().index()].clone(), pick.cost());
    let bookings = (book(departure.primary()), departure.picks().skip(1).map(book).collect());
    dispatch(Flight::new(arrival, state, bookings), departure)
}

async fn produce(arrival: &Arrival, state: &mut RequestState, candidates: &[Candidate<'_>]) {
    let host = &arrival.shared.host;
    for producer in &arrival.shared.pipeline.producers {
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

fn dispatch(mut flight: Flight, mut departure: Departure<'_>) -> Result<Dispatch, Refusal> {
    for name in
        ROUTING_HEADERS.into_iter().filter(|name| flight.request().headers.get(name).is_some())
    {
        departure.headers_mut().remove(name);
    }
    let address = departure.primary().first().endpoint().address();
    let fallbacks =
        departure.primary().fallbacks().iter().map(|candidate| candidate.endpoint().address());
    let destinations =
        fallbacks.fold(address.to_string(), |list, fallback| format!("{list},{fallback}"));

    let body = flight.depart(&mut departure)?;
    let mut headers = std::mem::take(departure.headers_mut());
    headers.set(DESTINATION_HEADER, destinations.as_str());
    Ok(Dispatch { address, destinations, headers, body, flight })
}
