//! From a whole request to its dispatch.

mod unplaced;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use warmlane_plugin::{Departure, Pick};
use warmlane_pool::{Booking, Snapshot};
use warmlane_types::{HeaderEdits, Rejection};

pub(crate) use self::unplaced::Unplaced;
use crate::decision::Notes;
use crate::intake::Arrival;
use crate::placing::{self, Placed};
use crate::steering::{Course, DESTINATION_HEADER};
use crate::{Decision, DirectorSettings, Flight, Forecast, Refusal, Subset, admission, reading};

/// A request that is ready to be forwarded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dispatch {
    /// Where to send it.
    pub address: SocketAddr,
    /// Where to send it if that address cannot be reached, best first, with any spares.
    pub fallbacks: Vec<SocketAddr>,
    /// That address and the picker's fallbacks, best first, with commas between.
    pub destinations: String,
    /// The changes to its headers, [`DESTINATION_HEADER`] among them.
    pub headers: HeaderEdits,
    /// Its body: byte for byte as it came, but for a rewritten model.
    pub body: Bytes,
    /// Whether the body differs from the one that came.
    pub is_rewritten: bool,
    /// Each scored candidate's weighted sum, if the settings ask for them.
    pub scores: Vec<(SocketAddr, f64)>,
    /// Whether other endpoints work on it first, as in prefill/decode disaggregation.
    pub has_stages: bool,
    /// What the prefix index promised.
    pub forecast: Forecast,
    /// To be shown the response.
    pub flight: Flight,
}

pub(crate) async fn route(
    mut arrival: Arrival,
    subset: Option<Subset>,
) -> Result<Dispatch, Refusal> {
    let (shared, plan) = (arrival.shared.clone(), arrival.plan.clone());
    let DirectorSettings { log, tracer, reports_scores, .. } = &shared.settings;
    let age = shared.host.now() - arrival.time;
    arrival.trace = tracer.as_ref().and_then(|tracer| tracer.begin(&arrival.request, age));
    let read = reading::read(&mut arrival);
    let mut unplaced = Unplaced::new(&arrival);
    let admitted = match read {
        Ok(()) => admission::admit(&mut unplaced).await,
        Err(rejection) => Err(rejection),
    };
    unplaced.end_wait();

    let snapshot = shared.pool.snapshot();
    let mut notes = (log.is_some() || *reports_scores).then(|| Notes::new(&plan.pipeline));
    let booked: Result<_, Rejection> = async {
        // The ticket holds the request's share of the pool until the bookings do.
        let _ticket = admitted?;
        let placed = placing::place(&arrival, &plan, &snapshot, subset, notes.as_mut()).await?;
        let bookings = book(&arrival, &snapshot, &placed);
        Ok((placed, bookings))
    }
    .await;

    let waited = unplaced.waited;
    unplaced.decide(booked.as_ref().err());
    let decision = notes.map(|mut notes| {
        notes.waited = waited;
        let result = booked.as_ref().map(|(placed, _)| placed.placement.primary().first().index());
        let (request, result) = (&arrival.request, result.map_err(Clone::clone));
        Arc::new(Decision::new(request, arrival.time, snapshot.clone(), notes, result))
    });
    if let Some((log, decision)) = log.as_ref().zip(decision.clone()) {
        log.on_decided(decision);
    }
    let (Placed { placement, spares, state, forecast, .. }, bookings) =
        booked.map_err(|rejection| arrival.refuse(&rejection))?;
    shared.metrics.count_forecast(forecast);
    let reported = decision.as_ref().filter(|_| *reports_scores);
    let scores = reported.map(|decision| decision.scores(placement.primary().profile()));
    let kept = decision.as_ref().map(Arc::downgrade).unwrap_or_default();
    let Course { address, fallbacks, destinations, headers } =
        Course::of(&placement, &spares, &arrival);
    let is_rewritten = arrival.is_body_edited;
    let mut flight = Flight::new(arrival, state, bookings, forecast, kept);

    let has_stages = !placement.stages().is_empty();
    let mut departure = Departure::new(placement);
    *departure.headers_mut() = headers;
    let body = flight.depart(&mut departure, address)?;
    let mut headers = std::mem::take(departure.headers_mut());
    headers.set(DESTINATION_HEADER, destinations.as_str());
    if is_rewritten {
        headers.set("content-length", body.len().to_string());
    }
    let scores = scores.unwrap_or_default();
    Ok(Dispatch {
        address,
        fallbacks,
        destinations,
        headers,
        body,
        is_rewritten,
        scores,
        has_stages,
        forecast,
        flight,
    })
}

/// Books the primary pick and the stages, so that the next pick sees them.
fn book(arrival: &Arrival, snapshot: &Snapshot, placed: &Placed<'_>) -> (Booking, Vec<Booking>) {
    let book = |pick: &Pick<'_>| {
        let member = &snapshot[placed.members[pick.first().index()]];
        arrival.shared.pool.report_pick(member, &arrival.request.model);
        Booking::new(member.clone(), pick.cost())
    };
    (book(placed.placement.primary()), placed.placement.stages().iter().map(book).collect())
}
