//! What each engine calls its metrics.

use warmlane_plugin::config;

/// The metrics of one kind of model server.
///
/// A spec is `name` or `name{label=value,...}`, with or without quotes around the values. A metric
/// whose spec is empty or left out is not read.
#[config]
#[derive(Clone, Debug)]
pub(crate) struct EngineConfig {
    /// The value of the engine label that selects it.
    #[default]
    pub(crate) name: String,
    /// The gauge of requests that are queued.
    #[default]
    pub(crate) queued_requests_spec: String,
    /// The gauges of a built-in engine's other queues, in which a request waits before that one.
    #[serde(skip)]
    #[default]
    pub(crate) earlier_queue_specs: Vec<String>,
    /// The gauge of requests that are running.
    #[default]
    pub(crate) running_requests_spec: String,
    /// The gauge of the KV cache in use, from 0 to 1.
    #[default]
    pub(crate) kv_usage_spec: String,
    /// What older versions of a built-in engine call that gauge.
    #[serde(skip)]
    #[default]
    pub(crate) older_kv_usage_spec: String,
    /// The gauge whose labels list the LoRA adapters, as vLLM's `lora_requests_info` does.
    #[default]
    pub(crate) lora_spec: String,
    /// A gauge of the tokens that the KV cache holds, which is preferred to counting its blocks.
    #[default]
    pub(crate) cache_tokens_spec: String,
    /// The gauge whose labels give those tokens, as `kv_cache_size_tokens`, or else the size and the
    /// number of the KV cache's blocks.
    #[default]
    pub(crate) cache_info_spec: String,
    /// Its label for the tokens in a block, if not `block_size`.
    #[default]
    pub(crate) cache_block_size_label_name: String,
    /// Its label for the number of blocks, if not `num_gpu_blocks`.
    #[default]
    pub(crate) cache_num_blocks_label_name: String,
    /// A gauge of the tokens in a block, which is preferred to the label.
    #[default]
    pub(crate) cache_block_size_spec: String,
    /// A gauge of the number of blocks, which is preferred to the label.
    #[default]
    pub(crate) cache_num_blocks_spec: String,
    /// The counter of prompt tokens. When it falls, the engine has restarted and lost its cache.
    #[default]
    pub(crate) prompt_tokens_spec: String,
    /// A counter that rises with every step. Without one, only a stream can show that the engine hangs.
    #[default]
    pub(crate) progress_spec: String,
    /// A gauge that is 0 while the engine sleeps.
    #[default]
    pub(crate) awake_spec: String,
    /// Further values to keep for other plugins.
    #[default]
    pub(crate) custom_metrics: Vec<CustomMetric>,
}

/// A value to keep for other plugins.
#[config]
#[derive(Clone, Debug)]
pub(crate) struct CustomMetric {
    /// The key under which plugins find it in the endpoint's custom metrics.
    pub(crate) attribute_key: String,
    /// Its metric. Several series that match are averaged.
    pub(crate) metric_spec: String,
    /// Ignored: a page may always lack the metric.
    optional: Option<bool>,
}

/// The engines that need no configuration, in the order that a page is tried against them.
pub(crate) fn built_in() -> [EngineConfig; 8] {
    let triton_cache =
        |kind| format!("nv_trt_llm_kv_cache_block_metrics{{kv_cache_block_type={kind}}}");
    [
        EngineConfig {
            name: "vllm".into(),
            queued_requests_spec: "vllm:num_requests_waiting".into(),
            running_requests_spec: "vllm:num_requests_running".into(),
            kv_usage_spec: "vllm:kv_cache_usage_perc".into(),
            older_kv_usage_spec: "vllm:gpu_cache_usage_perc".into(),
            lora_spec: "vllm:lora_requests_info".into(),
            cache_info_spec: "vllm:cache_config_info".into(),
            prompt_tokens_spec: "vllm:prompt_tokens_total".into(),
            progress_spec: "vllm:generation_tokens_total".into(),
            awake_spec: "vllm:engine_sleep_state{sleep_state=awake}".into(),
            ..EngineConfig::default()
        },
        EngineConfig {
            name: "sglang".into(),
            queued_requests_spec: "sglang:num_queue_reqs".into(),
            earlier_queue_specs: vec![
                "sglang:num_grammar_queue_reqs".into(),
                "sglang:num_prefill_bootstrap_queue_reqs".into(),
                "sglang:num_decode_prealloc_queue_reqs".into(),
            ],
            running_requests_spec: "sglang:num_running_reqs".into(),
            kv_usage_spec: "sglang:token_usage".into(),
            cache_tokens_spec: "sglang:max_total_num_tokens".into(),
            // Older versions have the labels, and newer ones the gauges.
            cache_info_spec: "sglang:cache_config_info".into(),
            cache_block_size_label_name: "page_size".into(),
            cache_num_blocks_label_name: "num_pages".into(),
            cache_block_size_spec: "sglang:page_size".into(),
            cache_num_blocks_spec: "sglang:num_pages".into(),
            prompt_tokens_spec: "sglang:prompt_tokens_total".into(),
            // Its counter of generated tokens rises only when a request ends.
            progress_spec: "sglang:realtime_tokens_total".into(),
            ..EngineConfig::default()
        },
        EngineConfig {
            name: "llama.cpp".into(),
            queued_requests_spec: "llamacpp:requests_deferred".into(),
            running_requests_spec: "llamacpp:requests_processing".into(),
            prompt_tokens_spec: "llamacpp:prompt_tokens_total".into(),
            progress_spec: "llamacpp:n_decode_total".into(),
            ..EngineConfig::default()
        },
        EngineConfig {
            name: "atom".into(),
            queued_requests_spec: "atom:requests_waiting".into(),
            running_requests_spec: "atom:requests_running".into(),
            kv_usage_spec: "atom:kv_cache_usage_ratio".into(),
            cache_info_spec: "atom:cache_config_info".into(),
            ..EngineConfig::default()
        },
        EngineConfig {
            name: "tokenspeed".into(),
            queued_requests_spec: "tokenspeed:num_requests_waiting".into(),
            running_requests_spec: "tokenspeed:num_requests_running".into(),
            kv_usage_spec: "tokenspeed:kv_cache_usage_perc".into(),
            ..EngineConfig::default()
        },
        EngineConfig {
            name: "trtllm-serve".into(),
            queued_requests_spec: "trtllm_num_requests_waiting".into(),
            running_requests_spec: "trtllm_num_requests_running".into(),
            kv_usage_spec: "trtllm_kv_cache_utilization".into(),
            cache_block_size_spec: "trtllm_kv_cache_tokens_per_block".into(),
            cache_num_blocks_spec: "trtllm_kv_cache_max_blocks".into(),
            ..EngineConfig::default()
        },
        EngineConfig {
            name: "triton-tensorrt-llm".into(),
            queued_requests_spec: "nv_trt_llm_request_metrics{request_type=waiting}".into(),
            running_requests_spec: "nv_trt_llm_request_metrics{request_type=scheduled}".into(),
            kv_usage_spec: triton_cache("fraction"),
            cache_block_size_spec: triton_cache("tokens_per"),
            cache_num_blocks_spec: triton_cache("max"),
            ..EngineConfig::default()
        },
        EngineConfig {
            name: "triton".into(),
            queued_requests_spec: "nv_inference_pending_request_count".into(),
            // This counts all executions since the start. No gauge has those that are running.
            prompt_tokens_spec: "nv_inference_exec_count".into(),
            ..EngineConfig::default()
        },
    ]
}
