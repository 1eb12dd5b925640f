use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, Plugin, RequestState, Setup, config, register,
};

use crate::topology::{Level, PeerFinder};

register!("topology-affinity-filter", TopologyFilter: Filter);

struct TopologyFilter {
    peers: PeerFinder,
    farthest: Level,
}

/// Keeps the endpoints that are near the request's peer. If there is no peer, or none is near it, it
/// keeps all.
///
/// In a prefill or encode profile, the peer is the decode pick.
#[config]
struct Config {
    /// What an endpoint must share with the peer, unless it shares something nearer.
    #[default(Level::Host)]
    min_affinity: Level,
    /// The `topology-extractor` to go by. If unset it is the one of that name, which is added to a
    /// profile that lacks it.
    topology_producer_name: Option<String>,
    /// Set it to `x-peer-topology` to take the peer from that header where there is no decode pick. It
    /// counts only from a trusted hop, and reads `host=a,rack=b,zone=c,region=d`.
    peer_topology_header: Option<String>,
}

impl Plugin for TopologyFilter {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let producer = config.topology_producer_name.as_deref();
        let peers = PeerFinder::new(setup, producer, config.peer_topology_header.as_deref())?;
        Ok(Self { peers, farthest: config.min_affinity })
    }
}

impl Filter for TopologyFilter {
    fn filter(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
        let primary = candidates.first().and_then(Candidate::primary);
        let Some(peer) = self.peers.find(request, state, primary) else { return };
        let is_near = |it: &Candidate<'_>| peer.level(it).is_some_and(|it| it <= self.farthest);
        if candidates.iter().any(is_near) {
            candidates.retain(is_near);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, RequestBuilder, request};

    use super::*;
    use crate::topology::tests::{pods, topology};

    const TYPE: &str = "topology-affinity-filter";
    const HEADER: &str = "peerTopologyHeader: X-Peer-Topology";
    const ALL: [usize; 5] = [0, 1, 2, 3, 4];

    fn filter(parameters: &str, request: &InferenceRequest) -> Vec<usize> {
        Harness::new(TYPE, parameters).plant(topology()).filter(request, &pods())
    }

    fn from(place: &str) -> InferenceRequest {
        request().with_header("x-peer-topology", place)
    }

    #[test]
    fn keeps_the_level_and_all_that_are_nearer() {
        let request = from("host=near,rack=near,zone=near,region=near");
        for (level, count) in [("''", 1), ("host", 1), ("rack", 2), ("zone", 3), ("region", 4)] {
            assert_eq!(filter(&format!("{HEADER}\nminAffinity: {level}"), &request), ALL[..count]);
        }
    }

    #[test]
    fn keeps_all_if_none_is_near() {
        assert_eq!(filter(HEADER, &request()), ALL);
        assert_eq!(filter(HEADER, &from("host=other,zone=near")), ALL);
    }

    #[test]
    fn the_header_counts_only_if_it_is_asked_for_and_trusted() {
        let mut request = from("host=near");
        assert_eq!(filter("", &request), ALL);
        request.is_untrusted = true;
        assert_eq!(filter(HEADER, &request), ALL);
        let refusal = Harness::refusal(TYPE, "peerTopologyHeader: x-place");
        assert_eq!(refusal, "peerTopologyHeader: can only be x-peer-topology");
    }
}
