//! A seeded simulation of everything that can go wrong around the director and its queue.
//!
//! An [`Episode`] drives the real director, pool and plugins in virtual time. Two models share no
//! code with them: [`resource_model`] counts load and memory, and [`queue_model`] says what the
//! queue must do with each request. Both are compared with the real state after every step.

mod client;
mod disruptions;
mod episode;
mod fault_injector;
mod queue_model;
mod resource_model;
mod retries;
mod routing;
mod rules;

use std::collections::BTreeMap;
use std::ops::Range;
use std::{env, panic};

use self::client::RequestFault;
use self::disruptions::Disruption;
use self::episode::{Episode, REQUESTS};
use self::fault_injector::PluginFault;
use self::queue_model::Admission;

/// A request's number in its episode, which is its `x-request-id` too.
type Id = usize;

/// Counted to prove that a run has exercised each case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Event {
    RequestFault(RequestFault),
    Disruption(Disruption),
    PluginFault(PluginFault),
    Admission(Admission),
    Completed,
    OutOfMemory,
    OutOfStreams,
    OutOfAttempts,
    /// By the budget, or since the other pods fail too.
    RetryDenied,
    RetryPastDemoted,
    ThirdAttempt,
    CutOffByShutdown,
}

/// A bug injected into the driver, to prove that the models detect it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Leak {
    Request,
    Booking,
    Body,
    QueuedTicket,
    ReleasedTicket,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct History {
    counts: BTreeMap<Event, usize>,
    /// A hash of each event and each pick, with its time.
    digest: u64,
}

/// Plays the episode of `seed`, and names the seed if it fails.
fn play(seed: u64, leak: Option<Leak>) -> Result<History, String> {
    panic::catch_unwind(|| Episode::new(seed, leak).play()).map_err(|cause| {
        let cause = (cause.downcast_ref::<String>().map(String::as_str))
            .or_else(|| cause.downcast_ref::<&str>().copied());
        format!("FAULT_SEED={seed} fails: {}", cause.unwrap_or("a plugin's panic got out"))
    })
}

/// Plays `seeds`, which together must cause every event, or else only `FAULT_SEED`.
fn play_all(seeds: Range<u64>) {
    let play = |seed| play(seed, None).unwrap_or_else(|failure| panic!("{failure}")).counts;
    if let Ok(seed) = env::var("FAULT_SEED") {
        return println!("{:?}", play(seed.parse().expect("FAULT_SEED must be a whole number")));
    }
    let others = [
        Event::Completed,
        Event::OutOfMemory,
        Event::OutOfStreams,
        Event::OutOfAttempts,
        Event::RetryDenied,
        Event::RetryPastDemoted,
        Event::ThirdAttempt,
        Event::CutOffByShutdown,
    ];
    let events = (RequestFault::ALL.map(Event::RequestFault).into_iter())
        .chain(Disruption::ALL.map(Event::Disruption))
        .chain(PluginFault::ALL.map(Event::PluginFault))
        .chain(Admission::ALL.map(Event::Admission))
        .chain(others);
    let mut totals: BTreeMap<_, _> = events.map(|event| (event, 0)).collect();
    for (event, count) in seeds.flat_map(play) {
        *totals.get_mut(&event).expect("every event is listed") += count;
    }
    for (event, count) in &totals {
        println!("{count:>8} {event:?}");
    }
    totals.retain(|_, count| *count == 0);
    assert!(totals.is_empty(), "these never happened: {:?}", totals.keys());
}

#[test]
fn every_invariant_holds_under_every_fault() {
    play_all(0..8);
}

#[test]
#[ignore = "it takes minutes"]
fn a_million_requests() {
    play_all(0..(1_000_000 / REQUESTS) as u64);
}

#[test]
fn one_seed_gives_one_history() {
    let [first, again, other] = [1, 1, 2].map(|seed| play(seed, None).unwrap());
    assert_eq!(first, again);
    assert_ne!(first.digest, other.digest);
}

#[test]
fn each_injected_leak_is_caught_with_its_seed() {
    for (leak, symptom) in [
        (Leak::Request, "must end once"),
        (Leak::Booking, "the load of"),
        (Leak::Body, "the memory in use"),
        (Leak::QueuedTicket, "the queue"),
        (Leak::ReleasedTicket, "the queue"),
    ] {
        let failure = play(0, Some(leak)).expect_err(symptom);
        assert!(failure.starts_with("FAULT_SEED=0 ") && failure.contains(symptom), "{failure}");
    }
}
