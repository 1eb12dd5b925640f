use std::time::Duration;

use super::PodConfig;
use super::runner::FirstTokens;
use crate::engine::{EngineConfig, Stats};

/// The page at `/metrics`, under vLLM's names. `started` counts from the Unix epoch.
pub(super) fn render(
    config: &PodConfig,
    (stats, first_tokens): (Stats, FirstTokens),
    started: Duration,
    is_awake: bool,
) -> String {
    let Stats { waiting, running, kv_usage, counters } = stats;
    let model = config.model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let labels = format!(r#"{{engine="0",model_name="{model}"}}"#);
    let EngineConfig { block_tokens, kv_blocks, .. } = config.engine;
    let cache_labels = format!(
        "{{block_size=\"{block_tokens}\",enable_prefix_caching=\"True\",engine=\"0\",\
         kv_cache_size_tokens=\"{}\",num_gpu_blocks=\"{kv_blocks}\"}}",
        config.engine.kv_tokens()
    );

    let awake_labels = labels.replacen(',', r#",sleep_state="awake","#, 1);
    let gauge = |name, help, value| family(name, "gauge", help, &labels, value);
    let counter = |name, help, value: usize| family(name, "counter", help, &labels, value as f64);
    [
        family("process_start_time_seconds", "gauge", "Unix time.", "", started.as_secs_f64()),
        gauge("vllm:num_requests_running", "Requests in the batch.", running as f64),
        gauge("vllm:num_requests_waiting", "Requests in the queue.", waiting as f64),
        gauge("vllm:kv_cache_usage_perc", "Share of the KV cache in use, up to 1.", kv_usage),
        counter("vllm:prefix_cache_queries_total", "Tokens looked up.", counters.queried_tokens),
        counter("vllm:prefix_cache_hits_total", "Tokens found cached.", counters.cached_tokens),
        counter("vllm:num_preemptions_total", "Requests put back to wait.", counters.preemptions),
        counter("vllm:prompt_tokens_total", "Prompt tokens served.", counters.prompt_tokens),
        counter("vllm:generation_tokens_total", "Tokens generated.", counters.generated_tokens),
        family(
            "vllm:engine_sleep_state",
            "gauge",
            "0 while asleep.",
            &awake_labels,
            is_awake.into(),
        ),
        time_to_first_token(&labels, first_tokens),
        family("vllm:cache_config_info", "gauge", "The KV cache's settings.", &cache_labels, 1.0),
    ]
    .concat()
}

/// A histogram with one bucket, which is enough to give the mean.
fn time_to_first_token(labels: &str, FirstTokens { count, total_wait }: FirstTokens) -> String {
    const NAME: &str = "vllm:time_to_first_token_seconds";
    let (count, sum) = (count as f64, total_wait.as_secs_f64());
    let bucket_labels = labels.replacen(',', r#",le="+Inf","#, 1);
    format!(
        "# HELP {NAME} Time to the first token.\n# TYPE {NAME} histogram\n\
         {NAME}_bucket{bucket_labels} {count:?}\n\
         {NAME}_count{labels} {count:?}\n\
         {NAME}_sum{labels} {sum:?}\n"
    )
}

fn family(name: &str, kind: &str, help: &str, labels: &str, value: f64) -> String {
    // Like Python, the debug format writes a whole number as `1.0`.
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name}{labels} {value:?}\n")
}
