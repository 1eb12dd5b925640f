//! Upstream's old spellings, and its types that Warmlane lacks.

use warmlane_plugin::BYTES_PER_TOKEN;
use warmlane_plugin::runtime::{Legacy, LegacyTable, inventory};

inventory::submit!(LegacyTable(RESPELT));
inventory::submit!(LegacyTable(ABSENT));

const PREFIX_SCORER: &str = "prefix-cache-scorer";
const PREFIX_PRODUCER: &str = "approx-prefix-cache-producer";
const PRECISE_SCORER: &str = "precise-prefix-cache-scorer";
const PRECISE_PRODUCER: &str = "precise-prefix-cache-producer";

const RESPELT: &[Legacy] = &[
    Legacy::Type { old: "by-label-selector", new: "label-selector-filter" },
    Legacy::Type { old: "model-server-protocol-metrics", new: "core-metrics-extractor" },
    Legacy::Type { old: "prefill-header-handler", new: "disagg-headers-handler" },
    Legacy::Type { old: "tokenizer", new: "token-producer" },
    block_size(PREFIX_PRODUCER, "blockSize", 1),
    block_size(PREFIX_SCORER, "blockSize", BYTES_PER_TOKEN as u64),
    block_size(PREFIX_SCORER, "hashBlockSize", BYTES_PER_TOKEN as u64),
    Legacy::Split {
        of: PREFIX_SCORER,
        producer: PREFIX_PRODUCER,
        reference: "prefixMatchInfoProducerName",
        parameters: &[
            "autoTune",
            "blockSizeTokens",
            "lruCapacityPerServer",
            "maxPrefixBlocksToMatch",
            "maxPrefixTokensToMatch",
        ],
        // Any other value would override `maxPrefixBlocksToMatch`.
        defaults: &[("maxPrefixTokensToMatch", "0")],
        is_default: true,
    },
    Legacy::Split {
        of: PRECISE_SCORER,
        producer: PRECISE_PRODUCER,
        reference: "prefixMatchInfoProducerName",
        parameters: &[
            "indexerConfig",
            "kvEventsConfig",
            "speculativeIndexing",
            "speculativeTTL",
            "tokenProcessorConfig",
        ],
        defaults: &[],
        is_default: false,
    },
    Legacy::Type { old: PRECISE_SCORER, new: PREFIX_SCORER },
];

const ABSENT: &[Legacy] = &[
    absent(
        &[PRECISE_PRODUCER, "token-producer"],
        "build Warmlane with its Cargo feature `kv-events`",
    ),
    absent(
        &["burst-prefix-cache-producer", "p2p-source-producer"],
        "the nearest is `approx-prefix-cache-producer`",
    ),
    absent(
        &["mm-embeddings-cache-producer", "mm-embeddings-cache-scorer"],
        "use `prefix-cache-scorer`, whose prefixes include media",
    ),
    absent(&["header-profile-handler"], "the nearest is `single-profile-handler`"),
    absent(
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
    absent(
        &[
            "eviction-priority-then-time-ordering",
            "eviction-sheddable-filter",
            "priority-then-time-eviction-order-policy",
            "sheddable-eviction-filter",
        ],
        "remove it: a request that is running is never evicted",
    ),
    absent(
        &["priority-holdback-policy", "soft-reflective-ceiling-policy"],
        "the nearest is `static-usage-limit-policy`, with one ceiling for all priorities",
    ),
    absent(
        &["k8s-peer-discovery", "local-syncer", "redis-syncer"],
        "remove it: replicas share their state through --state-url",
    ),
    absent(&["max-saturation-detector"], "use one of the detectors that it combines"),
    absent(&["thunder-agent"], "the nearest is `program-aware-fairness`"),
    absent(&["session-state-producer"], "the nearest is `session-id-producer`"),
    absent(&["outlen-bucket"], "the nearest is `inflight-load-producer`"),
    absent(
        &["selective-kv-policy"],
        "remove it: the engine then decides what it loads and offloads",
    ),
    absent(&["latency-slo-admitter"], "the nearest is `probabilistic-admitter`"),
    absent(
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
    absent(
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
    absent(
        &["models-data-extractor", "models-data-source"],
        "remove it: `lora-affinity-scorer` learns of adapters from the engines' metrics",
    ),
    absent(&["models-responder"], "remove it: one endpoint then answers `/v1/models`"),
    absent(&["k8s-notification-source"], "the nearest is `endpoint-notification-source`"),
    absent(&["request-attribute-reporter"], "the nearest is `usage-logger`"),
    absent(
        &["vertexai-parser", "vllmgrpc-parser"],
        "use `passthrough-parser`, which routes on load",
    ),
    absent(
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
    absent(
        &["multicluster-metrics-extractor"],
        "the nearest is `core-metrics-extractor` with `engineConfigs`",
    ),
];

const fn block_size(of: &'static str, old: &'static str, divisor: u64) -> Legacy {
    Legacy::Parameter { of, old, new: "blockSizeTokens", divisor }
}

const fn absent(types: &'static [&'static str], advice: &'static str) -> Legacy {
    Legacy::Absent { types, advice }
}
