use clap::Args;
use warmlane_config::FeatureGate;
use warmlane_plugin::GoDuration;

use super::BOOLEAN;

// The hidden ones are upstream's. A profile is the place for them.
#[derive(Clone, Debug, Args)]
pub(crate) struct ScrapeFlags {
    /// The time between scrapes of a busy endpoint; at least 50ms
    #[arg(long, value_name = "DURATION", default_value = "50ms")]
    pub(crate) refresh_metrics_interval: GoDuration,
    /// How long scrapes may fail before an endpoint's metrics count as unknown
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    pub(crate) metrics_staleness_threshold: GoDuration,

    #[arg(long, value_name = "GATE,...", value_delimiter = ',', hide = true)]
    pub(crate) feature_gates: Vec<FeatureGate>,
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) total_queued_requests_metric: Option<String>,
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) total_running_requests_metric: Option<String>,
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) kv_cache_usage_percentage_metric: Option<String>,
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) lora_info_metric: Option<String>,
    #[arg(long, value_name = "METRIC", hide = true)]
    pub(crate) cache_info_metric: Option<String>,
    #[arg(long, value_name = "PORT", hide = true)]
    pub(crate) model_server_metrics_port: Option<u16>,
    #[arg(long, value_name = "PATH", hide = true)]
    pub(crate) model_server_metrics_path: Option<String>,
    #[arg(long, value_name = "SCHEME", hide = true, value_parser = ["http", "https"])]
    pub(crate) model_server_metrics_scheme: Option<String>,
    #[arg(long, value_name = BOOLEAN, hide = true)]
    pub(crate) model_server_metrics_https_insecure_skip_verify: Option<bool>,
}
