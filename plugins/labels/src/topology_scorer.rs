use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config, register,
};

use crate::topology::{Level, PeerFinder};

register!("topology-affinity-scorer", TopologyScorer: Scorer);

struct TopologyScorer(PeerFinder);

/// Prefers the endpoints that are near the request's peer.
///
/// In a prefill or encode profile, the peer is the decode pick. The score is 1 on its host, 0.2 in
/// its rack, 0.05 in its zone, 0.02 in its region, and otherwise 0.
#[config]
struct Config {
    /// The `topology-extractor` to go by. If unset it is the one of that name, which is added to a
    /// profile that lacks it.
    topology_producer_name: Option<String>,
    /// Set it to `x-peer-topology` to take the peer from that header where there is no decode pick. It
    /// counts only from a trusted hop, and reads `host=a,rack=b,zone=c,region=d`.
    peer_topology_header: Option<String>,
}

impl Plugin for TopologyScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let producer = config.topology_producer_name.as_deref();
        Ok(Self(PeerFinder::new(setup, producer, config.peer_topology_header.as_deref())?))
    }
}

impl Scorer for TopologyScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let primary = candidates.first().and_then(Candidate::primary);
        let Some(peer) = self.0.find(request, state, primary) else { return };
        for (candidate, score) in candidates.iter().zip(scores) {
            *score = match peer.level(candidate) {
                Some(Level::Host) => 1.0,
                Some(Level::Rack) => 0.2,
                Some(Level::Zone) => 0.05,
                Some(Level::Region) => 0.02,
                None => 0.0,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, RequestBuilder, candidates, request};

    use super::*;
    use crate::topology::tests::{pods, topology};

    fn score(primary: Option<&Pod>, header: &str) -> Vec<f64> {
        let mut harness =
            Harness::new("topology-affinity-scorer", "peerTopologyHeader: x-peer-topology");
        let scorer = harness.plant(topology()).role::<dyn Scorer>();
        let (pods, primary) = (pods(), primary.map(Pod::endpoint));
        let pods: Vec<_> = candidates(&pods).iter().map(|it| it.with_primary(primary)).collect();
        let (request, mut written) =
            (request().with_header("x-peer-topology", header), vec![0.0; 5]);
        scorer.score(&request, harness.state(), &pods, &mut written);
        written
    }

    #[test]
    fn the_score_falls_with_the_distance_from_the_primary() {
        assert_eq!(score(Some(&pods()[0]), "host=far"), [1.0, 0.2, 0.05, 0.02, 0.0]);
    }

    #[test]
    fn the_header_stands_in_for_a_primary_without_a_place() {
        assert_eq!(score(Some(&Pod::new("bare")), "rack=near"), [0.2, 0.2, 0.0, 0.0, 0.0]);
        assert_eq!(score(None, ""), [0.0; 5]);
    }
}
