use std::sync::Arc;

use warmlane_plugin::{
    Candidate, DataProducer, Error, InferenceRequest, Key, Plugin, RequestState, Setup,
    async_trait, config, register,
};

use crate::topology::Topology;

register!("topology-extractor", TopologyExtractor: DataProducer, default for Topology);

struct TopologyExtractor {
    key: Key<Topology>,
    topology: Topology,
}

/// Tells `topology-affinity-filter` and `topology-affinity-scorer` which labels say where an endpoint is.
///
/// They are the pod's own labels, not its node's. It needs no entry under `dataLayer`.
#[config]
struct Config {
    /// The label that names the host. For a pod without it, the name of its node counts.
    #[default("kubernetes.io/hostname")]
    hostname: String,
    /// The label that names the rack.
    #[default("topology.kubernetes.io/rack")]
    rack: String,
    /// The label that names the zone.
    #[default("topology.kubernetes.io/zone")]
    zone: String,
    /// The label that names the region.
    #[default("topology.kubernetes.io/region")]
    region: String,
}

impl Plugin for TopologyExtractor {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let defaults = Config::default();
        let labels = [
            (config.hostname, defaults.hostname),
            (config.rack, defaults.rack),
            (config.zone, defaults.zone),
            (config.region, defaults.region),
        ];
        let labels = labels.map(|(label, default)| if label.is_empty() { default } else { label });
        Ok(Self { key: setup.produces(), topology: Topology(Arc::new(labels)) })
    }
}

#[async_trait]
impl DataProducer for TopologyExtractor {
    async fn produce(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        state.insert(self.key, self.topology.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, request};

    use super::*;

    #[test]
    fn a_label_that_is_unset_or_empty_is_the_usual_one() {
        let mut extractor = Harness::new("topology-extractor", "{rack: row, zone: ''}");
        let Topology(labels) = extractor.produce(&request(), &[]).produced::<Topology>().unwrap();
        assert_eq!(labels[..3], ["kubernetes.io/hostname", "row", "topology.kubernetes.io/zone"]);
    }
}
