//! Where endpoints are, and how near to each other.

use std::sync::Arc;

use warmlane_plugin::{
    Candidate, Endpoint, InferenceRequest, InvalidParameter, Key, RequestState, Setup, config,
};

const PEER_HEADER: &str = "x-peer-topology";

/// What two endpoints share, nearest first.
#[config]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    #[serde(alias = "")]
    Host,
    Rack,
    Zone,
    Region,
}

/// Each level, with its name in the header.
const LEVELS: [(Level, &str); 4] = [
    (Level::Host, "host"),
    (Level::Rack, "rack"),
    (Level::Zone, "zone"),
    (Level::Region, "region"),
];

/// A value for each level, which is empty if it is unknown.
type Place<'a> = [&'a str; 4];

/// The label that names an endpoint's place at each level.
#[derive(Clone)]
pub(crate) struct Topology(pub(crate) Arc<[String; 4]>);

impl Topology {
    fn place_of<'a>(&self, endpoint: &'a Endpoint) -> Place<'a> {
        let mut place = self.0.each_ref().map(|key| endpoint.label(key).unwrap_or_default());
        if place[0].is_empty() {
            place[0] = endpoint.node_name().unwrap_or_default();
        }
        place
    }
}

/// Finds the endpoint that a request's pick should be near to.
pub(crate) struct PeerFinder {
    topology: Key<Topology>,
    reads_header: bool,
}

impl PeerFinder {
    pub(crate) fn new(
        setup: &mut Setup<'_>,
        producer: Option<&str>,
        header: Option<&str>,
    ) -> Result<Self, InvalidParameter> {
        let header = header.filter(|name| !name.is_empty());
        let is_known = header.is_none_or(|name| name.eq_ignore_ascii_case(PEER_HEADER));
        InvalidParameter::check("peerTopologyHeader", is_known, "can only be x-peer-topology")?;
        Ok(Self { topology: setup.needs(producer), reads_header: header.is_some() })
    }

    pub(crate) fn find<'a>(
        &self,
        request: &'a InferenceRequest,
        state: &'a RequestState,
        primary: Option<&'a Endpoint>,
    ) -> Option<Peer<'a>> {
        let topology = state.get(self.topology)?;
        let picked = primary.map(|it| topology.place_of(it)).filter(|place| *place != [""; 4]);
        let stated = || request.trusted_header(PEER_HEADER).filter(|_| self.reads_header);
        Some(Peer { topology, place: picked.or_else(|| stated().map(parse))? })
    }
}

pub(crate) struct Peer<'a> {
    topology: &'a Topology,
    place: Place<'a>,
}

impl Peer<'_> {
    /// The nearest level at which `candidate` is in the same place.
    pub(crate) fn level(&self, candidate: &Candidate<'_>) -> Option<Level> {
        let pairs = self.place.into_iter().zip(self.topology.place_of(candidate.endpoint()));
        let mut levels = LEVELS.into_iter().zip(pairs);
        levels.find(|(_, (ours, theirs))| !ours.is_empty() && ours == theirs).map(|((it, _), _)| it)
    }
}

/// Reads `host=a,rack=b,zone=c,region=d`, and skips whatever else is there.
fn parse(header: &str) -> Place<'_> {
    LEVELS.map(|(_, name)| {
        let mut fields = header.rsplit(',').filter_map(|field| field.split_once('='));
        fields.find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    })
}

#[cfg(test)]
pub(crate) mod tests {
    use warmlane_testkit::Pod;

    use super::*;

    pub(crate) fn topology() -> Topology {
        Topology(Arc::new(LEVELS.map(|(_, name)| name.to_owned())))
    }

    /// Pods that share with the first its host, its rack, its zone, its region, and nothing.
    pub(crate) fn pods() -> Vec<Pod> {
        let pod = |shared_from| {
            LEVELS.iter().enumerate().fold(Pod::new("pod"), |pod, (level, (_, name))| {
                pod.label(name, if level < shared_from { "far" } else { "near" })
            })
        };
        (0..5).map(pod).collect()
    }

    #[test]
    fn the_node_stands_in_for_a_missing_host_label() {
        let on_node = |pod: Pod| pod.endpoint().clone().on_node("node", None);
        let bare = on_node(Pod::new("a").label("zone", "z"));
        assert_eq!(topology().place_of(&bare), ["node", "", "z", ""]);
        let labelled = on_node(Pod::new("b").label("host", "h"));
        assert_eq!(topology().place_of(&labelled), ["h", "", "", ""]);
    }

    #[test]
    fn the_last_of_a_headers_values_wins() {
        assert_eq!(parse("zone=a,junk,row=1,host=h=1,zone=b"), ["h=1", "", "b", ""]);
    }
}
