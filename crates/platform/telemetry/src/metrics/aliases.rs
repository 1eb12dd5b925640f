//! The names that upstream's metrics had before `llm_d_epp_`. Upstream exports them too, as deprecated, and
//! many dashboards use them.

use warmlane_metrics::Alias;

type Kept = &'static [(&'static str, &'static str)];

const MODEL: (&str, &str) = ("model_name", "model_name");
const TARGET: (&str, &str) = ("target_model_name", "target_model_name");
const MODELS: Kept = &[MODEL, TARGET];
const POOL: Kept = &[("name", "name")];
const FLOW: (&str, &str) = ("fairness_id", "fairness_id");
const PRIORITY: (&str, &str) = ("priority", "priority");
const OUTCOME: (&str, &str) = ("outcome", "outcome");
const QUEUE_POOL: (&str, &str) = ("inference_pool", "inference_pool");
const DECISION: Kept = &[MODEL, ("decision_type", "decision_type")];
const QUEUED: Kept = &[FLOW, PRIORITY, QUEUE_POOL, MODEL, TARGET];

/// Makes an [`Alias`] of each line, for each prefix: the current name, the old one, and the labels kept.
macro_rules! aliases {
    ($($prefixes:tt { $($current:literal => $old:literal, $labels:expr;)* })*) => {
        [$($(&aliases!(@each $prefixes, $current, $old, $labels)[..],)*)*].concat()
    };
    (@each [$($prefix:literal),*], $current:literal, $old:literal, $labels:expr) => {
        [$(Alias { name: concat!($prefix, $old), of: concat!("llm_d_epp_", $current), labels: $labels }),*]
    };
}

/// Upstream's deprecated names, each as an alias of the current one.
pub fn metric_aliases() -> Vec<Alias> {
    aliases! {
        ["inference_objective_", "inference_model_"] {
            "request_total" => "request_total", &[MODEL, TARGET, PRIORITY];
            "request_error_total" => "request_error_total", &[MODEL, TARGET, ("error_code", "error_code")];
            "request_duration_seconds" => "request_duration_seconds", MODELS;
            "request_size_bytes" => "request_sizes", MODELS;
            "response_size_bytes" => "response_sizes", MODELS;
            "request_input_tokens" => "input_tokens", MODELS;
            "request_cached_tokens" => "prompt_cached_tokens", MODELS;
            "request_output_tokens" => "output_tokens", MODELS;
            "request_running" => "running_requests", &[MODEL];
            "request_ntpot_seconds" => "normalized_time_per_output_token_seconds", MODELS;
        }
        ["inference_objective_"] {
            "request_ttft_seconds" => "request_ttft_seconds", MODELS;
            "request_streaming_tpot_seconds" => "request_tpot_seconds", MODELS;
        }
        ["inference_pool_"] {
            "average_kv_cache_utilization" => "average_kv_cache_utilization", POOL;
            "average_queue_size" => "average_queue_size", POOL;
            "average_running_requests" => "average_running_requests", POOL;
            "ready_endpoints" => "ready_pods", POOL;
            "per_endpoint_queue_size" => "per_pod_queue_size",
                &[("name", "name"), ("model_server_endpoint", "model_server_pod")];
        }
        ["inference_extension_"] {
            "info" => "info", &[("commit", "commit"), ("build_ref", "build_ref")];
            "scheduler_e2e_duration_seconds" => "scheduler_e2e_duration_seconds", &[];
            "scheduler_attempts_total" => "scheduler_attempts_total",
                &[("status", "status"), TARGET, ("endpoint_name", "pod_name"), ("namespace", "namespace"), ("port", "port")];
            "plugin_duration_seconds" => "plugin_duration_seconds",
                &[("extension_point", "extension_point"), ("plugin_name", "plugin_name"), ("plugin_type", "plugin_type")];
            "model_rewrite_decisions_total" => "model_rewrite_decisions_total",
                &[("model_rewrite_name", "model_rewrite_name"), MODEL, ("target_model", "target_model")];
            "prefix_indexer_size" => "prefix_indexer_size", &[];
            "prefix_indexer_hit_ratio" => "prefix_indexer_hit_ratio", &[];
            "prefix_indexer_hit_bytes" => "prefix_indexer_hit_bytes", &[];
            "flow_control_queue_size" => "flow_control_queue_size", QUEUED;
            "flow_control_queue_bytes" => "flow_control_queue_bytes", QUEUED;
            "flow_control_pool_saturation" => "flow_control_pool_saturation", &[QUEUE_POOL, ("stage", "stage")];
            "flow_control_request_queue_duration_seconds" => "flow_control_request_queue_duration_seconds",
                &[FLOW, PRIORITY, OUTCOME, QUEUE_POOL, MODEL, TARGET];
            "flow_control_request_enqueue_duration_seconds" => "flow_control_request_enqueue_duration_seconds",
                &[FLOW, PRIORITY, OUTCOME];
            "flow_control_dispatch_cycle_duration_seconds" => "flow_control_dispatch_cycle_duration_seconds", &[];
        }
        ["kvcache_index_"] {
            "kv_cache_index_admissions_total" => "admissions_total", &[];
            "kv_cache_index_evictions_total" => "evictions_total", &[];
            "kv_cache_index_lookup_requests_total" => "lookup_requests_total", &[];
            "kv_cache_index_lookup_hits_total" => "lookup_hits_total", &[];
            "kv_cache_index_max_pod_hit_count_total" => "max_pod_hit_count_total", &[];
            "kv_cache_index_lookup_latency_seconds" => "lookup_latency_seconds", &[];
        }
        ["llm_d_inference_scheduler_"] {
            "disagg_decision_total" => "disagg_decision_total", DECISION;
            "pd_decision_total" => "pd_decision_total", DECISION;
            "datalayer_poll_errors_total" => "datalayer_poll_errors_total", &[("source_type", "source_type")];
            "datalayer_extract_errors_total" => "datalayer_extract_errors_total",
                &[("source_type", "source_type"), ("extractor_type", "extractor_type")];
        }
    }
}
