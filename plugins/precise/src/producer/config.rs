use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde_json::Value;
use warmlane_kv_events::Tiers;
use warmlane_plugin::{InvalidParameter, Setup, config};

use crate::events::Ports;

const USUAL_TIERS: [(&str, f64); 5] =
    [("gpu", 1.0), ("cpu", 0.8), ("storage", 0.6), ("shared_storage", 0.4), ("object_store", 0.2)];

/// Tracks what each endpoint has cached, from the KV events of vLLM or SGLang.
///
/// It tells other plugins how much of the prompt each candidate holds; they must name it in
/// `prefixMatchInfoProducerName`. Where events or tokens are missing it falls back on
/// `approx-prefix-cache-producer`. That and `token-producer` are added to a profile that lacks
/// them. `docs/kv-events.md` shows how to set the engines up.
#[config]
#[expect(clippy::struct_field_names, reason = "these are upstream's names")]
pub(super) struct Config {
    /// Where the events come from.
    #[default]
    kv_events_config: EventsConfig,
    /// The weight of a block in each storage tier.
    #[default]
    indexer_config: IndexerConfig,
    /// Whether a prompt counts as cached on its endpoint from the pick until the request ends,
    /// without waiting for events.
    #[default(true)]
    speculative_indexing: bool,
    /// The most memory that the index uses, in MiB. The endpoints get equal shares.
    #[serde(rename = "memoryBudgetMiB")]
    #[default(1024)]
    memory_budget_mib: usize,
    /// The `token-producer` to use, if it has another name.
    pub(super) token_producer_name: Option<String>,
    /// Ignored: each engine's events give its block size, and no hash has to match the engine's.
    token_processor_config: Option<Value>,
    /// Ignored: a pick counts until its request ends.
    #[serde(rename = "speculativeTTL")]
    speculative_ttl: Option<Value>,
}

#[config]
struct EventsConfig {
    /// Only messages whose topic starts with this are read.
    #[default("kv@")]
    topic_filter: String,
    /// Whether to connect to each pod. If unset, it is true unless `zmqEndpoint` is set.
    discover_pods: Option<bool>,
    /// The ports to connect to.
    #[default]
    pod_discovery_config: PodDiscoveryConfig,
    /// A socket to listen on for engines that connect, such as `tcp://*:5557`. Their topics must be
    /// `kv@IP:PORT@MODEL`, with the address of the endpoint.
    zmq_endpoint: Option<String>,
    /// Ignored: the events of both engines are recognised.
    engine_type: Option<String>,
    /// Ignored: each connection is read as its events come.
    concurrency: Option<u32>,
    /// Ignored: events have no spans.
    tracing: Option<bool>,
}

#[config]
struct PodDiscoveryConfig {
    /// The port on which a pod's first rank publishes. Each further rank has the next. The label
    /// `warmlane/kv-events-port` overrides it for one pod.
    #[default(5557)]
    socket_port: u16,
    /// The same for the engine's `replay_endpoint`, from which missed events are fetched; 0 or less for none. The
    /// label is `warmlane/kv-replay-port`.
    #[default(0)]
    replay_socket_port: i32,
    /// Not supported: missed events are fetched from `replaySocketPort`.
    #[default(0)]
    snapshot_socket_port: i32,
    /// Ignored: the pods are those of the pool.
    pod_label_selector: Option<String>,
    /// Ignored.
    pod_namespace: Option<String>,
}

#[config]
struct IndexerConfig {
    /// Up to 7 storage tiers, counting the GPU. A block counts for the weight of its best tier. Unless they
    /// are listed, SGLang's `CPU_PINNED`, `DISK` and `EXTERNAL` are `cpu`, `storage` and `shared_storage`,
    /// `gpu` weighs 1, and any other weighs half as much as the lightest.
    #[default(USUAL_TIERS.map(|(name, weight)| Backend { name: name.to_owned(), weight }).into())]
    kv_cache_backend_configs: Vec<Backend>,
    /// Ignored: the index is in memory, within `memoryBudgetMiB`, and always has metrics.
    kv_block_index_config: Option<Value>,
}

