//! The headers that tell the proxy, and the sidecar behind it, where a request goes.

use std::net::SocketAddr;

use warmlane_plugin::{Candidate, Placement, Stage};
use warmlane_types::{HeaderEdits, Headers};

/// The header, and the metadata key, that tells the proxy where to send a request.
pub const DESTINATION_HEADER: &str = "x-gateway-destination-endpoint";

const PREFILLER_HEADER: &str = "x-prefiller-host-port";
const ENCODERS_HEADER: &str = "x-encoder-hosts-ports";
const RANK_HEADER: &str = "x-data-parallel-host-port";

/// Headers that choose a pod inside the cluster. A client must never set them, under either of the
/// names that the sidecar reads.
const RESERVED_HEADERS: [&str; 9] = [
    "x-gateway-destination-endpoint-subset",
    "x-gateway-destination-endpoint-served",
    PREFILLER_HEADER,
    ENCODERS_HEADER,
    RANK_HEADER,
    "x-kv-cache-source-host-port",
    "x-llm-d-prefiller-host-port",
    "x-llm-d-encoder-hosts-ports",
    "x-llm-d-kv-cache-source-host-port",
];

/// Where a placement sends its request.
pub(crate) struct Destination {
    pub(crate) address: SocketAddr,
    /// The picker's fallbacks, and then the next best endpoints.
    pub(crate) fallbacks: Vec<SocketAddr>,
    /// The value of [`DESTINATION_HEADER`].
    pub(crate) list: String,
    /// The edits that drop the client's reserved headers and set the sidecar's.
    pub(crate) headers: HeaderEdits,
}

impl Destination {
    /// With `runners_up`, the proxy takes its fallbacks apart from the header. `sent` are the client's headers.
    pub(crate) fn of(
        placement: &Placement<'_>,
        runners_up: Option<&[Candidate<'_>]>,
        sent: &Headers,
    ) -> Self {
        let mut headers = HeaderEdits::default();
        for name in RESERVED_HEADERS.into_iter().filter(|name| sent.get(name).is_some()) {
            headers.remove(name);
        }
        for (stage, name) in [(Stage::Prefill, PREFILLER_HEADER), (Stage::Encode, ENCODERS_HEADER)]
        {
            let picks = placement.stages().iter().filter(|pick| pick.stage() == Some(stage));
            let list = joined(picks.map(|pick| pick.first().endpoint().address()));
            if !list.is_empty() {
                headers.set(name, list);
            }
        }

        let (primary, in_header) = (placement.primary(), runners_up.is_none());
        let mut runners_up = runners_up.unwrap_or_default();
        let mut address = primary.first().endpoint().address();
        if let Some(port) = placement.entry_port() {
            headers.set(RANK_HEADER, address.to_string());
            address.set_port(port);
            runners_up = &[];
        }
        let listed = primary.fallbacks();
        let fallbacks: Vec<_> =
            listed.iter().chain(runners_up).map(|it| it.endpoint().address()).collect();
        let in_header = if in_header { listed.len() } else { 0 };
        let list = joined([address].into_iter().chain(fallbacks[..in_header].iter().copied()));
        Self { address, fallbacks, list, headers }
    }
}

fn joined(mut addresses: impl Iterator<Item = SocketAddr>) -> String {
    let first = addresses.next().map(|address| address.to_string()).unwrap_or_default();
    addresses.fold(first, |list, address| format!("{list},{address}"))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use arc_swap::ArcSwap;
    use warmlane_plugin::Pick;
    use warmlane_plugin::runtime::Gauges;
    use warmlane_types::{Endpoint, EndpointId, Labels, Load, TokenCost};

    use super::*;

    #[test]
    fn a_client_cannot_name_a_peer_under_either_name() {
        let address = (Ipv4Addr::LOCALHOST, 8000).into();
        let endpoint = Endpoint::new(EndpointId::new("default", "a"), address, Labels::new());
        let metrics = ArcSwap::default();
        let pod = Candidate::new(0, &endpoint, &metrics, Gauges::default(), Load::default());
        let placement = Placement::new(Pick::new("default", pod, Vec::new(), TokenCost::default()));
        for peer in ["prefiller-host-port", "encoder-hosts-ports", "kv-cache-source-host-port"] {
            for name in [format!("x-{peer}"), format!("x-llm-d-{peer}")] {
                let sent = Headers::from_iter([(name.as_str(), "peer:8000")]);
                let edits = Destination::of(&placement, None, &sent).headers;
                assert_eq!(edits.iter().collect::<Vec<_>>(), [(name.as_str(), None)]);
            }
        }
    }
}
