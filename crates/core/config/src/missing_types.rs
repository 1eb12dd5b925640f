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
        &[
            "latency-observation-scorer-hub",
            "latency-observer-producer-hub",
            "predicted-latency-scorer",
            "slo-aware-profile-handler",
            "slo-aware-routing",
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
        &["k8s-peer-discovery", "local-syncer", "redis-syncer"],
        "remove it: replicas share their state through --state-url",
    ),
    (&["session-state-producer"], "the nearest is `session-id-producer`"),
    (&["outlen-bucket"], "the nearest is `inflight-load-producer`"),
    (&["selective-kv-policy"], "remove it: the engine then decides what it loads and offloads"),
    (
        &["endpoint-attribute-weight-scorer", "endpoint-pin-screener", "label-producer"],
        "use `expression-filter` or `expression-scorer`",
    ),
    (&["topology-stamp-handler"], "have `disagg-profile-handler` pick both pods in one request"),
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
