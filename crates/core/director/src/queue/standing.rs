//! Where a request stands in the queue, for an operator.

use warmlane_plugin::EndpointId;
use warmlane_pool::Snapshot;

use super::waiters::{Number, Waiter, Waiters};
use super::wish::Endpoints;

/// Where a request stands in its model's queue.
#[derive(Clone, Debug)]
pub struct Standing {
    /// The requests of a higher priority, and those of its own that are due before it. It may yet pass some, for
    /// its flow's turn or since they wait for other endpoints.
    pub ahead: usize,
    /// All that are in the queue.
    pub length: usize,
    /// What it waits for.
    pub awaited: Awaited,
}

/// What a request in the queue waits for.
#[derive(Clone, Debug)]
pub enum Awaited {
    /// A first endpoint in the pool.
    Endpoint,
    /// Room under flow control's limit.
    Limit,
    /// An engine that can start on it.
    Engine {
        /// The endpoints that it holds out for. It takes any if there are none.
        preferred: Vec<EndpointId>,
        /// Whether it starts a conversation, and so also waits for room beside those under way.
        is_new: bool,
    },
}

impl Standing {
    pub(super) fn of(number: Number, queue: &Waiters, members: &Snapshot) -> Option<Self> {
        let waiter = queue.get(number)?;
        let order =
            |it: &Waiter| (-i64::from(it.priority), it.places.iter().map(|it| it.rank).min());
        let (own, lanes) = (order(waiter), || waiter.places.iter().map(|place| &place.lane));
        let name = |wanted: Option<&Endpoints>| match wanted? {
            &Endpoints::One(key) => members.iter().find(|it| it.endpoint().key() == key),
            Endpoints::All | Endpoints::Several(_) => None,
        };
        let awaited = if members.is_empty() {
            Awaited::Endpoint
        } else if lanes().all(|lane| lane.wanted.is_none()) {
            Awaited::Limit
        } else {
            let named =
                lanes().map(|lane| Some(name(lane.wanted.as_ref())?.endpoint().id().clone()));
            let preferred = named.collect::<Option<_>>().unwrap_or_default();
            Awaited::Engine { preferred, is_new: lanes().all(|lane| lane.is_new) }
        };
        let ahead = queue.iter().filter(|it| order(it) < own).count();
        Some(Self { ahead, length: queue.iter().len(), awaited })
    }
}
