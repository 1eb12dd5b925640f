use std::net::SocketAddr;

use warmlane_plugin::{Endpoint, EndpointId, EndpointKey};

/// The labels that override the profile's ports for one endpoint.
const EVENTS_PORT_LABEL: &str = "warmlane/kv-events-port";
const REPLAY_PORT_LABEL: &str = "warmlane/kv-replay-port";

/// The label that gives the rank, within its pod, of an endpoint whose name does not.
const RANK_LABEL: &str = "warmlane/rank-index";

/// The ports of a pod's first data-parallel rank. Each further rank has the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ports {
    /// `None` if the engines connect to us.
    pub(crate) events: Option<u16>,
    pub(crate) replay: Option<u16>,
}

/// An endpoint's name in a topic. A pod's name or IP address needs the batch's rank as well.
pub(super) type Name = (String, Option<u64>);

/// An endpoint, as a source of events.
pub(crate) struct Publisher {
    pub(crate) key: EndpointKey,
    pub(crate) id: EndpointId,
    pub(super) events: Option<SocketAddr>,
    pub(super) replay: Option<SocketAddr>,
    pub(super) address: SocketAddr,
    rank: u16,
}

impl Publisher {
    pub(crate) fn new(endpoint: &Endpoint, ports: Ports) -> Self {
        let (address, rank) = (endpoint.address(), rank_in_pod(endpoint));
        let socket = |label, usual: Option<u16>| {
            let first = endpoint.label(label).and_then(|port| port.parse().ok()).or(usual)?;
            Some(SocketAddr::new(address.ip(), first.checked_add(rank)?))
        };
        Self {
            key: endpoint.key(),
            id: endpoint.id().clone(),
            events: ports.events.and_then(|usual| socket(EVENTS_PORT_LABEL, Some(usual))),
            replay: socket(REPLAY_PORT_LABEL, ports.replay),
            address,
            rank,
        }
    }

    /// This publisher with its ports offset for `rank`, if that is above its rank within its pod.
    pub(super) fn at_later_rank(&self, rank: u16) -> Option<Self> {
        let offset = rank.checked_sub(self.rank).filter(|&offset| offset > 0)?;
        let moved = |socket: SocketAddr| {
            Some(SocketAddr::new(socket.ip(), socket.port().checked_add(offset)?))
        };
        let (events, replay) = (self.events.and_then(moved), self.replay.and_then(moved));
        Some(Self { id: self.id.clone(), events, replay, rank, ..*self })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = Name> + use<> {
        let (pod, rank) = (pod_and_rank(&self.id).0, Some(self.rank.into()));
        [
            (self.address.to_string(), None),
            (self.address.ip().to_string(), rank),
            (pod.to_owned(), rank),
        ]
        .into_iter()
    }
}

/// The endpoint's data-parallel rank within its pod.
pub(crate) fn rank_in_pod(endpoint: &Endpoint) -> u16 {
    let labelled = endpoint.label(RANK_LABEL).and_then(|rank| rank.parse().ok());
    labelled.unwrap_or_else(|| pod_and_rank(endpoint.id()).1)
}

/// Kubernetes' endpoints are named `POD-rank-N`, after their place among the pool's target ports.
fn pod_and_rank(id: &EndpointId) -> (&str, u16) {
    let ranked = id.name().rsplit_once("-rank-");
    ranked.and_then(|(pod, rank)| Some((pod, rank.parse().ok()?))).unwrap_or((id.name(), 0))
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Pod;

    use super::*;

    #[test]
    fn each_rank_has_the_next_port_after_the_labels_or_the_profiles() {
        let ports = |pod: Pod| {
            let publisher =
                Publisher::new(pod.endpoint(), Ports { events: Some(5557), replay: None });
            [publisher.events, publisher.replay].map(|socket| socket.map(|it| it.port()))
        };
        assert_eq!(ports(Pod::new("a")), [Some(5557), None]);
        assert_eq!(ports(Pod::new("a-rank-2")), [Some(5559), None]);
        assert_eq!(ports(Pod::new("a").label(RANK_LABEL, "3")), [Some(5560), None]);
        let labelled =
            Pod::new("a-rank-1").label(EVENTS_PORT_LABEL, "65535").label(REPLAY_PORT_LABEL, "70");
        assert_eq!(ports(labelled), [None, Some(71)]);
    }
}