#[config]
struct Backend {
    /// The tier's name, as in the `medium` of events. Case is ignored.
    name: String,
    /// From 0 to 1.
    weight: f64,
}

/// A checked [`Config`]. The index and its connections outlive a reload that leaves this as it is.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    pub(super) topic: String,
    pub(super) ports: Ports,
    pub(super) listen_on: Option<SocketAddr>,
    pub(super) tiers: Tiers,
    pub(super) budget_bytes: usize,
    pub(super) is_speculative: bool,
}

impl Config {
    pub(super) fn check(self, setup: &mut Setup<'_>) -> Result<Settings, InvalidParameter> {
        let (events, indexer) = (self.kv_events_config, self.indexer_config);
        InvalidParameter::check("memoryBudgetMiB", self.memory_budget_mib > 0, "must be above 0")?;
        let endpoint = events.zmq_endpoint.filter(|endpoint| !endpoint.is_empty());
        let listen_on = endpoint.as_deref().map(socket_address).transpose()?;
        let connects = events.discover_pods.unwrap_or(listen_on.is_none());
        InvalidParameter::check(
            "kvEventsConfig.discoverPods",
            connects || listen_on.is_some(),
            "is false and there is no zmqEndpoint, so no event could come",
        )?;
        let PodDiscoveryConfig { socket_port, replay_socket_port, snapshot_socket_port, .. } =
            events.pod_discovery_config;
        InvalidParameter::check(
            "kvEventsConfig.podDiscoveryConfig.socketPort",
            socket_port > 0,
            "must be from 1 to 65535",
        )?;

        let replay_port = u16::try_from(replay_socket_port.max(0)).map_err(|_| {
            let name = "kvEventsConfig.podDiscoveryConfig.replaySocketPort";
            InvalidParameter::new(name, "must be at most 65535")
        })?;
        if snapshot_socket_port > 0 {
            setup.warn(
                "snapshotSocketPort has no effect: set replaySocketPort to fetch missed events",
            );
        }

        let (backends, name) =
            (indexer.kv_cache_backend_configs, "indexerConfig.kvCacheBackendConfigs");
        let are_shares = backends.iter().all(|backend| (0.0..=1.0).contains(&backend.weight));
        InvalidParameter::check(name, are_shares, "each weight must be from 0 to 1")?;
        let tiers = Tiers::new(backends.into_iter().map(|backend| (backend.name, backend.weight)));
        let too_many = || {
            InvalidParameter::new(
                name,
                format!("may list at most {} tiers, counting gpu", Tiers::MAX_NAMED),
            )
        };

        if indexer.kv_block_index_config.is_some_and(|index| index.get("redisConfig").is_some()) {
            setup.warn(
                "redisConfig has no effect: each replica gets the events, and keeps its own index",
            );
        }
        Ok(Settings {
            topic: events.topic_filter,
            ports: Ports {
                events: connects.then_some(socket_port),
                replay: (replay_port > 0).then_some(replay_port),
            },
            listen_on,
            tiers: tiers.ok_or_else(too_many)?,
            budget_bytes: self.memory_budget_mib.saturating_mul(1 << 20),
            is_speculative: self.speculative_indexing,
        })
    }
}

fn socket_address(endpoint: &str) -> Result<SocketAddr, InvalidParameter> {
    let parse = || {
        let (host, port) = endpoint.strip_prefix("tcp://")?.rsplit_once(':')?;
        let address: IpAddr = match host {
            "*" => Ipv4Addr::UNSPECIFIED.into(),
            "localhost" => Ipv4Addr::LOCALHOST.into(),
            _ => host.trim_matches(['[', ']']).parse().ok()?,
        };
        Some(SocketAddr::new(address, port.parse().ok()?))
    };
    let rule = "must be an address to listen on, such as tcp://*:5557 or tcp://127.0.0.1:5557";
    parse().ok_or_else(|| InvalidParameter::new("kvEventsConfig.zmqEndpoint", rule))
}
