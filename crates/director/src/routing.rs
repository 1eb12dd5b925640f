//! From a whole request to its dispatch.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use warmlane_plugin::{Departure, Pick};
use warmlane_pool::Booking;
use warmlane_types::HeaderEdits;

use crate::decision::Notes;
use crate::intake::Arrival;
use crate::placing::{self, Placed};
use crate::{Decision, Flight, Refusal, Subset};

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
    /// Its body: byte for byte as it came, but for a rewritten model.
    pub body: Bytes,
    /// Whether the body differs from the one that came.
    pub is_rewritten: bool,
    /// Each scored candidate's weighted sum, if the settings ask for them.
    pub scores: Vec<(SocketAddr, f64)>,
    /// To be shown the response.
    pub flight: Flight,
}

pub(crate) async fn route(
    mut arrival: Arrival,
    subset: Option<Subset>,
) -> Result<Dispatch, Refusal> {
    let (shared, plan) = (arrival.shared.clone(), arrival.plan.clone());
    let (snapshot, log) = (shared.pool.snapshot(), shared.settings.log.as_ref());
    arrival.trace = (shared.settings.tracer.as_ref())
        .and_then(|tracer| tracer.begin(&arrival.request, shared.host.now() - arrival.time));
    let mut notes = (log.is_some() || shared.settings.reports_scores).then(Notes::default);
    let placed = placing::place(&mut arrival, &plan, &snapshot, subset, notes.as_mut()).await;
    // Booking comes before all else, since the next pick must see this one.
    let booked = placed.map(|Placed { placement, members, state, forecast }| {
        let departure = Departure::new(placement);
        let book = |pick: &Pick<'_>| {
            let member = &snapshot[members[pick.first().index()]];
            member.count_pick(&arrival.request.model);
            Booking::new(member.clone(), pick.cost())
        };
        let bookings = (book(departure.primary()), departure.picks().skip(1).map(book).collect());
        (departure, bookings, state, forecast)
    });

    let decision = notes.map(|notes| {
        let result = booked.as_ref().map(|(departure, ..)| departure.primary().first().index());
        let (request, result) = (&arrival.request, result.map_err(Clone::clone));
        Arc::new(Decision::new(request, arrival.time, snapshot.clone(), notes, result))
    });
    if let Some((log, decision)) = log.zip(decision.clone()) {
        log.on_decided(decision);
    }
    let (departure, bookings, state, forecast) =
        booked.map_err(|rejection| arrival.refuse(&rejection))?;
    shared.metrics.count_forecast(forecast);
    let reported = decision.as_ref().filter(|_| shared.settings.reports_scores);
    let scores = reported.map(|decision| decision.scores(departure.primary().profile()));
    let kept = decision.as_ref().map(Arc::downgrade).unwrap_or_default();
    let flight = Flight::new(arrival, state, bookings, forecast, kept);
    dispatch(flight, departure, scores.unwrap_or_default())
}

pub(crate) async fn dry_run(mut arrival: Arrival) -> Decision {
    arrival.request.is_dry_run = true;
    let (plan, snapshot) = (arrival.plan.clone(), arrival.shared.pool.snapshot());
    let mut notes = Notes::default();
    let placed = placing::place(&mut arrival, &plan, &snapshot, None, Some(&mut notes)).await;
    let result = placed.map(|placed| placed.placement.primary().first().index());
    Decision::new(&arrival.request, arrival.time, snapshot, notes, result)
}

fn dispatch(
    mut flight: Flight,
    mut departure: Departure<'_>,
    scores: Vec<(SocketAddr, f64)>,
) -> Result<Dispatch, Refusal> {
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
    let is_rewritten = flight.request().rewritten_from.is_some();
    if is_rewritten {
        headers.set("content-length", body.len().to_string());
    }
    Ok(Dispatch { address, destinations, headers, body, is_rewritten, scores, flight })
}
