use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use warmlane_plugin::runtime::{Band, Capacity, DataLayer, FlowControl, Named, Queueing};
use warmlane_plugin::*;
use warmlane_pool::{Booking, Pool, PoolSettings};
use warmlane_testkit::{Pod, TestWorld, request};

use super::waiters::MAX_FLOWS;
use super::{Endpoints, Queue, Ticket, WaitingRoom, Wish};

const SECOND: Duration = Duration::from_secs(1);
const UNLIMITED: Capacity = Capacity { requests: u64::MAX, bytes: u64::MAX };

const ROOM: Capacity = Capacity { requests: 40_000, bytes: u64::MAX };

/// Two requests fill an endpoint; flows take turns; and each is first come, first served.
struct Rules;

impl SaturationDetector for Rules {
    fn saturation(&self, pods: &[Candidate<'_>], reserved: Load) -> f64 {
        let booked: u32 = pods.iter().map(|pod| pod.load().requests).sum();
        f64::from(booked + reserved.requests) / (2 * pods.len()) as f64
    }
}

impl UsageLimitPolicy for Rules {
    fn ceiling(&self, _: i32) -> f64 {
        1.0
    }
}

impl OrderingPolicy for Rules {
    fn due(&self, _: &InferenceRequest, now: Instant, _: Option<Duration>) -> Option<Instant> {
        Some(now)
    }
}

impl FairnessPolicy for Rules {
    fn next(&self, &QueuedBand { flows, last, .. }: &QueuedBand<'_>) -> usize {
        assert!(flows.iter().all(|flow| flow.id != "poison"), "as scripted");
        flows.iter().position(|flow| Some(flow.id) > last).unwrap_or(0)
    }
}

fn named<R: ?Sized>(plugin: Arc<R>) -> Named<R> {
    Named { name: "rules".into(), type_name: "rules", plugin }
}

fn settings(capacity: Capacity) -> FlowControl {
    let band = Band {
        capacity,
        ttl: None,
        fairness: named(Arc::new(Rules)),
        ordering: named(Arc::new(Rules)),
    };
    let queueing = Queueing {
        capacity: UNLIMITED,
        ttl: Some(10 * SECOND),
        empty_pool_ttl: Some(100 * SECOND),
        usage_limit: named(Arc::new(Rules)),
        bands: BTreeMap::new(),
        default_band: band.clone(),
        default_negative_band: band,
    };
    FlowControl { detector: Some(named(Arc::new(Rules))), queueing: Some(queueing), holding: None }
}

struct Fixture {
    host: Host,
    pool: Pool,
    queue: Queue,
    room: Arc<WaitingRoom>,
}

impl Fixture {
    /// A queue before one endpoint, and the two bookings that fill it.
    fn full(settings: FlowControl) -> (Self, Vec<Booking>) {
        let host = TestWorld::new().host();
        let pool = Pool::new(&host, &DataLayer::default(), PoolSettings::default());
        let room = Arc::new(WaitingRoom::new(ROOM));
        let fixture =
            Self { queue: Queue::new(&host, &pool, room.clone(), settings), room, host, pool };
        fixture.set_pods(1);
        let book = |_| Booking::new(fixture.pool.snapshot()[0].clone(), TokenCost::default());
        let bookings = (0..2).map(book).collect();
        (fixture, bookings)
    }

    fn set_pods(&self, count: usize) {
        self.pool.set_endpoints(Pod::many(count).iter().map(|pod| pod.endpoint().clone()));
    }

    fn enter(&self, priority: i32, flow: &str) -> Result<Ticket, Rejection> {
        let mut request = request();
        (request.priority, request.fairness_id, request.body) =
            (priority, flow.into(), "0123".into());
        Ok(self.queue.join(&request, Wish { usable: Endpoints::All, holds: Vec::new() })?)
    }

    /// The verdict on `ticket` once every task has run, with no time passed, or `None` if it waits.
    async fn verdict(&self, ticket: &mut Ticket) -> Option<Result<(), Rejection>> {
        tokio::task::yield_now().await;
        ticket.wait().now_or_never().map(|verdict| verdict.map(drop).map_err(Rejection::from))
    }

