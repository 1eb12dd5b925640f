//! A seeded simulation of everything that can go wrong around the director and its queue.
//!
//! An [`Episode`] drives the real director, pool and plugins in virtual time. Two witnesses share no code
//! with them: the [`ledger`] keeps its own counts, and the [`referee`] says what the queue must do with
//! each request. Both are compared with what happened after every step.

mod client;
mod episode;
mod ledger;
mod referee;
mod retries;
mod routing;
mod rules;
mod saboteur;
mod upsets;

use std::collections::BTreeMap;
use std::ops::Range;
use std::{env, panic};

use self::client::Mishap;
use self::episode::{Episode, REQUESTS};
use self::referee::Ruling;
use self::saboteur::Sabotage;
use self::upsets::Upset;

/// A request's number in its episode, which is its `x-request-id` too.
type Id = usize;

/// What is counted, to show that a run has met with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Event {
    Mishap(Mishap),
    Upset(Upset),
    Sabotage(Sabotage),
    Ruling(Ruling),
    Completed,
    OutOfMemory,
    OutOfStreams,
    OutOfAttempts,
    ThirdAttempt,
    CutOffByShutdown,
}

/// A bug that is planted in the driver, to show that the witnesses see it.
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

/// Plays `seeds`, which together must meet with every event, or else only `FAULT_SEED`.
fn survive(seeds: Range<u64>) {
    let play = |seed| play(seed, None).unwrap_or_else(|failure| panic!("{failure}")).counts;
    if let Ok(seed) = env::var("FAULT_SEED") {
        return println!("{:?}", play(seed.parse().expect("FAULT_SEED must be a whole number")));
    }
    let others = [
        Event::Completed,
        Event::OutOfMemory,
        Event::OutOfStreams,
        Event::OutOfAttempts,
        Event::ThirdAttempt,
        Event::CutOffByShutdown,
    ];
    let events = (Mishap::ALL.map(Event::Mishap).into_iter())
        .chain(Upset::ALL.map(Event::Upset))
        .chain(Sabotage::ALL.map(Event::Sabotage))
        .chain(Ruling::ALL.map(Event::Ruling))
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
    survive(0..8);
}

#[test]
#[ignore = "it takes minutes"]
fn a_million_requests() {
    survive(0..(1_000_000 / REQUESTS) as u64);
}

#[test]
fn one_seed_gives_one_history() {
    let [first, again, other] = [1, 1, 2].map(|seed| play(seed, None).unwrap());
    assert_eq!(first, again);
    assert_ne!(first.digest, other.digest);
}

#[test]
fn each_planted_leak_is_caught_with_its_seed() {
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
