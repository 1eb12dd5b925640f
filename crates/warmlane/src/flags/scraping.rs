use clap::Args;
use warmlane_plugin::GoDuration;

use super::go_syntax::BOOLEAN;

// The hidden flags come from older releases of upstream. A profile can set the same things.
#[derive(Clone, Debug, Args)]
pub(crate) struct ScrapeFlags {
    /// The time between scrapes of a busy endpoint; at least 50ms. Idle endpoints share about 200 scrapes a second, and each gets one at least every 800 ms
    #[arg(long, value_name = "DURATION", default_value = "50ms")]
    pub(crate) refresh_metrics_interval: GoDuration,
    /// How long scrapes may fail before an endpoint is scored on Warmlane's own counts
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    pub(crate) metrics_staleness_threshold: GoDuration,

    /// `queuedRequestsSpec` of the engine `vllm`, unless the profile sets `engineConfigs`. An empty value turns the metric off
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) total_queued_requests_metric: Option<String>,
    /// The same for `runningRequestsSpec`
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) total_running_requests_metric: Option<String>,
    /// The same for `kvUsageSpec`
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) kv_cache_usage_percentage_metric: Option<String>,
    /// The same for `loraSpec`
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) lora_info_metric: Option<String>,
    /// The same for `cacheInfoSpec`
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) cache_info_metric: Option<String>,
    /// The default `port` of `metrics-data-source`
    #[arg(long, value_name = "PORT", hide = true)]
    pub(crate) model_server_metrics_port: Option<u16>,
    /// Its default `path`
    #[arg(long, value_name = "PATH", hide = true)]
    pub(crate) model_server_metrics_path: Option<String>,
    /// Its default `scheme`
    #[arg(long, value_name = "SCHEME", hide = true, value_parser = ["http", "https"])]
    pub(crate) model_server_metrics_scheme: Option<String>,
    /// Its default `insecureSkipVerify`
    #[arg(long, value_name = BOOLEAN, hide = true)]
    pub(crate) model_server_metrics_https_insecure_skip_verify: Option<bool>,
}