    /// Has one place free, and lets the `waiting` through it. Returns their names in the order that they went.
    async fn order(
        &self,
        waiting: &[(i32, &'static str)],
        free: impl FnOnce(),
    ) -> Vec<&'static str> {
        let enter = |&(priority, name): &(i32, &'static str)| {
            (name, self.enter(priority, name.trim_end_matches(char::is_numeric)).unwrap())
        };
        let (mut tickets, mut order) = (waiting.iter().map(enter).collect::<Vec<_>>(), Vec::new());
        free();
        while !tickets.is_empty() {
            tokio::task::yield_now().await;
            let gone: Vec<_> =
                tickets.extract_if(.., |it| it.1.wait().now_or_never().is_some()).collect();
            assert_eq!(gone.len(), 1, "after {order:?}");
            order.push(gone[0].0);
        }
        order
    }
}

#[tokio::test(start_paused = true)]
async fn higher_priorities_go_first_and_flows_take_turns() {
    let (fixture, mut bookings) = Fixture::full(settings(UNLIMITED));
    let waiting = [(-1, "z1"), (0, "a1"), (0, "a2"), (0, "a3"), (0, "b1"), (5, "y1"), (0, "b2")];
    let order = fixture.order(&waiting, || drop(bookings.pop())).await;
    assert_eq!(order, ["y1", "a1", "b1", "a2", "b2", "a3", "z1"]);
}

#[tokio::test(start_paused = true)]
async fn a_fairness_policy_that_panics_leaves_first_come_first_served() {
    let (fixture, mut bookings) = Fixture::full(settings(UNLIMITED));
    let order =
        fixture.order(&[(0, "b1"), (0, "b2"), (0, "a1"), (0, "poison")], || drop(bookings.pop()));
    assert_eq!(order.await, ["b1", "b2", "a1", "poison"]);
}

#[tokio::test(start_paused = true)]
async fn those_released_count_as_load_until_they_are_booked() {
    let (fixture, _) = Fixture::full(settings(UNLIMITED));
    let (mut tickets, mut released): (Vec<_>, _) =
        ((0..100).map(|_| fixture.enter(0, "a").unwrap()).collect(), 0);
    for ticket in &mut tickets {
        released += usize::from(fixture.verdict(ticket).await.is_some());
    }
    assert_eq!(released, 2);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_names_its_limit_and_a_request_that_leaves_frees_its_place() {
    for (capacity, limit) in [
        (Capacity { requests: 1, ..UNLIMITED }, "maxRequests of 1 for priority 0"),
        (Capacity { bytes: 7, ..UNLIMITED }, "maxBytes of 7 for priority 0"),
    ] {
        let (fixture, _bookings) = Fixture::full(settings(capacity));
        let waiting = fixture.enter(0, "a").unwrap();
        fixture.host.sleep(3 * SECOND).await;
        let refusal = fixture.enter(0, "b").unwrap_err();
        assert!(refusal.message.ends_with(limit), "{refusal}");
        assert_eq!((refusal.code.status(), refusal.retry_after), (429, Some(3 * SECOND)));
        assert!(fixture.enter(1, "b").is_ok());
        drop(waiting);
        assert!(fixture.enter(0, "b").is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn flows_have_a_limit() {
    let (fixture, _bookings) = Fixture::full(settings(UNLIMITED));
    let _tickets: Vec<_> =
        (0..MAX_FLOWS).map(|id| fixture.enter(0, &id.to_string()).unwrap()).collect();
    assert!(fixture.enter(0, "new").unwrap_err().message.contains("10000 flows"));
    assert!(fixture.enter(0, "7").is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_empty_pool_has_its_own_ttl_and_a_change_starts_the_clock_anew() {
    let (fixture, _bookings) = Fixture::full(settings(UNLIMITED));
    let expiry = async |mut ticket: Ticket| {
        let start = fixture.host.now();
        let refusal = Rejection::from(ticket.wait().await.unwrap_err());
        (
            (fixture.host.now() - start).as_secs(),
            refusal.code.status(),
            refusal.dropped_reason.unwrap(),
        )
    };
    assert_eq!(expiry(fixture.enter(0, "a").unwrap()).await, (10, 429, "rejected-ttl-expired"));

    let ticket = fixture.enter(0, "a").unwrap();
    fixture.host.sleep(9 * SECOND).await;
    fixture.set_pods(0);
    assert_eq!(expiry(ticket).await, (100, 503, "rejected-no-endpoints"));

    let mut ticket = fixture.enter(0, "a").unwrap();
    fixture.host.sleep(99 * SECOND).await;
    fixture.set_pods(1);
    assert_eq!(fixture.verdict(&mut ticket).await, Some(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_band_with_a_shorter_ttl_expires_before_an_older_waiter() {
    let mut settings = settings(UNLIMITED);
    settings.queueing.as_mut().unwrap().default_negative_band.ttl = Some(2 * SECOND);
    let (fixture, _bookings) = Fixture::full(settings);
    let (start, older) = (fixture.host.now(), fixture.enter(0, "a").unwrap());
    fixture.host.sleep(SECOND).await;
    for (mut ticket, seconds) in [(fixture.enter(-1, "a").unwrap(), 3), (older, 10)] {
        assert!(ticket.wait().await.is_err());
        assert_eq!((fixture.host.now() - start).as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_turns_waiters_away_and_switching_off_lets_them_go() {
    let (fixture, _bookings) = Fixture::full(settings(UNLIMITED));
    let mut ticket = fixture.enter(0, "a").unwrap();
    assert_eq!(fixture.verdict(&mut ticket).await, None);
    fixture.queue.configure(FlowControl { queueing: None, ..settings(UNLIMITED) });
    assert_eq!(fixture.verdict(&mut ticket).await, Some(Ok(())));
    let shed = fixture.queue.shed(&fixture.queue.settings(), &Endpoints::All);
    assert_eq!(Rejection::from(shed.unwrap_err()).code.status(), 429);

    fixture.queue.configure(settings(UNLIMITED));
    let mut ticket = fixture.enter(0, "a").unwrap();
    fixture.room.close();
    fixture.pool.changes().notify_one();
    let refusal = fixture.verdict(&mut ticket).await.unwrap().unwrap_err();
    assert_eq!(refusal.dropped_reason, Some("rejected-shutting-down"));
}

#[tokio::test(start_paused = true)]
async fn no_priority_takes_all_the_routers_room() {
    let (fixture, _bookings) = Fixture::full(settings(UNLIMITED));
    let fill =
        |priority| std::iter::from_fn(|| fixture.enter(priority, "a").ok()).collect::<Vec<_>>();
    let bands = [-1, 0, 1].map(fill);
    assert_eq!(bands.each_ref().map(Vec::len), [20_000, 10_000, 5_000]);
    assert!(fixture.enter(1, "a").unwrap_err().message.contains("--max-streams"));
}
