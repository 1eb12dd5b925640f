//! Upstream's plugin types that the binary may lack, and what to use instead.

/// Why `type_name` is not registered, if it is one of upstream's.
pub(crate) fn explain(type_name: &str) -> Option<String> {
    let (_, advice) = ADVICE.iter().find(|(types, _)| types.contains(&type_name))?;
    Some(format!("the type `{type_name}` is not supported; {advice}"))
}

const ADVICE: &[(&[&str], &str)] = &[
    (
        &["precise-prefix-cache-producer", "token-producer"],
        "build Warmlane with its Cargo feature `kv-events`",
    ),
    (
        &["burst-prefix-cache-producer", "p2p-source-producer"],
        "the nearest is `approx-prefix-cache-producer`",
    ),
    (
        &["mm-embeddings-cache-producer", "mm-embeddings-cache-scorer"],
        "use `prefix-cache-scorer`, whose prefixes include media",
    ),
    (&["header-profile-handler"], "the nearest is `single-profile-handler`"),
    (
        &[
            "latency-observation-scorer-hub",
            "latency-observer-producer-hub",
            "latency-scorer",
            "predicted-latency-producer",
            "predicted-latency-scorer",
            "slo-aware-profile-handler",
            "slo-aware-routing",
            "slo-headroom-tier-filter",
        ],
        "the nearest is `time-cost-scorer`, which needs no predictor",
    ),
    (
        &[
            "eviction-priority-then-time-ordering",
            "eviction-sheddable-filter",
            "priority-then-time-eviction-order-policy",
            "sheddable-eviction-filter",
        ],
        "remove it: a request that is running is never evicted",
    ),
    (
        &["priority-holdback-policy", "soft-reflective-ceiling-policy"],
        "the nearest is `static-usage-limit-policy`, with one ceiling for all priorities",
    ),
    (
        &["k8s-peer-discovery", "local-syncer", "redis-syncer"],
        "remove it: replicas share their state through --state-url",
    ),
    (&["max-saturation-detector"], "use one of the detectors that it combines"),
    (&["thunder-agent"], "the nearest is `program-aware-fairness`"),
    (&["session-state-producer"], "the nearest is `session-id-producer`"),
    (&["outlen-bucket"], "the nearest is `inflight-load-producer`"),
    (&["selective-kv-policy"], "remove it: the engine then decides what it loads and offloads"),
    (&["latency-slo-admitter"], "the nearest is `probabilistic-admitter`"),
    (
        &[
            "dcgm-data-source",
            "dcgm-extractor",
            "endpoint-attribute-filter",
            "endpoint-attribute-scorer",
            "endpoint-attribute-weight-scorer",
            "utilization-filter",
        ],
        "the nearest are `utilization-detector` as a filter, `kv-cache-utilization-scorer` and `queue-scorer`",
    ),
    (
        &[
            "disaggregatedset-rollout-screener",
            "endpoint-pin-screener",
            "header-label-affinity-scorer",
            "label-producer",
            "topology-affinity-filter",
            "topology-affinity-scorer",
            "topology-extractor",
            "topology-stamp-handler",
        ],
        "the nearest is `label-selector-filter`",
    ),
    (
        &["models-data-extractor", "models-data-source"],
        "remove it: each endpoint is asked for its models without it",
    ),
    (&["models-responder"], "remove it: `/v1/models` lists the whole fleet without it"),
    (&["k8s-notification-source"], "the nearest is `endpoint-notification-source`"),
    (&["request-attribute-reporter"], "the nearest is `usage-logger`"),
    (&["vertexai-parser", "vllmgrpc-parser"], "use `passthrough-parser`, which routes on load"),
    (
        &[
            "multicluster-approx-prefix-cache-producer",
            "multicluster-file-discovery",
            "multicluster-kv-cache-utilization-scorer",
            "multicluster-metrics-data-source",
            "multicluster-prefix-cache-scorer",
            "multicluster-queue-scorer",
            "multicluster-session-affinity-filter",
        ],
        "the nearest is the same name without `multicluster-`",
    ),
    (
        &["multicluster-metrics-extractor"],
        "the nearest is `core-metrics-extractor` with `engineConfigs`",
    ),
];
